package proxy_test

import (
	"strings"
	"testing"
)

func TestAScriptThatIsSentAgainCannotForgeTheNextClientsReply(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		p := startPair(t, kind, withLoops(1))
		thrower, first, second := p.dial(), p.dial(), p.dial()
		first.Expect(ok, "MSET", "a", "first", "b", "second")
		p.awaitReplica()
		p.relays[0].DelayReplies()
		thrower.Send("EVAL_RO", `error('a\r\n+forged')`, "1", "k")
		p.awaitRequests("eval_ro", 1)
		first.Send("GET", "a")
		p.awaitRequests("get", 1)
		second.Send("GET", "b")
		p.awaitSent(4)
		p.promote()
		expectError(t, thrower.Receive(), "user_script")
		first.ExpectReplies(bulk("first"))
		second.ExpectReplies(bulk("second"))
	})
}

func TestAScriptsErrorInATransactionCannotTakeInTheNextClientsReply(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withRelays, withLoops(1), withShards(1))
	thrower, next := f.dial(), f.dial()
	next.SendRaw("MULTI\r\nSET k private\r\nEXEC\r\n")
	next.ExpectReplies(ok, queued, "*1\r\n"+ok)
	f.relays[0].Stall()
	next.Send("EXISTS", "k")
	f.awaitRequests("exists", 1)
	thrower.SendRaw("MULTI\r\n" + array("EVAL", `error('a\r\n*4\r\n+b')`, "1", "k") + "EXISTS k\r\nEXEC\r\n")
	f.awaitRequests("exec", 2)
	next.Send("GET", "k")
	f.awaitRequests("get", 1)
	f.relays[0].Resume()
	thrower.ExpectReplies(ok, queued, queued)
	if reply := thrower.Receive(); strings.Contains(string(reply.Raw), "private") {
		t.Errorf("EXEC gave %q", reply.Raw)
	}
}

func TestAScriptThatClaimsToBeMissingRunsOnce(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		const noScript, noFunction = "NOSCRIPT No matching script. Please use EVAL.", "ERR Function not found"
		const script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1]) --"
		c := start(t, kind).dial()
		for key, body := range map[string]string{"small": script, "large": script + strings.Repeat("-", 8<<10)} {
			c.Expect("-"+noScript+"\r\n", "EVALSHA", c.Do("SCRIPT", "LOAD", body).String(), "1", key, noScript)
			c.Expect(bulk("1"), "GET", key)
		}
		c.Expect(bulk("lib"), "FUNCTION", "LOAD", library("redis.call('INCR', keys[1]) return redis.error_reply(args[1])"))
		c.Expect("-"+noFunction+"\r\n", "FCALL", "f", "1", "function", noFunction)
		c.Expect(bulk("1"), "GET", "function")
	})
}

func TestALargeScriptIsSentOnlyToAShardThatLacksIt(t *testing.T) {
	t.Parallel()
	const size = 64 << 10
	f := start(t, ownStore, withRelays, withShards(1))
	c := f.dial()
	digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1]) --"+strings.Repeat("-", size)).String()
	f.dialShard(0).Expect(ok, "SCRIPT", "FLUSH")
	c.Expect(integer(1), "EVALSHA", digest, "1", "k")
	c.Expect(integer(2), "EVALSHA", digest, "1", "k")
	if copies := f.relays[0].Received() / size; copies != 2 {
		t.Errorf("the script was sent %d times, want 2", copies)
	}
}
