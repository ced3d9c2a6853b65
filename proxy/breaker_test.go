package proxy_test

import (
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

const breakerOpen = "is unavailable: its circuit breaker is open" + unapplied

// neverProbing opens at the first failure, and leaves closing to something else.
var neverProbing = conf.Breaker{Failures: 1, Cooldown: time.Hour}

func TestAnOpenBreakerFailsEveryKindOfCommandWithoutDialling(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2), WithLoops(1), WithRelays, withTraffic(conf.Traffic{Breaker: neverProbing}))
	c, lost, other := f.Dial(), f.KeyOn(0, "k"), f.KeyOn(1, "k")
	f.Relays[0].Down()
	c.ExpectError([]string{"GET", lost}, "is unavailable")
	f.Relays[0].Up()

	for _, line := range []string{"GET L", "SET L v", "MGET L O", "MSET O v L v", "BLPOP L 0", "EVAL return 1 L"} {
		c.ExpectError(Words(strings.NewReplacer(" L", " "+lost, " O", " "+other).Replace(line)), breakerOpen)
	}
	c.SendRaw("MULTI\r\nSET " + lost + " v\r\nEXEC\r\n")
	c.ExpectReplies(OK, Queued)
	ExpectError(t, c.Receive(), breakerOpen)
	c.Expect(Integer(1), "INCR", other)
	if shard := f.Stats().Shards[0]; !shard.BreakerOpen || shard.BreakerTrips != 1 || shard.BreakerRefusals < 7 || f.Relays[0].Received() > 0 {
		t.Errorf("the shard got %d bytes, with %+v", f.Relays[0].Received(), shard)
	}

	reloadTraffic(f, conf.Traffic{})
	c.Expect(Integer(1), "INCR", lost)
}

func TestOnlyFailuresInARowOpenTheBreakerAndAProbeClosesIt(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), WithLoops(1), WithRelays, withTraffic(conf.Traffic{Breaker: conf.Breaker{Failures: 2, Cooldown: time.Millisecond}}))
	c := f.Dial()
	for i := range 3 {
		f.Relays[0].Down()
		testkit.Eventually(t, "the link is closed", func() bool { return f.Stats().Shards[0].Links == 0 })
		c.ExpectError(Words("INCR k"), "refused")
		f.Relays[0].Up()
		c.Expect(Integer(i+1), "INCR", "k")
	}
	f.Relays[0].Down()
	testkit.Eventually(t, "the breaker is open", func() bool { return strings.HasSuffix(c.Do("GET", "k").String(), breakerOpen) })
	f.Relays[0].Up()
	testkit.Eventually(t, "the probe has closed it, and left", func() bool {
		shard := f.Stats().Shards[0]
		return !shard.BreakerOpen && shard.Links == 0
	})
	c.Expect(Integer(4), "INCR", "k")
	if trips := f.Stats().Shards[0].BreakerTrips; trips != 1 {
		t.Errorf("it has opened %d times", trips)
	}
}

func TestTheBreakerLetsRequestsWaitForTheNextPrimary(t *testing.T) {
	t.Parallel()
	p := StartPair(t, OwnStore, WithLoops(1), withTraffic(conf.Traffic{Breaker: neverProbing, Shedding: conf.Shedding{Target: time.Millisecond, LowPriority: []string{"default"}}}))
	p.Relays[0].Down()
	c := p.Dial()
	const writes = 20 // Each waits for an attempt, so together they outlast what shedding takes to begin.
	for i := range uint64(writes) {
		c.Send("INCR", "k")
		testkit.Eventually(t, "an attempt has failed", func() bool { return p.Stats().Shards[0].LinkErrors > i })
	}
	p.AwaitRequests("incr", writes)
	p.Promote()
	for i := range writes {
		c.ExpectReplies(Integer(i + 1))
	}
}

func TestANewPrimaryClosesTheBreakerAtOnce(t *testing.T) {
	t.Parallel()
	p := StartPair(t, OwnStore, WithLoops(1), WithTimeout(ShortTimeout), withTraffic(conf.Traffic{Breaker: neverProbing}))
	p.Relays[0].Down()
	c := p.Dial()
	c.ExpectError(Words("INCR k"), "no primary")
	c.ExpectError(Words("INCR k"), breakerOpen)
	p.BePatient()
	p.Promote()
	c.Expect(Integer(1), "INCR", "k")
}

func TestOnlyReadsOfCacheKeysDegradeToMisses(t *testing.T) {
	t.Parallel()
	for name, breaker := range map[string]conf.Breaker{"dialling": {}, "cut off": neverProbing} {
		t.Run(name, func(t *testing.T) {
			f := Start(t, OwnStore, WithShards(2), WithRelays, withTraffic(conf.Traffic{CachePrefixes: []string{"page:"}, Breaker: breaker}))
			keys := strings.NewReplacer("lost", f.KeyOn(0, "page:"), "live", f.KeyOn(1, "page:"), "data", f.KeyOn(0, "user:"), "safe", f.KeyOn(1, "user:"))
			redis := testkit.Dial(t, StockRedis(t)) // It has what the pool can still reach.
			for _, c := range []*testkit.Conn{f.Dial(), redis} {
				c.Expect(OK, Words(keys.Replace("MSET live 1 safe 2"))...)
			}
			f.Dial().Expect(OK, Words(keys.Replace("MSET lost 3 data 4"))...)
			f.Relays[0].Down()

			c := f.Dial()
			for _, protocol := range []string{"2", "3"} {
				c.Do("HELLO", protocol)
				redis.Do("HELLO", protocol)
				for line := range strings.SplitSeq("GET lost,MGET lost lost,MGET live lost safe,EXISTS lost,EXISTS lost safe,HGET lost f,HMGET lost f g,HGETALL lost,TTL lost,PTTL lost", ",") {
					command := Words(keys.Replace(line))
					c.Expect(string(redis.Do(command...).Raw), command...)
				}
			}
			for line := range strings.SplitSeq("GET data,MGET lost data,MGET lost data live,SET lost v,DEL lost live,GETDEL lost,STRLEN lost,TOUCH lost live", ",") {
				c.ExpectError(Words(keys.Replace(line)), "is unavailable")
			}
			c.SendRaw(keys.Replace("MULTI\r\nGET lost\r\nEXEC\r\nWATCH safe\r\nGET lost\r\n"))
			c.ExpectReplies(OK, Queued)
			ExpectError(t, c.Receive(), "is unavailable")
			c.ExpectReplies(OK)
			ExpectError(t, c.Receive(), "is unavailable")
			if degraded := f.Stats().Shards[0].Degraded; degraded != 20 {
				t.Errorf("%d reads have degraded", degraded)
			}
		})
	}
}

func TestSheddingRefusesWholeCommandsThatNeedTheShard(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2), WithLoops(1), WithRelays)
	waiting, c, slow, other := f.Dial(), f.Dial(), f.KeyOn(0, "k"), f.KeyOn(1, "k")
	waiting.Expect(OK, "SET", slow, "v")
	reloadTraffic(f, conf.Traffic{Shedding: conf.Shedding{Target: 10 * time.Millisecond, LowPriority: []string{"default"}}})
	f.Relays[0].DelayReplies()
	testkit.Eventually(t, "the shard is spared", func() bool {
		waiting.Send("GET", slow)
		return f.Stats().Shards[0].Shed > 0
	})

	const shed = "request shed, because shard s0 is overloaded" + unapplied
	for _, command := range [][]string{{"MSET", slow, "w", other, "w"}, {"BLPOP", slow, "0"}, {"SCAN", "0"}, {"KEYS", "*"}} {
		c.ExpectError(command, shed)
	}
	c.SendRaw("MULTI\r\nDEL " + slow + "\r\nEXEC\r\n")
	c.ExpectReplies(OK, Queued)
	ExpectError(t, c.Receive(), "EXECABORT", shed)
	c.Expect(Integer(1), "INCR", other)

	f.Relays[0].Resume()
	testkit.Eventually(t, "the shard is used again", func() bool { return c.Do("GET", slow).String() == "v" })
}
