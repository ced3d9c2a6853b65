package scripts_test

import (
	"crypto/sha1"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/router"
)

// overBothKinds gives a test a pool of four shards, and then checks that every key is with its owner.
func overBothKinds(t *testing.T, test func(*testing.T, *Fixture, *testkit.Conn), options ...Option) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, options...)
		test(t, f, f.Dial())
		f.ExpectNoStrays()
	})
}

func eval(script, operands string) []string {
	return slices.Concat([]string{"EVAL", script}, Words(operands))
}

func digestOf(script string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(script))) }

// inProxy reports whether a command takes a claim.
func inProxy(f *Fixture, c *testkit.Conn, words ...string) bool {
	f.T.Helper()
	before := f.Stats().Transactions.Claims
	if reply := c.Do(words...); reply.Err() != nil {
		f.T.Fatalf("%q: %s", words, reply)
	}
	return f.Stats().Transactions.Claims > before
}

// follow writes its own key, and then the one that this had named.
const follow = `local other = redis.call('GETSET', KEYS[1], ARGV[1]) return redis.pcall('INCR', other)`

func TestAScriptTakesTheFirstWayThatFits(t *testing.T) {
	pinned := WithConfig(func(pool *conf.Pool) { pool.Routing.Routes = []router.Route{{Prefix: "pin:", Shard: "s1"}} })
	overBothKinds(t, func(t *testing.T, f *Fixture, c *testkit.Conn) {
		const computes = `return redis.call('INCR', ({KEYS[1] .. 'n'})[1])`
		for _, each := range []struct {
			script, operands string
			inProxy          bool
		}{
			{`return redis.call('INCR', KEYS[1])`, "1 plain", false},
			{`return redis.call('PUBLISH', 'news', 'v')`, "0", false},
			{`return redis.call('INCR', ARGV[1] .. redis.call('INCR', KEYS[1]))`, "1 {t}id {t}job:", false},
			{computes, "1 {t}", false},
			{computes, "1 pin:k", false},
			{computes, "1 plain", true},
			{`return redis.call('MGET', unpack(KEYS))`, "2 {a} {b}", true},
			{`redis.call('INCR', KEYS[1]) return redis.call('INCR', 'total')`, "1 {u}", true},
			{`redis.call('INCR', KEYS[1]) return redis.call('INCR', ARGV[1])`, "1 {v} total", true},
			{`return redis.call('DBSIZE')`, "1 {w}", true},
			{`return pcall(redis.call, 'GET', KEYS[1])`, "1 {x}", true},
			{`return loadstring("return redis.call('GET', 'k')")()`, "1 {y}", true},
		} {
			if got := inProxy(f, c, eval(each.script, each.operands)...); got != each.inProxy {
				t.Errorf("%+v: in the proxy: %v", each, got)
			}
		}
	}, pinned)
}

func TestComputedKeysAreWhereGETFindsThem(t *testing.T) {
	overBothKinds(t, func(_ *testing.T, _ *Fixture, c *testkit.Conn) {
		for n := range 20 {
			c.Expect(OK, eval(`return redis.call('SET', KEYS[1] .. ':meta', 1)`, fmt.Sprint("1 o:", n))...)
			c.Expect(Bulk("1"), "GET", fmt.Sprintf("o:%d:meta", n))
		}
		Fill(c, "other:", 400)
		c.Expect(Integer(20), eval(`local n = 0 for _, key in ipairs(redis.call('KEYS', ARGV[1])) do n = n + redis.call('DEL', key) end return n`, "0 o:*")...)
		c.Expect(Integer(400), eval(`local cursor, n = '0', 0 repeat local page = redis.call('SCAN', cursor, 'COUNT', 30) cursor = page[1]
			for _, key in ipairs(page[2]) do n = n + redis.call('UNLINK', key) end until cursor == '0' return n`, "0")...)
		c.Expect(Integer(0), "DBSIZE")
	})
}

func TestAScriptThatStraysBeforeItsFirstWriteRunsOnceAndInOrder(t *testing.T) {
	overBothKinds(t, func(t *testing.T, f *Fixture, c *testkit.Conn) {
		const swallows = `local _, n = pcall(function() return redis.call('INCR', redis.call('GET', KEYS[1])) end) return n`
		c.Expect(OK, "MSET", "{a}next", "far", "{b}next", "{b}near")
		c.Send(eval(swallows, "1 {a}next")...)
		c.Send("GET", "far")
		c.ExpectReplies(Integer(1), Bulk("1"))
		if inProxy(f, c, eval(swallows, "1 {b}next")...) {
			t.Error("one tag has slowed another")
		}
		c.Expect(Integer(2), eval(follow, "1 {a}next x")...) // Its tag is known to lead elsewhere.
	})
}

func TestAScriptThatStraysAfterAWriteIsToldOnce(t *testing.T) {
	overBothKinds(t, func(_ *testing.T, _ *Fixture, c *testkit.Conn) {
		c.Expect(OK, "MSET", "{a}next", "far", "{b}next", "far")
		c.ExpectError(eval(follow, "1 {a}next written"), "CROSSSLOT", `"far"`, "has written")
		c.Expect(Bulk("written"), "GET", "{a}next")
		c.Expect(Integer(1), eval(follow, "1 {b}next written")...)
	})
}

func TestWithoutCrossShardWritesAStrayKeyIsAnErrorThatNamesIt(t *testing.T) {
	overBothKinds(t, func(t *testing.T, _ *Fixture, c *testkit.Conn) {
		for _, script := range []string{
			`return redis.call('SET', 'stray', 1)`,
			`pcall(function() redis.call('MSET', KEYS[1], 1, 'stray', 1) end) return 1`,
			`local r = {redis.pcall} return r[1]('ZUNIONSTORE', 'stray', 1, KEYS[1])`,
			`return redis.call(string.lower('XADD'), 'stray', '*', 'f', 'v')`,
			`coroutine.resume(coroutine.create(function() redis.call('XGROUP', 'CREATE', 'stray', 'g', '$', 'MKSTREAM') end)) return 1`,
			`return redis.call('SORT', KEYS[1], 'BY', 'stray*')`,
			`return redis.call('SORT', KEYS[1], 'GET\0', 'stray*')`,
			`return redis.call('GEORADIUSBYMEMBER', KEYS[1], 'store', 1, 'km', 'STORE', KEYS[1], 'STORE', 'stray')`,
		} {
			c.ExpectError(eval(script, "1 k"), "CROSSSLOT", `"stray`, "cross_shard_writes is false")
		}
		c.ExpectError(eval(`return redis.call('GET', ARGV[1])`, "0 stray"), "CROSSSLOT", `"stray"`)
		c.ExpectError(eval(`return redis.call('KEYS', '*')`, "1 k"), "CROSSSLOT", "KEYS spans every shard")
		c.ExpectError(eval(`return _G.redis.call('GET', 'stray')`, "1 k"), "CROSSSLOT", "cannot be checked")
		c.ExpectError(eval(`return 1`, "2 a b"), "CROSSSLOT", `"a" and "b"`)
		c.Expect(OK, eval(`return redis.call('SET', string.format('x{%s}y', KEYS[1]), 1)`, "1 k")...)

		c.Do("FUNCTION", "LOAD", Library(`return redis.call('INCR', redis.call('ECHO', args[1]))`))
		c.Expect(OK, "MULTI")
		for _, line := range []string{"FCALL f 1 k {k}n", "PING", "FCALL f 1 k stray", "FCALL g 0", "FCALL f 1 k {k}n"} {
			c.Expect(Queued, Words(line)...)
		}
		results := c.Do("EXEC")
		ExpectError(t, results.At(2), "CROSSSLOT", `"stray"`)
		ExpectError(t, results.At(3), "Function not found")
		if results.At(4).Int != 2 {
			t.Errorf("got %q", results.Raw)
		}
	}, WithoutCrossShardWrites)
}

func TestTheCheckKnowsThePoolsRoutesTagsAndIDs(t *testing.T) {
	routing := WithConfig(func(pool *conf.Pool) {
		pool.Routing.HashTag, pool.Routing.NumericID, pool.Routing.Strategy = "[]", true, router.Modulo
		pool.Routing.Routes = []router.Route{{Prefix: "a:", Shard: "s0"}, {Prefix: "a:'\n", Shard: "s1"}}
	})
	overBothKinds(t, func(t *testing.T, f *Fixture, c *testkit.Conn) {
		keys := []string{"x", "[x]", "y[x]z", "[]x", "[x", "{x}", "7", "u007:9", "[7]", "70", "000", "0", "a:", "a:[x]", "a:'\n7", "a:'", ""}
		for _, declared := range keys {
			for _, other := range keys {
				reply := c.Do("EVAL", `return redis.call('EXISTS', ({ARGV[1]})[1])`, "1", declared, other)
				if stays := f.Server.Placement(PoolName).Together([]byte(declared), []byte(other)); stays != (reply.Err() == nil) {
					t.Errorf("%q beside %q: %q", other, declared, reply.Raw)
				}
			}
		}
	}, WithoutCrossShardWrites, routing)
}

func TestATwemproxyPoolLeavesScriptsAlone(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithoutCrossShardWrites, WithConfig(func(pool *conf.Pool) {
		pool.Twemproxy, pool.Routing.Twemproxy, pool.Routing.Strategy = true, true, router.Ketama
	}))
	f.Dial().Expect(OK, "EVAL", `return redis.call('SET', ARGV[1], 1)`, "1", f.KeyOn(1, "k"), f.KeyOn(2, "k"))
	f.DialShard(1).Expect(Bulk("1"), "GET", f.KeyOn(2, "k"))
}

func TestErrorsNameTheClientsOwnScriptAndLine(t *testing.T) {
	t.Parallel()
	var lines string
	for _, key := range []string{"{t}k", "k"} {
		for _, body := range []string{
			`\nlocal call = redis.call\nreturn call('INCR', ({KEYS[1]})[1])`, `redis.call('GET', ({KEYS[1]})[1])\n\nreturn nil + 1`,
			`redis.call('GET', ({KEYS[1]})[1])\nerror({err = 'MINE it is'})`, `redis.call('GET', ({KEYS[1]})[1]) return redis.error_reply('NOSCRIPT No matching script. Please use EVAL.')`,
			`redis.call('GET', ({KEYS[1]})[1]) return #ARGV -- the end`, `redis.call('GET', 'x') return (`,
		} {
			lines += fmt.Sprintf("SET %s text\nEVAL \"%s\" 1 %[1]s\nEVAL \"#!lua flags=no-writes\\n%[2]s\" 1 %[1]s a\n", key, body)
			if !strings.HasSuffix(body, "(") {
				lines += fmt.Sprintf("FUNCTION LOAD REPLACE \"#!lua name=lib\\nredis.register_function('f', function(KEYS, ARGV) %s\\nend)\"\nFCALL f 1 %s\nFCALL_RO F 1 %[2]s\n", body, key)
			}
		}
	}
	SameAsRedis(t, StockRedis, lines+"FUNCTION LIST WITHCODE\nEVAL x -1\nEVAL x 2 a\nEVALSHA x y\nFCALL f z")
}

func TestACommandThatTheShardsLackIsUnknownToAScriptInTheProxy(t *testing.T) {
	t.Parallel()
	SameAsRedis(t, StockRedis, `
		EVAL "return redis.call('HEXPIRE', KEYS[1])" 2 a b
		EVAL "return redis.call('BF.ADD', KEYS[1])" 2 a b
		EVAL "return redis.call('HEXPIRE', KEYS[1], 1, 'FIELDS', 1, 'f')" 2 a b
		EVAL_RO "return redis.call('HEXPIRE', KEYS[1], 1, 'FIELDS', 1, 'f')" 2 a b
		EVAL "redis.call('GET', KEYS[1]) return redis.call('HTTL', KEYS[1], 'FIELDS', 1, 'f')" 2 a b
		EVAL "return redis.acl_check_cmd('DIGEST', KEYS[1])" 2 a b`)
	Start(t, OwnStore).Dial().ExpectError(eval(`return redis.call('HEXPIRE', KEYS[1])`, "2 a b"), "Wrong number of args")
}

func TestAnotherProxyRunsAScriptByItsDigest(t *testing.T) {
	overBothKinds(t, func(_ *testing.T, f *Fixture, c *testkit.Conn) {
		const loaded, evaluated, unseen = `return redis.call('INCR', ARGV[1])`, `return redis.call('DECR', ARGV[1])`, `return redis.call('SET', 'x', 1)`
		c.Expect(Bulk(digestOf(loaded)), "SCRIPT", "LOAD", loaded)
		c.Expect(Integer(-1), eval(evaluated, "0 n")...)
		for shard := range f.Shards {
			f.DialShard(shard).Do("SCRIPT", "LOAD", unseen)
		}
		other := f.SecondProxy().Dial()
		other.Expect("*3\r\n:1\r\n:0\r\n:0\r\n", "SCRIPT", "EXISTS", digestOf(loaded), digestOf(unseen), "*")
		other.Expect(Integer(0), "EVALSHA", digestOf(loaded), "0", "n")
		other.Expect(Integer(-1), "EVALSHA", digestOf(evaluated), "0", "n")
		other.ExpectError([]string{"EVALSHA", digestOf(unseen), "0"}, "NOSCRIPT")
		other.Expect("*0\r\n", "FUNCTION", "LIST")
		other.Expect(OK, "SCRIPT", "FLUSH")
		f.SecondProxy().Dial().ExpectError([]string{"EVALSHA", digestOf(loaded), "0", "n"}, "NOSCRIPT")
	})
}

func TestTheSourcesOnAShardAreBounded(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.Dial()
	for n := range 1000 {
		c.Do("SCRIPT", "LOAD", fmt.Sprint("return ", n))
		c.Expect(Integer(-n), eval(fmt.Sprint("return -", n), "0")...)
	}
	if count := len(f.DialShard(0).Do("FUNCTION", "LIST").Elements); count < 400 || count > 512+256 {
		t.Errorf("the shard keeps %d sources", count)
	}
}

// The fixture never changes: a later release must find what this one has left.
func TestASourceOfVersion1(t *testing.T) {
	t.Parallel()
	const name = "keyway_script_loaded_e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
	f := Start(t, OwnStore)
	f.DialShard(2).Expect(Bulk(name), "FUNCTION", "LOAD", "#!lua name="+name+"\nredis.register_function('"+name+"', function() end)\n--cmV0dXJuIDE=")
	f.Dial().Expect(Integer(1), "EVALSHA", digestOf("return 1"), "0")
}

func TestScriptsAreIsolatedFromEachOtherAndFromTransactions(t *testing.T) {
	overBothKinds(t, func(t *testing.T, f *Fixture, _ *testkit.Conn) {
		const (
			moves  = `local from, to = ({ARGV[1]})[1], ({ARGV[2]})[1] redis.call('SET', from, (redis.call('GET', from) or 0) - 1) return redis.call('INCR', to)`
			proved = `redis.call('DECR', KEYS[1]) return redis.call('INCR', KEYS[2])`
			adds   = `local sum = 0 for i = 0, 4 do sum = sum + (redis.call('GET', 'n' .. i) or 0) end return sum`
		)
		var clients sync.WaitGroup
		for client := range 6 {
			c := f.Dial()
			clients.Go(func() {
				for i := range 60 {
					from, to := fmt.Sprint("n", (i+client)%5), fmt.Sprint("n", (3*i+1)%5)
					requests := [][][]string{
						{{"EVAL", moves, "0", from, to}}, {{"EVAL", proved, "2", from, to}}, {{"MULTI"}, {"INCR", to}, {"DECR", from}, {"EXEC"}},
					}[client%3]
					for _, words := range append(requests, []string{[]string{"EVAL", "EVAL_RO"}[i%2], adds, "0"}) {
						if reply, err := c.TryDo(words...); err != nil || reply.Err() != nil || slices.Contains(words, adds) && reply.Int != 0 {
							t.Errorf("%q: got %q, %v", words, reply.Raw, err)
							return
						}
					}
				}
			})
		}
		clients.Wait()
	}, WithLoops(2))
}

func TestNoKeyExpiresBetweenTwoCalls(t *testing.T) {
	overBothKinds(t, func(_ *testing.T, _ *Fixture, c *testkit.Conn) {
		const watches = `local first, changes = redis.call('EXISTS', ARGV[1]), 0
			for _ = 1, 10 do changes = changes + math.abs(first - redis.call('EXISTS', ARGV[1])) end return changes`
		for range 20 {
			c.Expect(OK, "SET", "brief", "v", "PX", "1")
			c.Expect(Integer(0), eval(watches, "0 brief")...)
		}
	})
}

func TestASubscriberFindsAllThatTheScriptHasWritten(t *testing.T) {
	overBothKinds(t, func(_ *testing.T, f *Fixture, c *testkit.Conn) {
		subscriber, reader := f.Dial(), f.Dial()
		subscriber.Do("SUBSCRIBE", "news")
		c.Send(eval(`local heard = redis.call('PUBLISH', 'news', 'ready') for i = 1, 100 do redis.call('SET', 'k' .. i, i) end return heard`, "0")...)
		subscriber.ExpectReplies(Array("message", "news", "ready"))
		reader.Expect(Bulk("100"), "GET", "k100")
		c.ExpectReplies(Integer(1))
	})
}

func TestATrackingClientHearsOfWhatItsScriptHasRead(t *testing.T) {
	overBothKinds(t, func(_ *testing.T, f *Fixture, c *testkit.Conn) {
		tracking := f.DialRESP3()
		tracking.Expect(OK, "CLIENT", "TRACKING", "ON")
		tracking.Expect("_\r\n", "EVAL_RO", `return redis.call('GET', ARGV[1])`, "0", "k")
		c.Expect(OK, "SET", "k", "v")
		tracking.ExpectReplies(Invalidation("k"))
	})
}

func TestAScriptWaitsForAMoveOfKeysThatItDoesNotName(t *testing.T) {
	overBothKinds(t, func(_ *testing.T, f *Fixture, c *testkit.Conn) {
		key := f.KeyOn(0, "moving")
		hold, next := f.Move(key, "s3")
		c.Send(eval(`return redis.call('INCR', ARGV[1])`, "1 other "+key)...)
		f.Dial().Expect(Integer(1), eval(`return redis.call('INCR', KEYS[1])`, "1 other")...)
		f.FinishMove(hold, next)
		c.ExpectReplies(Integer(1))
	})
}

func TestCrossingsNameTheClientAndThePrefix(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.Dial()
	const script = `return redis.call('INCR', ARGV[1] .. redis.call('INCR', KEYS[1]))`
	c.Expect(OK, "CLIENT", "SETNAME", "worker")
	for _, queue := range []string{"mail", "mail", "maps"} {
		c.Expect(Integer(1), eval(script, fmt.Sprintf("1 bull:%s:id bull:%[1]s:", queue))...)
	}
	c.SendRaw("MULTI\r\nSET a 1\r\nSET b 1\r\nINCR a\r\nEXEC\r\n")
	c.ExpectReplies(OK, Queued, Queued, Queued, "*3\r\n"+OK+OK+Integer(2))
	list, err := f.Server.Crossings(PoolName)
	var got []string
	for _, each := range list {
		got = append(got, fmt.Sprint(each.Name, " at ", each.Prefix, " ", each.Clients["worker@127.0.0.1"] > 0 && each.Mean > 0))
	}
	if want := []string{"script " + digestOf(script) + " at bull: true", "multi set incr at  true"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
}
