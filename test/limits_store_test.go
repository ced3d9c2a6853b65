//go:build linux

package test

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestTheStoresLimitsHoldWhileClientsMakeGarbage(t *testing.T) {
	const fill = "for i = 1, 1000 do redis.call('HSET', ARGV[1] .. ':' .. i, 'a', 1, 'b', 2, 'c', 3) end return 1"
	amongHashes := func(maxMB, rounds int, write ...string) limit {
		batches := 12 * maxMB // That is about four fifths of maxmemory.
		hashes := generate(batches, func(i int) string { return encoded("EVAL", fill, "0", fmt.Sprint(i)) })
		round := encoded(append(write, strings.Repeat("v", mb))...) + encoded("DEL", "large")
		return limit{
			fmt.Sprintf("%s and DEL among %d MB of hashes", write[0], maxMB), onStore("--maxmemory", fmt.Sprint(maxMB, "mb")), maxMB*3/2 + 64, nil,
			after(hashes, batches, func(t *trial) {
				c := t.send(repeat(rounds, round))
				for range rounds {
					t.expect(c, 1, "\r\n")
					t.expect(c, 1, ":1\r\n")
				}
			}),
		}
	}
	differentScripts := func(count, peakMB int) limit {
		body := strings.Repeat("a = a + 1 ", 30)
		return limit{fmt.Sprint(count, " different scripts"), onStore(), peakMB, nil,
			yields(generate(count, func(i int) string { return encoded("EVAL", fmt.Sprint("local a = ", i, " ", body, "return 1"), "0") }), repeat(count, ":1\r\n"))}
	}
	tryLimits(t, []limit{
		amongHashes(20, 500, "SET", "large"),
		amongHashes(20, 500, "HSET", "large", "field"),
		amongHashes(600, 5000, "SET", "large"),
		amongHashes(600, 2000, "HSET", "large", "field"),
		differentScripts(12_000, smallMB),
		differentScripts(100_000, smallMB+1),
	})
}

// It needs 16,000 descriptors: in RESP2, each tracking client has two links to the shard.
func TestTheStoresLimitsLetAnEmbeddedShardServeThousandsOfTrackingClients(t *testing.T) {
	if os.Getenv("KEYWAY_LIMITS") != "all" {
		t.Skip("make limits tries it")
	}
	k := startKeyway(t, "embedded: 1")
	for range 5200 {
		c := k.dial()
		c.Expect(ok, "CLIENT", "TRACKING", "ON")
		c.Expect("$-1\r\n", "GET", "k")
	}
	c := k.dial()
	c.Expect("*-1\r\n", "BLPOP", "list", "0.01")
	c.Expect(ok, "WATCH", "k")
	if output, err := k.operator("shard", "add", "more").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}
