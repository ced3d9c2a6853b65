package link_test

import (
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

// setShardRules needs Redis: the store has no ACL.
func setShardRules(f *Fixture, rules string) {
	for shard := range f.Shards {
		f.DialShard(shard).Expect(OK, Words("ACL SETUSER default "+rules)...)
	}
}

func TestATransactionThatTheShardDeniesAppliesNothing(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"-multi", "-exec"} {
		f := Start(t, StockRedis, WithShards(2), WithLoops(1))
		c, source, destination := f.Dial(), f.KeyOn(0, "source"), f.KeyOn(1, "destination")
		c.Expect(OK, "SET", source, "v") // Not by MSET, whose MULTI the links would rely on.
		c.Expect(OK, "SET", "{"+destination+"}", "v")
		setShardRules(f, rule)
		for range 2 {
			c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\nGET n\r\nWATCH n\r\nMULTI\r\nINCR n\r\nEXEC\r\nGET n\r\n")
			c.ExpectReplies(OK, Queued)
			ExpectError(t, c.Receive(), "EXECABORT", "NOPERM")
			c.ExpectReplies("$-1\r\n", OK, OK, Queued)
			ExpectError(t, c.Receive(), "EXECABORT", "NOPERM")
			c.ExpectReplies("$-1\r\n")
		}
		if rule == "-multi" {
			c.ExpectError([]string{"RENAME", source, destination}, "NOPERM")
			c.Expect(Bulk("v"), "GET", source)
		} else { // That shows only after the commit, so a script applies the parts.
			c.Expect(OK, "RENAME", source, destination)
			c.Expect(Bulk("v"), "GET", destination)
		}
		c.Expect(Integer(2), "DBSIZE")
		c.Expect(Integer(2), "RPUSH", "queue", "a", "b")
		c.Expect(Array("queue", "a"), "BLPOP", "queue", "0")
		c.Expect(Array("b"), "LRANGE", "queue", "0", "-1")
		c.Expect("*-1\r\n", "BLPOP", "empty", "0.01")

		setShardRules(f, "+@all")
		c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\n")
		c.ExpectReplies(OK, Queued, "*1\r\n"+Integer(1))
	}
}

func TestATransactionOnItsWayAsMultiIsDeniedSaysThatItMayHaveRun(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1), WithRelays)
	c := f.Dial()
	c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\n")
	c.ExpectReplies(OK, Queued, "*1\r\n"+Integer(1))
	setShardRules(f, "-multi")
	c.SendRaw("GET n\r\nMULTI\r\nINCR n\r\nEXEC\r\n")
	c.ExpectReplies(Bulk("1"), OK, Queued)
	ExpectError(t, c.Receive(), "refuse MULTI", "may have been applied")
	c.SendRaw("MULTI\r\nINCR m\r\nEXEC\r\nGET m\r\n")
	c.ExpectReplies(OK, Queued)
	ExpectError(t, c.Receive(), "EXECABORT", "NOPERM")
	c.ExpectReplies("$-1\r\n")
}

func TestAShardWithoutExecIsNotLeftInsideATransaction(t *testing.T) {
	t.Parallel()
	c := Start(t, func(t testing.TB) string { return testkit.StartRedis(t, "--rename-command", "EXEC", "").Addr }, WithShards(1)).Dial()
	c.SendRaw("MULTI\r\nINCR n\r\nEXEC\r\n")
	c.ExpectReplies(OK, Queued)
	ExpectError(t, c.Receive(), "unknown command")
	c.Expect("$-1\r\n", "GET", "n")
}

func TestADeniedSelectLeavesNoCommandInTheWrongDatabase(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1), WithLoops(1))
	c, other := f.Dial(), f.Dial()
	other.Expect(OK, "SET", "k", "zero")
	setShardRules(f, "-select +select|1")
	c.SendRaw("MULTI\r\nSELECT 1\r\nSET k one\r\nEXEC\r\n")
	c.ExpectReplies(OK, Queued, Queued)
	ExpectError(t, c.Receive(), "EXECABORT", "NOPERM")
	other.Expect(Bulk("zero"), "GET", "k")

	c.SendRaw("WATCH k\r\nMULTI\r\nEXEC\r\nWATCH k\r\nSELECT 2\r\nMULTI\r\nSET k two\r\nEXEC\r\n")
	c.ExpectReplies(OK, OK, "*0\r\n", OK, OK, OK, Queued)
	ExpectError(t, c.Receive(), "NOPERM", "was not applied")
	other.Expect(Bulk("zero"), "GET", "k")
}
