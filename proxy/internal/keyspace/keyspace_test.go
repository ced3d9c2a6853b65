package keyspace_test

import (
	"fmt"
	"slices"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestScanFindsEveryKeyThatStaysWhileOthersComeAndGo(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		c := Start(t, kind).Dial()
		want := Fill(c, "stay", 2000)
		got := ScanAll(t, c, func(step int) {
			if step < 40 {
				Fill(c, fmt.Sprint("new", step, ":"), 300)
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
	f := Start(t, func(testing.TB) string { return shard.Addr }, WithShards(1))
	c := f.Dial()
	want := Fill(c, "k", 500)
	got := ScanAll(t, c, func(step int) {
		if step == 20 { // The new process hashes with another seed.
			f.DialShard(0).Expect(OK, "SAVE")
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
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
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
	f := Start(t, OwnStore)
	c := f.Dial()
	want := Fill(c, "k", 5000)
	f.DialShard(0).Expect(OK, "SET", f.KeyOn(1, "stray"), "v")
	if got := slices.Sorted(slices.Values(Texts(c.Do("KEYS", "*")))); !slices.Equal(got, want) {
		t.Errorf("KEYS found %d keys, want %d", len(got), len(want))
	}
	if got := ScanAll(t, c, func(int) {}, "COUNT", "1000"); !slices.Equal(got, want) {
		t.Errorf("SCAN found %d keys, want %d", len(got), len(want))
	}
}

func TestRandomKeyDrawsFromEveryShard(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c, missing := f.Dial(), map[string]bool{}
	for shard := range f.Shards {
		missing[f.KeyOn(shard, "k")] = true
		c.Expect(OK, "SET", f.KeyOn(shard, "k"), "v")
	}
	testkit.Eventually(t, "every key has been drawn", func() bool {
		delete(missing, c.Do("RANDOMKEY").String())
		return len(missing) == 0
	})
}

func TestWholeKeyspaceCommandsFailRatherThanSkipAShard(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	c := f.Dial()
	f.Relays[2].Down()
	for _, line := range []string{"DBSIZE", "KEYS *", "SCAN 0", "RANDOMKEY"} {
		c.ExpectError(Words(line), "shard s2")
	}
	kept := f.KeyOn(0, "k")
	c.Expect(OK, "SET", kept, "v")
	c.ExpectError(Words("FLUSHALL"), "shard s2", "was not applied")
	c.Expect(Bulk("v"), "GET", kept)

	f.Config.CrossShardWrites = false
	f.SecondProxy().Dial().ExpectError(Words("FLUSHALL"), "shard s2", "may have been applied in part")
}

func TestDBSIZEListsOnlyUntidyShardsThatAreSmall(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis)
	c, shard := f.Dial(), f.DialShard(0)
	c.Expect(OK, "SET", f.KeyOn(1, "k"), "v")
	shard.Expect(OK, "SET", f.KeyOn(1, "k"), "leftover")
	f.Server.SetUntidy(PoolName, []string{"s0"})
	c.Expect(Integer(1), "DBSIZE")

	shard.Expect(OK, "ACL", "SETUSER", "default", "-keys")
	c.Expect(Integer(2), "DBSIZE")
	shard.Expect(OK, "ACL", "SETUSER", "default", "+keys")
	shard.Do("EVAL", "for i = 1, 250000 do redis.call('SET', i, '') end", "0")
	c.Expect(Integer(250_002), "DBSIZE")
}
