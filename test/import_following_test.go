package test

import (
	"fmt"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

const importRefusal = "NOPERM the pool takes no writes while it imports"

// beginImport returns once the pool follows the source.
func (k *keyway) beginImport(source *testkit.Redis, flags ...string) *testkit.Process {
	importing := testkit.Start(k.t, k.operator(append([]string{"import", "redis://" + source.Addr}, flags...)...))
	testkit.Eventually(k.t, "the import to follow", func() bool {
		job := k.pool().Job
		return job != nil && job.Progress.Stage == "following" || importing.Exited()
	})
	return importing
}

func TestAnImportEndsOnlyOnceItsSourceIsQuietUnlessForced(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		redis, k := startQuickRedis(t), startKeyway(t, shards)
		c := k.dial()
		stop := writeInTurn(t, redis.Addr, 1, func(_, _ int) []string { return []string{"INCR", "count"} })
		importing := k.beginImport(redis)
		k.refuse([]string{"import", "--finish"}, "still being written to", "the import goes on", "--force")
		before := c.Do("GET", "count").String()
		testkit.Eventually(t, "further writes to arrive", func() bool { return c.Do("GET", "count").String() != before })

		k.operate("import", "--finish", "--force")
		stop()
		if code := importing.ExitCode(t); code != 0 {
			t.Errorf("the import exited with %d", code)
		}
		c.Expect(ok, "SET", "mine", "1")
	})
}

func TestAPoolThatFollowsASourceRefusesWritesUnlessItMergesOrIsForced(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		redis, k := startQuickRedis(t), startKeyway(t, shards)
		c, source := k.dial(), testkit.Dial(t, redis.Addr)
		source.Do("SET", "count", "1")
		k.beginImport(redis)
		for _, line := range []string{"INCR count", "MSET a 1 b 2", "FLUSHALL", "EVAL return 1 count", "BLPOP list 0", "FUNCTION FLUSH"} {
			c.ExpectError(strings.Fields(line), importRefusal, "`keyway import --finish`", "`keyway abort`", "not applied")
		}
		c.Expect(ok, "MULTI")
		c.ExpectError([]string{"DEL", "count"}, importRefusal)
		c.ExpectError([]string{"EXEC"}, "EXECABORT")
		c.Expect("$1\r\n1\r\n", "EVAL_RO", "return redis.call('GET', KEYS[1])", "1", "count")
		k.operate("abort")
		c.Expect(":2\r\n", "INCR", "count")

		for i, flags := range [][]string{{"--merge"}, {"--replace", "--force"}} {
			k.beginImport(redis, flags...)
			key := fmt.Sprint("shared", i)
			c.Expect(ok, "SET", key, "100")
			source.Do("INCR", key)
			k.operate("import", "--finish", "--force")
			c.Expect("$1\r\n1\r\n", "GET", key)
		}
	})
}

func TestEveryProxyRefusesWritesUntilAnImportEndsInAnyWay(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f, redis := startFleet(t, 2, setting), startQuickRedis(t)
	owner, other := f.proxies[0], f.proxies[1].dial()
	writable := func() bool { return other.Do("DEL", "key").Err() == nil }
	for _, end := range []func(){
		func() {
			owner.operate("import", "--finish", "--force")
			other.Expect(":0\r\n", "DEL", "key")
		},
		func() { testkit.Dial(t, redis.Addr).Do("FLUSHALL") },
		func() { owner.Kill() },
	} {
		owner.beginImport(redis)
		other.ExpectError([]string{"SET", "key", "1"}, importRefusal)
		end()
		testkit.Eventually(t, "the other proxy to take writes", writable)
		testkit.Eventually(t, "the job's end", func() bool { return f.proxies[1].pool().Job == nil })
	}
}

func TestAnImportThatReplacesIsRolledBackIfItsCopyFails(t *testing.T) {
	t.Parallel()
	shard, redis := startQuickRedis(t, "--maxmemory", "8mb"), startQuickRedis(t)
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", shard.Addr))
	k.dial().Expect(ok, "SET", "mine", "1")
	testkit.Dial(t, redis.Addr).Do("EVAL", "for i = 1, 200 do redis.call('SETRANGE', i, 100000, 'x') end", "0")
	k.refuse([]string{"import", "redis://" + redis.Addr, "--replace"}, "lacks the memory")
	k.dial().Expect("*1\r\n$4\r\nmine\r\n", "KEYS", "*")
}

func TestAnExpiredKeyInAFileReplacesNothingInAMerge(t *testing.T) {
	t.Parallel()
	k, source := startKeyway(t, "embedded: 1"), testkit.Dial(t, startQuickRedis(t, "--enable-debug-command", "yes").Addr)
	source.Expect(ok, "DEBUG", "SET-ACTIVE-EXPIRE", "0")
	source.Expect(ok, "SET", "key", "theirs", "PX", "1")
	k.dial().Expect(ok, "SET", "key", "mine")
	expectIn(t, k.operate("import", savedFile(source), "--merge"), " 1 keys")
	k.dial().Expect("$4\r\nmine\r\n", "GET", "key")
}

func TestAnImportAlsoRefusesTheWritesThatARouteBrings(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	k.launch(k.command("--admin", k.adminAddr, "--config", k.write("keyway.yaml", fmt.Sprintf(`pools:
  - {name: front, embedded: 1, listen: %q, routes: [{prefix: "s:", pool: back}, {prefix: "s:own", shard: shard-0}]}
  - {name: back, embedded: 1, listen: %q}
`, k.address, testkit.FreeAddress(t)))))
	c := k.dial()
	testkit.Start(t, k.operator("import", "redis://"+startQuickRedis(t).Addr, "--pool", "back"))
	testkit.Eventually(t, "the refusal", func() bool { return strings.HasPrefix(c.Do("DEL", "s:1").String(), importRefusal) })
	c.Expect(ok, "MSET", "plain", "1", "s:own", "1")
	k.operate("abort", "--pool", "back")
	c.Expect(ok, "SET", "s:1", "1")
}

func TestAnImportRefusesTheWritesThatWereWaitingAtItsStart(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		redis, k := startQuickRedis(t), startKeyway(t, shards)
		source, popper, reader, queuer := testkit.Dial(t, redis.Addr), k.dial(), k.dial(), k.dial()
		source.Expect(":1\r\n", "RPUSH", "jobs", "first")
		popper.SendRaw("BLPOP jobs 0\r\n")
		reader.SendRaw("XREAD BLOCK 0 STREAMS events 0\r\n")
		testkit.Eventually(t, "both to block", func() bool { return strings.Contains(queuer.Do("INFO", "clients").String(), "blocked_clients:2") })
		queuer.Expect(ok, "MULTI")
		queuer.Expect("+QUEUED\r\n", "RPUSH", "jobs", "mine")

		k.beginImport(redis)
		expectIn(t, popper.Receive().String(), importRefusal)
		queuer.ExpectError([]string{"EXEC"}, "EXECABORT", importRefusal)
		queuer.Expect("*1\r\n"+bulk("first"), "LRANGE", "jobs", "0", "-1")
		source.Do("XADD", "events", "*", "for", "readers")
		expectIn(t, string(reader.Receive().Raw), "readers")
	})
}
