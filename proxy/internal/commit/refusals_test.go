package commit_test

import (
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy/internal/commit"
)

func overEveryKind(t *testing.T, test func(*testing.T, ShardKind)) {
	overBothKinds(t, test)
	t.Run("redis8", func(t *testing.T) { test(t, Redis8) })
}

func (r *rig) expectSizes(sizes ...int) {
	r.T.Helper()
	r.awaitNoRecords()
	for shard, size := range sizes {
		r.direct[shard].Expect(Integer(size), "DBSIZE")
	}
}

func TestAFullPoolRefusesWritesWholeAndStillDeletes(t *testing.T) {
	overEveryKind(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c := r.Dial()
		r.expect(c, OK, "MSET a 1 b 1 c 1 a2 1 b2 1 c2 1")
		r.fill(1)
		c.ExpectError(r.words("MSET a 2 b 2"), "OOM")
		ExpectError(t, r.exec(c, both), "EXECABORT", "OOM")
		r.expectValues(c, "a b", "1 1")
		r.commit(c, "INCR a; DEL b")

		r.fill(0)
		r.fill(2)
		c.SendRaw(Array(r.words("MSET a 3 c 3")...) + Array(r.words("DEL a b c")...) + Array(r.words("MSET a 4 b 4")...))
		ExpectError(t, c.Receive(), "OOM")
		c.ExpectReplies(Integer(2))
		ExpectError(t, c.Receive(), "OOM")
		r.begin(c, "UNLINK a2; DEL b2 a").ExpectReplies("*2\r\n:1\r\n:1\r\n")
		r.expect(c, OK, "WATCH a")
		r.begin(c, "DEL c2").ExpectReplies("*1\r\n:1\r\n")
		r.expectSizes(0, 0, 0)
	})
}

func TestAFullShardIsNotCommittedToWhatItCannotRun(t *testing.T) {
	t.Parallel()
	r := startRig(t, StockRedis)
	c := r.Dial()
	r.expect(c, OK, "MSET a 1 b 1")
	r.fill(1)
	ExpectError(t, r.exec(c, "DEL a; HDEL b2 "+strings.Repeat("field ", 9000)), "EXECABORT", "OOM")
	ExpectError(t, r.exec(c, "DEL a2 b2; RENAME a2 c; INCR b"), "EXECABORT", "OOM")
	r.expectValues(c, "a b", "1 1")
}

func TestAShardThatFillsBetweenTheRoundsTakesItsPart(t *testing.T) {
	overEveryKind(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, x := r.Dial(), r.taps[0].stopAt(point{text: anyRecord})
		r.begin(c, both+"; GET b; GET b2; LPUSH b x")
		r.awaitRecord(1, anyRecord)
		r.fill(1)
		x.resume()
		if reply := c.Receive(); !strings.HasPrefix(string(reply.Raw), "*5\r\n:1\r\n:1\r\n$1\r\n1\r\n$-1\r\n-WRONGTYPE") {
			t.Fatalf("got %q", reply.Raw)
		}
		r.expectValues(c, "a b", "1 1")
		r.expectSizes(1, 1, 0)
	})
}

// No script can run a script, so such a part waits for memory.
func TestAScriptForAShardThatHasJustFilledWaitsVisibly(t *testing.T) {
	t.Parallel()
	r := startRig(t, StockRedis)
	c, x := r.Dial(), r.taps[0].stopAt(point{text: anyRecord})
	r.begin(c, "INCR a; EVAL return(redis.call('INCR',KEYS[1])) 1 b")
	r.awaitRecord(1, anyRecord)
	r.fill(1)
	x.resume()
	ExpectError(t, c.Receive(), "OOM", "may have been applied")
	r.awaitUnfinished("s1")
	r.relieve(1)
	r.expectValues(c, "a b", "1 1")
}

func TestEvictionTakesNoRecord(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c := r.Dial()
		r.expect(c, OK, "MSET a2 1 b2 1")
		r.direct[1].Expect(OK, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
		r.loseShardAt(1, point{text: anyMark}, func() { r.begin(c, both) })
		ExpectError(t, c.Receive(), "may have been applied")
		r.fill(1)
		testkit.Eventually(t, "all keys are evicted", func() bool {
			r.direct[1].Do("SET", "pressure", "x")
			return r.direct[1].Do("DBSIZE").Int == 0
		})
		r.relieve(1)
		r.Relays[1].Up()
		r.expectValues(c, "a b b2", "1 1 -")
	})
}

// pipeline sends transactions in one write, so that they share a batch, and returns the start of each reply.
func (r *rig) pipeline(c *testkit.Conn, transactions ...string) (next func() string) {
	var requests string
	for _, commands := range transactions {
		for line := range strings.SplitSeq("MULTI;"+commands+";EXEC", ";") {
			requests += Array(r.words(line)...)
		}
	}
	c.SendRaw(requests)
	return func() string {
		for {
			if raw := string(c.Receive().Raw); raw != OK && raw != Queued {
				return raw
			}
		}
	}
}

func expectEach(t *testing.T, next func() string, fragments ...string) {
	t.Helper()
	for i, fragment := range fragments {
		if got := next(); !strings.Contains(got, fragment) {
			t.Fatalf("reply %d is %q, want one with %q", i, got, fragment)
		}
	}
}

func TestACommandThatAShardRefusesStopsOnlyItsTransaction(t *testing.T) {
	t.Parallel()
	r := startRig(t, func(t testing.TB) string { return testkit.StartRedis(t, "--rename-command", "APPEND", "").Addr })
	r.direct[1].Expect(OK, "ACL", "SETUSER", "default", "-decr")
	c := r.Dial()
	ExpectError(t, r.exec(c, "INCR a; APPEND b x"), "EXECABORT", "unknown command")
	ExpectError(t, r.exec(c, "INCR a; DECR b"), "EXECABORT", "NOPERM")
	expectEach(t, r.pipeline(c, both, "INCR a; DECR b", both, "INCR a; APPEND b x"), ":1\r\n:1", "NOPERM", ":2\r\n:2", "unknown command")

	t.Log("Those that then go one by one are still refused by a full shard.")
	r.fill(2)
	expectEach(t, r.pipeline(c, "INCR a; DECR b", "INCR a; INCR c", "DEL a2; DEL c"), "NOPERM", "OOM", ":0\r\n:0")
	r.relieve(2)

	t.Log("They do not wait for a shard that one before them has lost.")
	var next func() string
	r.loseShardAt(2, point{text: anyMark}, func() { next = r.pipeline(c, "INCR a; DECR b", "INCR a; INCR c", both) })
	expectEach(t, next, "NOPERM", "may have been applied", "EXECABORT")
	r.expectValues(c, "a b", "3 2")
	r.Relays[2].Up()
	r.expectValues(c, "c", "1")
}

// The rule is changed once the mark is queued, so that it alone fails within EXEC.
func TestAMarkThatFailsWithinExecLeavesNoIntent(t *testing.T) {
	t.Parallel()
	r := startRig(t, StockRedis)
	c := r.Dial()
	lost, x := r.taps[0].stopAt(point{text: anyMark}), r.taps[1].stopAt(point{text: "EXEC\r\n"})
	r.begin(c, both)
	x.await()
	testkit.Eventually(t, "the mark is queued", func() bool { return strings.Contains(r.direct[1].Do("CLIENT", "LIST").String(), "multi=2") })
	r.direct[1].Expect(OK, "ACL", "SETUSER", "default", "-function|load")
	x.resume()
	lost.await()
	r.Relays[0].Down()
	lost.cut()
	r.awaitRecord(1, anyMark)
	r.Relays[0].Up()
	r.expectValues(r.Dial(), "a b", "1 1")
	r.expectSizes(1, 1, 0)
}

func TestATransactionPastTheSizeLimitIsRefusedWhole(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	c.ExpectError(append(r.words("MSET a 1 b"), strings.Repeat("x", commit.MaxBytes)), "more than 128 MB", "not applied", r.keys["a"], r.keys["b"])
	repeated := strings.Repeat("SET a 1; RENAME a b;", 100) + "SET c " + strings.Repeat("x", 1<<20)
	ExpectError(t, r.exec(c, repeated), "EXECABORT", "more than 128 MB")
	r.expectSizes(0, 0, 0)
}

func TestAReplyPastMaxClientMemoryLeavesTheTransactionWhole(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithClientMemory(8<<20))
	c := r.Dial()
	r.expect(r.direct[1], Integer(16<<20), "SETRANGE b2 16777215 x")
	// With a part this large, the record that shows what is owed is a large reply too.
	r.loseShardAt(2, point{text: anyMark}, func() { r.begin(c, both+"; GET b2; INCR c; SET c2 "+strings.Repeat("x", 1<<20)) })
	ExpectError(t, c.Receive(), "may have been applied")
	r.Relays[2].Up()
	r.awaitUnfinished()
	r.expectValues(c, "a b c", "1 1 1")
}

func TestAFullShardsRecordCountsAsNoKey(t *testing.T) {
	overEveryKind(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c := r.Dial()
		r.expect(c, OK, "MSET a 1 b 1 a2 1 b2 1")
		r.fill(1)
		r.expect(c, Integer(2), "DEL a2 b2")
		r.expect(c, Integer(2), "DBSIZE")
		r.begin(c, "DEL a2 b2; DBSIZE").ExpectReplies("*2\r\n:0\r\n:2\r\n")
		r.begin(c, "SWAPDB 1 0; DBSIZE; SELECT 1; DBSIZE").ExpectReplies("*4\r\n+OK\r\n:0\r\n+OK\r\n:2\r\n")
		r.expect(c, Integer(2), "DBSIZE")
		r.expect(c, OK, "SWAPDB 0 1")
		r.expect(c, Integer(0), "DBSIZE")
		r.expectSizes(1, 1, 0)
	})
}
