package proxy_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/testkit"
	"keyway/proxy"
)

func TestALateReplyMeetsNobody(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays, withLoops(1), withTimeout(shortTimeout))
	a, b, keyA, keyB := f.dial(), f.dial(), f.keyOn(0, "a"), f.keyOn(0, "b")
	f.dialShard(0).Expect(ok, "MSET", keyA, "for a", keyB, "for b")
	f.relays[0].DelayReplies()
	a.ExpectError([]string{"GET", keyA}, "shard s0", "timed out")
	f.bePatient()
	b.Send("GET", keyB)
	f.relays[0].Resume()
	b.ExpectReplies(bulk("for b"))
	a.Expect(bulk("for a"), "GET", keyA)
}

func TestASilentShardFailsItsOwnKeysWhileOthersAreServed(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays, withTimeout(modestTimeout))
	c, other, silent, healthy := f.dial(), f.dial(), f.keyOn(0, "k"), f.keyOn(1, "k")
	f.relays[0].Stall()
	c.Send("GET", silent)
	other.Expect(ok, "SET", healthy, "v")
	expectError(t, c.Receive(), "shard s0 is unavailable", "timed out after 2s")
	c.ExpectError([]string{"MGET", healthy, silent}, "shard s0")
	c.ExpectError([]string{"EXISTS", healthy, silent}, "shard s0")
	if timeouts := f.stats().Shards[0].Timeouts; timeouts != 3 {
		t.Errorf("counted %d timeouts, want 3", timeouts)
	}
}

func TestAShorterTimeoutAppliesFromTheReloadOn(t *testing.T) {
	t.Parallel()
	for _, before := range []time.Duration{time.Hour, 0} {
		f := start(t, ownStore, withRelays, withTimeout(before))
		c, key := f.dial(), f.keyOn(0, "k")
		c.Expect(ok, "SET", key, "v")
		f.relays[0].Stall()
		c.Send("GET", key)
		testkit.Eventually(t, "the read is on its link", func() bool { return f.stats().Shards[0].Requests == 2 })
		f.config.Timeout = 50 * time.Millisecond
		if err := f.server.Reload([]proxy.Pool{f.pool()}); err != nil {
			t.Fatal(err)
		}
		expectError(t, c.Receive(), "timed out after 50ms")
	}
}

func TestAnErrorSaysWhetherTheWriteMayHaveBeenApplied(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays)
	c, key, healthy := f.dial(), f.keyOn(0, "k"), f.keyOn(1, "k")
	direct := f.dialShard(0)

	f.relays[0].DelayReplies()
	c.Send("INCR", key)
	testkit.Eventually(t, "the write is applied", func() bool { return direct.Do("GET", key).String() == "1" })
	f.relays[0].Down()
	expectError(t, c.Receive(), "may have been applied")

	c.ExpectError([]string{"INCR", key}, "was not applied")
	c.ExpectError([]string{"MSET", key, "x", healthy, "y"}, "may have been applied in part")
	if read := c.Do("GET", key); read.Err() == nil || strings.Contains(read.String(), "applied") {
		t.Errorf("a failed read gave %q", read.Raw)
	}

	f.relays[0].Resume()
	f.relays[0].Up()
	c.Expect(bulk("1"), "GET", key) // Nothing was sent twice.
}

// From Jepsen: unique numbers are pushed under faults, and the list then shows
// any loss, duplicate or reordering.
func TestCutLinksLoseNoAcknowledgedWriteAndRepeatNone(t *testing.T) {
	t.Parallel()
	const writers, pushes = 4, 3000
	f := start(t, ownStore, withRelays, withShards(1))
	outcomes := make([][]string, writers)
	var running sync.WaitGroup
	for writer := range writers {
		c := f.dial()
		running.Go(func() {
			for first := 0; first < pushes; first += 20 {
				for n := first; n < first+20; n++ {
					_ = c.Client.Send("RPUSH", strconv.Itoa(writer), strconv.Itoa(n)) // Receive fails too.
				}
				if first%200 == 0 {
					f.relays[0].Cut()
				}
				for range 20 {
					reply, err := c.TryReceive()
					if err != nil {
						t.Error(err)
						return
					}
					outcomes[writer] = append(outcomes[writer], string(reply.Raw))
				}
			}
		})
	}
	running.Wait()
	if f.stats().ForwardErrors == 0 {
		t.Fatal("no request met a fault")
	}
	for writer := range writers {
		present := map[int]bool{}
		for _, element := range f.dialShard(0).Do("LRANGE", strconv.Itoa(writer), "0", "-1").Elements {
			n, _ := strconv.Atoi(element.String())
			if present[n] {
				t.Fatalf("%d was pushed twice", n)
			}
			present[n] = true
		}
		lastLength := 0
		for n, outcome := range outcomes[writer] {
			if length, err := strconv.Atoi(strings.Trim(outcome, ":\r\n")); err == nil {
				if !present[n] || length <= lastLength {
					t.Fatalf("%d was acknowledged as number %d after %d; present: %v", n, length, lastLength, present[n])
				}
				lastLength = length
			} else if present[n] && !strings.Contains(outcome, "may have been applied") {
				t.Fatalf("%d was applied, but its reply was %q", n, outcome)
			}
		}
	}
}

func TestAShardThatComesAndGoesNeverShowsAnOverwrittenValue(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays)
	c, key := f.dial(), f.keyOn(0, "k")
	for round := range 3 {
		c.Expect(ok, "SET", key, strconv.Itoa(round))
		f.relays[0].Down()
		c.ExpectError([]string{"GET", key}, "unavailable")
		c.ExpectError([]string{"SET", key, "elsewhere"}, "was not applied")
		f.relays[0].Up()
		c.Expect(bulk(strconv.Itoa(round)), "GET", key)
	}
}

func TestAWrongShardPasswordIsNamedAndNothingRuns(t *testing.T) {
	t.Parallel()
	protected := func(t testing.TB) string { return testkit.StartRedis(t, "--requirepass", "right").Addr }
	for password, fragment := range map[string]string{"wrong": "AUTH failed: WRONGPASS", "": "NOAUTH"} {
		f := start(t, protected, withShards(1), withConfig(func(pool *conf.Pool) { pool.ShardPassword = password }))
		f.dial().ExpectError(words("SET k v"), fragment)
	}
	f := start(t, protected, withShards(1), withConfig(func(pool *conf.Pool) { pool.ShardPassword = "right" }))
	f.dialRESP3().Expect("_\r\n", "GET", "k")
}

func TestClientsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withConfig(func(pool *conf.Pool) { pool.MaxClients = 1 }))
	first := f.dial()
	first.Expect("+PONG\r\n", "PING")
	second := f.dial()
	second.ExpectReplies("-ERR max number of clients reached\r\n")
	second.ExpectClosed()
	first.Close()
	testkit.Eventually(t, "the client is gone", func() bool { return f.stats().Clients == 0 })
	f.dial().Expect("+PONG\r\n", "PING")
}
