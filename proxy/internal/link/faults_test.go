package link_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

func TestALateReplyMeetsNobody(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays, WithLoops(1), WithTimeout(ShortTimeout))
	a, b, keyA, keyB := f.Dial(), f.Dial(), f.KeyOn(0, "a"), f.KeyOn(0, "b")
	f.DialShard(0).Expect(OK, "MSET", keyA, "for a", keyB, "for b")
	f.Relays[0].DelayReplies()
	a.ExpectError([]string{"GET", keyA}, "shard s0", "timed out")
	f.BePatient()
	b.Send("GET", keyB)
	f.Relays[0].Resume()
	b.ExpectReplies(Bulk("for b"))
	a.Expect(Bulk("for a"), "GET", keyA)
}

func TestASilentShardFailsItsOwnKeysWhileOthersAreServed(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays, WithTimeout(ModestTimeout))
	c, other, silent, healthy := f.Dial(), f.Dial(), f.KeyOn(0, "k"), f.KeyOn(1, "k")
	f.Relays[0].Stall()
	c.Send("GET", silent)
	other.Expect(OK, "SET", healthy, "v")
	ExpectError(t, c.Receive(), "shard s0 is unavailable", "timed out after 2s")
	c.ExpectError([]string{"MGET", healthy, silent}, "shard s0")
	c.ExpectError([]string{"EXISTS", healthy, silent}, "shard s0")
	if timeouts := f.Stats().Shards[0].Timeouts; timeouts != 3 {
		t.Errorf("counted %d timeouts, want 3", timeouts)
	}
}

func TestAShorterTimeoutAppliesFromTheReloadOn(t *testing.T) {
	t.Parallel()
	for _, before := range []time.Duration{time.Hour, 0} {
		f := Start(t, OwnStore, WithRelays, WithTimeout(before))
		c, key := f.Dial(), f.KeyOn(0, "k")
		c.Expect(OK, "SET", key, "v")
		f.Relays[0].Stall()
		c.Send("GET", key)
		testkit.Eventually(t, "the read is on its link", func() bool { return f.Stats().Shards[0].Requests == 2 })
		f.Config.Timeout = 50 * time.Millisecond
		if err := f.Server.Reload([]proxy.Pool{f.Pool()}); err != nil {
			t.Fatal(err)
		}
		ExpectError(t, c.Receive(), "timed out after 50ms")
	}
}

func TestAnErrorSaysWhetherTheWriteMayHaveBeenApplied(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays, WithoutCrossShardWrites)
	c, key, healthy := f.Dial(), f.KeyOn(0, "k"), f.KeyOn(1, "k")
	direct := f.DialShard(0)

	f.Relays[0].DelayReplies()
	c.Send("INCR", key)
	testkit.Eventually(t, "the write is applied", func() bool { return direct.Do("GET", key).String() == "1" })
	f.Relays[0].Down()
	ExpectError(t, c.Receive(), "may have been applied")

	c.ExpectError([]string{"INCR", key}, "was not applied")
	c.ExpectError([]string{"MSET", key, "x", healthy, "y"}, "may have been applied in part")
	if read := c.Do("GET", key); read.Err() == nil || strings.Contains(read.String(), "applied") {
		t.Errorf("a failed read gave %q", read.Raw)
	}

	f.Relays[0].Resume()
	f.Relays[0].Up()
	c.Expect(Bulk("1"), "GET", key) // Nothing was sent twice.
}

// From Jepsen: unique numbers are pushed under faults, and the list then shows
// any loss, duplicate or reordering.
func TestCutLinksLoseNoAcknowledgedWriteAndRepeatNone(t *testing.T) {
	t.Parallel()
	const writers, pushes = 4, 3000
	f := Start(t, OwnStore, WithRelays, WithShards(1))
	outcomes := make([][]string, writers)
	var running sync.WaitGroup
	for writer := range writers {
		c := f.Dial()
		running.Go(func() {
			for first := 0; first < pushes; first += 20 {
				for n := first; n < first+20; n++ {
					_ = c.Client.Send("RPUSH", strconv.Itoa(writer), strconv.Itoa(n)) // Receive fails too.
				}
				if first%200 == 0 {
					f.Relays[0].Cut()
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
	if f.Stats().ForwardErrors == 0 {
		t.Fatal("no request met a fault")
	}
	for writer := range writers {
		present := map[int]bool{}
		for _, element := range f.DialShard(0).Do("LRANGE", strconv.Itoa(writer), "0", "-1").Elements {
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
	f := Start(t, OwnStore, WithRelays)
	c, key := f.Dial(), f.KeyOn(0, "k")
	for round := range 3 {
		c.Expect(OK, "SET", key, strconv.Itoa(round))
		f.Relays[0].Down()
		c.ExpectError([]string{"GET", key}, "unavailable")
		c.ExpectError([]string{"SET", key, "elsewhere"}, "was not applied")
		f.Relays[0].Up()
		c.Expect(Bulk(strconv.Itoa(round)), "GET", key)
	}
}

func TestAWrongShardPasswordIsNamedAndNothingRuns(t *testing.T) {
	t.Parallel()
	protected := func(t testing.TB) string { return testkit.StartRedis(t, "--requirepass", "right").Addr }
	for password, fragment := range map[string]string{"wrong": "AUTH failed: WRONGPASS", "": "NOAUTH"} {
		f := Start(t, protected, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.ShardPassword = password }))
		f.Dial().ExpectError(Words("SET k v"), fragment)
	}
	f := Start(t, protected, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.ShardPassword = "right" }))
	f.DialRESP3().Expect("_\r\n", "GET", "k")
}

func TestClientsPastTheLimitAreRefused(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithConfig(func(pool *conf.Pool) { pool.MaxClients = 1 }))
	first := f.Dial()
	first.Expect("+PONG\r\n", "PING")
	second := f.Dial()
	second.ExpectReplies("-ERR max number of clients reached\r\n")
	second.ExpectClosed()
	first.Close()
	testkit.Eventually(t, "the client is gone", func() bool { return f.Stats().Clients == 0 })
	f.Dial().Expect("+PONG\r\n", "PING")
}
