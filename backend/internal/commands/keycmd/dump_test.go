package keycmd_test

import (
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/rdb"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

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

func TestPayloadsCrossBothWaysWithRedis(t *testing.T) {
	t.Parallel()
	store, redis := storetest.StoreAndRedis(t)
	for from, to := range map[*testkit.Conn]*testkit.Conn{store: redis, redis: store} {
		from.Do("FLUSHALL")
		for _, key := range storetest.AddSamples(t, from, 1, 3, 40, 3000) {
			to.Expect(ok, "RESTORE", key, "0", from.Do("DUMP", key).String(), "REPLACE")
			if want, got := contents(from, key), contents(to, key); got != want {
				t.Errorf("%s arrived as %.200q, want %.200q", key, got, want)
			}
		}
	}
}

func TestTheEncodingsOfOlderRedisAreRestoredAsRedisRestoresThem(t *testing.T) {
	t.Parallel()
	// "a", 12, -2, 300, 70000, 5000000000
	const ziplist = "\x26" + "\x26\x00\x00\x00\x1b\x00\x00\x00\x06\x00" + "\x00\x01a" + "\x03\xfd" + "\x02\xfe\xfe" +
		"\x03\xc0\x2c\x01" + "\x04\xf0\x70\x11\x01" + "\x05\xe0\x00\xf2\x05\x2a\x01\x00\x00\x00" + "\xff"
	store, redis := storetest.StoreAndRedis(t)
	for _, value := range []string{"\x0a" + ziplist, "\x0c" + ziplist, "\x0d" + ziplist, "\x0e\x02" + ziplist + ziplist, "\x03\x02\x01a\x031.5\x01b\xff"} {
		for _, c := range []*testkit.Conn{redis, store} {
			c.Expect(ok, "RESTORE", "k", "0", storetest.Payload(value), "REPLACE")
		}
		if want, got := contents(redis, "k"), contents(store, "k"); got != want {
			t.Errorf("type %d arrived as %q, want %q", value[0], got, want)
		}
	}
}

func TestADamagedPayloadIsRefusedOrGivesAValueThatRedisAccepts(t *testing.T) {
	t.Parallel()
	store, redis := storetest.StoreAndRedis(t)
	random := rand.New(rand.NewPCG(1, 1))
	for _, key := range storetest.AddSamples(t, redis, 2, 12) {
		payload := redis.Do("DUMP", key).String()
		for range 300 {
			value := []byte(payload[:len(payload)-10])
			for range 1 + random.IntN(2) {
				value[random.IntN(len(value))] = []byte{0, 1, 0x80, 0x81, 0xc3, 0xff, byte(random.IntN(22)), byte(random.Uint32())}[random.IntN(8)]
			}
			if err := store.Do("RESTORE", "k", "0", storetest.Payload(string(value)), "REPLACE").Err(); err == nil {
				redis.Expect(ok, "RESTORE", "k", "0", store.Do("DUMP", "k").String(), "REPLACE")
			} else if err.Error() != "ERR Bad data format" {
				t.Fatalf("%q: %v", value, err)
			}
		}
	}
}

func TestDeclaredSizesInAPayloadAreNotBelieved(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	const huge = "\x81\x00\x00\x7f\xff\xff\xff\xff\xff"
	for valueType := range rdb.TypeStream3 + 1 {
		for _, body := range []string{huge, "\xc3\x02" + huge + "\x00a"} {
			c.Expect("-ERR Bad data format\r\n", "RESTORE", "k", "0", storetest.Payload(string([]byte{byte(valueType)})+body))
		}
	}
	c.ExpectError([]string{"RESTORE", "k", "0", strings.Replace(storetest.Payload("\x00\x01a"), "a", "b", 1)}, "checksum")
}

func TestMigrateMovesKeysWithTheirDeadlinesAndKeepsThoseRefused(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		address := storetest.Start(t, "requirepass", "secret")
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
		c.Expect(storetest.Array("taken"), "KEYS", "*")
		if ttl := target.Do("TTL", "free").Int; ttl < 1 || ttl > 1000 {
			t.Errorf("the key arrived with a TTL of %d", ttl)
		}
		c.Expect(ok, migrate("AUTH", "secret", "COPY", "REPLACE", "KEYS", "taken")...)
		target.Expect("$3\r\nnew\r\n", "GET", "taken")
		c.ExpectError([]string{"MIGRATE", host, strconv.Itoa(testkit.FreePort(t)), "taken", "0", "1000"}, "IOERR")
		c.Expect(":1\r\n", "EXISTS", "taken")
	})
}
