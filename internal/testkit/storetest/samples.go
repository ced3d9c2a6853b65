package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/rdb"
	"keyway/internal/testkit"
)

const sampleLibrary = "#!lua name=samples\nredis.register_function('first', function(keys) return redis.call('INCR', keys[1]) end)"

// AddEveryType adds each type that Redis 7.2 has, in each encoding, and a library.
func AddEveryType(t testing.TB, c *testkit.Conn) {
	t.Helper()
	AddSamples(t, c, 3, 600)
	Pipeline(t, c, 150, func(n string) []string { return []string{"XADD", "stream", "*", "field", n} })
	MustDo(t, c, "XGROUP CREATE stream group 0", "XREADGROUP GROUP group ann COUNT 3 STREAMS stream >", "XGROUP CREATE idle group $ MKSTREAM",
		"PFADD sketch a b c", "GEOADD places 13.4 52.5 berlin", "SETBIT bits 800000 1", "SET lasting v PX 9000000000000",
		"SELECT 3", "SET elsewhere v", "SELECT 0")
	c.Do("FUNCTION", "LOAD", "REPLACE", sampleLibrary)
}

// AddExpiringFields adds to [AddEveryType] hashes whose fields have deadlines.
func AddExpiringFields(t testing.TB, c *testkit.Conn) {
	MustDo(t, c, "HSET aging a 1 b 2", "HPEXPIREAT aging 9000000000000 FIELDS 1 a", "COPY hash600 aging600", "HSET aging600 a 1", "HEXPIRE aging600 99999 FIELDS 1 a")
}

// TinyEncodings makes even small collections take their large form.
func TinyEncodings() []string {
	return []string{
		"CONFIG", "SET", "hash-max-listpack-entries", "3", "set-max-listpack-entries", "3", "set-max-intset-entries", "4",
		"zset-max-listpack-entries", "3", "list-max-listpack-size", "3",
		"hll-sparse-max-bytes", "600", "stream-node-max-entries", "4", "stream-node-max-bytes", "90",
	}
}

// AddSamples stores a value of every type and encoding, and returns the keys.
func AddSamples(t testing.TB, c *testkit.Conn, sizes ...int) (keys []string) {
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
			Pipeline(t, c, size, func(n string) []string { return slices.Insert(add(n), 1, key) })
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Payload makes a DUMP payload of a type byte and a value.
func Payload(value string) string {
	return string(rdb.Seal(func(w *rdb.Writer) rdb.Type {
		w.Raw([]byte(value[1:]))
		return rdb.Type(value[0])
	}))
}

// FieldCommand returns a command on hashes, now and then a damaged one. Its
// deadlines are long past or far away, so that no reply depends on the time.
func FieldCommand(random *rand.Rand) []string {
	pick := func(choices string) string {
		words := strings.Split(choices, "|")
		return words[random.IntN(len(words))]
	}
	key, field := func() string { return pick("a|b|b|c|c|text") }, func() string { return pick("f|g|h|1|300|i") }
	count := 1 + random.IntN(3)
	fields, pairs := fmt.Sprint("FIELDS ", count), fmt.Sprint("FIELDS ", count)
	for range count {
		fields += " " + field()
		pairs += " " + field() + " " + pick("1|2.5|v|v|"+strings.Repeat("long", 20))
	}
	seconds := pick("0|5|4000000000|4000000001|4000000002|4000000003")
	when, expiry := pick("|||NX|XX|GT|LT"), pick("|EXAT "+seconds+"|PXAT "+seconds+"500|EX 0")
	lines := []string{
		"HEXPIREAT $ " + seconds + " " + when + " " + fields, "HPEXPIREAT $ " + seconds + "001 " + fields + " " + when,
		pick("HEXPIRE|HPEXPIRE") + " $ " + pick("0|-1|99999999999999") + " " + when + " " + fields,
		pick("HEXPIRETIME|HPEXPIRETIME|HPEXPIRETIME|HPERSIST|HGETDEL") + " $ " + fields, "HPEXPIRETIME $ FIELDS 6 f g h 1 300 i",
		pick("HTTL|HPTTL") + " " + pick("none|text") + " " + fields,
		"HGETEX $ " + pick(expiry+"|"+expiry+"|PERSIST") + " " + fields,
		"HSETEX $ " + pick("||FNX|FXX") + " " + pick(expiry+"|"+expiry+"|KEEPTTL") + " " + pairs,
		"HSET $ " + pairs[len("FIELDS 1"):], pick("HSETNX|HINCRBY|HINCRBYFLOAT") + " $ " + field() + " 2",
		pick("HDEL|HGET|HEXISTS") + " $ " + field(), "HMGET $ f g h 1 300 i", pick("HLEN|EXISTS|TYPE") + " $",
		pick("RENAME a b|COPY b c REPLACE|DEL c"),
	}
	line := random.IntN(len(lines))
	args := strings.Fields(strings.Replace(lines[line], "$", key(), 1))
	if at := 2 + random.IntN(len(args)); line < 8 && at < len(args) && random.IntN(4) == 0 {
		switch word := pick("x|0|-1|FIELDS|NX|FXX|KEEPTTL|PERSIST|PXAT"); random.IntN(3) {
		case 0:
			args = slices.Delete(args, at, at+1)
		case 1:
			args = slices.Insert(args, at, word)
		default:
			args[at] = word
		}
	}
	return args
}

// RestoreDamaged restores many damaged forms of a key's value, sealed anew. Each
// must be refused, or else survive the commands in uses and another DUMP.
func RestoreDamaged(t *testing.T, c *testkit.Conn, key string, uses ...string) {
	t.Helper()
	const attempts, sealBytes = 6000, 10
	payload := []byte(c.Do("DUMP", key).String())
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	for range attempts {
		value := slices.Clone(payload[1 : len(payload)-sealBytes])
		switch at := random.IntN(len(value)); random.IntN(6) {
		case 0:
			value = value[:at]
		case 1: // A huge length.
			value = slices.Replace(value, at, at+1, 0x81, byte(random.Uint32()), 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF, 0xFF)
		case 2:
			value[at] = byte(random.Uint32())
		default:
			value[at] += byte(random.IntN(5) - 2)
		}
		damaged := rdb.Seal(func(w *rdb.Writer) rdb.Type {
			w.Raw(value)
			return rdb.Type(payload[0])
		})
		if err := c.Do("RESTORE", key, "0", string(damaged), "REPLACE").Err(); err != nil {
			if err.Error() != "ERR Bad data format" {
				t.Fatalf("%q: %v", damaged, err)
			}
			continue
		}
		accepted++
		c.Expect(":1\r\n", "COPY", key, "copy", "REPLACE")
		c.SendRaw(strings.Join(uses, "\r\n") + "\r\n")
		for range uses {
			c.Receive()
		}
		c.Expect(ok, "RESTORE", key, "0", c.Do("DUMP", key).String(), "REPLACE")
	}
	if accepted == 0 || accepted == attempts {
		t.Errorf("%d of %d damaged payloads were accepted", accepted, attempts)
	}
}
