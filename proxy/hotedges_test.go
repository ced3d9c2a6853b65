package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/hotkey"
	"keyway/internal/testkit"
)

func TestATransactionCostsNoMemoryForEachHotKeyThatEachOfItsScriptsMayWrite(t *testing.T) {
	const scripts = 5000
	f := start(t, stockRedis, withShards(1), withHotKeys(onlyPinned(hotkey.Cache)))
	var names []string
	for i := range hotkey.MaxHotKeys {
		names = append(names, fmt.Sprint("hot", i))
	}
	f.pin(names...)
	c := f.dial()
	before := liveHeapBytes()
	c.SendRaw(array("MULTI") + strings.Repeat(array("EVAL", "return 1", "1", "k"), scripts) + array("EXEC"))
	c.ExpectReplies(slices.Concat([]string{ok}, slices.Repeat([]string{queued}, scripts))...)
	if results := c.Receive().Elements; len(results) != scripts {
		t.Fatalf("EXEC gave %d results", len(results))
	}
	if kept := liveHeapBytes() - before; kept > 8<<20 {
		t.Errorf("the transaction has left %d MB behind", kept>>20)
	}
}

// Looking through the cold keys for each mention would hold the loop for many minutes.
func TestAnMGETThatRepeatsAHotKeyTakesLinearTime(t *testing.T) {
	t.Parallel()
	const half = 150_000
	f := start(t, stockRedis, withHotKeys(onlyPinned(hotkey.Split)))
	c := f.dial()
	c.Expect(ok, "SET", "hot", "v")
	f.pin("hot")
	f.awaitRelief(c, bulk("v"), "GET", "hot")
	values := c.Do(slices.Concat([]string{"MGET"}, slices.Repeat([]string{"cold"}, half), slices.Repeat([]string{"hot"}, half))...).Elements
	if len(values) != 2*half || !values[half-1].Null || values[half].String() != "v" {
		t.Errorf("MGET gave %d values", len(values))
	}
}

func TestABroadcastTrackerHearsNothingOfCopies(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withHotKeys(onlyPinned(hotkey.Split)))
		listener, c := f.dialRESP3(), f.dial()
		c.Expect(ok, "SET", "hot", "v")
		listener.Expect(ok, "CLIENT", "TRACKING", "ON", "BCAST")
		f.pin("hot")
		testkit.Eventually(t, "there are copies", func() bool { return f.hotKey("hot").Copies == 4 })
		for shard := range f.shards {
			key := f.keyOn(shard, "k")
			c.Expect(ok, "SET", key, "v")
			listener.ExpectReplies(invalidation(key))
		}
	})
}

func TestOnlyAWriteOfALeasedKeyEndsItsLease(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withGuard(hotkey.Guard{Prefix: "page:", MissLease: testkit.Patience}))
	holder, other := f.dial(), f.dial()
	holder.Expect("$-1\r\n", "GET", "page:{1}")
	holder.Expect(ok, "WATCH", "page:{1}")
	holder.Expect(integer(0), "COPY", "page:{1}", "old:{1}")
	other.Send("GET", "page:{1}")
	testkit.Eventually(t, "the second miss is decided", func() bool {
		stats := f.stats()
		gets := stats.Commands["get"]
		return stats.HotKeys.LeaseWaits+gets.Answered() == 2
	})
	holder.Expect(ok, "SET", "page:{1}", "rendered")
	other.ExpectReplies(bulk("rendered"))
}

func TestHotKeysOfOneNameStayApartByDatabase(t *testing.T) {
	t.Parallel()
	overBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		f := start(t, stockRedis, withHotKeys(onlyPinned(mode)))
		first, second := f.dial(), f.dialRESP3()
		second.Expect(ok, "SELECT", "3")
		expect := func(inFirst, inSecond string) {
			t.Helper()
			f.awaitRelief(first, inFirst, "GET", "k")
			f.awaitRelief(second, inSecond, "GET", "k")
		}
		if err := f.server.SetPinnedKeys(poolName, []hotkey.ID{{Name: "k"}, {Name: "k", Database: 3}}); err != nil {
			t.Fatal(err)
		}
		first.Expect(ok, "SET", "k", "a")
		expect(bulk("a"), "_\r\n")
		first.Expect(integer(1), "MOVE", "k", "3")
		expect("$-1\r\n", bulk("a"))
		first.Expect(ok, "SET", "k", "b")
		expect(bulk("b"), bulk("a"))
		first.Expect(ok, "SWAPDB", "0", "3")
		expect(bulk("a"), bulk("b"))
		first.Expect(integer(1), "COPY", "k", "k", "DB", "3", "REPLACE")
		expect(bulk("a"), bulk("a"))
		second.Expect(ok, "FLUSHDB")
		expect(bulk("a"), "_\r\n")
	})
}
