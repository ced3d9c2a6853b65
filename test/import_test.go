package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

func savedFile(server *testkit.Conn) (path string) {
	server.Expect(ok, "SAVE")
	return filepath.Join(server.Do("CONFIG", "GET", "dir").Elements[1].String(), "dump.rdb")
}

func TestAnRDBFileIsImportedWhicheverServerWroteIt(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 3")
	for _, server := range []*testkit.Redis{testkit.StartRedis8(t), testkit.StartValkey(t)} {
		source := testkit.Dial(t, server.Addr)
		fillSample(source)
		source.Do("HSETEX", "session", "PXAT", "4000000000000", "FIELDS", "1", "f", "v")
		expectIn(t, k.operate("import", savedFile(source), "--replace"), " 8 keys")
		expectSample(t, k.dial())
		k.dial().Expect("*1\r\n:4000000000000\r\n", "HPEXPIRETIME", "session", "FIELDS", "1", "f")
	}
}

func TestAFileThatThePoolCannotHoldIsRefusedBeforeAnythingIsDeleted(t *testing.T) {
	t.Parallel()
	shard := testkit.StartRedis(t, "--maxmemory", "4mb", "--databases", "4")
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", shard.Addr))
	k.dial().Do("SET", "mine", "1")
	source := testkit.Dial(t, testkit.StartRedis8(t, "--rdbcompression", "no").Addr)
	for line, complaint := range map[string]string{
		"HSETEX odd EX 1000 FIELDS 1 f v": `key "odd": shard a (` + shard.Addr + ") cannot hold it: unsupported data: a hash whose fields expire",
		"ARSET odd 1 v":                   "array (RDB type 28)",
		"VADD odd VALUES 2 1 2 v":         "the module type vectorset",
		"COPY usual odd DB 9":             "it is in database 9",
		"SETRANGE odd 5000000 v":          "lacks the memory",
	} {
		source.Do("FLUSHALL")
		source.Do("SET", "usual", "1")
		source.Do(strings.Fields(line)...)
		expectRefusal(t, k.operator("import", savedFile(source), "--replace"), complaint)
	}
	expectRefusal(t, k.operator("import", k.write("notes.txt", "not a snapshot"), "--replace"), "notes.txt: offset 0", "an RDB file does not start with")
	k.dial().Expect("*1\r\n$4\r\nmine\r\n", "KEYS", "*")
}

// everything reads database 0 in a form that does not depend on the server.
func everything(c *testkit.Conn) (lines []string) {
	readers := map[string][]string{"string": {"GET"}, "list": {"LRANGE", "0", "-1"}, "zset": {"ZRANGE", "0", "-1", "WITHSCORES"}, "stream": {"XRANGE", "-", "+"}, "hash": {"HGETALL"}, "set": {"SORT"}}
	for _, key := range c.Do("KEYS", "*").Elements {
		value := c.Do(slices.Insert(slices.Clone(readers[c.Do("TYPE", key.String()).String()]), 1, key.String())...)
		lines = append(lines, fmt.Sprintf("%s: %q until %d", key, value.Raw, c.Do("PEXPIRETIME", key.String()).Int))
	}
	slices.Sort(lines)
	return lines
}

func TestAContinuousImportConvergesWithARedisUnderWrites(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 3, func(t *testing.T, shards string) {
		redis := testkit.StartRedis(t, "--repl-diskless-sync-delay", "0", "--user", "importer", "on", ">s3cr3t/@", "~*", "&*", "+@all")
		source, k := testkit.Dial(t, redis.Addr), startKeyway(t, shards)
		fillSample(source)
		stop := writeInTurn(t, redis.Addr, 2, func(writer, turn int) []string {
			a, b, number := strconv.Itoa(turn%7), strconv.Itoa((turn+writer)%5), strconv.Itoa(turn)
			forms := [][]string{ // Those with two keys span shards.
				{"INCR", "n" + a}, {"RPUSH", "l" + a, number}, {"LMOVE", "l" + a, "l" + b, "LEFT", "RIGHT"}, {"SADD", "s" + a, number},
				{"SUNIONSTORE", "u" + b, "s" + a}, {"SPOP", "s" + b}, {"ZINCRBY", "z" + a, "0.1", b}, {"HINCRBY", "h" + a, b, "1"},
				{"MSET", "m" + a, number, "m" + b, number}, {"COPY", "m" + a, "c" + b, "REPLACE"}, {"EXPIRE", "n" + b, "5000"}, {"DEL", "m" + b, "u" + a},
				{"XADD", "x" + a, "MAXLEN", "3", "*", "f", number},
			}
			return forms[turn%len(forms)]
		})
		cmd := k.operator("import", "redis://importer@"+redis.Addr)
		cmd.Env = append(cmd.Environ(), "KEYWAY_SOURCE_PASSWORD=s3cr3t/@")
		importing, c := testkit.Start(t, cmd), k.dial()
		for round := range 3 {
			source.Do("SET", "marker", strconv.Itoa(round))
			testkit.Eventually(t, "a write to arrive", func() bool { return c.Do("GET", "marker").String() == strconv.Itoa(round) || importing.Exited() })
		}
		stop()
		k.operate("import", "--finish")
		if code := importing.ExitCode(t); code != 0 || strings.Contains(importing.Output()+k.Output(), "s3cr3t") {
			t.Errorf("the import exited with %d, or showed the password", code)
		}
		expectSample(t, c)
		if got, want := everything(c), everything(source); !slices.Equal(got, want) {
			t.Errorf("the pool has\n%.300s\nand the source\n%.300s", got, want)
		}
		expectRefusal(t, k.operator("import", "--finish"), "not importing")
	})
}

func TestAnImportNeverEmptiesThePoolUnasked(t *testing.T) {
	t.Parallel()
	setting, shards := stockShards(t, 2)
	k, redis := startKeyway(t, setting), testkit.StartRedis(t, "--repl-diskless-sync-delay", "0")
	c, source := k.dial(), testkit.Dial(t, redis.Addr)
	source.Do("SET", "theirs", "1")
	expectIn(t, k.operate("import", "redis://"+redis.Addr, "--once"), " 1 keys")
	for address, complaint := range map[string]string{
		shards[0].Addr:         "it is the source itself",
		k.address:              "source " + k.address,
		testkit.FreeAddress(t): "unreachable",
		testkit.StartRedis(t, "--rename-command", "PSYNC", "").Addr: "denies replication",
		testkit.StartRedis(t, "--requirepass", "word").Addr:         "NOAUTH",
	} {
		expectRefusal(t, k.operator("import", "redis://"+address, "--replace"), complaint)
	}
	expectRefusal(t, k.operator("import", "redis://"+redis.Addr), `the key "theirs"`)

	source.Do("SET", "later", "2")
	importing := testkit.Start(t, k.operator("import", "redis://"+redis.Addr, "--merge"))
	testkit.Eventually(t, "the copy to arrive", func() bool { return c.Do("EXISTS", "later").Int == 1 })
	source.Do("FLUSHALL")
	if code := importing.ExitCode(t); code != 1 {
		t.Errorf("the import exited with %d after its source was flushed", code)
	}
	expectIn(t, importing.Output(), "ran FLUSHALL")
	c.Expect(":2\r\n", "DBSIZE")
}
