package proxy_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	"keyway/proxy"
)

func (f *fixture) taggedKeyOn(shard int, prefix string) string {
	return "{" + f.keyOn(shard, prefix) + "}"
}

func (f *fixture) hotKeys() hotkey.Report {
	report, err := f.server.HotKeys(poolName)
	if err != nil {
		f.t.Fatal(err)
	}
	return report
}

func (f *fixture) hotKey(name string) hotkey.Key {
	keys := f.hotKeys().Hot
	if index := slices.IndexFunc(keys, func(key hotkey.Key) bool { return string(key.Name) == name }); index >= 0 {
		return keys[index]
	}
	return hotkey.Key{}
}

// pin returns once the keys are being treated.
func (f *fixture) pin(names ...string) {
	f.t.Helper()
	var ids []hotkey.ID
	for _, name := range names {
		ids = append(ids, hotkey.ID{Name: hotkey.Name(name)})
	}
	if err := f.server.SetPinnedKeys(poolName, ids); err != nil {
		f.t.Fatal(err)
	}
	for _, name := range names {
		testkit.Eventually(f.t, name+" is treated", func() bool { return f.hotKey(name).Treatment != hotkey.Reported })
	}
}

// awaitRelief returns once a read has been answered without the original.
func (f *fixture) awaitRelief(c *testkit.Conn, want string, read ...string) {
	f.t.Helper()
	relieved := func() uint64 { s := f.stats().HotKeys; return s.CopyReads - s.Fallbacks + s.CacheReads }
	testkit.Eventually(f.t, "a read is relieved", func() bool {
		before := relieved()
		c.Expect(want, read...)
		return relieved() > before
	})
}

func (f *fixture) copies() (count int64) {
	for shard := range f.shards {
		c := f.dialShard(shard)
		c.Expect(ok, "SELECT", "15")
		count += int64(len(c.Do("KEYS", "*").Elements))
		c.Close()
	}
	return count
}

func overBothModes(t *testing.T, test func(*testing.T, hotkey.Mode)) {
	t.Run("split", func(t *testing.T) { test(t, hotkey.Split) })
	t.Run("cache", func(t *testing.T) { test(t, hotkey.Cache) })
}

func TestAHotKeyIsFoundSpreadEvenlyAndLetGo(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withHotKeys(hotkey.Settings{Mode: hotkey.Split, MinRate: 50, CoolAfter: time.Millisecond, CopyLife: time.Hour}))
	c := f.dial()
	c.Expect(ok, "CLIENT", "SETNAME", "feed")
	c.Expect(ok, "SET", "star", "v")
	readMany := func() {
		c.SendRaw(strings.Repeat(array("GET", "star"), 40))
		c.ExpectReplies(slices.Repeat([]string{bulk("v")}, 40)...)
	}
	testkit.Eventually(t, "the key is split", func() bool { readMany(); return f.hotKey("star").Copies == 4 })
	testkit.Eventually(t, "each shard serves ten of forty reads", func() bool {
		before := f.stats().Shards
		readMany()
		return slices.EqualFunc(before, f.stats().Shards, func(a, b proxy.ShardStats) bool { return b.Requests-a.Requests == 10 })
	})
	if key := f.hotKey("star"); key.Clients[0].Name != "feed@127.0.0.1" || !slices.Contains(key.Causes, hotkey.ByShare) {
		t.Errorf("the report says %+v", key)
	}
	c.Expect(integer(1), "DBSIZE")
	if keyspace := c.Do("INFO", "keyspace").String(); strings.Contains(keyspace, "db15") {
		t.Errorf("INFO shows the copies: %q", keyspace)
	}
	if frequency := c.Do("OBJECT", "FREQ", "star"); frequency.Int < 50 {
		t.Errorf("OBJECT FREQ gave %q", frequency.Raw)
	}
	testkit.Eventually(t, "the key has cooled", func() bool { return len(f.hotKeys().History) == 1 })
	testkit.Eventually(t, "its copies are gone", func() bool { return f.copies() == 0 })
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
	overBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		overBothKinds(t, func(t *testing.T, kind shardKind) {
			f, reference := start(t, kind, withHotKeys(onlyPinned(mode))), testkit.Dial(t, stockRedis(t))
			c := f.dial()
			for _, line := range []string{"SET s v", "SET cold c", "HSET h f 1", "SADD set a", "RPUSH l a b", "ZADD z 0 a 1.5 b", "XADD x 1-1 f v"} {
				c.Expect(string(reference.Do(words(line)...).Raw), words(line)...)
			}
			f.pin("s", "h", "set", "l", "z", "x", "none")
			for _, protocol := range []string{"2", "3"} {
				c.Do("HELLO", protocol)
				reference.Do("HELLO", protocol)
				for _, line := range reads {
					want := reference.Do(words(line)...)
					if c.Expect(string(want.Raw), words(line)...); want.Err() == nil && line != "TTL s" && line != "HRANDFIELD h" {
						f.awaitRelief(c, string(want.Raw), words(line)...)
					}
				}
			}
		})
	})
}

func TestAVanishedCopyPassesForNothing(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withHotKeys(onlyPinned(hotkey.Split)))
	c := f.dial()
	c.Expect(integer(1), "HSET", "h", "f", "old")
	f.pin("h")
	for _, read := range [][2]string{{"HEXISTS h f", integer(1)}, {"HGETALL h", array("f", "old")}, {"HMGET h f", array("old")}, {"HGET h f", bulk("old")}} {
		testkit.Eventually(t, "there are copies", func() bool { c.Do("HLEN", "h"); return f.hotKey("h").Copies == 4 && f.copies() >= 4 })
		for shard := range f.shards {
			evictor := f.dialShard(shard)
			evictor.Expect(ok, "SELECT", "15")
			for _, name := range evictor.Do("KEYS", "*").Elements {
				evictor.Do("DEL", name.String())
			}
		}
		// The fallback must not see the write that follows it.
		c.SendRaw(array(words(read[0])...) + array("DEL", "h") + array("HSET", "h", "f", "old"))
		c.ExpectReplies(read[1], integer(1), integer(1))
	}
	if f.stats().HotKeys.Fallbacks == 0 {
		t.Error("no read met a vanished copy")
	}
}

func TestAWriteFromElsewhereIsSeen(t *testing.T) {
	t.Parallel()
	overBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		overBothKinds(t, func(t *testing.T, kind shardKind) {
			settings := onlyPinned(mode)
			settings.CopyLife = time.Hour // so that only tracking can explain it
			f := start(t, kind, withHotKeys(settings))
			c, key := f.dial(), f.keyOn(0, "k")
			f.pin(key)
			f.awaitRelief(c, "$-1\r\n", "GET", key)
			for i, writer := range []*testkit.Conn{f.dialShard(0), f.secondProxy().dial(), f.dialShard(0)} {
				value := strconv.Itoa(i)
				writer.Expect(ok, "SET", key, value)
				testkit.Eventually(t, "the write is seen", func() bool { return c.Do("GET", key).String() == value })
				f.awaitRelief(c, bulk(value), "GET", key)
			}
			f.dialShard(0).Expect(ok, "FLUSHALL")
			testkit.Eventually(t, "the flush is seen", func() bool { return c.Do("GET", key).Null })
		})
	})
}

// It runs alone, since a copy must be made and read within its short life.
func TestAnUnreportedChangeIsSeenWithinACopysLife(t *testing.T) {
	overBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		overBothKinds(t, func(t *testing.T, kind shardKind) {
			settings := onlyPinned(mode)
			settings.CopyLife = 200 * time.Millisecond
			f := prepare(t, kind, withHotKeys(settings))
			f.beforeServing = ignoreWrites
			f.serve()
			c, key := f.dial(), f.keyOn(0, "k")
			c.Expect(ok, "SET", key, "old")
			f.pin(key)
			f.awaitRelief(c, bulk("old"), "GET", key)
			f.dialShard(0).Expect(ok, "SET", key, "new")
			for written := time.Now(); time.Since(written) < settings.CopyLife; {
				c.Do("GET", key)
			}
			c.Expect(bulk("new"), "GET", key)
		})
	})
}

func TestAWriteThatTimedOutCannotLandBehindACopy(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withLoops(1), withTimeout(modestTimeout), withHotKeys(onlyPinned(hotkey.Split)), withConfig(func(pool *conf.Pool) {
		pool.HotKeys.CopyLife = time.Hour
	}), withRelays)
	c, key := f.dial(), f.keyOn(0, "k")
	c.Expect(ok, "SET", key, "old")
	f.pin(key)
	f.awaitRelief(c, bulk("old"), "GET", key)
	shard := f.dialShard(0)
	deliver := f.relays[0].Detain()
	expectError(t, c.Do("SET", key, "late"), "may have been applied")
	testkit.Eventually(t, "copies are used again", func() bool {
		before := f.stats().HotKeys.CopyReads
		c.Do("GET", key)
		return f.stats().HotKeys.CopyReads > before
	})
	deliver()
	shard.Expect(bulk("old"), "GET", key)
}

func TestAKeyIsLeftAloneWithItsReason(t *testing.T) {
	t.Parallel()
	settings := hotkey.Settings{Mode: hotkey.Split, MinRate: 20, CopyBudgetBytes: 100 << 10, Exclude: []string{"lock:"}}
	f := start(t, ownStore, withHotKeys(settings))
	c := f.dial()
	c.Expect(ok, "SET", "big", strings.Repeat("x", 200<<10))
	want := map[string]hotkey.Treatment{"big": hotkey.OverBudget, "lock:a": hotkey.Excluded, "counter": hotkey.NotWorthIt, "fine": hotkey.Copied}
	testkit.Eventually(t, "every key has its treatment", func() bool {
		const rounds, lines = 20, "STRLEN big\r\nGET lock:a\r\nINCR counter\r\nGET counter\r\nGET fine\r\n"
		c.SendRaw(strings.Repeat(lines, rounds)) // One at a time, a busy machine would stay below MinRate.
		for range rounds * strings.Count(lines, "\n") {
			c.Receive()
		}
		return !slices.ContainsFunc([]string{"big", "lock:a", "counter", "fine"}, func(name string) bool { return f.hotKey(name).Treatment != want[name] })
	})
	if big := f.hotKeys().Big; len(big) != 1 || big[0].Name != "big" || big[0].Bytes < 200<<10 {
		t.Errorf("the big keys are %+v", big)
	}
}

func TestTheLastDatabaseIsReservedUnlessItIsInUse(t *testing.T) {
	t.Parallel()
	c := start(t, ownStore, withHotKeys(onlyPinned(hotkey.Split))).dial()
	for _, line := range []string{"SELECT 15", "MOVE k 15", "COPY {k}a {k}b DB 15", "SWAPDB 0 15"} {
		expectError(t, c.Do(words(line)...), "DB index is out of range", "hotkey.database")
	}
	c.Expect(array("databases", "15"), "CONFIG", "GET", "databases")
	c.Expect(ok, "SELECT", "14")

	f := prepare(t, stockRedis, withHotKeys(onlyPinned(hotkey.Split)))
	shard := f.dialShard(2)
	shard.Expect(ok, "SELECT", "15")
	shard.Expect(ok, "SET", "theirs", "v")
	f.serve()
	f.dial().Expect(ok, "SELECT", "15")
	f.pin("k")
	if report := f.hotKeys(); report.Hot[0].Treatment != hotkey.Unsupported || !strings.Contains(report.Unavailable, "shard s2 has other keys in database 15") {
		t.Errorf("the report is %+v", report)
	}
}

func TestCopiesExpireWithoutTheirProxy(t *testing.T) {
	t.Parallel()
	settings := onlyPinned(hotkey.Split)
	settings.CopyLife = 100 * time.Millisecond
	f := start(t, stockRedis, withShards(2), withHotKeys(settings))
	f.dial().Expect(ok, "SET", "k", "v")
	f.pin("k")
	testkit.Eventually(t, "a pinned key is copied before any read", func() bool { return f.copies() >= 2 })
	f.stop()
	testkit.Eventually(t, "the copies are gone", func() bool { return f.copies() == 0 })
}

func withGuard(guard hotkey.Guard) option {
	return withConfig(func(pool *conf.Pool) { pool.Guards = append(pool.Guards, guard) })
}

func TestOfFiveHundredClientsThatMissALeasedKeyOneGetsNil(t *testing.T) {
	t.Parallel()
	for _, mode := range []hotkey.Mode{hotkey.Off, hotkey.Split, hotkey.Cache} {
		f := start(t, ownStore, withHotKeys(onlyPinned(mode)), withGuard(hotkey.Guard{Prefix: "page:", MissLease: testkit.Patience}))
		if mode != hotkey.Off {
			f.pin("page:1")
		}
		clients := make([]*testkit.Conn, 500)
		for i := range clients {
			clients[i] = f.dial()
		}
		values := make(chan string, len(clients))
		for _, c := range clients {
			go func() {
				reply, err := c.TryDo("GET", "page:1")
				if err == nil && reply.Null {
					_, err = c.TryDo("SET", "page:1", "rendered")
				}
				values <- fmt.Sprint(reply.String(), err)
			}()
		}
		counts := map[string]int{}
		for range clients {
			counts[<-values]++
		}
		if counts["<nil>"] != 1 || counts["rendered<nil>"] != 499 {
			t.Errorf("in mode %v the replies were %v", mode, counts)
		}
	}
}

func TestALeaseHoldsNobodyPastItsTermAndKeepsTheOrder(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withGuard(hotkey.Guard{Prefix: "page:", MissLease: 100 * time.Millisecond}),
		withGuard(hotkey.Guard{Prefix: "page:slow:", MissLease: 4 * time.Second}))
	const null = "$-1\r\n"
	holder, other := f.dial(), f.dial()
	holder.Expect(null, "GET", "page:1")
	other.SendRaw(array("GET", "page:1") + array("SET", "page:1", "later") + array("GET", "page:1") + array("GET", "unguarded"))
	other.ExpectReplies(null, ok, bulk("later"), null)

	key := f.keyOn(0, "page:slow:")
	holder.Expect(null, "GET", key)
	holder.Expect(null, "GET", key) // It does not wait for itself.
	waits := f.stats().HotKeys.LeaseWaits
	other.SendRaw(array("GET", key))
	testkit.Eventually(t, "the second client waits", func() bool { return f.stats().HotKeys.LeaseWaits > waits })
	f.dialShard(0).Expect(ok, "SET", key, "from elsewhere")
	other.ExpectReplies(bulk("from elsewhere"))
}

func TestJitterSpreadsExpiryUnderItsPrefixOnly(t *testing.T) {
	t.Parallel()
	c := start(t, ownStore, withGuard(hotkey.Guard{Prefix: "page:", TTLJitter: 0.5})).dial()
	for _, form := range []string{"SET %s ex EX 1000", "SET %s v GET px 1000000", "SETEX %s 1000 v", "PSETEX %s 1000000 v", "EXPIRE %s 1000", "PEXPIRE %s 1000000", "GETEX %s EX 1000"} {
		var lives []int64
		for range 20 {
			c.Do(words(fmt.Sprintf(form, "page:1"))...)
			lives = append(lives, c.Do("TTL", "page:1").Int)
		}
		if shortest, longest := slices.Min(lives), slices.Max(lives); shortest < 990 || longest > 1500 || longest-shortest < 100 {
			t.Errorf("%s gave %v", form, lives)
		}
	}
	c.Expect(ok, "SETEX", "lock:1", "1000", "v")
	if life := c.Do("TTL", "lock:1").Int; life > 1000 {
		t.Errorf("a key without the prefix lives %d s", life)
	}
	c.Expect("-ERR invalid expire time in 'setex' command\r\n", "SETEX", "page:1", "0", "v")
	c.Expect("-ERR syntax error\r\n", "SET", "page:1", "v", "EX", "5", "PX", "5")
	c.Expect(integer(1), "EXPIRE", "page:1", "-1")
	c.Expect(integer(0), "EXISTS", "page:1")
}
