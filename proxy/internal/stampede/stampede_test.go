package stampede_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestOnlyAWriteOfALeasedKeyEndsItsLease(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, withProtection(hotkey.Protection{Prefix: "page:", MissLease: testkit.Patience}))
	holder, other := f.Dial(), f.Dial()
	holder.Expect("$-1\r\n", "GET", "page:{1}")
	holder.Expect(OK, "WATCH", "page:{1}")
	holder.Expect(Integer(0), "COPY", "page:{1}", "old:{1}")
	other.Send("GET", "page:{1}")
	testkit.Eventually(t, "the second miss is decided", func() bool {
		stats := f.Stats()
		gets := stats.Commands["get"]
		return stats.HotKeys.LeaseWaits+gets.Answered() == 2
	})
	holder.Expect(OK, "SET", "page:{1}", "rendered")
	other.ExpectReplies(Bulk("rendered"))
}

func withProtection(protection hotkey.Protection) Option {
	return WithConfig(func(pool *conf.Pool) { pool.Protections = append(pool.Protections, protection) })
}

func TestOfFiveHundredClientsThatMissALeasedKeyOneGetsNil(t *testing.T) {
	t.Parallel()
	for _, mode := range []hotkey.Mode{hotkey.Off, hotkey.Split, hotkey.Cache} {
		f := Start(t, OwnStore, WithHotKeys(OnlyPinned(mode)), withProtection(hotkey.Protection{Prefix: "page:", MissLease: testkit.Patience}))
		if mode != hotkey.Off {
			f.Pin("page:1")
		}
		clients := make([]*testkit.Conn, 500)
		for i := range clients {
			clients[i] = f.Dial()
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
	f := Start(t, OwnStore, withProtection(hotkey.Protection{Prefix: "page:", MissLease: 100 * time.Millisecond}),
		withProtection(hotkey.Protection{Prefix: "page:slow:", MissLease: 4 * time.Second}))
	const null = "$-1\r\n"
	holder, other := f.Dial(), f.Dial()
	holder.Expect(null, "GET", "page:1")
	other.SendRaw(Array("GET", "page:1") + Array("SET", "page:1", "later") + Array("GET", "page:1") + Array("GET", "unguarded"))
	other.ExpectReplies(null, OK, Bulk("later"), null)

	key := f.KeyOn(0, "page:slow:")
	holder.Expect(null, "GET", key)
	holder.Expect(null, "GET", key) // It does not wait for itself.
	waits := f.Stats().HotKeys.LeaseWaits
	other.SendRaw(Array("GET", key))
	testkit.Eventually(t, "the second client waits", func() bool { return f.Stats().HotKeys.LeaseWaits > waits })
	f.DialShard(0).Expect(OK, "SET", key, "from elsewhere")
	other.ExpectReplies(Bulk("from elsewhere"))
}

func TestJitterSpreadsExpiryUnderItsPrefixOnly(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore, withProtection(hotkey.Protection{Prefix: "page:", TTLJitter: 0.5})).Dial()
	for _, form := range []string{"SET %s ex EX 1000", "SET %s v GET px 1000000", "SETEX %s 1000 v", "PSETEX %s 1000000 v", "EXPIRE %s 1000", "PEXPIRE %s 1000000", "GETEX %s EX 1000"} {
		var lives []int64
		for range 20 {
			c.Do(Words(fmt.Sprintf(form, "page:1"))...)
			lives = append(lives, c.Do("TTL", "page:1").Int)
		}
		if shortest, longest := slices.Min(lives), slices.Max(lives); shortest < 990 || longest > 1500 || longest-shortest < 100 {
			t.Errorf("%s gave %v", form, lives)
		}
	}
	c.Expect(OK, "SETEX", "lock:1", "1000", "v")
	if life := c.Do("TTL", "lock:1").Int; life > 1000 {
		t.Errorf("a key without the prefix lives %d s", life)
	}
	c.Expect("-ERR invalid expire time in 'setex' command\r\n", "SETEX", "page:1", "0", "v")
	c.Expect("-ERR syntax error\r\n", "SET", "page:1", "v", "EX", "5", "PX", "5")
	c.Expect(Integer(1), "EXPIRE", "page:1", "-1")
	c.Expect(Integer(0), "EXISTS", "page:1")
}
