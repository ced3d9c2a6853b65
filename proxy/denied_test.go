package proxy_test

import (
	"testing"

	"keyway/internal/testkit"
)

// The store has no ACL, so these run over Redis alone.

func (f *fixture) setShardRules(rules string) {
	for shard := range f.shards {
		f.dialShard(shard).Expect(ok, words("ACL SETUSER default "+rules)...)
	}
}

func TestATransactionThatTheShardDeniesAppliesNothing(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"-multi", "-exec"} {
		f := start(t, stockRedis, withShards(2), withLoops(1), withCrossShardWrites)
		c, source, destination := f.dial(), f.keyOn(0, "source"), f.keyOn(1, "destination")
		c.Expect(ok, "MSET", source, "v", "{"+destination+"}", "v")
		f.setShardRules(rule)
		for range 2 {
			c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\nGET n\r\nWATCH n\r\nMULTI\r\nINCR n\r\nEXEC\r\nGET n\r\n")
			c.ExpectReplies(ok, queued)
			expectError(t, c.Receive(), "EXECABORT", "NOPERM")
			c.ExpectReplies("$-1\r\n", ok, ok, queued)
			expectError(t, c.Receive(), "EXECABORT", "NOPERM")
			c.ExpectReplies("$-1\r\n")
		}
		c.ExpectError([]string{"RENAME", source, destination}, "NOPERM", "was not applied")
		c.Expect(integer(2), "DBSIZE")
		c.Expect(integer(2), "RPUSH", "queue", "a", "b")
		c.Expect(array("queue", "a"), "BLPOP", "queue", "0")
		c.Expect(array("b"), "LRANGE", "queue", "0", "-1")
		c.Expect("*-1\r\n", "BLPOP", "empty", "0.01")

		f.setShardRules("+@all")
		c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\n")
		c.ExpectReplies(ok, queued, "*1\r\n"+integer(1))
	}
}

func TestATransactionOnItsWayAsMultiIsDeniedSaysThatItMayHaveRun(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withShards(1), withRelays)
	c := f.dial()
	c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\n")
	c.ExpectReplies(ok, queued, "*1\r\n"+integer(1))
	f.setShardRules("-multi")
	c.SendRaw("GET n\r\nMULTI\r\nINCR n\r\nEXEC\r\n")
	c.ExpectReplies(bulk("1"), ok, queued)
	expectError(t, c.Receive(), "refuse MULTI", "may have been applied")
	c.SendRaw("MULTI\r\nINCR m\r\nEXEC\r\nGET m\r\n")
	c.ExpectReplies(ok, queued)
	expectError(t, c.Receive(), "EXECABORT", "NOPERM")
	c.ExpectReplies("$-1\r\n")
}

func TestAShardWithoutExecIsNotLeftInsideATransaction(t *testing.T) {
	t.Parallel()
	c := start(t, func(t testing.TB) string { return testkit.StartRedis(t, "--rename-command", "EXEC", "").Addr }, withShards(1)).dial()
	c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\n")
	c.ExpectReplies(ok, queued)
	expectError(t, c.Receive(), "unknown command")
	c.Expect("$-1\r\n", "GET", "n")
}

func TestADeniedSelectLeavesNoCommandInTheWrongDatabase(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withShards(1), withLoops(1))
	c, other := f.dial(), f.dial()
	other.Expect(ok, "SET", "k", "zero")
	f.setShardRules("-select +select|1")
	c.SendRaw("MULTI\r\nSELECT 1\r\nSET k one\r\nEXEC\r\n")
	c.ExpectReplies(ok, queued, queued)
	expectError(t, c.Receive(), "EXECABORT", "NOPERM")
	other.Expect(bulk("zero"), "GET", "k")

	c.SendRaw("WATCH k\r\nMULTI\r\nEXEC\r\nWATCH k\r\nSELECT 2\r\nMULTI\r\nSET k two\r\nEXEC\r\n")
	c.ExpectReplies(ok, ok, "*0\r\n", ok, ok, ok, queued)
	expectError(t, c.Receive(), "NOPERM", "was not applied")
	other.Expect(bulk("zero"), "GET", "k")
}
