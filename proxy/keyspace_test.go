package proxy_test

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"

	"keyway/internal/testkit"
)

func fill(c *testkit.Conn, prefix string, count int) (keys []string) {
	mset := []string{"MSET"}
	for i := range count {
		keys = append(keys, fmt.Sprint(prefix, i))
		mset = append(mset, keys[i], "v")
	}
	c.Expect(ok, mset...)
	slices.Sort(keys)
	return keys
}

// scanAll calls between after every step.
func scanAll(t *testing.T, c *testkit.Conn, between func(step int), options ...string) []string {
	t.Helper()
	seen := map[string]bool{}
	for cursor, step := "0", 0; ; step++ {
		reply := c.Do(append([]string{"SCAN", cursor}, options...)...)
		if reply.Err() != nil {
			t.Fatal(reply.Err())
		}
		for _, key := range reply.Elements[1].Elements {
			seen[key.String()] = true
		}
		if cursor = reply.Elements[0].String(); cursor == "0" {
			return slices.Sorted(maps.Keys(seen))
		}
		if _, err := strconv.ParseUint(cursor, 10, 53); err != nil {
			t.Fatalf("the cursor is not exact in a double: %v", err)
		}
		between(step)
	}
}

func TestScanFindsEveryKeyThatStaysWhileOthersComeAndGo(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		c := start(t, kind).dial()
		want := fill(c, "stay", 2000)
		got := scanAll(t, c, func(step int) {
			if step < 40 {
				fill(c, fmt.Sprint("new", step, ":"), 300)
			}
		}, "MATCH", "stay*", "COUNT", "50")
		if !slices.Equal(got, want) {
			t.Errorf("found %d of %d keys", len(got), len(want))
		}
	})
}

func TestScanStartsAgainWhenAShardHasRestarted(t *testing.T) {
	t.Parallel()
	shard := testkit.StartRedis(t)
	f := start(t, func(testing.TB) string { return shard.Addr }, withShards(1))
	c := f.dial()
	want := fill(c, "k", 500)
	got := scanAll(t, c, func(step int) {
		if step == 20 { // The new process hashes with another seed.
			f.dialShard(0).Expect(ok, "SAVE")
			shard.Restart(t)
			testkit.Eventually(t, "the shard is back", func() bool { return c.Do("DBSIZE").Int == 500 })
		}
	})
	if !slices.Equal(got, want) {
		t.Errorf("found %d of %d keys", len(got), len(want))
	}
}

func TestWholeKeyspaceCommandsAnswerAsOneRedis(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
			RANDOMKEY
			SCAN 0
			SET only v
			RANDOMKEY
			SCAN 0
			MSET a 1 b 2 c 3 d 4
			DBSIZE
			KEYS o*
			SCAN 0 MATCH c
			SCAN 0 TYPE list
			SCAN x
			SCAN 0 COUNT 0
			SCAN 0 NOSUCH
			SWAPDB 0 1
			DBSIZE
			FLUSHDB
			SELECT 1
			DBSIZE
			FLUSHALL NOSUCH
			FLUSHALL ASYNC
			DBSIZE`)
	})
}

func TestListingsLeaveOutKeysThatAShardDoesNotOwn(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	c := f.dial()
	want := fill(c, "k", 5000)
	f.dialShard(0).Expect(ok, "SET", f.keyOn(1, "stray"), "v")
	if got := slices.Sorted(slices.Values(texts(c.Do("KEYS", "*")))); !slices.Equal(got, want) {
		t.Errorf("KEYS found %d keys, want %d", len(got), len(want))
	}
	if got := scanAll(t, c, func(int) {}, "COUNT", "1000"); !slices.Equal(got, want) {
		t.Errorf("SCAN found %d keys, want %d", len(got), len(want))
	}
}

func TestRandomKeyDrawsFromEveryShard(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	c, missing := f.dial(), map[string]bool{}
	for shard := range f.shards {
		missing[f.keyOn(shard, "k")] = true
		c.Expect(ok, "SET", f.keyOn(shard, "k"), "v")
	}
	testkit.Eventually(t, "every key has been drawn", func() bool {
		delete(missing, c.Do("RANDOMKEY").String())
		return len(missing) == 0
	})
}

func TestWholeKeyspaceCommandsFailRatherThanSkipAShard(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays)
	c := f.dial()
	f.relays[2].Down()
	for _, line := range []string{"DBSIZE", "KEYS *", "SCAN 0", "RANDOMKEY"} {
		c.ExpectError(words(line), "shard s2")
	}
	c.ExpectError(words("FLUSHALL"), "shard s2", "may have been applied in part")
}
