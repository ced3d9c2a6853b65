package hot_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestTheListingsOfAHotHashMatch(t *testing.T) {
	t.Parallel()
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		OverBothKinds(t, func(t *testing.T, kind ShardKind) {
			f := Start(t, kind, WithHotKeys(OnlyPinned(mode)))
			c := f.Dial()
			const fields = 520 // Redis has only begun to move them to a larger table, and each read moves some more.
			for i := range fields {
				c.Expect(Integer(1), "HSET", "h", strconv.Itoa(i), fmt.Sprint("value of ", i))
			}
			f.Pin("h")
			f.AwaitRelief(c, Bulk("value of 0"), "HGET", "h", "0")
			c.Do("HKEYS", "h")
			for i := range fields {
				c.Do("HGET", "h", strconv.Itoa(i))
			}
			c.Do("HVALS", "h")
			before := f.Stats().HotKeys.CacheReads
			for range 20 {
				names, values := Texts(c.Do("HKEYS", "h")), Texts(c.Do("HVALS", "h"))
				for i := range fields {
					if values[i] != "value of "+names[i] {
						t.Fatalf("field %s is listed beside %q", names[i], values[i])
					}
				}
			}
			if f.Stats().HotKeys.CacheReads == before {
				t.Error("no listing was relieved")
			}
		})
	})
}

func TestAnOriginalStaysWarmWhileItsCopiesAreRead(t *testing.T) {
	t.Parallel()
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		lfu := func(t testing.TB) string {
			return testkit.StartRedis(t, "--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0").Addr
		}
		f := Start(t, lfu, WithShards(2), WithHotKeys(OnlyPinned(mode)))
		c, shard, key := f.Dial(), f.DialShard(0), f.KeyOn(0, "k")
		c.Expect(OK, "SET", key, "v")
		f.Pin(key)
		f.AwaitRelief(c, Bulk("v"), "GET", key)
		before := shard.Do("OBJECT", "FREQ", key).Int
		for range 80 {
			c.Expect(Bulk("v"), "GET", key)
		}
		testkit.Eventually(t, "the shard has counted the reads", func() bool { return shard.Do("OBJECT", "FREQ", key).Int >= before+75 })
	})
}

func TestClientsHaveTheLastDatabaseAndSeeNoCopyThere(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithHotKeys(OnlyPinned(hotkey.Split)))
		c := f.Dial()
		c.Expect(Array("databases", "16"), "CONFIG", "GET", "databases")
		c.Expect(OK, "SET", "star", "v")
		f.Pin("star")
		testkit.Eventually(t, "the key is split", func() bool { return f.HotKey("star").Copies == 4 })

		// The proxy that has the copies does not hear of this client at once.
		other := f.SecondProxy().Dial()
		other.Expect(OK, "SELECT", "15")
		other.Expect(Integer(0), "DBSIZE")
		other.Expect("$-1\r\n", "RANDOMKEY")
		other.Expect(OK, "SET", "mine", "v")
		other.Expect(Array("mine"), "KEYS", "*")
		for range 10 {
			other.SendRaw("MULTI\r\nDBSIZE\r\nRANDOMKEY\r\nEXEC\r\n")
			other.ExpectReplies(OK, Queued, Queued, "*2\r\n:1\r\n"+Bulk("mine"))
		}
		other.Expect(Integer(1), "EVAL", "return redis.call('DBSIZE')", "0")
		if keyspace := other.Do("INFO", "keyspace").String(); !strings.Contains(keyspace, "db15:keys=1,expires=0,avg_ttl=0") {
			t.Errorf("INFO says %q", keyspace)
		}

		testkit.Eventually(t, "the copies make way", func() bool { return f.HotKey("star").Treatment == hotkey.Cached && countCopies(f) == 0 })
		if reason := f.HotKeys().NotSplit; !strings.Contains(reason, "has other keys in database 15") {
			t.Errorf("the reason is %q", reason)
		}
		f.AwaitRelief(c, Bulk("v"), "GET", "star")
	})
}

func TestSwappingTheLastDatabaseShowsNoCopy(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		for _, lines := range []string{"SWAPDB 0 15", "MULTI;SWAPDB 15 0;EXEC", "EVAL return(redis.call('SWAPDB',0,15)) 0"} {
			f := Start(t, kind, WithShards(2), WithHotKeys(OnlyPinned(hotkey.Split)))
			c := f.Dial()
			c.Expect(OK, "SET", "star", "v")
			f.Pin("star")
			testkit.Eventually(t, "the key is split", func() bool { return f.HotKey("star").Copies == 2 })
			for line := range strings.SplitSeq(lines, ";") {
				c.Do(Words(line)...)
			}
			c.Expect(Integer(0), "DBSIZE")
			c.Expect("$-1\r\n", "GET", "star")
			c.Expect(Bulk("# Keyspace\r\ndb15:keys=1,expires=0,avg_ttl=0\r\n"), "INFO", "keyspace")
			c.Expect(OK, "SELECT", "15")
			c.Expect(Bulk("v"), "GET", "star")
		}
	})
}
