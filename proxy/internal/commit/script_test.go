package commit_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

// chain has each write depend on the last one's reply, on chance and on keys that it does not declare.
const chain = `
	local a, b, c, a2, b2 = unpack(ARGV)
	local first = redis.call('INCR', a)
	local luck = math.random(1000000)
	redis.call('RPUSH', b, first, luck)
	redis.call('RENAME', b, c)
	local job = redis.call('LPOP', c)
	redis.call('MSET', a2, job + first, b2, redis.call('LINDEX', c, 0) - luck)
	return redis.call('INCRBY', a, redis.call('DEL', c) * 10)`

// anyEntry is in every request with an entry of a script's log.
const anyEntry = "\r\n$1\r\n1\r\n$26\r\n"

// chainWrites lists the shards that chain writes on, in order.
var chainWrites = []int{0, 1, 2, 1, 2, 0, 1, 2, 0}

func (r *rig) chainWords() []string {
	return slices.Concat([]string{"EVAL", chain, "0"}, r.words("a b c a2 b2"))
}

// trapWrite returns once the proxy has come to one of chain's writes.
func (r *rig) trapWrite(write int, ran bool, send func()) *trap {
	r.T.Helper()
	shard := chainWrites[write]
	earlier := len(slices.DeleteFunc(slices.Clone(chainWrites[:write]), func(other int) bool { return other != shard }))
	x := r.taps[shard].stopAt(point{anyEntry, earlier, ran})
	send()
	x.await()
	return x
}

func (r *rig) resetChain(c *testkit.Conn) {
	r.T.Helper()
	r.expect(c, OK, "FLUSHALL")
	c.Expect(Integer(11), r.chainWords()...) // The shards then have the step script, and no request comes twice.
	r.expect(c, OK, "FLUSHALL")
}

// dieInChain halts the proxy at one of chain's writes.
func (r *rig) dieInChain(c *testkit.Conn, write int, ran bool, send func()) proxy.Dead {
	r.T.Helper()
	return r.dieIn(c, func() *trap { return r.trapWrite(write, ran, send) })
}

// dieAfterWriteOn halts the proxy once a run's first write on a shard has been applied.
func (r *rig) dieAfterWriteOn(c *testkit.Conn, shard int, send func()) proxy.Dead {
	r.T.Helper()
	return r.dieIn(c, func() *trap {
		x := r.taps[shard].stopAt(point{anyEntry, 0, true})
		send()
		x.await()
		return x
	})
}

func (r *rig) dieIn(c *testkit.Conn, sprung func() *trap) proxy.Dead {
	r.T.Helper()
	name := r.rename()
	r.membership().Open(nil)
	x := sprung()
	r.rename()
	ExpectError(r.T, c.Receive(), "out of touch")
	if x.ran {
		x.detain()()
	} else {
		x.cut()
	}
	return proxy.Dead{Proxies: []string{name}}
}

func TestALargeScriptIsStoredOnceForItsRuns(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		const size = 64 << 10
		r := startRig(t, kind, WithLoops(1))
		c, other := r.Dial(), r.another()
		words := r.chainWords()
		words[0], words[1] = "EVALSHA", c.Do("SCRIPT", "LOAD", chain+" --"+strings.Repeat("-", size)).String()
		before := r.Relays[0].Received()
		for range 10 {
			r.expect(c, OK, "SET a 0")
			c.Expect(Integer(11), words...)
		}
		if copies := (r.Relays[0].Received() - before) / size; copies > 4 {
			t.Errorf("the script was sent %d times", copies)
		}
		r.resetChain(c)
		other.recoverWhole(r.dieInChain(c, 3, true, func() { c.Send(words...) }))
		r.expectValues(other.Dial(), "a b c a2 b2", "11 - - 2 0")
		r.awaitNoRecords()
	})
}

func TestAScriptIsCompletedAfterAStopAtEachWrite(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, other := r.Dial(), r.another()
		reader := other.Dial()
		for write := range chainWrites {
			for _, ran := range []bool{false, true} {
				t.Log("write", write, "ran", ran)
				r.resetChain(reader)
				dead := r.dieInChain(c, write, ran, func() { c.Send(r.chainWords()...) })
				want := "11 - - 2 0"
				if write == 0 && !ran {
					want = "- - - - -"
				}
				other.recoverWhole(dead)
				r.expectValues(reader, "a b c a2 b2", want)
				r.recoverWhole(dead)
				r.expectValues(c, "a b c a2 b2", want)
				r.ExpectNoStrays()
			}
		}
	})
}

func TestATransactionWithAScriptIsCompletedInItsDatabases(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, other := r.DialRESP3(), r.another()
		c.Do("FUNCTION", "LOAD", Library("return redis.call('INCRBY', args[1], redis.call('GET', keys[1]))"))
		for skip := range 3 {
			reader := other.Dial()
			r.resetChain(reader)
			other.recoverWhole(r.die(c, "GET c; SET a 5; INCR b; FCALL f 1 a b; SELECT 2; MSET a 1 b 2; SELECT 0", point{anyEntry, skip, true}, 1))
			r.expectValues(reader, "a b", "5 6")
			reader.Expect(OK, "SELECT", "2")
			r.expectValues(reader, "a b", "1 2")
		}
		r.ExpectNoStrays()
	})
}

func TestAFunctionIsCompletedWhateverItsEarlierCallsHaveLeftBehind(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithLoops(1))
	c, other := r.Dial(), r.another()
	reader := other.Dial()
	for _, readsOnce := range []string{
		`limit = limit or redis.call('STRLEN', k[1])`,
		`if #seen == 0 then table.insert(seen, redis.call('STRLEN', k[1])) end`,
		`if cjson.encode_max_depth() ~= 7 then cjson.encode_max_depth(7) redis.call('STRLEN', k[1]) end`,
	} {
		r.resetChain(reader)
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", "REPLACE", "#!lua name=lib\nlocal seen, limit = {} redis.register_function('f', function(k) "+
			readsOnce+" redis.call('INCR', k[1]) redis.call('INCR', k[2]) return redis.call('INCR', k[3]) end)")
		r.expect(c, Integer(1), "FCALL f 3 a b c")
		other.recoverWhole(r.dieAfterWriteOn(c, 1, func() { r.send(c, "FCALL f 3 a b c") }))
		r.expectValues(reader, "a b c", "2 2 2")
		r.recoverWhole(proxy.Dead{})
	}
}

func TestATransactionIsCompletedPastAScriptThatHasBeenKilled(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c, other := r.Dial(), r.another()
	r.resetChain(c)
	subscriber, killer := other.Dial(), r.Dial()
	subscriber.Do("SUBSCRIBE", "news")
	const endless = "redis.call('PUBLISH','news','begun')while(true)do(redis.call)('GET',KEYS[1])end"
	other.recoverWhole(r.dieAfterWriteOn(c, 1, func() {
		r.begin(c, "EVAL "+endless+" 2 a c; INCR b; EVAL redis.call('INCR',KEYS[1]) 1 a; INCR c")
		testkit.Eventually(t, "the script is busy", func() bool { return strings.HasPrefix(killer.Do("GET", r.keys["a"]).String(), "BUSY") })
		killer.Send("SCRIPT", "KILL")
	}))
	r.expectValues(other.Dial(), "a b c", "1 1 1")
	subscriber.ExpectReplies(Array("message", "news", "begun"))
	r.ExpectNoStrays()
}

// withModule is a Redis with commands that the table lacks, as a module's are.
func withModule(t testing.TB) string {
	return testkit.StartRedis(t, Words("--rename-command INCRBYFLOAT M.ADD --rename-command LCS M.LCS --rename-command SINTERCARD M.CARD")...).Addr
}

func TestATransactionWithAScriptAndAModulesCommandIsCompleted(t *testing.T) {
	t.Parallel()
	r := startRig(t, withModule)
	c, other := r.Dial(), r.another()
	reader := other.Dial()
	for shard := range 3 {
		r.resetChain(reader)
		other.recoverWhole(r.dieAfterWriteOn(c, shard, func() { r.begin(c, "EVAL redis.call('INCR',ARGV[1]) 0 a; M.ADD b 1; INCR c") }))
		r.expectValues(reader, "a b c", "1 1 1")
		r.recoverWhole(proxy.Dead{})
	}
	r.ExpectNoStrays()
}

func TestAScriptThatHasCaughtAnErrorOfTheProxysIsCompleted(t *testing.T) {
	t.Parallel()
	r := startRig(t, withModule)
	c, other := r.Dial(), r.another()
	reader := other.Dial()
	const catches = `local failure = redis.pcall(unpack(ARGV)).err redis.call('INCR', KEYS[1]) redis.call('SET', KEYS[2], failure:sub(1, 9))`
	for _, read := range []string{"M.LCS a2 b2", "M.CARD 2 a2 b2"} {
		r.resetChain(reader)
		other.recoverWhole(r.dieAfterWriteOn(c, 0, func() { c.Send(append([]string{"EVAL", catches}, r.words("2 a b "+read)...)...) }))
		r.expectValues(reader, "a b", "1 CROSSSLOT")
		r.recoverWhole(proxy.Dead{})
	}
}

// A proxy that is taken for dead ends its claims in any order, so this takes several tries.
func TestAScriptThatWaitsForAFurtherKeyIsHaltedWithItsProxy(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithLoops(1))
	c, holder, other := r.Dial(), r.Dial(), r.another()
	reader := other.Dial()
	for range 40 {
		r.resetChain(reader)
		name := r.rename()
		r.membership().Open(nil)
		x := r.taps[2].stopAt(point{anyRecord, 0, false})
		r.send(holder, "MSET b2 1 c2 1")
		x.await()
		r.send(c, "EVAL redis.call('INCR',KEYS[1])redis.call('INCR',({ARGV[1]})[1]) 1 a c2")
		testkit.Eventually(t, "the script has written", func() bool { return r.direct[0].Do("EXISTS", r.keys["a"]).Int == 1 && r.Stats().Shards[0].Waiting == 0 })
		r.rename()
		ExpectError(t, c.Receive(), "out of touch")
		x.cut()
		holder.Receive()
		other.recoverWhole(proxy.Dead{Proxies: []string{name}})
		r.expectValues(reader, "a c2", "1 1")
	}
}

func TestALinkThatEndsAtAnyWriteOfAScriptHasItAppliedOnce(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c := r.Dial()
		r.rename()
		r.membership().Open(nil)
		for write := range chainWrites {
			for _, fault := range []string{"lost", "unanswered", "late"} {
				t.Log("write", write, fault)
				r.resetChain(c)
				x, deliver := r.trapWrite(write, fault == "unanswered", func() { c.Send(r.chainWords()...) }), func() {}
				switch fault {
				case "lost":
					x.cut()
				case "unanswered":
					x.detain()()
				default:
					deliver = x.detain()
				}
				if reply := c.Receive(); reply.Int != 11 {
					ExpectError(t, reply, "may have been applied")
				}
				r.expectValues(c, "a b c a2 b2", "11 - - 2 0")
				deliver()
				r.expectValues(c, "a b c a2 b2", "11 - - 2 0")
			}
		}
		r.ExpectNoStrays()
	})
}

func TestAScriptWaitsVisiblyForAShardOnlyOnceItHasWritten(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	r.rename()
	r.membership().Open(nil)
	r.resetChain(c)
	x := r.trapWrite(2, false, func() { c.Send(r.chainWords()...) })
	r.Relays[2].Down()
	x.cut()
	ExpectError(t, c.Receive(), "may have been applied")
	r.awaitUnfinished("s2")
	ExpectError(t, c.Do(r.words("EVAL redis.call('GET',KEYS[1])redis.call('SET',KEYS[2],1) 2 c2 b2")...), "not applied")
	r.Relays[2].Up()
	r.expectValues(c, "a b c a2 b2", "11 - - 2 0")
	r.awaitUnfinished()
}

func TestADeadProxysScriptKeepsItsKeysWhileAShardIsAway(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	r.resetChain(c)
	dead := r.dieInChain(c, 2, false, func() { c.Send(r.chainWords()...) })
	r.Relays[2].Down()
	if result := r.recover(proxy.Dead{Proxies: dead.Proxies, Unfenced: []string{"s2"}}); len(result.Unfinished) != 1 {
		t.Fatalf("got %+v", result)
	}
	waiting := r.send(r.Dial(), "GET a")
	r.awaitWaits(1)
	r.expect(c, OK, "SET "+r.KeyOn(0, "free")+" v")
	r.Relays[2].Up()
	testkit.Eventually(t, "the script is completed", func() bool { return len(r.recover(dead).Unfinished) == 0 })
	waiting.ExpectReplies(Bulk("11"))
}

func (r *rig) evictAll(shard int) {
	r.T.Helper()
	r.direct[shard].Expect(OK, "CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", "1")
	testkit.Eventually(r.T, "the shard has evicted its keys", func() bool { return r.direct[shard].Do("DBSIZE").Int == 0 })
	r.relieve(shard)
}

func TestALiveProxyRepeatsALostWriteOnlyIfItsEntryCannotHaveBeenEvicted(t *testing.T) {
	t.Parallel()
	r := startRig(t, StockRedis)
	c := r.Dial()
	r.rename()
	r.membership().Open(nil)
	const counts = "EVAL redis.call('INCR',KEYS[1])redis.call('INCR',KEYS[2])redis.call('INCR',KEYS[2]) 2 a b"
	for skip := range 2 {
		r.resetChain(c)
		x := r.taps[1].stopAt(point{anyEntry, skip, true})
		r.send(c, counts)
		x.await()
		testkit.Eventually(t, "the write is applied", func() bool { return r.direct[1].Do("GET", r.keys["b"]).String() == strconv.Itoa(skip+1) })
		r.evictAll(1)
		x.detain()()
		ExpectError(t, c.Receive(), "may have been applied")
		r.expectValues(c, "a b", "1 -")
	}

	// The shard still evicts, but the entry of the first write there shows that the log is whole.
	r.resetChain(c)
	x := r.taps[1].stopAt(point{anyEntry, 1, false})
	r.send(c, counts)
	x.cut()
	c.Receive()
	r.expectValues(c, "a b", "1 2")
	r.ExpectNoStrays()
}

func TestAWriteWhoseEntryMayHaveBeenEvictedIsNotRepeated(t *testing.T) {
	t.Parallel()
	r := startRig(t, StockRedis)
	c := r.Dial()
	r.resetChain(c)
	dead := r.dieInChain(c, 1, true, func() { c.Send(r.chainWords()...) })
	r.evictAll(1)
	r.recoverWhole(dead)
	r.expectValues(c, "a a2", "1 -")
	r.ExpectNoStrays()
}

func TestNeitherAnotherPolicyNorResetStatHidesThatAnEntryMayHaveBeenEvicted(t *testing.T) {
	t.Parallel()
	r := startRig(t, StockRedis)
	c := r.Dial()
	r.resetChain(c)
	dead := r.dieInChain(c, 1, true, func() { c.Send(r.chainWords()...) })
	r.evictAll(1)
	c.Expect(OK, "CONFIG", "SET", "maxmemory-policy", "noeviction")
	c.Expect(OK, "CONFIG", "RESETSTAT")
	r.recoverWhole(dead)
	r.expectValues(c, "a a2", "1 -")
}

func TestAFullShardRefusesOnlyAScriptsFirstWrite(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c := r.Dial()
		r.expect(c, OK, "MSET a 1 b 1")
		r.fill(1)
		ExpectError(t, c.Do(r.words("EVAL redis.call('INCR',KEYS[2])redis.call('INCR',KEYS[1]) 2 a b")...), "OOM")
		r.expectValues(c, "a b", "1 1")
		r.expect(c, Integer(2), "EVAL redis.call('INCR',KEYS[1])return(redis.call('INCR',KEYS[2])) 2 a b")
		r.expect(c, Integer(1), "EVAL return(redis.call('DEL',KEYS[2])) 2 a b")
		r.ExpectNoStrays()
	})
}

func TestATransactionWithAScriptIsRefusedWholeIfAShardIsDown(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	r.Relays[2].Down()
	ExpectError(t, r.exec(c, "INCR a; EVAL redis.call('INCR',ARGV[1]) 0 b; INCR c"), "EXECABORT", "not applied")
	r.expectValues(c, "a b", "- -")
}
