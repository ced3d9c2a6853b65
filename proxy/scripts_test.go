package proxy_test

import (
	"strings"
	"testing"

	"keyway/internal/testkit"
)

func library(body string) string {
	return "#!lua name=lib\nredis.register_function('f', function(keys, args) " + body + " end)"
}

func TestScriptsAndFunctionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
			EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 a
			EVAL "return 1" 1 a
			EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 b
			EVALSHA_RO E0E1F9FABFC9D4800C877A703B823AC0578FF8DB 1 c
			SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db nosuch
			EVALSHA short 0
			EVAL "return redis.call('SET', '{' .. KEYS[1] .. '}undeclared', 'v')" 1 a
			GET {a}undeclared
			MULTI
			EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 d
			SCRIPT LOAD "return 2"
			EVALSHA 7f923f79fe76194c868d7e1d0820de36700eb649 1 d
			EXEC
			SCRIPT KILL
			SCRIPT FLUSH
			EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 1 a
			SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db
			FCALL f 1 a
			FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function(keys) return keys[1] end)"
			FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function(keys) return keys[1] end)"
			FCALL f 1 a
			FCALL f 1 b
			FUNCTION LIST WITHCODE
			FUNCTION LOAD REPLACE "#!lua name=lib\nredis.register_function('f', function() return 'new' end)"
			FCALL f 1 c
			FUNCTION DELETE lib
			FUNCTION DELETE lib
			FCALL f 1 b
			FUNCTION FLUSH`)
	})
}

func TestWhatWasLoadedWhileAShardWasDownRunsThereInPipelineOrder(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withRelays)
		c, key := f.dial(), f.keyOn(0, "k")
		f.relays[0].Down()
		digest := c.Do("SCRIPT", "LOAD", "return redis.call('APPEND', KEYS[1], 's')").String()
		code := library("return redis.call('APPEND', keys[1], 'f')")
		c.Expect(bulk("lib"), "FUNCTION", "LOAD", code)
		c.ExpectError([]string{"FUNCTION", "LOAD", "REPLACE", code}, "shard s0", "in part")
		f.relays[0].Up()

		c.SendRaw(array("APPEND", key, "1") + array("EVALSHA", digest, "1", key) + array("APPEND", key, "2") +
			array("FCALL", "f", "1", key) + array("APPEND", key, "3") + array("GET", key))
		c.ExpectReplies(integer(1), integer(2), integer(3), integer(4), integer(5), bulk("1s2f3"))
	})
}

func TestAShardThatLostItsScriptsGetsThemAgain(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind)
		c, direct, key := f.dial(), f.dialShard(1), f.keyOn(1, "k")
		evalsha := array("EVALSHA", c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String(), "1", key)
		c.Expect(bulk("lib"), "FUNCTION", "LOAD", library("return redis.call('INCR', keys[1])"))
		count := 0
		for _, call := range []string{evalsha, evalsha + evalsha + evalsha, array("FCALL", "f", "1", key)} {
			for range 2 {
				direct.Expect(ok, "SCRIPT", "FLUSH")
				direct.Expect(ok, "FUNCTION", "FLUSH")
				c.SendRaw(call)
				for range strings.Count(call, "*") {
					count++
					c.ExpectReplies(integer(count))
				}
			}
		}
	})
}

func TestScriptKillReachesABusyShard(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withLoops(1))
		f.dialShard(2).Expect(ok, "CONFIG", "SET", "busy-reply-threshold", "10")
		runner, killer := f.dial(), f.dial()
		runner.Send("EVAL", "while true do end", "1", f.keyOn(2, "k"))
		testkit.Eventually(t, "the script is killed", func() bool { return string(killer.Do("SCRIPT", "KILL").Raw) == ok })
		expectError(t, runner.Receive(), "killed")
	})
}

func TestAScriptsErrorCannotForgeTheNextClientsReply(t *testing.T) {
	t.Parallel()
	const throw = `error('a\r\n+forged')`
	f := start(t, stockRedis, withRelays, withLoops(1), withShards(1))
	thrower, next := f.dial(), f.dial()
	next.Expect(ok, "SET", "k", "v")
	digest := next.Do("SCRIPT", "LOAD", throw).String()
	next.Expect(bulk("lib"), "FUNCTION", "LOAD", library(throw))
	for round, call := range [][]string{{"EVAL", throw, "0"}, {"EVALSHA", digest, "0"}, {"FCALL", "f", "0"}, {"EXEC"}} {
		if call[0] == "EXEC" {
			thrower.Expect(ok, "MULTI")
			thrower.Expect(queued, "EVAL", throw, "1", "k")
		}
		f.relays[0].Stall()
		thrower.Send(call...)
		f.awaitRequests(strings.ToLower(call[0]), 1)
		next.Send("GET", "k")
		f.awaitRequests("get", uint64(round+1))
		f.relays[0].Resume()
		next.ExpectReplies(bulk("v"))
		if reply := thrower.Receive(); !strings.Contains(string(reply.Raw), "-ERR") {
			t.Errorf("%s gave %q", call[0], reply.Raw)
		}
	}
}
