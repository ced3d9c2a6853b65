package backend_test

import (
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	"keyway/internal/testkit/storetest"
)

const maxMemoryBytes = 300_000

func fill(t *testing.T, c *testkit.Conn, prefix string, count int, options ...string) {
	t.Helper()
	storetest.Pipeline(t, c, count, func(n string) []string {
		return append([]string{"SET", prefix + n, strings.Repeat("v", 100)}, options...)
	})
}

func countKeys(c *testkit.Conn, prefix string) int { return len(c.Do("KEYS", prefix+"*").Elements) }

func TestWithoutEvictionAFullStoreRefusesOnlyWhatWouldGrow(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(_ *testing.T, c *testkit.Conn) {
		c.Expect(ok, "SET", "a", "1")
		c.Expect(ok, "CONFIG", "SET", "maxmemory", "1")
		c.ExpectError([]string{"SET", "b", "1"}, "OOM command not allowed")
		c.Expect("$1\r\n1\r\n", "GET", "a")
		c.Expect(":1\r\n", "DEL", "a")
		c.Expect(ok, "MULTI")
		c.ExpectError([]string{"GET", "a"}, "OOM command not allowed")
		c.ExpectError([]string{"EXEC"}, "EXECABORT")
	})
}

func TestEveryPolicyKeepsMemoryWithinTheLimit(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{
		"allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl",
	} {
		t.Run(policy, func(t *testing.T) {
			c := testkit.Dial(t, storetest.Start(t, "maxmemory", strconv.Itoa(maxMemoryBytes), "maxmemory-policy", policy))
			fill(t, c, "lasting", 500)
			fill(t, c, "volatile", 6000, "EX", "1000")
			testkit.Eventually(t, "memory to be within the limit", func() bool { return storetest.InfoNumber(t, c, "used_memory") <= maxMemoryBytes })
			keys := int(c.Do("DBSIZE").Int)
			if evicted := storetest.InfoNumber(t, c, "evicted_keys"); keys+evicted != 6500 || keys < 1200 {
				t.Errorf("%d keys are left and %d evicted", keys, evicted)
			}
			if lasting := countKeys(c, "lasting"); (lasting == 500) != strings.HasPrefix(policy, "volatile") {
				t.Errorf("%d of 500 keys without a deadline are left", lasting)
			}
		})
	}
}

func TestEvictionSparesTheKeysThatItsPolicyValues(t *testing.T) {
	t.Parallel()
	for policy, options := range map[string]struct{ valued, others []string }{
		"allkeys-lru":  {[]string{"0", "IDLETIME", "1"}, []string{"0", "IDLETIME", "1000"}},
		"allkeys-lfu":  {[]string{"0", "FREQ", "100"}, []string{"0", "FREQ", "2"}},
		"volatile-ttl": {[]string{"9000000"}, []string{"1000000"}},
	} {
		t.Run(policy, func(t *testing.T) {
			c := testkit.Dial(t, storetest.Start(t, "maxmemory", strconv.Itoa(maxMemoryBytes), "maxmemory-policy", policy))
			fill(t, c, "model", 1)
			payload := c.Do("DUMP", "model0").String()
			restore := func(prefix string, count int, options []string) {
				storetest.Pipeline(t, c, count, func(n string) []string {
					return append([]string{"RESTORE", prefix + n, options[0], payload}, options[1:]...)
				})
			}
			restore("valued", 200, options.valued)
			restore("other", 8000, options.others)
			if left := countKeys(c, "valued"); left < 190 {
				t.Errorf("only %d of 200 valued keys are left", left)
			}
		})
	}
}

func TestLargeWritesCannotOutrunTheEvictionOfSmallKeys(t *testing.T) {
	t.Parallel()
	const limitBytes, valueBytes = 8 << 20, 1 << 20
	c := testkit.Dial(t, storetest.Start(t, "maxmemory", strconv.Itoa(limitBytes), "maxmemory-policy", "allkeys-random"))
	fill(t, c, "small", 70_000)
	for key := range 4 {
		c.Send("SETRANGE", strconv.Itoa(key), strconv.Itoa(valueBytes), "x")
	}
	c.Send("MEMORY", "STATS")
	for range 4 {
		c.Receive()
	}
	if used, _ := c.Receive().Field("total.allocated"); used.Int > limitBytes+valueBytes/2 {
		t.Errorf("%d bytes are in use", used.Int)
	}
}

func TestUseIsRecordedAsIdleTimeOrAsFrequency(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		c.Do("SET", "model", "v")
		c.Expect(ok, "RESTORE", "k", "0", c.Do("DUMP", "model").String(), "IDLETIME", "5000")
		isIdle := func() bool { return c.Do("OBJECT", "IDLETIME", "k").Int >= 5000 }
		c.Do("TYPE", "k")
		c.Do("CLIENT", "NO-TOUCH", "ON")
		c.Do("GET", "k")
		if c.Do("CLIENT", "NO-TOUCH", "OFF"); !isIdle() {
			t.Error("TYPE, or GET under NO-TOUCH, counted as use")
		}
		if c.Do("GET", "k"); isIdle() {
			t.Error("GET did not count as use")
		}

		c.Expect(ok, "CONFIG", "SET", "maxmemory-policy", "allkeys-lfu", "lfu-log-factor", "0", "lfu-decay-time", "0")
		c.Do("SET", "counted", "v")
		storetest.Pipeline(t, c, 20, func(string) []string { return []string{"GET", "counted"} })
		c.Expect(":25\r\n", "OBJECT", "FREQ", "counted")
	})
}

func TestTheMemoryAccountIsEvenAfterAnyCommands(t *testing.T) {
	t.Parallel()
	options := besideRedis(t, 4000)
	options.Seed = 99
	difftest.Run(t, options)
	c := testkit.Dial(t, options.Subject)
	for db := range 16 {
		c.Do("SELECT", strconv.Itoa(db))
		for _, key := range c.Do("KEYS", "*").Elements {
			c.Do("DEL", key.String())
		}
	}
	storetest.AwaitInfo(t, c, "used_memory_dataset", 0)
}

func TestMemoryUsageFollowsTheSizeOfEachType(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	const members, memberBytes = 2000, 100
	for _, add := range [][]string{{"APPEND", "string"}, {"RPUSH", "list"}, {"SADD", "set"}, {"HSET", "hash"}, {"ZADD", "zset", "1"}} {
		storetest.Pipeline(t, c, members, func(n string) []string {
			member := n + strings.Repeat("x", memberBytes-len(n))
			if add[0] == "HSET" {
				return []string{"HSET", "hash", member, ""}
			}
			return append(slices.Clone(add), member)
		})
		if usage := c.Do("MEMORY", "USAGE", add[1]).Int; usage < members*memberBytes || usage > 2*members*memberBytes {
			t.Errorf("a %s of %d bytes is said to take %d", add[1], members*memberBytes, usage)
		}
	}
}

func TestCollectionsChangeEncodingWhereRedisDoes(t *testing.T) {
	t.Parallel()
	store, redis := testkit.Dial(t, storetest.Start(t)), testkit.Dial(t, testkit.StartRedis(t).Addr)
	compare := func(args ...string) {
		t.Helper()
		store.Do(args...)
		redis.Do(args...)
		store.Expect(string(redis.Do("OBJECT", "ENCODING", args[1]).Raw), "OBJECT", "ENCODING", args[1])
	}
	for number := range 600 {
		n := strconv.Itoa(number)
		compare("HSET", "hash", n, "v")
		compare("SADD", "integers", n)
		compare("SADD", "words", "w"+n)
		compare("ZADD", "zset", n, n)
		compare("RPUSH", "list", strings.Repeat("x", 30))
		if text := strings.Repeat("7", number); number < 70 {
			compare("SET", "string", text)
			compare("HSET", "long value", "f", text)
			compare("SADD", "long member", text)
			compare("ZADD", "long name", "0", text)
		}
	}
	for range 600 {
		compare("LPOP", "list")
	}
}

// allocationsPerRound is a command's share of what the poller allocates for a whole batch.
const allocationsPerRound = 0.05

// allocationMeter starts a store, and counts its allocations for each command of a batch.
func allocationMeter(t *testing.T) func(replyBytes int, command func(i int) []string) float64 {
	conn, err := net.Dial("tcp", storetest.Start(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	const batch = 500
	return func(replyBytes int, command func(i int) []string) float64 {
		var requests []byte
		for i := range batch {
			requests = resp.AppendCommand(requests, command(i)...)
		}
		replies := make([]byte, batch*replyBytes)
		return testing.AllocsPerRun(20, func() {
			_, err := conn.Write(requests)
			if _, readErr := io.ReadFull(conn, replies); err != nil || readErr != nil {
				t.Fatal(err, readErr)
			}
		}) / batch
	}
}

func TestGetAllocatesNothingAndSetAtMostOnce(t *testing.T) {
	allocationsEach := allocationMeter(t)
	resizing := func(i int) []string { return []string{"SET", "k", strings.Repeat("v", 50*(i%2))} }
	if got := allocationsEach(len(ok), resizing); got > 1+allocationsPerRound {
		t.Errorf("SET allocates %.2f times", got)
	}
	if got := allocationsEach(len(ok), func(int) []string { return []string{"SET", "k", "v", "EX", "1000"} }); got > allocationsPerRound {
		t.Errorf("SET of a value that fits allocates %.2f times", got)
	}
	if got := allocationsEach(len("$1\r\nv\r\n"), func(int) []string { return []string{"GET", "k"} }); got > allocationsPerRound {
		t.Errorf("GET allocates %.2f times", got)
	}
}
