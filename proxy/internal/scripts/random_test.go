package scripts_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// author writes random scripts. The letter of a key says what it usually holds, and its last digit makes it one of a few.
type author struct {
	*rand.Rand
	// tag goes ahead of every key.
	tag string
}

func (a author) pick(choices ...string) string { return choices[a.IntN(len(choices))] }

// key is an expression for a key, in one of the ways that scripts come by them.
func (a author) key(kind string) string {
	if a.IntN(25) == 0 {
		kind = a.pick("s", "l", "h", "z", "e")
	}
	name := fmt.Sprint(a.tag, kind, a.IntN(4))
	return a.pick(
		"'"+name+"'", "KEYS[1] .. '"+kind+"' .. 1", "ARGV[1] .. '"+kind+"' .. ARGV[2]", "name('"+kind+"')", "name('"+kind+"')",
		"({'"+name+"'})[1]", "string.format('%s%s%d', ARGV[1], '"+kind+"', #seen % 4)")
}

var calls = []string{
	"'SET', s, #seen", "'GET', s", "'INCRBY', s, 7", "'APPEND', s, 'x'", "'GETDEL', s", "'SET', s, 1.5, 'NX', 'EX', 1000", "'PERSIST', s",
	"'MGET', s, s, s", "'MSET', s, 1, s, 2, s, 3", "'MSETNX', s, 1, s, 2", "'DEL', s, l, h", "'EXISTS', s, z, e", "'RENAME', s, s", "'COPY', h, h, 'REPLACE'",
	"'RPUSH', l, #seen, 'b'", "'LPOP', l", "'LPOP', l, 2", "'LRANGE', l, 0, -1", "'LMOVE', l, l, 'LEFT', 'RIGHT'", "'BLPOP', l, l, 0", "'SORT', l, 'ALPHA', 'STORE', l",
	"'HSET', h, 'f', #seen", "'HINCRBY', h, 'n', 2", "'HMGET', h, 'none', 'f', 'none'", "'HGET', h, 'n'",
	"'ZADD', z, #seen + 0.5, 'm' .. #seen % 3", "'ZSCORE', z, 'm1'", "'ZPOPMIN', z", "'ZRANGE', z, 0, -1, 'WITHSCORES'", "'ZUNIONSTORE', z, 2, z, z",
	"'SADD', e, #seen % 5", "'SMOVE', e, e, 1", "'SINTERCARD', 2, e, e", "'SUNIONSTORE', e, e, e", "'SCARD', e", "'TYPE', s",
	"'SET', s, '9007199254740993'", "'PUBLISH', 'news', #seen", "'ECHO', 'x'", "'NOSUCH', s", "'GET'", "'MULTI'", "'SET', s, {}",
}

// wideCalls cover the keyspace, or leave the database.
var wideCalls = []string{"'DBSIZE'", "'DBSIZE'", "'SELECT', #seen % 2", "'SELECT', 99", "'MOVE', s, 1", "'SWAPDB', 0, 1", "'FLUSHDB'"}

func (a author) statement() string {
	words := strings.Split(a.pick(calls...), ", ")
	if a.tag == "" && a.IntN(15) == 0 {
		words = strings.Split(a.pick(wideCalls...), ", ")
	}
	for i, word := range words {
		if len(word) == 1 && strings.Contains("slhze", word) {
			words[i] = a.key(word)
		}
	}
	call := a.pick("redis.call", "redis.pcall", "redis.pcall", "try") + "(" + strings.Join(words, ", ") + ")"
	switch a.IntN(40) {
	case 0:
		return "if #seen > 3 then return " + call + " end"
	case 1:
		return "if #seen > 3 then error('line ' .. #seen) end"
	case 2:
		return "redis.setresp(3)"
	case 3:
		return "note(select(2, pcall(function() return " + call + " end)))"
	case 4:
		return "note(coroutine.wrap(function() return " + strings.Replace(call, "redis.call", "try", 1) + " end)())"
	case 5, 6, 7:
		return "for _ = 1, 3 do note(" + call + ") end"
	case 8:
		if a.tag == "" {
			return "do local keys = redis.call('KEYS', 's*') table.sort(keys) note(keys) if keys[1] then note(redis.call('DEL', unpack(keys))) end end"
		}
	}
	return "note(" + call + ")"
}

// body has keys that depend on the replies so far.
func (a author) body() string {
	lines := []string{
		"local seen, weight, try = {}, 0, redis.pcall",
		"local function note(reply) seen[#seen + 1] = {type(reply), reply} weight = weight + (type(reply) == 'string' and #reply or type(reply) == 'number' and reply % 7 or 1) end",
		"local function name(kind) return ARGV[1] .. kind .. weight % 4 end",
	}
	for range 1 + a.IntN(8) {
		lines = append(lines, a.statement())
	}
	return strings.Join(append(lines, "return seen"), "\n")
}

// requests end with the call of a new script, alone or in a transaction.
func (a author) requests() (requests [][]string) {
	operands := []string{"1", a.tag, a.tag, strconv.Itoa(a.IntN(4))}
	if a.tag == "" && a.IntN(2) == 0 {
		operands = []string{"3", "", "s1", "l2", "", "2"}
	}
	call := []string{a.pick("EVAL", "EVAL", "EVAL", "EVAL_RO"), a.pick("", "", "#!lua\n", "#!lua flags=no-writes\n") + a.body()}
	if a.IntN(5) == 0 {
		library := "#!lua name=lib\nredis.register_function('f', function(KEYS, ARGV)\n" + a.body() + "\nend)"
		requests, call = [][]string{{"FUNCTION", "LOAD", "REPLACE", library}}, []string{"FCALL", "f"}
	}
	if call = append(call, operands...); a.IntN(5) > 0 {
		return append(requests, call)
	}
	other := func() []string {
		return Words(strings.ReplaceAll(a.pick("INCR @s1", "MGET @s0 @s1 @s2", "LPOP @l1 2", "RENAME @s2 @s3", "ZSCORE @z1 m1", "DEL @s0 @l0 @z0", "PING"), "@", a.tag))
	}
	return append(requests, []string{"MULTI"}, other(), call, other(), call, other(), []string{"EXEC"})
}

// contents is all that the scripts can have written.
func contents(c *testkit.Conn) (all []string) {
	for _, database := range []string{"1", "0"} {
		c.Expect(OK, "SELECT", database)
		for _, key := range slices.Sorted(slices.Values(Texts(c.Do("KEYS", "*")))) {
			read := map[string]string{"string": "GET @", "list": "LRANGE @ 0 -1", "hash": "HMGET @ f n", "zset": "ZRANGE @ 0 -1 WITHSCORES", "set": "SMISMEMBER @ 0 1 2 3 4"}
			value := c.Do(Words(strings.Replace(read[c.Do("TYPE", key).String()], "@", key, 1))...)
			all = append(all, fmt.Sprintf("%s %s %q %v", database, key, value.Raw, c.Do("TTL", key).Int > 0))
		}
	}
	return all
}

// KEYWAY_DIFFTEST_SCALE and KEYWAY_DIFFTEST_SEED make it longer and other.
func TestRandomScriptsMatchOneRedis(t *testing.T) {
	t.Parallel()
	scale, _ := strconv.Atoi(cmp.Or(os.Getenv("KEYWAY_DIFFTEST_SCALE"), "1"))
	seed, _ := strconv.ParseUint(os.Getenv("KEYWAY_DIFFTEST_SEED"), 10, 64)
	scripts := 250 * scale
	if testing.Short() {
		scripts = 40
	}
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f, reference := Start(t, kind), StockRedis(t)
		for stream, c := range []struct{ tag, protocol string }{{"", "2"}, {"", "3"}, {"{tag}", "2"}, {"{tag}", "3"}} {
			a, got, want := author{rand.New(rand.NewPCG(seed, uint64(stream))), c.tag}, f.Dial(), testkit.Dial(t, reference)
			got.Do("HELLO", c.protocol)
			want.Do("HELLO", c.protocol)
			for number := range scripts {
				requests := a.requests()
				for _, words := range requests {
					if got, want := got.Do(words...).Raw, want.Do(words...).Raw; string(got) != string(want) {
						t.Fatalf("%+v, script %d: %s\n got %q\nwant %q", c, number, requests, got, want)
					}
				}
				if number%10 != 9 {
					continue
				}
				if got, want := contents(got), contents(want); !slices.Equal(got, want) {
					t.Fatalf("%+v, after script %d:\n got %q\nwant %q", c, number, got, want)
				}
			}
			f.ExpectNoStrays()
		}
	})
}
