package scripts_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/redis/rdb"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/router"
)

func TestMain(m *testing.M) { Main(m) }

func TestScriptsAndFunctionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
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
			FUNCTION FLUSH
			FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function() return 1 end)"
			FUNCTION FLUSH NOW
			FUNCTION FLUSH SYNC SYNC
			FUNCTION RESTORE garbage FLUSH
			FUNCTION RESTORE garbage FLUSH FLUSH
			FCALL f 1 a
			FUNCTION FLUSH async
			FCALL f 1 a
			FUNCTION LIST`)
	})
}

func TestAFunctionIsTheOneThatItsTransactionHasLoaded(t *testing.T) {
	t.Parallel()
	library := func(name, function, result string) string {
		return "#!lua name=" + name + "\nredis.register_function('" + function + "', function(keys) redis.call('INCR', keys[1]) return " + result + " end)"
	}
	load := func(words ...string) []string { return append(Words("FUNCTION LOAD"), words...) }
	restore := func(policy string, sources ...string) []string {
		return []string{"FUNCTION", "RESTORE", string(rdb.SealLibraries(sources)), policy}
	}
	transactions := [][][]string{
		{load(library("one", "f", "1"))},
		{load("REPLACE", library("one", "f", "2")), load(library("two", "G", "3"))},
		{load(library("one", "f", "4"))},
		{load("REPLACE", library("two", "f", "5"))},
		{load("REPLACE", library("one", "f", "("))},
		{load("AGAIN", library("one", "f", "6"))},
		{load("REPLACE", library("one", "f", "redis.call('HGET', keys[1], 'x')"))},
		{load("REPLACE", "#!lua name=one\nredis.register_function{function_name='f', flags={'no-writes'}, callback=function(k) return redis.call('DEL', k[1]) end}")},
		{load("REPLACE", library("one", "h", "7"))},
		{Words("FUNCTION DELETE TWO"), Words("FUNCTION DELETE two"), load(library("two", "f", "8"))},
		{restore("APPEND", library("three", "g", "9"), library("two", "f", "10"))},
		{restore("REPLACE", library("three", "g", "11"), library("two", "f", "12"))},
		{restore("NOW", library("three", "g", "13")), Words("FUNCTION RESTORE garbage FLUSH"), restore("FLUSH", library("four", "g", "14"))},
		{Words("FUNCTION FLUSH NOW"), Words("FUNCTION FLUSH")},
	}
	twemproxy := WithConfig(func(pool *conf.Pool) {
		pool.Twemproxy, pool.Routing.Twemproxy, pool.Routing.Strategy, pool.CrossShardWrites = true, true, router.Ketama, false
	})
	for name, option := range map[string]Option{"four shards": WithShards(4), "one shard": WithShards(1), "no claims": WithoutCrossShardWrites, "twemproxy": twemproxy} {
		t.Run(name, func(t *testing.T) {
			got, want := Start(t, StockRedis, option).Dial(), testkit.Dial(t, StockRedis(t))
			calls := [][]string{Words("FCALL f 1 k"), Words("FCALL g 1 k")}
			for _, changes := range transactions {
				requests := slices.Concat([][]string{{"MULTI"}}, calls)
				for _, change := range changes {
					requests = append(append(requests, change), calls...)
				}
				for _, words := range slices.Concat(requests, [][]string{{"EXEC"}, {"GET", "k"}}, calls) {
					if got, want := got.Do(words...).Raw, want.Do(words...).Raw; string(got) != string(want) {
						t.Fatalf("%q with %q:\n got %q\nwant %q", words, changes, got, want)
					}
				}
			}
		})
	}
}

func TestFlushingAndRestoringFunctionsSparesKeywaysOwn(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		c, direct := f.Dial(), f.DialShard(1)
		raise := func(number uint64) {
			if err := fence.Raise(direct.Client, "other", number); err != nil {
				t.Fatal(err)
			}
		}
		raise(1)
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", Library("return 'dumped'"))
		dumps := []string{c.Do("FUNCTION", "DUMP").String(), direct.Do("FUNCTION", "DUMP").String()}
		raise(2)
		expectLibraries := func(clients int) {
			t.Helper()
			number, _, err := fence.Read(direct.Client, "other")
			if all := direct.Do("FUNCTION", "LIST"); number != 2 || err != nil || len(all.Elements) != clients+1 {
				t.Fatalf("the shard has the fence %d, the error %v and the libraries %q", number, err, all.Raw)
			}
		}
		for i, name := range []string{"f", "g"} { // The first is in the dump's way.
			c.Expect(OK, "FUNCTION", "FLUSH")
			expectLibraries(0)
			c.Expect(Bulk("rival"), "FUNCTION", "LOAD", "#!lua name=rival\nredis.register_function('"+name+"', function() end)")
			c.Expect(OK, "FUNCTION", "RESTORE", dumps[i], "FLUSH")
			expectLibraries(1)
			c.Expect(Bulk("dumped"), "FCALL", "f", "1", f.KeyOn(1, "k"))
		}
		c.Expect(OK, "FUNCTION", "RESTORE", dumps[0], "FLUSH\x00")
		expectLibraries(1)
		c.Expect(OK, "FUNCTION", "FLUSH", "SYNC\x00")
		expectLibraries(0)
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", Library("return 1"))
		c.Expect(OK, "MULTI")
		c.Expect(Queued, "FUNCTION", "FLUSH")
		c.Expect("*1\r\n"+OK, "EXEC")
		expectLibraries(0)
	})
}

func TestWhatWasLoadedWhileAShardWasDownRunsThereInPipelineOrder(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithRelays)
		c, key := f.Dial(), f.KeyOn(0, "k")
		f.Relays[0].Down()
		digest := c.Do("SCRIPT", "LOAD", "return redis.call('APPEND', KEYS[1], 's')").String()
		code := Library("return redis.call('APPEND', keys[1], 'f')")
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", code)
		c.ExpectError([]string{"FUNCTION", "LOAD", "REPLACE", code}, "shard s0", "in part")
		f.Relays[0].Up()

		c.SendRaw(Array("APPEND", key, "1") + Array("EVALSHA", digest, "1", key) + Array("APPEND", key, "2") +
			Array("FCALL", "f", "1", key) + Array("APPEND", key, "3") + Array("GET", key))
		c.ExpectReplies(Integer(1), Integer(2), Integer(3), Integer(4), Integer(5), Bulk("1s2f3"))
	})
}

func TestAShardThatLostItsScriptsGetsThemAgain(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		c, direct, key := f.Dial(), f.DialShard(1), f.KeyOn(1, "k")
		evalsha := Array("EVALSHA", c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String(), "1", key)
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", Library("return redis.call('INCR', keys[1])"))
		count := 0
		for _, call := range []string{evalsha, evalsha + evalsha + evalsha, Array("FCALL", "f", "1", key)} {
			for range 2 {
				direct.Expect(OK, "SCRIPT", "FLUSH")
				direct.Expect(OK, "FUNCTION", "FLUSH")
				c.SendRaw(call)
				for range strings.Count(call, "*") {
					count++
					c.ExpectReplies(Integer(count))
				}
			}
		}
	})
}

func TestScriptKillReachesABusyShard(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithLoops(1))
		f.DialShard(2).Expect(OK, "CONFIG", "SET", "busy-reply-threshold", "10")
		runner, killer := f.Dial(), f.Dial()
		runner.Send("EVAL", "while true do end", "1", f.KeyOn(2, "k"))
		testkit.Eventually(t, "the script is killed", func() bool { return string(killer.Do("SCRIPT", "KILL").Raw) == OK })
		ExpectError(t, runner.Receive(), "killed")
	})
}

func TestAScriptsErrorCannotForgeTheNextClientsReply(t *testing.T) {
	t.Parallel()
	const throw = `error('a\r\n+forged')`
	f := Start(t, StockRedis, WithRelays, WithLoops(1), WithShards(1))
	thrower, next := f.Dial(), f.Dial()
	next.Expect(OK, "SET", "k", "v")
	digest := next.Do("SCRIPT", "LOAD", throw).String()
	next.Expect(Bulk("lib"), "FUNCTION", "LOAD", Library(throw))
	for round, call := range [][]string{{"EVAL", throw, "0"}, {"EVALSHA", digest, "0"}, {"FCALL", "f", "0"}, {"EXEC"}} {
		if call[0] == "EXEC" {
			thrower.Expect(OK, "MULTI")
			thrower.Expect(Queued, "EVAL", throw, "1", "k")
		}
		f.Relays[0].Stall()
		thrower.Send(call...)
		f.AwaitRequests(strings.ToLower(call[0]), 1)
		next.Send("GET", "k")
		f.AwaitRequests("get", uint64(round+1))
		f.Relays[0].Resume()
		next.ExpectReplies(Bulk("v"))
		if reply := thrower.Receive(); !strings.Contains(string(reply.Raw), "-ERR") {
			t.Errorf("%s gave %q", call[0], reply.Raw)
		}
	}
}
