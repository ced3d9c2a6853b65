package persist_test

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/backend"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func awaitRewrite(t testing.TB, c *testkit.Conn) {
	t.Helper()
	testkit.Eventually(t, "the rewrite to end", func() bool {
		text := c.Do("INFO", "persistence").String()
		return strings.Contains(text, "aof_rewrite_in_progress:0") && strings.Contains(text, "aof_rewrite_scheduled:0")
	})
}

func filesIn(t testing.TB, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = storetest.ReadFile(t, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// largeSize is how many members each of the large values has.
const largeSize = 4000

// largeWrite returns a change to one of the large values, or to the keys around them.
func largeWrite(random *rand.Rand) string {
	forms := strings.Split("HSET hash # new|HSET hash # much-longer-than-it-was-before|HDEL hash #|HSET hash x# v|HEXPIRE aging 9999 FIELDS 1 #|HDEL aging #|"+
		"SREM set m#|SADD set x#|SPOP set|ZADD zset 7 #|ZREM zset #|ZPOPMIN zset 3|LPOP list|RPUSH list #|LSET list 900 #|LINSERT list BEFORE # x|LREM list 1 #|"+
		"XDEL stream #-1|XADD stream * f #|XTRIM stream MINID #|XREADGROUP GROUP g c COUNT 2 STREAMS stream >|SETRANGE text # x|APPEND text #|"+
		"SET key# new|DEL key#|SET fresh# v|RENAME key# moved#|MOVE key# 2|PEXPIREAT key# 9000000000000|APPEND key# x|BF.ADD filter #", "|")
	return strings.ReplaceAll(forms[random.IntN(len(forms))], "#", strconv.Itoa(random.IntN(largeSize)))
}

func TestASnapshotIsOfOneMomentWhateverIsWrittenMeanwhile(t *testing.T) {
	t.Parallel()
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	s, c := storetest.Open(t, "dir", dir)
	for _, form := range []string{"SET key# v", "HSET hash # old", "HSETEX aging EX 99999 FIELDS 1 # v", "SADD set m#", "ZADD zset # #", "RPUSH list # #padding-padding-padding", "XADD stream #-1 f #padding-padding"} {
		storetest.Pipeline(t, c, largeSize, func(n string) []string { return strings.Fields(strings.ReplaceAll(form, "#", n)) })
	}
	storetest.MustDo(t, c, "SETRANGE text 300000 x", "XGROUP CREATE stream g 0", "BF.ADD filter a")
	for _, upheaval := range [][]string{nil, {"RENAME hash other", "HDEL other 1 2", "RENAME other hash"}, {"SWAPDB 0 2", "SELECT 2"}, {"FLUSHALL"}} {
		want, writes := storetest.ContentsOf(t, s.Addr), []string{"BGSAVE"}
		for count := range 600 {
			if writes = append(writes, largeWrite(random)); count == 20 {
				writes = append(writes, upheaval...)
			}
		}
		storetest.SendAll(c, writes...)
		for storetest.InfoNumber(t, c, "rdb_bgsave_in_progress") == 1 {
			storetest.SendAll(c, largeWrite(random), largeWrite(random), largeWrite(random))
		}
		storetest.ExpectContents(t, storetest.Start(t, "dir", storetest.CopyOf(t, dir)), want)
	}
}

func TestSaveRulesAndShutdownSaveButNoSaveDoesNot(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, c := storetest.Open(t, "dir", dir, "save", "1 2")
	storetest.MustDo(t, c, "SET a 1", "SET b 1")
	storetest.AwaitInfo(t, c, "rdb_saves", 1)
	storetest.MustDo(t, c, "SET c 1")
	storetest.AwaitInfo(t, c, "rdb_changes_since_last_save", 1)
	s.MustStop(t)
	for _, mode := range []string{"NOSAVE", "SAVE"} {
		s, c = storetest.Open(t, "dir", dir)
		c.Expect(":4\r\n", "INCRBY", "c", "3")
		c.Send("SHUTDOWN", mode)
		c.ExpectClosed()
		s.MustStop(t)
	}
	_, c = storetest.Open(t, "dir", dir)
	c.Expect("$1\r\n4\r\n", "GET", "c")
}

func TestAFolderInUseIsRefusedToASecondStore(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, idle := storetest.Open(t, "dir", dir)
	if files := filesIn(t, dir); len(files) > 0 {
		t.Errorf("a store without persistence has written %v", files)
	}
	first, _ := storetest.Open(t, "dir", dir, "appendonly", "yes")
	if _, err := storetest.Launch(t, backend.DefaultConfig(), "dir", dir, "save", "60 1"); err == nil || !strings.Contains(err.Error(), dir+" is in use") {
		t.Errorf("New: %v", err)
	}
	idle.ExpectError([]string{"SAVE"}, "in use")
	idle.ExpectError([]string{"CONFIG", "SET", "appendonly", "yes"}, "in use")
	first.MustStop(t)
	idle.Expect(ok, "SAVE")
}

func TestTheLogCanBeSwitchedOnAndOffAndIsRewrittenAsItGrows(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, c := storetest.Open(t, "dir", dir, "auto-aof-rewrite-min-size", "10kb")
	storetest.SendAll(c, "SET a 1", "CONFIG SET appendonly yes", "BGREWRITEAOF", "CONFIG SET appendonly no", "INCR a", "MULTI", "INCR a", "CONFIG SET appendonly yes", "INCR a", "EXEC")
	awaitRewrite(t, c)
	storetest.Pipeline(t, c, 2000, func(string) []string { return []string{"INCR", "a"} })
	storetest.AwaitInfo(t, c, "aof_rewrites", 2)
	storetest.MustDo(t, c, "INCR a")
	c.Expect("*2\r\n:1\r\n:0\r\n", "WAITAOF", "1", "0", "0")
	s.MustStop(t)
	if files := filesIn(t, dir); len(files) != 3 {
		t.Errorf("%d files are left, want a manifest, a base and a tail", len(files))
	}
	_, c = storetest.Open(t, "dir", dir, "appendonly", "yes")
	c.Expect("$4\r\n2005\r\n", "GET", "a")
}

func TestTheLogStartsFromASnapshotOrFromASingleFileOfRedis6(t *testing.T) {
	t.Parallel()
	fromSnapshot, fromSingle := t.TempDir(), t.TempDir()
	s, c := storetest.Open(t, "dir", fromSnapshot)
	storetest.MustDo(t, c, "SET a 1", "SAVE")
	s.MustStop(t)
	script := string(resp.AppendCommand(nil, "EVAL", "redis.call('DECR', KEYS[1])", "1", "a"))
	storetest.PutFile(t, filepath.Join(fromSingle, "appendonly.aof"), storetest.ReadFile(t, filepath.Join(fromSnapshot, "dump.rdb"))+storetest.Encode("SELECT 0", "INCR a")+script)
	for _, dir := range []string{fromSnapshot, fromSingle} {
		for _, want := range []string{":2\r\n", ":3\r\n"} {
			s, c = storetest.Open(t, "dir", dir, "appendonly", "yes")
			c.Expect(want, "INCR", "a")
			s.MustStop(t)
		}
	}
}

// folderWithLog returns a folder whose log has the given commands, and their file.
func folderWithLog(t *testing.T, commands string) (dir, tail string) {
	dir = storetest.CopyOf(t, firstFolder)
	tail = filepath.Join(dir, "appendonlydir", "appendonly.aof.2.incr.aof")
	storetest.PutFile(t, tail, commands)
	return dir, tail
}

func TestAReplayedKeyDoesNotExpireBeforeTheCommandThatExtendsIt(t *testing.T) {
	t.Parallel()
	dir, _ := folderWithLog(t, storetest.Encode("SET a 1 PXAT 5", "INCR a", "PERSIST a", "SET b 1", "PEXPIREAT b 5", "INCR b"))
	_, c := storetest.Open(t, "dir", dir, "appendonly", "yes")
	c.Expect("*2\r\n$1\r\n2\r\n"+null, "MGET", "a", "b")
}

func TestATornEndOfTheLogIsCutOff(t *testing.T) {
	t.Parallel()
	whole, next := storetest.Encode("SET a 1"), storetest.Encode("INCR a")
	for name, torn := range map[string]string{
		"in a length": next[:6], "in the last line": next[:len(next)-1], "in a transaction": storetest.Encode("MULTI", "INCR a"), "by zeros": next[:9] + strings.Repeat("\x00", 9000),
	} {
		t.Run(name, func(t *testing.T) {
			dir, tail := folderWithLog(t, whole+torn)
			expectRefusedStart(t, dir, []string{"aof-load-truncated", "no"}, tail, fmt.Sprint("offset ", len(whole)))
			s, c := storetest.Open(t, "dir", dir, "appendonly", "yes")
			c.Expect(":2\r\n", "INCR", "a")
			s.MustStop(t)
			if got := storetest.ReadFile(t, tail); got != whole+storetest.Encode("SELECT 0")+next {
				t.Errorf("the file holds %q", got)
			}
		})
	}
}

func expectRefusedStart(t *testing.T, dir string, settings []string, fragments ...string) {
	t.Helper()
	before := filesIn(t, dir)
	s, err := storetest.Launch(t, backend.DefaultConfig(), append([]string{"dir", dir, "appendonly", "yes", "save", "1 1"}, settings...)...)
	if err == nil {
		err = s.Await()
	}
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Errorf("the start ends with %v, want %q in that", err, fragment)
		}
	}
	if !maps.Equal(filesIn(t, dir), before) {
		t.Error("the files have changed")
	}
}

func TestDamageStopsTheStartAndLeavesTheFilesAlone(t *testing.T) {
	t.Parallel()
	whole := storetest.Encode("SET a 1")
	for name, damaged := range map[string]string{
		"garbage": "garbage\r\n", "a length too short": "*1\r\n$3\r\nMULTI\r\n", "a length too long": "*2\r\n$3\r\nDEL\r\n$9000\r\na\r\n",
		"an unknown command": storetest.Encode("SEX a 1"), "no write": storetest.Encode("SUBSCRIBE a"), "a stray EXEC": storetest.Encode("EXEC"), "no such database": storetest.Encode("SELECT 99"),
	} {
		t.Run(name, func(t *testing.T) {
			dir, tail := folderWithLog(t, whole+damaged+whole)
			expectRefusedStart(t, dir, nil, tail, fmt.Sprint("offset ", len(whole)))
		})
	}
	const base, manifest = "appendonlydir/appendonly.aof.2.base.rdb", "appendonlydir/appendonly.aof.manifest"
	for _, c := range []struct {
		file, appendOnly string
		damage           func(string) string
	}{
		{"dump.rdb", "no", func(s string) string { return strings.Replace(s, "berlin", "merlin", 1) }},
		{"dump.rdb", "no", func(s string) string { return s[:len(s)/2] }},
		{base, "yes", func(s string) string { return s[:len(s)-1] }},
		{manifest, "yes", func(s string) string { return s + "file ../x seq 9 type i\n" }},
	} {
		dir := storetest.CopyOf(t, firstFolder)
		path := filepath.Join(dir, c.file)
		storetest.PutFile(t, path, c.damage(storetest.ReadFile(t, path)))
		expectRefusedStart(t, dir, []string{"appendonly", c.appendOnly}, path, "offset ")
	}
	for _, lost := range []string{base, manifest} {
		dir := storetest.CopyOf(t, firstFolder)
		if err := os.Remove(filepath.Join(dir, lost)); err != nil {
			t.Fatal(err)
		}
		expectRefusedStart(t, dir, nil, lost)
	}
	expectRefusedStart(t, storetest.CopyOf(t, firstFolder), []string{"databases", "2"}, `"elsewhere"`, "database 3")
}

func TestAValueThatTheStoreCannotHoldIsNamed(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := testkit.Dial(t, testkit.StartRedis8(t, "--dir", dir).Addr)
	if c.Do("ARSET", "exotic", "0", "v").Err() != nil {
		t.Skip("this Redis 8 has no arrays")
	}
	storetest.MustDo(t, c, "SAVE")
	expectRefusedStart(t, dir, nil, "dump.rdb", `"exotic"`, "cannot hold")
}

func TestAfterAFailedSyncWritesAreRefusedUntilARewrite(t *testing.T) {
	t.Parallel()
	dir, tail := folderWithLog(t, "")
	if os.Remove(tail) != nil || os.Symlink(os.DevNull, tail) != nil { // It takes writes, but cannot be synced.
		t.Fatal("cannot replace the file")
	}
	s, c := storetest.Open(t, "dir", dir, "appendonly", "yes", "appendfsync", "always")
	writer := testkit.Dial(t, s.Addr)
	writer.Send("SET", "unacknowledged", "v")
	writer.ExpectClosed()
	replies := storetest.SendAll(c, "INFO persistence", "SET a 1", "EXISTS lasting")
	// The rewrite comes within a second, and may have come already.
	if isFailing := strings.Contains(replies[0].String(), "aof_last_write_status:err"); isFailing != strings.HasPrefix(replies[1].String(), "MISCONF") || replies[2].Int != 1 {
		t.Errorf("failing: %v, replies: %q %q", isFailing, replies[1].Raw, replies[2].Raw)
	}
	storetest.AwaitInfo(t, c, "aof_rewrites", 1)
	c.Expect(ok, "SET", "a", "1")
	if logged := storetest.ReadFile(t, strings.Replace(tail, "aof.2.", "aof.3.", 1)); !strings.HasSuffix(logged, storetest.Encode("SET a 1")) {
		t.Errorf("the first write after the rewrite is acknowledged, and the log holds %q", logged)
	}
	want := storetest.ContentsOf(t, s.Addr)
	s.MustStop(t)
	storetest.ExpectContents(t, storetest.Start(t, "dir", dir, "appendonly", "yes"), want)
}

func TestFilesThatARewriteHasSupersededAreRemovedAtTheStart(t *testing.T) {
	t.Parallel()
	dir := storetest.CopyOf(t, firstFolder)
	storetest.PutFile(t, filepath.Join(dir, "appendonlydir", "appendonly.aof.2.incr.aof.copy"), "the operator's")
	want := filesIn(t, dir)
	for _, name := range []string{"appendonly.aof.1.base.rdb", "appendonly.aof.1.incr.aof", "temp-keyway-1"} {
		storetest.PutFile(t, filepath.Join(dir, "appendonlydir", name), "left by a crash")
	}
	storetest.Open(t, "dir", dir, "appendonly", "yes")
	if got := filesIn(t, dir); !maps.Equal(got, want) {
		t.Errorf("the folder holds %q", slices.Sorted(maps.Keys(got)))
	}
}

// These are the steps of docs/storage.md.
func TestAMistakenFlushIsUndoneByCuttingTheLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, c := storetest.Open(t, "dir", dir, "appendonly", "yes")
	storetest.MustDo(t, c, "SET precious v", "flushall", "SET later v")
	s.MustStop(t)
	tail := filepath.Join(dir, "appendonlydir", "appendonly.aof.1.incr.aof")
	if err := os.Truncate(tail, int64(strings.Index(storetest.ReadFile(t, tail), "flushall"))); err != nil {
		t.Fatal(err)
	}
	_, c = storetest.Open(t, "dir", dir, "appendonly", "yes")
	c.Expect(storetest.Encode("precious"), "KEYS", "*")
}

// The folder was written by the first version that kept files, and must never be
// written anew. A change of format adds another beside it.
func TestTheFolderOfTheFirstVersionOpens(t *testing.T) {
	t.Parallel()
	for _, appendOnly := range []string{"no", "yes"} {
		_, c := storetest.Open(t, "dir", storetest.CopyOf(t, firstFolder), "appendonly", appendOnly)
		for line := range strings.Lines(storetest.ReadFile(t, firstFolder+".txt")) {
			command, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
			if got := strings.Join(strings.Fields(string(c.Do(strings.Fields(command)...).Raw)), " "); got != want {
				t.Errorf("appendonly %s: %s: got %s, want %s", appendOnly, command, got, want)
			}
		}
	}
}
