package backend_test

import (
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/rdb"
	"keyway/internal/testkit"
)

// addSamples stores a value of every type and encoding, and returns the keys.
func addSamples(t testing.TB, c *testkit.Conn, sizes ...int) (keys []string) {
	for _, size := range sizes {
		for name, add := range map[string]func(n string) []string{
			"text":     func(n string) []string { return []string{"APPEND", "compressible " + n} },
			"number":   func(n string) []string { return []string{"INCRBY", "1" + n + "00000"} },
			"list":     func(n string) []string { return []string{"RPUSH", n, "element " + n, "-" + n + "000000000000"} },
			"integers": func(n string) []string { return []string{"SADD", n, "-" + n + strings.Repeat("000", len(n)*len(n))} },
			"words":    func(n string) []string { return []string{"SADD", "member " + n} },
			"hash":     func(n string) []string { return []string{"HSET", n, "value " + n, "", ""} },
			"zset":     func(n string) []string { return []string{"ZADD", n + ".5", "member " + n, "-inf", n} },
		} {
			key := name + strconv.Itoa(size)
			pipeline(t, c, size, func(n string) []string { return slices.Insert(add(n), 1, key) })
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// contents spells a value so that equal values are spelled alike.
func contents(c *testkit.Conn, key string) string {
	switch c.Do("TYPE", key).String() {
	case "list":
		return string(c.Do("LRANGE", key, "0", "-1").Raw)
	case "set":
		return string(c.Do("SORT", key, "ALPHA").Raw)
	case "zset":
		return string(c.Do("ZRANGE", key, "0", "-1", "WITHSCORES").Raw)
	case "hash":
		var pairs []string
		for pair := range slices.Chunk(c.Do("HGETALL", key).Elements, 2) {
			pairs = append(pairs, string(pair[0].Raw)+string(pair[1].Raw))
		}
		slices.Sort(pairs)
		return strings.Join(pairs, "")
	}
	return string(c.Do("GET", key).Raw)
}

func storeAndRedis(t *testing.T) (store, redis *testkit.Conn) {
	return testkit.Dial(t, startStore(t)), testkit.Dial(t, testkit.StartRedis(t, "--locale-collate", "C", "--sanitize-dump-payload", "yes").Addr)
}

func TestPayloadsCrossBothWaysWithRedis(t *testing.T) {
	t.Parallel()
	store, redis := storeAndRedis(t)
	for from, to := range map[*testkit.Conn]*testkit.Conn{store: redis, redis: store} {
		from.Do("FLUSHALL")
		for _, key := range addSamples(t, from, 1, 3, 40, 3000) {
			to.Expect(ok, "RESTORE", key, "0", from.Do("DUMP", key).String(), "REPLACE")
			if want, got := contents(from, key), contents(to, key); got != want {
				t.Errorf("%s arrived as %.200q, want %.200q", key, got, want)
			}
		}
	}
}

func seal(value string) string {
	return string(rdb.Seal(func(w *rdb.Writer) rdb.Type {
		w.Raw([]byte(value[1:]))
		return rdb.Type(value[0])
	}))
}

func TestTheEncodingsOfOlderRedisAreRestoredAsRedisRestoresThem(t *testing.T) {
	t.Parallel()
	// "a", 12, -2, 300, 70000, 5000000000
	const ziplist = "\x26" + "\x26\x00\x00\x00\x1b\x00\x00\x00\x06\x00" + "\x00\x01a" + "\x03\xfd" + "\x02\xfe\xfe" +
		"\x03\xc0\x2c\x01" + "\x04\xf0\x70\x11\x01" + "\x05\xe0\x00\xf2\x05\x2a\x01\x00\x00\x00" + "\xff"
	store, redis := storeAndRedis(t)
	for _, value := range []string{"\x0a" + ziplist, "\x0c" + ziplist, "\x0d" + ziplist, "\x0e\x02" + ziplist + ziplist, "\x03\x02\x01a\x031.5\x01b\xff"} {
		for _, c := range []*testkit.Conn{redis, store} {
			c.Expect(ok, "RESTORE", "k", "0", seal(value), "REPLACE")
		}
		if want, got := contents(redis, "k"), contents(store, "k"); got != want {
			t.Errorf("type %d arrived as %q, want %q", value[0], got, want)
		}
	}
}

func TestADamagedPayloadIsRefusedOrGivesAValueThatRedisAccepts(t *testing.T) {
	t.Parallel()
	store, redis := storeAndRedis(t)
	random := rand.New(rand.NewPCG(1, 1))
	for _, key := range addSamples(t, redis, 2, 12) {
		payload := redis.Do("DUMP", key).String()
		for range 300 {
			value := []byte(payload[:len(payload)-10])
			for range 1 + random.IntN(2) {
				value[random.IntN(len(value))] = []byte{0, 1, 0x80, 0x81, 0xc3, 0xff, byte(random.IntN(22)), byte(random.Uint32())}[random.IntN(8)]
			}
			if err := store.Do("RESTORE", "k", "0", seal(string(value)), "REPLACE").Err(); err == nil {
				redis.Expect(ok, "RESTORE", "k", "0", store.Do("DUMP", "k").String(), "REPLACE")
			} else if err.Error() != "ERR Bad data format" {
				t.Fatalf("%q: %v", value, err)
			}
		}
	}
}

func TestDeclaredSizesInAPayloadAreNotBelieved(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, startStore(t))
	const huge = "\x81\x00\x00\x7f\xff\xff\xff\xff\xff"
	for valueType := range rdb.TypeStream3 + 1 {
		for _, body := range []string{huge, "\xc3\x02" + huge + "\x00a"} {
			c.Expect("-ERR Bad data format\r\n", "RESTORE", "k", "0", seal(string([]byte{byte(valueType)})+body))
		}
	}
	c.ExpectError([]string{"RESTORE", "k", "0", strings.Replace(seal("\x00\x01a"), "a", "b", 1)}, "checksum")
}

func TestMigrateMovesKeysWithTheirDeadlinesAndKeepsThoseRefused(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, c *testkit.Conn) {
		address := startStore(t, "requirepass", "secret")
		host, port, _ := net.SplitHostPort(address)
		target := testkit.Dial(t, address)
		target.SendRaw("AUTH secret\r\nSELECT 2\r\nSET taken old\r\n")
		target.ExpectReplies(ok, ok, ok)
		migrate := func(options ...string) []string {
			return append([]string{"MIGRATE", host, port, "", "2", "60000"}, options...)
		}
		c.Do("SET", "taken", "new")
		c.Do("SET", "free", "v", "EX", "1000")

		c.Expect("+NOKEY\r\n", migrate("KEYS", "missing")...)
		c.ExpectError(migrate("KEYS", "free"), "Target instance replied with error: NOAUTH")
		c.ExpectError(migrate("AUTH", "secret", "KEYS", "taken", "free"), "BUSYKEY")
		c.Expect(array("taken"), "KEYS", "*")
		if ttl := target.Do("TTL", "free").Int; ttl < 1 || ttl > 1000 {
			t.Errorf("the key arrived with a TTL of %d", ttl)
		}
		c.Expect(ok, migrate("AUTH", "secret", "COPY", "REPLACE", "KEYS", "taken")...)
		target.Expect("$3\r\nnew\r\n", "GET", "taken")
		c.ExpectError([]string{"MIGRATE", host, strconv.Itoa(testkit.FreePort(t)), "taken", "0", "1000"}, "IOERR")
		c.Expect(":1\r\n", "EXISTS", "taken")
	})
}
