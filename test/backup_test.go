package test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"keyway/hotkey"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

const backedUpLibrary = "#!lua name=greeting\nredis.register_function('greet', function() return 'hello' end)"

// fillSample writes what testdata/backup-v1 holds.
func fillSample(c *testkit.Conn) {
	c.Do("FUNCTION", "LOAD", backedUpLibrary)
	for _, line := range []string{
		"SET text value PXAT 4000000000000", "RPUSH list a b 3", "SADD set 1 2 3", "ZADD sorted 1.5 a -inf b", "HSET hash f v",
		"XADD stream 1-1 f v", "XGROUP CREATE stream group 0", "XREADGROUP GROUP group reader STREAMS stream >",
		"SELECT 3", "SET text elsewhere", "SELECT 0",
	} {
		c.Do(strings.Fields(line)...)
	}
}

func expectSample(t *testing.T, c *testkit.Conn) {
	t.Helper()
	reference := testkit.Dial(t, testkit.StartRedis(t).Addr)
	fillSample(reference)
	for _, line := range []string{
		"GET text", "PEXPIRETIME text", "LRANGE list 0 -1", "SMEMBERS set", "ZRANGE sorted 0 -1 WITHSCORES", "HGETALL hash",
		"XRANGE stream - +", "XPENDING stream group", "FCALL greet 1 text", "FCALL greet 1 list", "SELECT 3", "GET text", "SELECT 0",
	} {
		c.Expect(string(reference.Do(strings.Fields(line)...).Raw), strings.Fields(line)...)
	}
}

// writeInTurn has each of several writers send a numbered command, wait for the reply,
// and send the next. It returns once they are under way, with what stops them.
func writeInTurn(t *testing.T, address string, writers int, command func(writer, turn int) []string) (stop func()) {
	var stopping atomic.Bool
	var turns atomic.Int64
	var group sync.WaitGroup
	for writer := range writers {
		c := testkit.Dial(t, address)
		group.Go(func() {
			for turn := 0; !stopping.Load(); turn++ {
				if _, err := c.TryDo(command(writer, turn)...); err != nil {
					t.Errorf("%q: %v", command(writer, turn), err)
					return
				}
				turns.Add(1)
			}
		})
	}
	stop = func() { stopping.Store(true); group.Wait() }
	t.Cleanup(stop)
	testkit.Eventually(t, "the writers to be under way", func() bool { return turns.Load() > 500 || t.Failed() })
	return stop
}

// Each writer goes round its own keys, which lie on all shards. At any one moment it
// has written an unbroken run of numbers; snapshots of different moments leave a gap.
func TestABackupUnderWritesRestoresElsewhereAsOnePointInTime(t *testing.T) {
	t.Parallel()
	const writers, keys = 3, 16
	key := func(writer, turn int) string { return fmt.Sprintf("turns:%d:%d", writer, turn%keys) }
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		from, to := startKeyway(t, shards), startKeyway(t, "strategy: ketama, embedded: 3")
		if strings.HasPrefix(shards, "embedded") {
			stock, _ := stockShards(t, 2)
			to = startKeyway(t, "strategy: jump, "+stock)
		}
		fillSample(from.dial())
		stop := writeInTurn(t, from.address, writers, func(writer, turn int) []string {
			return []string{"RPUSH", key(writer, turn), strconv.Itoa(turn)}
		})
		acknowledged := from.dial().Do("LLEN", key(0, keys-1)).Int * keys
		var outcome state.Outcome
		decode(t, from.operate("backup", "saved", "--json"), &outcome)
		stop()

		expectIn(t, to.operate("restore", filepath.Join(from.dir, "saved")), fmt.Sprintf(" %d keys", outcome.Keys), `the data is that of pool "main" at 20`)
		c := to.dial()
		expectSample(t, c)
		for writer := range writers {
			var turns []int
			for index := range keys {
				for _, element := range c.Do("LRANGE", key(writer, index), "0", "-1").Elements {
					turn, _ := strconv.Atoi(element.String())
					turns = append(turns, turn)
				}
			}
			slices.Sort(turns)
			for want, turn := range turns {
				if turn != want {
					t.Fatalf("writer %d: the backup has turn %d but lacks turn %d", writer, turn, want)
				}
			}
			if writer == 0 && int64(len(turns)) < acknowledged {
				t.Errorf("the backup has %d of the %d writes from before it", len(turns), acknowledged)
			}
		}
	})
}

func TestABackupIsPlainFilesWithOnlyThePoolsOwnData(t *testing.T) {
	t.Parallel()
	open, closed := testkit.StartRedis(t), testkit.StartRedis8(t, "--rename-command", "CONFIG", "")
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}, {name: b, primary: %q}]", open.Addr, closed.Addr))
	for _, shard := range []*testkit.Redis{open, closed} { // Each key is misplaced on one of them.
		testkit.Dial(t, shard.Addr).Do("MSET", "a", "1", "b", "2", "c", "3", hotkey.CopyName("a", "proxy", 1, 0), "1")
	}
	expectIn(t, k.operate("backup", "saved"), " 3 keys", "3 more keys were on shards that do not own them")
	testkit.Dial(t, open.Addr).Expect("*2\r\n$24\r\nrepl-diskless-sync-delay\r\n$1\r\n5\r\n", "CONFIG", "GET", "repl-diskless-sync-delay")

	for _, check := range [][]string{{"sha256sum", "--check", "SHA256SUMS"}, {"redis-check-rdb", "shard-0.rdb"}} {
		cmd := exec.Command(testkit.Program(t, check[0]), check[1:]...)
		cmd.Dir = filepath.Join(k.dir, "saved")
		run(t, cmd)
	}
	if file, err := os.ReadFile(filepath.Join(k.dir, "saved", "shard-0.rdb")); err != nil || bytes.Contains(file, []byte("#!lua")) {
		t.Errorf("the fence was backed up, or: %v", err)
	}
	expectRefusal(t, k.operator("backup", "saved"), "saved is not empty")
}

func TestABackupThatAShardDeniesLeavesNothing(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", testkit.StartRedis(t, "--rename-command", "PSYNC", "").Addr))
	expectRefusal(t, k.operator("backup", "saved"), "shard a", "replication is denied")
	if _, err := os.Stat(filepath.Join(k.dir, "saved")); !os.IsNotExist(err) {
		t.Errorf("the folder is left: %v", err)
	}
	k.dial().Expect(ok, "SET", "clients", "go on")
}

func TestRestoringOverDataTakesAChoiceAndAnIntactBackup(t *testing.T) {
	t.Parallel()
	fixture, _ := filepath.Abs("testdata/backup-v1")
	k := startKeyway(t, "embedded: 3")
	c := k.dial()
	c.Do("SET", "mine", "1")
	c.Do("FUNCTION", "LOAD", "#!lua name=mine\nredis.register_function('greet', function() return 'mine' end)")
	expectRefusal(t, k.operator("restore", fixture), `the key "mine"`, "--replace")

	flip := func(content []byte) []byte { content[len(content)/2] ^= 1; return content }
	for i, damage := range []struct {
		file, complaint string
		change          func([]byte) []byte
	}{
		{"shard-1.rdb", "shard-1.rdb is damaged", flip},
		{"shard-1.rdb", "shard-1.rdb is damaged", func(content []byte) []byte { return content[:len(content)-1] }},
		{"shard-0.rdb", "shard-0.rdb: no such file", nil},
		{"manifest.json", "manifest.json is damaged", flip},
		{"SHA256SUMS", "is damaged", flip},
		{"SHA256SUMS", "not a complete backup", nil},
	} {
		name := fmt.Sprint("damaged-", i)
		path := filepath.Join(name, damage.file)
		content, err := os.ReadFile(filepath.Join(fixture, damage.file))
		if err := errors.Join(err, os.CopyFS(filepath.Join(k.dir, name), os.DirFS(fixture)), os.Remove(filepath.Join(k.dir, path))); err != nil {
			t.Fatal(err)
		}
		if damage.change != nil {
			k.write(path, string(damage.change(content)))
		}
		expectRefusal(t, k.operator("restore", name, "--replace"), damage.complaint)
		c.Expect("*1\r\n$4\r\nmine\r\n", "KEYS", "*")
	}

	k.operate("restore", fixture, "--replace")
	expectSample(t, c)
	c.Expect(":0\r\n", "EXISTS", "mine")
	c.Do("MSET", "{text}mine", "1", "text", "changed")
	k.operate("restore", fixture, "--merge")
	expectSample(t, c)
	c.Expect(":1\r\n", "EXISTS", "{text}mine")
}

func TestScheduledBackupsKeepOnlyTheNewest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, name := range []string{"main-20200101T000000Z/SHA256SUMS", "main-20200102T000000Z/shard-0.rdb", "main-notes/SHA256SUMS", "other-20200101T000000Z/SHA256SUMS"} {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	setting, _ := stockShards(t, 2)
	k := startKeyway(t, fmt.Sprintf("%s, backup: {dir: %q, every: 1s, keep: 2}", setting, dir))
	k.dial().Do("SET", "key", "value")
	seen := map[string]bool{}
	var complete []string
	testkit.Eventually(t, "the first of three backups to make way", func() bool {
		complete, _ = filepath.Glob(filepath.Join(dir, "main-2*", "SHA256SUMS"))
		for _, path := range complete {
			seen[path] = !strings.Contains(path, "-2020")
		}
		maps.DeleteFunc(seen, func(_ string, isNew bool) bool { return !isNew })
		all, _ := os.ReadDir(dir)
		return len(seen) >= 3 && len(complete) == 2 && len(all) == 4
	})
	k.Kill()
	for _, name := range []string{"main-notes", "other-20200101T000000Z"} {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			t.Error(err)
		}
	}
	other := startKeyway(t, "embedded: 1")
	other.operate("restore", filepath.Dir(complete[1]))
	other.dial().Expect("$5\r\nvalue\r\n", "GET", "key")
}
