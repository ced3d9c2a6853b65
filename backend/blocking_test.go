package backend_test

import (
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// blockedClient returns a connection once it is blocked in a command.
func blockedClient(t *testing.T, admin *testkit.Conn, args ...string) *testkit.Conn {
	t.Helper()
	before := storetest.InfoNumber(t, admin, "blocked_clients")
	c := testkit.Dial(t, admin.RemoteAddr().String())
	c.Send(args...)
	storetest.AwaitInfo(t, admin, "blocked_clients", before+1)
	return c
}

func TestWaitersAreServedInOrderOfArrivalAndBeforeTheNextCommand(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		first := blockedClient(t, c, "BLPOP", "other", "q", "q", "0")
		second := blockedClient(t, c, "BLMPOP", "0", "1", "q", "LEFT", "COUNT", "2")
		third := blockedClient(t, c, "BRPOP", "q", "0")
		c.SendRaw("RPUSH q a b c\r\nLPOP q\r\n")
		c.ExpectReplies(":3\r\n", null)
		first.ExpectReplies(storetest.Array("q", "a"))
		second.ExpectReplies("*2\r\n$1\r\nq\r\n" + storetest.Array("b", "c"))
		c.Expect(":1\r\n", "RPUSH", "q", "d")
		third.ExpectReplies(storetest.Array("q", "d"))
	})
}

func TestCommandsBehindABlockedOneWaitForIt(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		waiter := blockedClient(t, c, "BZPOPMIN", "z", "0")
		waiter.Send("SET", "done", "1")
		c.Expect(null, "GET", "done")
		c.Expect(":2\r\n", "ZADD", "z", "2", "b", "1", "a")
		waiter.ExpectReplies(storetest.Array("z", "a", "1"), ok)
	})
}

func TestAMovedElementWakesTheNextWaiter(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		last := blockedClient(t, c, "BLPOP", "to", "0")
		mover := blockedClient(t, c, "BLMOVE", "from", "to", "LEFT", "LEFT", "0")
		c.Expect(":1\r\n", "RPUSH", "from", "x")
		mover.ExpectReplies("$1\r\nx\r\n")
		last.ExpectReplies(storetest.Array("to", "x"))
	})
}

func TestAWaiterIgnoresOtherTypesAndWhatATransactionTakesBack(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		waiter := blockedClient(t, c, "BLPOP", "q", "0")
		c.SendRaw("MULTI\r\nRPUSH q gone\r\nDEL q\r\nEXEC\r\nSET q text\r\nRPUSH source x\r\nRENAME source q\r\n")
		waiter.ExpectReplies(storetest.Array("q", "x"))
	})
}

func TestSwappingDatabasesWakesWaiters(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		waiter := blockedClient(t, c, "BLPOP", "q", "0")
		c.SendRaw("SELECT 1\r\nRPUSH q x\r\nSWAPDB 0 1\r\n")
		waiter.ExpectReplies(storetest.Array("q", "x"))
	})
}

func TestAWaiterThatHasLeftTakesNothing(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		blockedClient(t, c, "BLPOP", "q", "0").Close()
		storetest.AwaitInfo(t, c, "blocked_clients", 0)
		c.Expect(":1\r\n", "RPUSH", "q", "x")
		c.Expect(":1\r\n", "LLEN", "q")
	})
}

func TestClientUnblockEndsAWaitAsATimeoutOrAsAnError(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		waiter := testkit.Dial(t, c.RemoteAddr().String())
		id := waiter.Do("CLIENT", "ID").String()
		for reason, want := range map[string]string{"TIMEOUT": "*-1\r\n", "ERROR": "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n"} {
			waiter.Send("BLPOP", "q", "0")
			storetest.AwaitInfo(t, c, "blocked_clients", 1)
			c.Expect(":1\r\n", "CLIENT", "UNBLOCK", id, reason)
			waiter.ExpectReplies(want)
		}
	})
}

func TestWatchNoticesEveryKindOfChangeAndNothingElse(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		other := testkit.Dial(t, c.RemoteAddr().String())
		const aborted, executed = "*-1\r\n", "*0\r\n"
		for _, change := range []struct {
			args []string
			want string
		}{
			{[]string{"SADD", "k", "new"}, aborted},
			{[]string{"EXPIRE", "k", "1000"}, aborted},
			{[]string{"FLUSHALL"}, aborted},
			{[]string{"SWAPDB", "0", "1"}, aborted},
			{[]string{"SADD", "k", "old"}, executed},
			{[]string{"SWAPDB", "1", "2"}, executed},
			{[]string{"INCR", "k"}, executed},
		} {
			c.Do("SADD", "k", "old")
			c.Expect(ok, "WATCH", "k")
			other.Do(change.args...)
			c.Expect(ok, "MULTI")
			if got := string(c.Do("EXEC").Raw); got != change.want {
				t.Errorf("EXEC after %q gave %q, want %q", change.args, got, change.want)
			}
		}
	})
}
