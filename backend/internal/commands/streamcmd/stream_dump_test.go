package streamcmd_test

import (
	"regexp"
	"strings"
	"testing"

	"keyway/internal/redis/rdb"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// buildStream makes the key s, with every feature that a payload can hold.
func buildStream(t *testing.T, c *testkit.Conn, entries int) {
	t.Helper()
	storetest.Pipeline(t, c, entries, func(number string) []string {
		return []string{"XADD", "s", number + "-7", "field" + number[len(number)-1:], number, "text", "some words"}
	})
	for _, line := range []string{
		"XADD s 18446744073709551615-0 last 1", "XGROUP CREATE s g 0", "XGROUP CREATE s 12 $ ENTRIESREAD 3", "XGROUP CREATECONSUMER s g idle",
		"XREADGROUP GROUP g ann COUNT 5 STREAMS s >", "XCLAIM s g bob 0 3-7 RETRYCOUNT 9 TIME 1000", "XDEL s 2-7", "XTRIM s MINID 1",
	} {
		if err := c.Do(strings.Fields(line)...).Err(); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
}

func describeStream(c *testkit.Conn) string {
	treeSize := regexp.MustCompile(`radix-tree-nodes\r\n:\d+`)
	return treeSize.ReplaceAllString(string(c.Do("XINFO", "STREAM", "s", "FULL", "COUNT", "0").Raw), "")
}

func TestAStreamsPayloadCrossesBothWaysWithRedis(t *testing.T) {
	t.Parallel()
	redis := testkit.Dial(t, testkit.StartRedis(t, "--sanitize-dump-payload", "yes").Addr)
	store := testkit.Dial(t, storetest.Start(t))
	for _, way := range [][2]*testkit.Conn{{redis, store}, {store, redis}} {
		from, to := way[0], way[1]
		from.Do("DEL", "s")
		buildStream(t, from, 1000)
		for range 2 {
			to.Expect(ok, "RESTORE", "s", "0", from.Do("DUMP", "s").String(), "REPLACE")
			if want, got := describeStream(from), describeStream(to); got != want {
				t.Fatalf("got %q\nwant %q", got, want)
			}
			from.Do("XTRIM", "s", "MAXLEN", "0")
		}
	}
}

func TestAStreamLoadsFromTheFormatsOfOlderRedises(t *testing.T) {
	t.Parallel()
	redis, store := testkit.Dial(t, testkit.StartRedis(t).Addr), testkit.Dial(t, storetest.Start(t))
	store.Do("XADD", "s", "5-1", "a", "1")
	r, nodes := rdb.NewReader([]byte(store.Do("DUMP", "s").String()[1:])), rdb.Writer{}
	nodes.Length(r.Length())
	nodes.String(r.String())
	nodes.String(r.String())
	for _, format := range []rdb.Type{rdb.TypeStream, rdb.TypeStream2} {
		payload := rdb.Seal(func(w *rdb.Writer) rdb.Type {
			numbers := func(always []uint64, since2 ...uint64) {
				if format == rdb.TypeStream2 {
					always = append(always, since2...)
				}
				for _, number := range always {
					w.Length(number)
				}
			}
			w.Raw(nodes.Bytes)
			numbers([]uint64{1, 5, 1}, 5, 1, 4, 0, 8) // The length, the IDs and the count of entries added.
			w.Length(1)
			w.String([]byte("g"))
			numbers([]uint64{5, 0}, 7)
			numbers([]uint64{0, 1}) // No deliveries, and one consumer.
			w.String([]byte("ann"))
			w.Uint64(1234)
			w.Length(0)
			return format
		})
		redis.Expect(ok, "RESTORE", "s", "0", string(payload), "REPLACE")
		store.Expect(ok, "RESTORE", "s", "0", string(payload), "REPLACE")
		if want, got := describeStream(redis), describeStream(store); got != want {
			t.Errorf("type %d: got %q\nwant %q", format, got, want)
		}
	}
}

func TestADamagedStreamPayloadIsRefusedOrHarmless(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t, "stream-node-max-entries", "4"))
	buildStream(t, c, 9)
	storetest.RestoreDamaged(t, c, "s", "XINFO STREAM s FULL", "XREVRANGE s + -", "XREADGROUP GROUP g ann STREAMS s s 0 >", "XDEL s 3-7 4-7",
		"XAUTOCLAIM s g bob 0 -", "XADD s * a 1", "XTRIM s MINID 6", "XGROUP DELCONSUMER s g bob", "XPENDING s g", "XTRIM s MAXLEN 1")
}
