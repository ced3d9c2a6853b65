package crossshard_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// apart returns a function that splits a line into words, with keys of three shards for a, b and c.
func apart(f *Fixture) func(line string) []string {
	keys := map[string]string{"a": f.KeyOn(0, "a"), "b": f.KeyOn(1, "b"), "c": f.KeyOn(2, "c")}
	return func(line string) []string {
		words := Words(line)
		for i, word := range words {
			if key, named := keys[word]; named {
				words[i] = key
			}
		}
		return words
	}
}

// runAll sends commands that are parted by semicolons, and wants no error.
func runAll(f *Fixture, c *testkit.Conn, commands string) {
	f.T.Helper()
	for line := range strings.SplitSeq(commands, ";") {
		if reply := c.Do(apart(f)(line)...); strings.Contains("\n"+string(reply.Raw), "\n-") {
			f.T.Fatalf("%s gave %q", line, reply.Raw)
		}
	}
}

func TestAWriteAcrossShardsServesAWaiterOnceItIsComplete(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind)
		c, waiter := f.Dial(), f.Dial()
		for _, each := range []struct{ wait, write string }{
			{"BLPOP b 0", "RPUSH a final; LMOVE a b LEFT LEFT"},
			{"BLPOP c b 0", "RPUSH a final; BRPOPLPUSH a b 0"},
			{"BLMOVE b c LEFT LEFT 0", "RPUSH a final; RENAME a b"},
			{"BLMPOP 0 2 c b LEFT", "RPUSH a final; COPY a b"},
			{"BRPOP b 0", "RPUSH a 1; SET w1 final; SORT a GET w* STORE b"},
			{"BZPOPMIN b 0", "SADD a final; ZUNIONSTORE b 2 a c"},
			{"BZMPOP 0 1 b MIN", "ZADD a 1 final; ZRANGESTORE b a 0 -1"},
			{"XREAD BLOCK 0 STREAMS b 0", "XADD a 1 final 1; RENAME a b"},
			// These go in steps, and what the waiter must not take lies there in between.
			{"BLPOP b 0", "MULTI; RPUSH b early; RENAME b a; RENAME a c; RPUSH b final; EXEC"},
			{"BLMOVE b a LEFT LEFT 0", "MULTI; RPUSH b early final; LMOVE b c LEFT LEFT; EXEC"},
			{"BZPOPMIN c b 0", "MULTI; ZADD a 2 final; ZADD b 1 early; ZUNIONSTORE b 2 a b; ZDIFFSTORE b 1 a; COPY b a REPLACE; EXEC"},
		} {
			c.Expect(OK, "FLUSHALL")
			waiter.Send(apart(f)(each.wait)...)
			f.AwaitWaiters(1)
			runAll(f, c, each.write)
			if got := waiter.Receive().Raw; !strings.Contains(string(got), Bulk("final")) {
				t.Errorf("after %s, %s gave %q", each.write, each.wait, got)
			}
		}
	})
}

func TestNobodySeesATemporaryKey(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		const writes = "SADD a 1 2; RENAME a b; COPY b c; SUNIONSTORE a b c; SORT a GET w* STORE c; ZUNIONSTORE c 2 a b; DEL a; RENAMENX c a"
		f := Start(t, kind)
		c, tracking, monitor, subscriber := f.Dial(), f.DialRESP3(), f.Dial(), f.Dial()
		c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "KEAnm")
		tracking.Expect(OK, "CLIENT", "TRACKING", "ON", "BCAST")
		monitor.Expect(OK, "MONITOR")
		subscriber.Do("PSUBSCRIBE", "*")

		runAll(f, c, writes+"; FLUSHALL; MULTI; "+writes)
		for _, line := range []string{"DBSIZE", "KEYS *", "SCAN 0 COUNT 1000", "RANDOMKEY"} {
			c.Expect(Queued, Words(line)...)
		}
		results, want := c.Do("EXEC").Elements, apart(f)("a b")
		results = results[len(results)-4:]
		listed, scanned := slices.Sorted(slices.Values(Texts(results[1]))), slices.Sorted(slices.Values(Texts(results[2].At(1))))
		if results[0].Int != 2 || !slices.Equal(listed, want) || !slices.Equal(scanned, want) || !slices.Contains(want, results[3].String()) {
			t.Errorf("the keys are %q, but got %d, %q, %q and %q", want, results[0].Int, listed, scanned, results[3].Raw)
		}

		var ends []string // Each shard's messages are in order.
		for shard := range f.Shards {
			f.DialShard(shard).Expect(Integer(0), "EXISTS", fence.ReservedPrefix+"absent")
			ends = append(ends, f.KeyOn(shard, "end"))
			c.Expect(OK, "SET", ends[shard], "1")
		}
		for _, observer := range []*testkit.Conn{tracking, monitor, subscriber} {
			var seen string
			for slices.ContainsFunc(ends, func(end string) bool { return !strings.Contains(seen, end) }) {
				seen += string(observer.Receive().Raw)
			}
			if !strings.Contains(seen, want[1]) || strings.Contains(seen, fence.ReservedPrefix) {
				t.Errorf("an observer saw %q", seen)
			}
		}
	})
}
