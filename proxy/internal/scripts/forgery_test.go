package scripts_test

import (
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestAScriptThatIsSentAgainCannotForgeTheNextClientsReply(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		p := StartPair(t, kind, WithLoops(1))
		thrower, first, second := p.Dial(), p.Dial(), p.Dial()
		first.Expect(OK, "MSET", "a", "first", "b", "second")
		const script = `error('a\r\n+forged')`
		thrower.Do("SCRIPT", "LOAD", script)
		p.AwaitReplica()
		p.Relays[0].DelayReplies()
		thrower.Send("EVAL_RO", script, "1", "k")
		p.AwaitRequests("eval_ro", 1)
		first.Send("GET", "a")
		p.AwaitRequests("get", 1)
		second.Send("GET", "b")
		p.AwaitSent(4)
		p.Promote()
		ExpectError(t, thrower.Receive(), "user_script")
		first.ExpectReplies(Bulk("first"))
		second.ExpectReplies(Bulk("second"))
	})
}

func TestAScriptsErrorInATransactionCannotTakeInTheNextClientsReply(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithRelays, WithLoops(1), WithShards(1))
	thrower, next := f.Dial(), f.Dial()
	next.SendRaw("MULTI\r\nSET k private\r\nEXEC\r\n")
	next.ExpectReplies(OK, Queued, "*1\r\n"+OK)
	f.Relays[0].Stall()
	next.Send("EXISTS", "k")
	f.AwaitRequests("exists", 1)
	thrower.SendRaw("MULTI\r\n" + Array("EVAL", `error('a\r\n*4\r\n+b')`, "1", "k") + "EXISTS k\r\nEXEC\r\n")
	f.AwaitRequests("exec", 2)
	next.Send("GET", "k")
	f.AwaitRequests("get", 1)
	f.Relays[0].Resume()
	thrower.ExpectReplies(OK, Queued, Queued)
	if reply := thrower.Receive(); strings.Contains(string(reply.Raw), "private") {
		t.Errorf("EXEC gave %q", reply.Raw)
	}
}

func TestAScriptThatClaimsToBeMissingRunsOnce(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		const noScript, noFunction = "NOSCRIPT No matching script. Please use EVAL.", "ERR Function not found"
		const script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1]) --"
		c := Start(t, kind).Dial()
		for key, body := range map[string]string{"small": script, "large": script + strings.Repeat("-", 8<<10)} {
			c.Expect("-"+noScript+"\r\n", "EVALSHA", c.Do("SCRIPT", "LOAD", body).String(), "1", key, noScript)
			c.Expect(Bulk("1"), "GET", key)
		}
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", Library("redis.call('INCR', keys[1]) return redis.error_reply(args[1])"))
		c.Expect("-"+noFunction+"\r\n", "FCALL", "f", "1", "function", noFunction)
		c.Expect(Bulk("1"), "GET", "function")
	})
}

func TestALargeScriptIsSentOnlyToAShardThatLacksIt(t *testing.T) {
	t.Parallel()
	const size = 64 << 10
	f := Start(t, OwnStore, WithRelays, WithShards(1))
	c := f.Dial()
	digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1]) --"+strings.Repeat("-", size)).String()
	f.DialShard(0).Expect(OK, "SCRIPT", "FLUSH")
	loaded := f.Relays[0].Received()
	c.Expect(Integer(1), "EVALSHA", digest, "1", "k")
	c.Expect(Integer(2), "EVALSHA", digest, "1", "k")
	if copies := (f.Relays[0].Received() - loaded) / size; copies != 1 {
		t.Errorf("the script was sent %d more times, want 1", copies)
	}
}

func TestAScriptsErrorWithLineBreaksFailsNobodyElse(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithRelays, WithLoops(1), WithShards(1))
		thrower, next, writes := f.Dial(), f.Dial(), 0
		for _, text := range []string{
			`'a\r\nnot RESP'`, `'a\nb'`, `'a\r\n-BUSY\r\n-b'`, `'a\r\n$999999\r\n'`, `'a\r\n*99\r\n+b'`, `'a\r\n-NOPERM\r\n-NOPERM\r\n'`,
			`'a\r\n-b\r\n' .. string.rep('long\n', 100000)`,
		} {
			script := Array("EVAL", "error("+text+")", "1", "k")
			for before, request := range map[int]string{0: script, 4: "MULTI\r\n" + script + "GET k\r\nSELECT 0\r\nEXEC\r\n"} {
				taken := func() uint64 { return f.Stats().Commands[[]string{"eval", "exec"}[min(before, 1)]].Requests }
				f.Relays[0].Stall()
				earlier := taken()
				thrower.SendRaw(request + "ECHO end\r\n")
				testkit.Eventually(t, "the script is on its way", func() bool { return taken() > earlier })
				next.Send("INCR", "writes")
				writes++
				f.AwaitRequests("incr", uint64(writes))
				f.Relays[0].Resume()
				next.ExpectReplies(Integer(writes))
				for range before {
					thrower.Receive()
				}
				reply := thrower.Receive()
				if before > 0 {
					reply = reply.At(0)
				}
				ExpectError(t, reply, "script")
				thrower.ExpectReplies(Bulk("end"))
			}
		}
		if broken := f.Stats().Shards[0].LinkErrors; broken > 0 {
			t.Errorf("the link broke %d times", broken)
		}
	})
}

func TestAShardThatRefusesTheMarkerStillAnswersTheScript(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1), WithTimeout(0))
	f.DialShard(0).Expect(OK, "ACL", "SETUSER", "default", "-ping")
	f.Dial().ExpectError([]string{"EVAL", "error('thrown')", "1", "k"}, "thrown")
}
