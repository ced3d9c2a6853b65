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
	"keyway/proxy"
)

const unapplied = "; the command was not applied"

func withTraffic(traffic conf.Traffic) option {
	return func(f *fixture) { f.config.Traffic = traffic }
}

func withLimits(limits ...conf.Limit) option { return withTraffic(conf.Traffic{Limits: limits}) }

// trickle completes a limit so that after a request of some hundred bytes, no other passes for minutes.
func trickle(limit conf.Limit) conf.Limit {
	limit.Name, limit.BytesPerSecond, limit.Action = "trickle", 1, shape.Reject
	return limit
}

var padding = strings.Repeat("v", 500)

func (f *fixture) reloadTraffic(traffic conf.Traffic) {
	f.t.Helper()
	f.config.Traffic = traffic
	if err := f.server.Reload([]proxy.Pool{f.pool()}); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) setLimits(limits ...conf.Limit) {
	f.t.Helper()
	if err := f.server.SetLimits(poolName, limits); err != nil {
		f.t.Fatal(err)
	}
}

func TestALimitRejectsWhatItMatchesOnEveryLoop(t *testing.T) {
	t.Parallel()
	limit := trickle(conf.Limit{Prefix: "feed:", Command: "@write", User: "default", Client: "127.0.0.0/8"})
	f := start(t, ownStore, withLimits(limit))
	first, second := f.dial(), f.dial()
	first.Expect(ok, "SET", "feed:1", padding)
	second.ExpectError(words("SET feed:1 new"), "ERR rate limit 'trickle' exceeded"+unapplied)
	second.ExpectError(words("MSET other new feed:2 new"), "rate limit")
	second.Expect(bulk(padding), "GET", "feed:1")
	second.Expect(integer(1), "INCR", "other")

	f.reloadTraffic(conf.Traffic{Limits: []conf.Limit{limit}, IdleTimeout: time.Hour})
	first.ExpectError(words("DEL feed:1"), "rate limit")
	if usage := f.stats().Limits; len(usage) != 1 || usage[0].Rejected != 3 {
		t.Errorf("the usage is %+v", usage)
	}
	f.reloadTraffic(conf.Traffic{})
	first.Expect(integer(1), "DEL", "feed:1")
}

func TestALimitAbortsATransactionAndSparesWhatSetsAConnectionUp(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withLimits(trickle(conf.Limit{})))
	c := f.dial()
	c.Expect(ok, "MULTI")
	c.Expect(queued, "SET", "k", padding)
	c.ExpectError(words("SET k w"), "rate limit")
	c.ExpectError(words("EXEC"), "EXECABORT")
	for _, line := range []string{"SELECT 0", "WATCH k", "MULTI", "DISCARD", "CLIENT SETNAME me"} {
		c.Expect(ok, words(line)...)
	}
	c.Expect("+PONG\r\n", "PING")
	f.reloadTraffic(conf.Traffic{})
	c.Expect(integer(0), "EXISTS", "k")
}

func TestRepliesCountAgainstABandwidthLimitHoweverTheyCome(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withLoops(1), withConfig(func(pool *conf.Pool) { pool.HotKeys.Mode = hotkey.Cache }))
	c, value := f.dial(), strings.Repeat("v", 10_000)
	c.Expect(ok, "MSET", "big", value, "big:hot", value)
	if err := f.server.SetPinnedKeys(poolName, []hotkey.ID{{Name: "big:hot"}}); err != nil {
		t.Fatal(err)
	}
	testkit.Eventually(t, "the key is cached", func() bool {
		c.Do("GET", "big:hot")
		return f.stats().HotKeys.CacheReads > 0
	})
	for name, lines := range map[string][]string{
		"plain": {"GET big"}, "fan-out": {"MGET a b c d big"}, "cache": {"GET big:hot"}, "transaction": {"MULTI", "GET big", "EXEC"},
	} {
		// The burst covers any number of requests that the test makes, but no reply.
		f.setLimits(conf.Limit{Name: name, Prefix: "big", BytesPerSecond: 20, BurstMillis: 60_000, Action: shape.Reject})
		for _, line := range lines {
			if reply := c.Do(words(line)...); reply.Err() != nil {
				t.Fatalf("%s gave %q", line, reply.Raw)
			}
		}
		c.ExpectError(words("GET big:hot"), "rate limit '"+name+"'")
	}
}

func TestADelayedPipelineIsAnsweredInOrderAndNoSoonerThanItsRateAllows(t *testing.T) {
	t.Parallel()
	const count, rate = 400, 2000
	f := start(t, ownStore, withLimits(conf.Limit{Name: "slow", RequestsPerSecond: rate, BurstMillis: 1, Action: shape.Delay}))
	c, began := f.dial(), time.Now()
	c.SendRaw(strings.Repeat(array("INCR", "n"), count))
	c.CloseWrite()
	for i := range count {
		c.ExpectReplies(integer(i + 1))
	}
	c.ExpectClosed()
	if took := time.Since(began); took < (count-5)*time.Second/rate { // A busy machine only makes it longer.
		t.Errorf("it took %v", took)
	}
}

func TestADelayEndsWithItsLimitOrTheProxy(t *testing.T) {
	t.Parallel()
	limit := conf.Limit{Name: "slow", Key: "k", BytesPerSecond: 10, Action: shape.Delay}
	for name, end := range map[string]func(*fixture){"lifted": func(f *fixture) { f.setLimits() }, "stopped": func(f *fixture) { f.stop() }} {
		t.Run(name, func(t *testing.T) {
			f := start(t, ownStore)
			f.setLimits(limit)
			c, began := f.dial(), time.Now()
			c.Expect(ok, "SET", "k", padding)
			c.SendRaw(array("STRLEN", "k") + array("PING"))
			testkit.Eventually(t, "the read is delayed", func() bool { return f.stats().Limits[0].Delayed == 1 })
			f.dial().Expect(ok, "SET", "other", "is served")
			end(f)
			c.ExpectReplies(integer(len(padding)), "+PONG\r\n")
			if turn := time.Duration(len(padding)) * time.Second / 10; time.Since(began) >= turn {
				t.Error("it waited for its turn")
			}
		})
	}
}

func TestALimitSetAtRunTimeOverridesTheConfigsUntilItEnds(t *testing.T) {
	t.Parallel()
	configured := trickle(conf.Limit{})
	f := start(t, ownStore, withLimits(configured))
	c := f.dial()
	c.Expect(ok, "SET", "k", padding)
	override := conf.Limit{Name: configured.Name, RequestsPerSecond: 1e6, Action: shape.Reject, Until: time.Now().Add(time.Hour)}
	f.setLimits(override)
	f.reloadTraffic(f.config.Traffic)
	c.Expect(integer(1), "EXISTS", "k")

	override.Until = time.Now().Add(50 * time.Millisecond)
	f.setLimits(override)
	testkit.Eventually(t, "the override has ended", func() bool { return c.Do("EXISTS", "k").Err() != nil })
	if err := f.server.SetLimits(poolName, []conf.Limit{{Name: "no rate"}}); err == nil {
		t.Error("a bad limit was taken")
	}
}

func TestConnectionsAreLimitedByAddress(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	admitted := func() *testkit.Conn {
		c := f.dial()
		c.Expect("+PONG\r\n", "PING")
		return c
	}
	first := admitted()
	f.reloadTraffic(conf.Traffic{MaxClientsPerAddress: 2})
	admitted()
	for range 2 {
		third := f.dial()
		expectError(t, third.Receive(), "max number of clients reached for this address")
		third.ExpectClosed()
	}
	first.Close()
	testkit.Eventually(t, "the first has gone", func() bool { return f.stats().Clients == 1 })
	admitted()
	if rejected := f.stats().Rejected; rejected != 2 {
		t.Errorf("%d were rejected", rejected)
	}
}

func TestOnlyIdleClientsTimeOut(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withLoops(1))
	f.setLimits(conf.Limit{Name: "slow", Key: "slow", BytesPerSecond: 10, Action: shape.Delay})
	blocked, subscribed, monitoring, delayed, key := f.dial(), f.dial(), f.dial(), f.dial(), f.keyOn(0, "queue")
	blocked.Send("BLPOP", key, "0")
	f.awaitBlocked(0)
	subscribed.Do("SUBSCRIBE", "news")
	delayed.Expect(ok, "SET", "slow", padding)
	delayed.Send("EXISTS", "slow")
	testkit.Eventually(t, "the read is delayed", func() bool { return f.stats().Limits[0].Delayed == 1 })
	idle := f.dial()
	idle.Expect(ok, "SET", "k", "v")
	monitoring.Expect(ok, "MONITOR")

	f.reloadTraffic(conf.Traffic{IdleTimeout: 20 * time.Millisecond})
	idle.ExpectClosed()
	f.dial().ExpectClosed() // By now, the others have been silent for two timeouts.
	f.reloadTraffic(conf.Traffic{})
	if stats := f.stats(); stats.Clients != 4 || stats.IdleTimeouts != 2 {
		t.Fatalf("%d clients are left, and %d have timed out", stats.Clients, stats.IdleTimeouts)
	}
	f.dial().Expect(integer(1), "RPUSH", key, "job")
	blocked.ExpectReplies(array(key, "job"))
}

func TestADeepPipelineQueuesLittleBeforeOtherClients(t *testing.T) {
	t.Parallel()
	const depth, fairWindow = 1000, 128
	f := start(t, ownStore, withShards(1), withLoops(1), withRelays)
	flood, polite := f.dial(), f.dial()
	f.relays[0].Stall()
	polite.Expect("+PONG\r\n", "PING")
	flood.SendRaw(strings.Repeat(array("SET", "k", "v"), depth))
	if taken := f.awaitStandstill("set"); taken != fairWindow {
		t.Errorf("%d commands stand before the next client's", taken)
	}
	f.relays[0].Resume()
	flood.ExpectReplies(slices.Repeat([]string{ok}, depth)...)
}

func TestTrafficRulesAllocateNothing(t *testing.T) {
	if testkit.RaceDetector {
		t.Skip("the race detector allocates")
	}
	f := start(t, stockRedis, withShards(2), withLoops(1), withTimeout(2*time.Minute), withTraffic(conf.Traffic{
		Limits:   []conf.Limit{{Name: "wide", Per: shape.PerKey, RequestsPerSecond: 1e8, BytesPerSecond: 1e10, Action: shape.Reject}},
		Shedding: conf.Shedding{Target: time.Minute}, Breaker: neverProbing, CachePrefixes: []string{"a"},
	}))
	c := f.dial()
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "-1")
	c.Expect(ok, "MSET", "a", "v", "b", "v")
	expectNoAllocation(t, c, array("SET", "a", "v")+array("GET", "a")+array("MGET", "a", "b"), ok+bulk("v")+array("v", "v"))
}
