package proxy_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/shape"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

const unapplied = "; the command was not applied"

func withTraffic(traffic conf.Traffic) Option {
	return func(f *Fixture) { f.Config.Traffic = traffic }
}

func withLimits(limits ...conf.Limit) Option { return withTraffic(conf.Traffic{Limits: limits}) }

// trickle completes a limit so that after a request of some hundred bytes, no other passes for minutes.
func trickle(limit conf.Limit) conf.Limit {
	limit.Name, limit.BytesPerSecond, limit.Action = "trickle", 1, shape.Reject
	return limit
}

var padding = strings.Repeat("v", 500)

func reloadTraffic(f *Fixture, traffic conf.Traffic) {
	f.T.Helper()
	f.Config.Traffic = traffic
	if err := f.Server.Reload([]proxy.Pool{f.Pool()}); err != nil {
		f.T.Fatal(err)
	}
}

func TestALimitRejectsWhatItMatchesOnEveryLoop(t *testing.T) {
	t.Parallel()
	limit := trickle(conf.Limit{Prefix: "feed:", Command: "@write", User: "default", Client: "127.0.0.0/8"})
	f := Start(t, OwnStore, withLimits(limit))
	first, second := f.Dial(), f.Dial()
	first.Expect(OK, "SET", "feed:1", padding)
	second.ExpectError(Words("SET feed:1 new"), "ERR rate limit 'trickle' exceeded"+unapplied)
	second.ExpectError(Words("MSET other new feed:2 new"), "rate limit")
	second.Expect(Bulk(padding), "GET", "feed:1")
	second.Expect(Integer(1), "INCR", "other")

	reloadTraffic(f, conf.Traffic{Limits: []conf.Limit{limit}, IdleTimeout: time.Hour})
	first.ExpectError(Words("DEL feed:1"), "rate limit")
	if usage := f.Stats().Limits; len(usage) != 1 || usage[0].Rejected != 3 {
		t.Errorf("the usage is %+v", usage)
	}
	reloadTraffic(f, conf.Traffic{})
	first.Expect(Integer(1), "DEL", "feed:1")
}

func TestALimitAbortsATransactionAndSparesWhatSetsAConnectionUp(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, withLimits(trickle(conf.Limit{})))
	c := f.Dial()
	c.Expect(OK, "MULTI")
	c.Expect(Queued, "SET", "k", padding)
	c.ExpectError(Words("SET k w"), "rate limit")
	c.ExpectError(Words("EXEC"), "EXECABORT")
	for _, line := range []string{"SELECT 0", "WATCH k", "MULTI", "DISCARD", "CLIENT SETNAME me"} {
		c.Expect(OK, Words(line)...)
	}
	c.Expect("+PONG\r\n", "PING")
	reloadTraffic(f, conf.Traffic{})
	c.Expect(Integer(0), "EXISTS", "k")
}

func TestRepliesCountAgainstABandwidthLimitHoweverTheyCome(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(1), WithConfig(func(pool *conf.Pool) { pool.HotKeys.Mode = hotkey.Cache }))
	c, value := f.Dial(), strings.Repeat("v", 10_000)
	c.Expect(OK, "MSET", "big", value, "big:hot", value)
	if err := f.Server.SetPinnedKeys(PoolName, []hotkey.ID{{Name: "big:hot"}}); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "the key is cached", func() bool {
		c.Do("GET", "big:hot")
		return f.Stats().HotKeys.CacheReads > 0
	})
	for name, lines := range map[string][]string{
		"plain": {"GET big"}, "fan-out": {"MGET a b c d big"}, "cache": {"GET big:hot"}, "transaction": {"MULTI", "GET big", "EXEC"},
	} {
		// The burst covers any number of requests that the test makes, but no reply.
		f.SetLimits(conf.Limit{Name: name, Prefix: "big", BytesPerSecond: 20, BurstMillis: 60_000, Action: shape.Reject})
		for _, line := range lines {
			if reply := c.Do(Words(line)...); reply.Err() != nil {
				t.Fatalf("%s gave %q", line, reply.Raw)
			}
		}
		c.ExpectError(Words("GET big:hot"), "rate limit '"+name+"'")
	}
}

func TestADelayedPipelineIsAnsweredInOrderAndNoSoonerThanItsRateAllows(t *testing.T) {
	t.Parallel()
	const count, rate = 400, 2000
	f := Start(t, OwnStore, withLimits(conf.Limit{Name: "slow", RequestsPerSecond: rate, BurstMillis: 1, Action: shape.Delay}))
	c, began := f.Dial(), time.Now()
	c.SendRaw(strings.Repeat(Array("INCR", "n"), count))
	c.CloseWrite()
	for i := range count {
		c.ExpectReplies(Integer(i + 1))
	}
	c.ExpectClosed()
	if took := time.Since(began); took < (count-5)*time.Second/rate { // A busy machine only makes it longer.
		t.Errorf("it took %v", took)
	}
}

func TestADelayEndsWithItsLimitOrTheProxy(t *testing.T) {
	t.Parallel()
	limit := conf.Limit{Name: "slow", Key: "k", BytesPerSecond: 10, Action: shape.Delay}
	for name, end := range map[string]func(*Fixture){"lifted": func(f *Fixture) { f.SetLimits() }, "stopped": func(f *Fixture) { f.Stop() }} {
		t.Run(name, func(t *testing.T) {
			f := Start(t, OwnStore)
			f.SetLimits(limit)
			c, began := f.Dial(), time.Now()
			c.Expect(OK, "SET", "k", padding)
			c.SendRaw(Array("STRLEN", "k") + Array("PING"))
			testkit.Eventually(t, "the read is delayed", func() bool { return f.Stats().Limits[0].Delayed == 1 })
			f.Dial().Expect(OK, "SET", "other", "is served")
			end(f)
			c.ExpectReplies(Integer(len(padding)), "+PONG\r\n")
			if turn := time.Duration(len(padding)) * time.Second / 10; time.Since(began) >= turn {
				t.Error("it waited for its turn")
			}
		})
	}
}

func TestALimitSetAtRunTimeOverridesTheConfigsUntilItEnds(t *testing.T) {
	t.Parallel()
	configured := trickle(conf.Limit{})
	f := Start(t, OwnStore, withLimits(configured))
	c := f.Dial()
	c.Expect(OK, "SET", "k", padding)
	override := conf.Limit{Name: configured.Name, RequestsPerSecond: 1e6, Action: shape.Reject, Until: time.Now().Add(time.Hour)}
	f.SetLimits(override)
	reloadTraffic(f, f.Config.Traffic)
	c.Expect(Integer(1), "EXISTS", "k")

	override.Until = time.Now().Add(50 * time.Millisecond)
	f.SetLimits(override)
	testkit.Eventually(t, "the override has ended", func() bool { return c.Do("EXISTS", "k").Err() != nil })
	if err := f.Server.SetLimits(PoolName, []conf.Limit{{Name: "no rate"}}); err == nil {
		t.Error("a bad limit was taken")
	}
}

func TestConnectionsAreLimitedByAddress(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	admitted := func() *testkit.Conn {
		c := f.Dial()
		c.Expect("+PONG\r\n", "PING")
		return c
	}
	first := admitted()
	reloadTraffic(f, conf.Traffic{MaxClientsPerAddress: 2})
	admitted()
	for range 2 {
		third := f.Dial()
		ExpectError(t, third.Receive(), "max number of clients reached for this address")
		third.ExpectClosed()
	}
	first.Close()
	testkit.Eventually(t, "the first has gone", func() bool { return f.Stats().Clients == 1 })
	admitted()
	if rejected := f.Stats().Rejected; rejected != 2 {
		t.Errorf("%d were rejected", rejected)
	}
}

func TestOnlyIdleClientsTimeOut(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(1))
	f.SetLimits(conf.Limit{Name: "slow", Key: "slow", BytesPerSecond: 10, Action: shape.Delay})
	blocked, subscribed, monitoring, delayed, key := f.Dial(), f.Dial(), f.Dial(), f.Dial(), f.KeyOn(0, "queue")
	blocked.Send("BLPOP", key, "0")
	f.AwaitWaiters(1)
	subscribed.Do("SUBSCRIBE", "news")
	delayed.Expect(OK, "SET", "slow", padding)
	delayed.Send("EXISTS", "slow")
	testkit.Eventually(t, "the read is delayed", func() bool { return f.Stats().Limits[0].Delayed == 1 })
	idle := f.Dial()
	idle.Expect(OK, "SET", "k", "v")
	monitoring.Expect(OK, "MONITOR")

	reloadTraffic(f, conf.Traffic{IdleTimeout: 20 * time.Millisecond})
	idle.ExpectClosed()
	f.Dial().ExpectClosed() // By now, the others have been silent for two timeouts.
	reloadTraffic(f, conf.Traffic{})
	if stats := f.Stats(); stats.Clients != 4 || stats.IdleTimeouts != 2 {
		t.Fatalf("%d clients are left, and %d have timed out", stats.Clients, stats.IdleTimeouts)
	}
	f.Dial().Expect(Integer(1), "RPUSH", key, "job")
	blocked.ExpectReplies(Array(key, "job"))
}

func TestADeepPipelineQueuesLittleBeforeOtherClients(t *testing.T) {
	t.Parallel()
	const depth, fairWindow = 1000, 128
	f := Start(t, OwnStore, WithShards(1), WithLoops(1), WithRelays)
	flood, polite := f.Dial(), f.Dial()
	f.Relays[0].Stall()
	polite.Expect("+PONG\r\n", "PING")
	flood.SendRaw(strings.Repeat(Array("SET", "k", "v"), depth))
	if taken := f.AwaitStandstill("set"); taken != fairWindow {
		t.Errorf("%d commands stand before the next client's", taken)
	}
	f.Relays[0].Resume()
	flood.ExpectReplies(slices.Repeat([]string{OK}, depth)...)
}

func TestTrafficRulesAllocateNothing(t *testing.T) {
	if testkit.RaceDetector {
		t.Skip("the race detector allocates")
	}
	f := Start(t, StockRedis, WithShards(2), WithLoops(1), WithTimeout(2*time.Minute), withTraffic(conf.Traffic{
		Limits:   []conf.Limit{{Name: "wide", Per: shape.PerKey, RequestsPerSecond: 1e8, BytesPerSecond: 1e10, Action: shape.Reject}},
		Shedding: conf.Shedding{Target: time.Minute}, Breaker: neverProbing, CachePrefixes: []string{"a"},
	}))
	c := f.Dial()
	c.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "-1")
	c.Expect(OK, "SET", "a", "v")
	c.Expect(OK, "SET", "b", "v")
	ExpectNoAllocation(t, c, Array("SET", "a", "v")+Array("GET", "a")+Array("MGET", "a", "b"), OK+Bulk("v")+Array("v", "v"))
}
