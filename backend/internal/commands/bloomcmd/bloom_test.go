package bloomcmd_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/rdb"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

const ok = "+OK\r\n"

// countYeses runs BF.MADD or BF.MEXISTS on numbered items.
func countYeses(c *testkit.Conn, name, key, prefix string, items int) (yeses int) {
	const batch = 10_000
	for first := 0; first < items; first += batch {
		args := []string{name, key}
		for i := first; i < min(first+batch, items); i++ {
			args = append(args, prefix+strconv.Itoa(i))
		}
		for _, answer := range c.Do(args...).Elements {
			yeses += int(answer.Int)
		}
	}
	return yeses
}

func TestABloomFilterForgetsNothingAndErrsBelowItsRate(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("millions of probes by one client give the race detector nothing to find")
	}
	const items = 30_000
	c := testkit.Dial(t, storetest.Start(t))
	for rate, probes := range map[float64]int{0.1: 20_000, 0.01: 50_000, 0.001: 200_000} {
		for _, shape := range []string{"30000 NONSCALING", "30000", "100", "1000 EXPANSION 1", "10 EXPANSION 10"} {
			key := fmt.Sprint(rate, " ", shape)
			c.Expect(ok, slices.Concat([]string{"BF.RESERVE", key}, strings.Fields(key))...)
			c.Expect(fmt.Sprintf(":%d\r\n", countYeses(c, "BF.MADD", key, "in", items)), "BF.CARD", key)
			if found := countYeses(c, "BF.MEXISTS", key, "in", items); found != items {
				t.Errorf("%s: finds %d of %d items", key, found, items)
			}
			measured := float64(countYeses(c, "BF.MEXISTS", key, "out", probes)) / float64(probes)
			t.Logf("%s: %.5f", key, measured)
			if slack := 1.2; measured > rate*slack {
				t.Errorf("%s: errs at a rate of %.5f", key, measured)
			}
		}
	}
}

func TestBloomCommandsAnswerAsRedisBloomDocumentsThem(t *testing.T) {
	t.Parallel()
	const wrongType = "-WRONGTYPE Operation against a key holding the wrong kind of value"
	c := testkit.Dial(t, storetest.Start(t))
	c.Do("SET", "text", "x")
	exchange := func(pairs ...string) {
		t.Helper()
		for pair := range slices.Chunk(pairs, 2) {
			c.Expect(strings.ReplaceAll(pair[1], "|", "\r\n")+"\r\n", strings.Fields(pair[0])...)
		}
	}
	exchange(
		"BF.RESERVE f x 10", "-ERR bad error rate",
		"BF.RESERVE f nan 10", "-ERR bad error rate",
		"BF.RESERVE f 1 10", "-ERR error rate must be in the range (0.000000, 1.000000)",
		"BF.RESERVE f 0.1 x", "-ERR bad capacity",
		"BF.RESERVE f 0.1 0", "-ERR capacity must be in the range [1, 1073741824]",
		"BF.RESERVE f 0.1 10 EXPANSION", "-ERR no expansion",
		"BF.RESERVE f 0.1 10 EXPANSION x", "-ERR bad expansion",
		"BF.RESERVE f 0.1 10 EXPANSION -1", "-ERR expansion must be in the range [0, 32768]",
		"BF.RESERVE f 0.1 10 EXPANSION 2 NONSCALING", "-Nonscaling filters cannot expand",
		"BF.RESERVE f 0.1 10 a b c d", "-ERR wrong number of arguments for 'bf.reserve' command",
		"BF.INFO f", "-ERR not found",
		"BF.CARD f", ":0",
		"BF.MEXISTS f a b", "*2|:0|:0",
		"EXISTS f", ":0",

		"BF.RESERVE text 0.1 10", wrongType,
		"BF.MADD text a", wrongType,
		"BF.INFO text", wrongType,
		"BF.CARD text", wrongType,
		"BF.EXISTS text a", ":0",

		"BF.ADD f a", ":1",
		"BF.MADD f a b", "*2|:0|:1",
		"BF.RESERVE f 0.1 10", "-ERR item exists",
		"TYPE f", "+MBbloom--",
		"GET f", wrongType,
		"BF.INFO f", "*10|+Capacity|:100|+Size|:248|+Number of filters|:1|+Number of items inserted|:2|+Expansion rate|:2",
		"BF.INFO f ITEMS", "*1|:2",
		"BF.INFO f x", "-Invalid information value",

		"BF.RESERVE fixed 0.0001 2 NONSCALING", "+OK",
		"BF.MADD fixed a b a c d", "*4|:1|:1|:0|-ERR non scaling filter is full",
		"BF.ADD fixed c", "-ERR non scaling filter is full",
		"BF.INFO fixed EXPANSION", "*1|$-1",

		"BF.INSERT new NOCREATE ITEMS a", "-ERR not found",
		"BF.INSERT new CAPACITY 0 ITEMS a", "-Bad capacity",
		"BF.INSERT new ERROR 1 ITEMS a", "-Bad error rate",
		"BF.INSERT new EXPANSION x ITEMS a", "-Bad expansion",
		"BF.INSERT new SIZE 1 ITEMS a", "-Unknown argument received",
		"BF.INSERT new NONSCALING ITEMS", "-ERR wrong number of arguments for 'bf.insert' command",
		"BF.INSERT new NONSCALING ERROR", "-ERR wrong number of arguments for 'bf.insert' command",
		"BF.INSERT text ITEMS a", wrongType,
		"BF.INSERT new CAPACITY 2 ERROR 0.0001 NONSCALING ITEMS a ITEMS a c", "*4|:1|:1|:0|-ERR non scaling filter is full",
		"BF.INSERT grown CAPACITY 1 ERROR 0.0001 EXPANSION 5 ITEMS a", "*1|:1",
		"BF.INSERT grown CAPACITY 1000 NOCREATE ITEMS a b", "*2|:0|:1",
		"BF.INFO grown CAPACITY", "*1|:6",
	)
	c.Do("HELLO", "3")
	exchange("BF.MADD f a c", "*2|#f|#t", "BF.EXISTS f c", "#t", "BF.INFO f ITEMS", "%1|+Number of items inserted|:3")
}

func TestABloomFilterStaysWithinItsBounds(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	refused := "-ERR could not create filter\r\n"
	c.Expect(refused, "BF.RESERVE", "f", "0.0001", "1073741824")
	c.Expect(refused, "BF.RESERVE", "f", "1e-320", "1")

	c.Do("CONFIG", "SET", "maxmemory", "4mb")
	c.Expect(refused, "BF.RESERVE", "f", "0.01", "10000000")
	c.Expect(ok, "BF.RESERVE", "f", "0.000001", "1000", "EXPANSION", "32768")
	countYeses(c, "BF.MADD", "f", "in", 1000)
	c.Expect("*2\r\n-ERR problem inserting into filter\r\n:0\r\n", "BF.MADD", "f", "new", "in7")
	c.Expect(":1000\r\n", "BF.CARD", "f")
}

func TestABloomFilterSurvivesDumpAndCopy(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	countYeses(c, "BF.MADD", "f", "in", 1000)
	payload := c.Do("DUMP", "f").String()
	c.Expect(ok, "RESTORE", "restored", "0", payload)
	c.Do("COPY", "f", "copied")
	for _, key := range []string{"restored", "copied"} {
		c.Expect(string(c.Do("BF.INFO", "f").Raw), "BF.INFO", key)
		if found := countYeses(c, "BF.MEXISTS", key, "in", 1000); found != 1000 {
			t.Errorf("%s finds %d of 1000 items", key, found)
		}
		countYeses(c, "BF.MADD", key, "more", 1000)
	}
	if c.Do("DUMP", "f").String() != payload {
		t.Error("adding to a copy has changed the original")
	}
}

func TestABloomPayloadOfFormat1StaysReadableAndALaterOneIsRefused(t *testing.T) {
	t.Parallel()
	const valueWithAppleAndPear = "\x81\x91\xec\xb0\x6b\x20\x65\x98\x01\x02\x02\x02\x02\x02\x01\x02\x0b\x02\x02\x05\x08\x01\x60\x04\x03\x80\x08\x10\x80\x05\x08\x10\x80\x10\x10\x81\x18\x02\x0a\x00"
	c := testkit.Dial(t, storetest.Start(t))
	seal := func(version byte) string {
		return string(rdb.Seal(func(w *rdb.Writer) rdb.Type {
			w.Raw([]byte(valueWithAppleAndPear))
			w.Bytes[9] = version
			return rdb.TypeModule
		}))
	}
	c.Expect("-ERR Bad data format\r\n", "RESTORE", "f", "0", seal(2))
	c.Expect(ok, "RESTORE", "f", "0", seal(1))
	c.Expect("*3\r\n:1\r\n:1\r\n:0\r\n", "BF.MEXISTS", "f", "apple", "pear", "plum")
}

func TestADamagedBloomPayloadIsRefusedOrHarmless(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	c.Do("BF.RESERVE", "f", "0.01", "2")
	countYeses(c, "BF.MADD", "f", "in", 6)
	storetest.RestoreDamaged(t, c, "f", "BF.MADD f a b c d", "BF.MEXISTS f a z", "BF.INFO f")
}
