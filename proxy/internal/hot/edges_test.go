package hot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestATransactionCostsNoMemoryForEachHotKeyThatEachOfItsScriptsMayWrite(t *testing.T) {
	const scripts = 5000
	f := Start(t, StockRedis, WithShards(1), WithHotKeys(OnlyPinned(hotkey.Cache)))
	var names []string
	for i := range hotkey.MaxHotKeys {
		names = append(names, fmt.Sprint("hot", i))
	}
	f.Pin(names...)
	c := f.Dial()
	before := LiveHeapBytes()
	c.SendRaw(Array("MULTI") + strings.Repeat(Array("EVAL", "return 1", "1", "k"), scripts) + Array("EXEC"))
	c.ExpectReplies(slices.Concat([]string{OK}, slices.Repeat([]string{Queued}, scripts))...)
	if results := c.Receive().Elements; len(results) != scripts {
		t.Fatalf("EXEC gave %d results", len(results))
	}
	if kept := LiveHeapBytes() - before; kept > 8<<20 {
		t.Errorf("the transaction has left %d MB behind", kept>>20)
	}
}

// Looking through the cold keys for each mention would hold the loop for many minutes.
func TestAnMGETThatRepeatsAHotKeyTakesLinearTime(t *testing.T) {
	t.Parallel()
	const half = 150_000
	f := Start(t, StockRedis, WithHotKeys(OnlyPinned(hotkey.Split)))
	c := f.Dial()
	c.Expect(OK, "SET", "hot", "v")
	f.Pin("hot")
	f.AwaitRelief(c, Bulk("v"), "GET", "hot")
	values := c.Do(slices.Concat([]string{"MGET"}, slices.Repeat([]string{"cold"}, half), slices.Repeat([]string{"hot"}, half))...).Elements
	if len(values) != 2*half || !values[half-1].Null || values[half].String() != "v" {
		t.Errorf("MGET gave %d values", len(values))
	}
}

func TestABroadcastTrackerHearsNothingOfCopies(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithHotKeys(OnlyPinned(hotkey.Split)))
		listener, c := f.DialRESP3(), f.Dial()
		c.Expect(OK, "SET", "hot", "v")
		listener.Expect(OK, "CLIENT", "TRACKING", "ON", "BCAST")
		f.Pin("hot")
		testkit.Eventually(t, "there are copies", func() bool { return f.HotKey("hot").Copies == 4 })
		for shard := range f.Shards {
			key := f.KeyOn(shard, "k")
			c.Expect(OK, "SET", key, "v")
			listener.ExpectReplies(Invalidation(key))
		}
	})
}

func TestHotKeysOfOneNameStayApartByDatabase(t *testing.T) {
	t.Parallel()
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		f := Start(t, StockRedis, WithHotKeys(OnlyPinned(mode)))
		first, second := f.Dial(), f.DialRESP3()
		second.Expect(OK, "SELECT", "3")
		expect := func(inFirst, inSecond string) {
			t.Helper()
			f.AwaitRelief(first, inFirst, "GET", "k")
			f.AwaitRelief(second, inSecond, "GET", "k")
		}
		if err := f.Server.SetPinnedKeys(PoolName, []hotkey.ID{{Name: "k"}, {Name: "k", Database: 3}}); err != nil {
			t.Fatal(err)
		}
		first.Expect(OK, "SET", "k", "a")
		expect(Bulk("a"), "_\r\n")
		first.Expect(Integer(1), "MOVE", "k", "3")
		expect("$-1\r\n", Bulk("a"))
		first.Expect(OK, "SET", "k", "b")
		expect(Bulk("b"), Bulk("a"))
		first.Expect(OK, "SWAPDB", "0", "3")
		expect(Bulk("a"), Bulk("b"))
		first.Expect(Integer(1), "COPY", "k", "k", "DB", "3", "REPLACE")
		expect(Bulk("a"), Bulk("a"))
		second.Expect(OK, "FLUSHDB")
		expect(Bulk("a"), "_\r\n")
	})
}
