package hot_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

func countCopies(f *Fixture) (count int64) {
	for shard := range f.Shards {
		c := f.DialShard(shard)
		c.Expect(OK, "SELECT", "15")
		count += int64(len(c.Do("KEYS", "*:copy:*").Elements))
		c.Close()
	}
	return count
}

func TestAHotKeyIsFoundSpreadEvenlyAndLetGo(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithHotKeys(hotkey.Settings{Mode: hotkey.Split, MinRate: 50, CoolAfter: time.Millisecond, CopyLife: time.Hour}))
	c := f.Dial()
	c.Expect(OK, "CLIENT", "SETNAME", "feed")
	c.Expect(OK, "SET", "star", "v")
	readMany := func() {
		c.SendRaw(strings.Repeat(Array("GET", "star"), 40))
		c.ExpectReplies(slices.Repeat([]string{Bulk("v")}, 40)...)
	}
	testkit.Eventually(t, "the key is split", func() bool { readMany(); return f.HotKey("star").Copies == 4 })
	testkit.Eventually(t, "each shard serves ten of forty reads", func() bool {
		before := f.Stats().Shards
		readMany()
		return slices.EqualFunc(before, f.Stats().Shards, func(a, b proxy.ShardStats) bool { return b.Requests-a.Requests == 10 })
	})
	if key := f.HotKey("star"); key.Clients[0].Name != "feed@127.0.0.1" || !slices.Contains(key.Causes, hotkey.ByShare) {
		t.Errorf("the report says %+v", key)
	}
	c.Expect(Integer(1), "DBSIZE")
	if keyspace := c.Do("INFO", "keyspace").String(); strings.Contains(keyspace, "db15") {
		t.Errorf("INFO shows the copies: %q", keyspace)
	}
	if frequency := c.Do("OBJECT", "FREQ", "star"); frequency.Int < 50 {
		t.Errorf("OBJECT FREQ gave %q", frequency.Raw)
	}
	testkit.Eventually(t, "the key has cooled", func() bool { return len(f.HotKeys().History) == 1 })
	testkit.Eventually(t, "its copies are gone", func() bool { return countCopies(f) == 0 })
}

func TestEveryTypeReadsTheSameWhenRelieved(t *testing.T) {
	t.Parallel()
	reads := []string{
		"GET s", "STRLEN s", "GETRANGE s 9 10", "GETBIT s 0", "BITPOS s 0", "MGET s cold none h", "EXISTS s", "TYPE z", "HGET s f",
		"HGETALL h", "HGET h nofield", "HMGET h nofield f", "HEXISTS h nofield", "HLEN h", "HRANDFIELD h",
		"SMEMBERS set", "SISMEMBER set x", "SMISMEMBER set x a", "LRANGE l 0 -1", "LINDEX l 7", "LPOS l a",
		"ZRANGE z 0 -1 WITHSCORES", "ZSCORE z a", "ZRANK z a", "ZCOUNT z 5 6", "ZRANGE z", "ZRANGE z a b", "XRANGE x - +",
		"GET none", "HGETALL none", "TYPE none", "TTL s",
	}
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		OverBothKinds(t, func(t *testing.T, kind ShardKind) {
			f, reference := Start(t, kind, WithHotKeys(OnlyPinned(mode))), testkit.Dial(t, StockRedis(t))
			c := f.Dial()
			for _, line := range []string{"SET s v", "SET cold c", "HSET h f 1", "SADD set a", "RPUSH l a b", "ZADD z 0 a 1.5 b", "XADD x 1-1 f v"} {
				c.Expect(string(reference.Do(Words(line)...).Raw), Words(line)...)
			}
			f.Pin("s", "h", "set", "l", "z", "x", "none")
			for _, protocol := range []string{"2", "3"} {
				c.Do("HELLO", protocol)
				reference.Do("HELLO", protocol)
				for _, line := range reads {
					want := reference.Do(Words(line)...)
					if c.Expect(string(want.Raw), Words(line)...); want.Err() == nil && line != "TTL s" && line != "HRANDFIELD h" {
						f.AwaitRelief(c, string(want.Raw), Words(line)...)
					}
				}
			}
		})
	})
}

func TestAVanishedCopyPassesForNothing(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithHotKeys(OnlyPinned(hotkey.Split)))
	c := f.Dial()
	c.Expect(Integer(1), "HSET", "h", "f", "old")
	f.Pin("h")
	for _, read := range [][2]string{{"HEXISTS h f", Integer(1)}, {"HGETALL h", Array("f", "old")}, {"HMGET h f", Array("old")}, {"HGET h f", Bulk("old")}} {
		testkit.Eventually(t, "there are copies", func() bool { c.Do("HLEN", "h"); return f.HotKey("h").Copies == 4 && countCopies(f) >= 4 })
		for shard := range f.Shards {
			evictor := f.DialShard(shard)
			evictor.Expect(OK, "SELECT", "15")
			for _, name := range evictor.Do("KEYS", "*").Elements {
				evictor.Do("DEL", name.String())
			}
		}
		// The fallback must not see the write that follows it.
		c.SendRaw(Array(Words(read[0])...) + Array("DEL", "h") + Array("HSET", "h", "f", "old"))
		c.ExpectReplies(read[1], Integer(1), Integer(1))
	}
	if f.Stats().HotKeys.Fallbacks == 0 {
		t.Error("no read met a vanished copy")
	}
}

func TestAWriteFromElsewhereIsSeen(t *testing.T) {
	t.Parallel()
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		OverBothKinds(t, func(t *testing.T, kind ShardKind) {
			settings := OnlyPinned(mode)
			settings.CopyLife = time.Hour // so that only tracking can explain it
			f := Start(t, kind, WithHotKeys(settings))
			c, key := f.Dial(), f.KeyOn(0, "k")
			f.Pin(key)
			f.AwaitRelief(c, "$-1\r\n", "GET", key)
			for i, writer := range []*testkit.Conn{f.DialShard(0), f.SecondProxy().Dial(), f.DialShard(0)} {
				value := strconv.Itoa(i)
				writer.Expect(OK, "SET", key, value)
				testkit.Eventually(t, "the write is seen", func() bool { return c.Do("GET", key).String() == value })
				f.AwaitRelief(c, Bulk(value), "GET", key)
			}
			f.DialShard(0).Expect(OK, "FLUSHALL")
			testkit.Eventually(t, "the flush is seen", func() bool { return c.Do("GET", key).Null })
		})
	})
}

// It runs alone, since a copy must be made and read within its short life.
func TestAnUnreportedChangeIsSeenWithinACopysLife(t *testing.T) {
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		OverBothKinds(t, func(t *testing.T, kind ShardKind) {
			settings := OnlyPinned(mode)
			settings.CopyLife = 200 * time.Millisecond
			f := Prepare(t, kind, WithHotKeys(settings))
			f.BeforeServing = ignoreWrites
			f.Serve()
			c, key := f.Dial(), f.KeyOn(0, "k")
			c.Expect(OK, "SET", key, "old")
			f.Pin(key)
			f.AwaitRelief(c, Bulk("old"), "GET", key)
			f.DialShard(0).Expect(OK, "SET", key, "new")
			for written := time.Now(); time.Since(written) < settings.CopyLife; {
				c.Do("GET", key)
			}
			c.Expect(Bulk("new"), "GET", key)
		})
	})
}

func TestAWriteThatTimedOutCannotLandBehindACopy(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithLoops(1), WithTimeout(ModestTimeout), WithHotKeys(OnlyPinned(hotkey.Split)), WithConfig(func(pool *conf.Pool) {
		pool.HotKeys.CopyLife = time.Hour
	}), WithRelays)
	c, key := f.Dial(), f.KeyOn(0, "k")
	c.Expect(OK, "SET", key, "old")
	f.Pin(key)
	f.AwaitRelief(c, Bulk("old"), "GET", key)
	shard := f.DialShard(0)
	deliver := f.Relays[0].Detain()
	ExpectError(t, c.Do("SET", key, "late"), "may have been applied")
	testkit.Eventually(t, "copies are used again", func() bool {
		before := f.Stats().HotKeys.CopyReads
		c.Do("GET", key)
		return f.Stats().HotKeys.CopyReads > before
	})
	deliver()
	shard.Expect(Bulk("old"), "GET", key)
}

func TestAKeyIsLeftAloneWithItsReason(t *testing.T) {
	t.Parallel()
	settings := hotkey.Settings{Mode: hotkey.Split, MinRate: 20, CopyBudgetBytes: 100 << 10, Exclude: []string{"lock:"}}
	f := Start(t, OwnStore, WithHotKeys(settings))
	c := f.Dial()
	c.Expect(OK, "SET", "big", strings.Repeat("x", 200<<10))
	want := map[string]hotkey.Treatment{"big": hotkey.OverBudget, "lock:a": hotkey.Excluded, "busy": hotkey.NotWorthIt, "counter": hotkey.Combined, "fine": hotkey.Copied}
	testkit.Eventually(t, "every key has its treatment", func() bool {
		const rounds, lines = 20, "STRLEN big\r\nGET lock:a\r\nINCR counter\r\nGET counter\r\nSET busy v\r\nGET busy\r\nGET fine\r\n"
		c.SendRaw(strings.Repeat(lines, rounds)) // One at a time, a busy machine would stay below MinRate.
		for range rounds * strings.Count(lines, "\n") {
			c.Receive()
		}
		return !slices.ContainsFunc([]string{"big", "lock:a", "busy", "counter", "fine"}, func(name string) bool { return f.HotKey(name).Treatment != want[name] })
	})
	if big := f.HotKeys().Big; len(big) != 1 || big[0].Name != "big" || big[0].Bytes < 200<<10 {
		t.Errorf("the big keys are %+v", big)
	}
}

func TestCopiesExpireWithoutTheirProxy(t *testing.T) {
	t.Parallel()
	settings := OnlyPinned(hotkey.Split)
	settings.CopyLife = 100 * time.Millisecond
	f := Start(t, StockRedis, WithShards(2), WithHotKeys(settings))
	f.Dial().Expect(OK, "SET", "k", "v")
	f.Pin("k")
	testkit.Eventually(t, "a pinned key is copied before any read", func() bool { return countCopies(f) >= 2 })
	f.Stop()
	testkit.Eventually(t, "the copies are gone", func() bool { return countCopies(f) == 0 })
}
