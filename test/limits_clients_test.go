//go:build linux

package test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/testkit"
)

// sharedLimits are those that the proxy and the store have alike.
func sharedLimits(server, locked func(*trial)) []limit {
	return []limit{
		{"an argument", server, 2560,
			yields(chain(withValue(512*mb, "SET", "k"), oneCommand("GET", "k")), once(ok), sizedBulk(512*mb)),
			closes(withValue(4096*mb, "SET", "k"), "invalid bulk length")},
		{"a command of many keys", server, 512, yields(withNames(1_000_000, "", "MGET"), once("*1000000\r\n"), repeat(1_000_000, "$-1\r\n")), nil},
		{"a request's size", server, hugeMB, nil, disconnects(withRepeats(8000, strings.Repeat("v", mb), "MSET", "k", "v"))},
		{"a request's size in empty arguments", server, hugeMB, nil, disconnects(withRepeats(1<<30, "", "MGET"))},
		{"an inline command", server, 0,
			answers(chain(once("ECHO "), repeat(64*kb-6, "v"), once("\r\n")), "$65530\r\n"),
			closes(repeat(4096*mb, "v"), "too big inline request")},
		{"a command before AUTH", locked, 0,
			answers(withRepeats(9, strings.Repeat("v", 16*kb), "MGET"), "NOAUTH"),
			inTurn(closes(withRepeats(1000_000, "k", "MGET"), "unauthenticated multibulk length"),
				closes(withValue(512*mb, "AUTH"), "unauthenticated bulk length"))},
		{"unread replies before AUTH", locked, 0,
			func(t *trial) { t.expect(t.send(repeat(20_000, encoded("GET", "k"))), 20_000, "NOAUTH") },
			disconnects(repeat(100_000_000, encoded("GET", "k")))},
	}
}

func TestTheProxysLimits(t *testing.T) {
	twoSets := func(members int) stream {
		return chain(withNames(members, "a", "SADD", "{a}"), withNames(members, "b", "SADD", "{b}"))
	}
	prefixes := func(count int) stream {
		return chain(opening(2*count, "CLIENT", "TRACKING", "ON", "BCAST"),
			generate(count, func(i int) string { return bulk("PREFIX") + bulk(fmt.Sprint(i, ":")) }))
	}
	const toOther = "routes: [{prefix: 'other:', pool: other}]"
	megabyte := strings.Repeat("v", mb)

	tryLimits(t, append(sharedLimits(onProxy(), lockedBy(onProxy("password: secret"))), []limit{
		{"unanswered commands", onProxy(), smallMB + 1, nil,
			yields(repeat(3_000_000, encoded("SET", "k", strings.Repeat("v", 100))), repeat(3_000_000, ok))},
		{"waiting input", onProxy(), hugeMB,
			func(t *trial) {
				c := t.dial()
				pour(c, repeat(1000, encoded("ECHO", megabyte)))
				t.expect(c, 1000, "$1048576\r\n")
			},
			dropped(repeat(8000, encoded("ECHO", megabyte)), "sent more than 1 GB")},
		{"unread replies", onProxy(), hugeMB,
			after(withValue(10*mb, "SET", "k"), 1, func(t *trial) { t.expect(t.send(repeat(100, encoded("GET", "k"))), 100, "$10485760\r\n") }),
			after(withValue(10*mb, "SET", "k"), 1, dropped(repeat(10_000, encoded("GET", "k")), "more than 1 GB of replies"))},
		{"a link's backlog and a shard's silence", onProxy(toOther), smallMB + 32, nil, whileThirdIsStopped(func(t *trial) {
			for range 20 {
				t.send(repeat(5000, encoded("SET", "other:k", megabyte[:10*kb])))
			}
			answers(oneCommand("GET", "other:k"), "-ERR")(t)
		})},
		{"a mirror's queue", onProxy("mirror: {pool: other, commands: both}"), 256, nil, whileThirdIsStopped(func(t *trial) {
			yields(repeat(10_000, encoded("SET", "k", megabyte[:100*kb])), repeat(10_000, ok))(t)
			if _, report := t.get("/api/v1/mirror?pool=main"); !regexp.MustCompile(`"dropped":[1-9]`).MatchString(report) {
				t.Fatal(report)
			}
		})},
		{"tracked prefixes", onProxy(), 0, answers(prefixes(1024), ok), answers(prefixes(30_000), "at most 1024 prefixes")},
		{"a transaction's queue", onProxy(), hugeMB, queuesSets(1000, mb, "*1000\r\n"), queuesSets(4000, mb, "EXECABORT")},
		{"a transaction's queue of small commands", onProxy(), hugeMB, queuesSets(4_500_000, 1, "*4500000\r\n"), queuesSets(12_000_000, 1, "EXECABORT")},
		{"a subscriber's unread messages", onProxy(), 256, func(t *trial) {
			subscriber := t.subscriber()
			t.expect(t.send(repeat(30, encoded("PUBLISH", "news", strings.Repeat("v", mb)))), 30, ":1")
			t.expect(subscriber, 30, "message")
		}, func(t *trial) {
			t.subscriber()
			reader, publisher := t.subscriber(), t.dial()
			for range 500 {
				publisher.Do("PUBLISH", "news", strings.Repeat("v", mb))
				t.expect(reader, 1, "message")
			}
			t.awaitLog("more than 32 MB")
		}},
		{"a monitor's unread messages", onProxy(), 256, nil, func(t *trial) {
			t.dial().Expect(ok, "MONITOR")
			yields(repeat(500, encoded("SET", "k", megabyte)), repeat(500, ok))(t)
			t.awaitLog("more than 32 MB")
		}},
		{"values across shards", onProxy(), 1024,
			after(twoSets(340_000), 2, answers(oneCommand("SUNION", "{a}", "{b}"), "*680000\r\n")),
			after(twoSets(3_000_000), 2, answers(oneCommand("SUNION", "{a}", "{b}"), "may fetch 32 MB across shards"))},
		{"values written across shards", onProxy("cross_shard_writes: true"), 768,
			after(withValue(31*mb, "SET", "{a}"), 1, answers(chain(oneCommand("RENAME", "{a}", "{b}"), oneCommand("STRLEN", "{b}")), ok, ":32505856")),
			after(oneCommand("SETRANGE", "{a}", "500000000", "v"), 1, answers(chain(oneCommand("RENAME", "{a}", "{b}"), oneCommand("STRLEN", "{a}")), "may fetch 32 MB", ":500000001"))},
		{"remembered scripts", onProxy(), 256, nil, func(t *trial) {
			t.expect(t.send(generate(500, func(i int) string { return encoded("EVAL", fmt.Sprint("return 1 --", i, strings.Repeat("v", mb)), "0") })), 500, ":1")
		}},
		{"nesting in a reply", onProxy(), 0,
			answers(oneCommand("EVAL", nestedTables(7000), "0"), "*1\r\n*1\r\n"),
			func(t *trial) {
				expectIn(t.T, string(t.dial().Do("EVAL", nestedTables(100_000), "0").Raw), "reached lua stack limit")
			}},
		{"max_value_size and max_keys", onProxy("max_value_size: 64kb, max_keys: 100"), 0,
			answers(chain(withValue(64*kb, "SET", "k"), withNames(100, "", "MGET")), ok, "*100\r\n"),
			answers(chain(withValue(8*mb, "SET", "k"), withNames(50_000, "", "MGET"), oneCommand("PING")), "(max_value_size)", "(max_keys)", "+PONG")},
		{"keys that are counted", onProxy("limits: [{name: each, per: key, rate: 1000000}]"), smallMB + 32, nil, func(t *trial) {
			padding := strings.Repeat("k", 1000)
			t.expect(t.send(generate(1_000_000, func(i int) string { return encoded("GET", fmt.Sprint(i, padding)) })), 1_000_000, "$-1")
		}},
		{"a delay for a rate limit", onProxy("limits: [{name: slow, prefix: 'slow:', bandwidth: 1kb}]"), 0, nil,
			answers(chain(withValue(mb, "SET", "slow:k"), oneCommand("GET", "slow:k")), "", "slow")},
		{"leases", onProxy("protect: [{prefix: 'page:', miss_lease: 10s}]"), smallMB + 32, nil,
			yields(generate(1_000_000, func(i int) string { return encoded("GET", fmt.Sprint("page:", i)) }), repeat(1_000_000, "$-1\r\n"))},
		{"max_clients", onProxy("max_clients: 50"), 0, nil, turnsAway(50)},
		{"max_clients_per_address", onProxy("max_clients_per_address: 50"), 0, nil, turnsAway(50)},
	}...))
}

func TestTheStoresLimits(t *testing.T) {
	value := withValue(mb, "SET", "k")
	eval := func(source string) stream { return oneCommand("EVAL", source, "0") }
	nested := func(levels int, open, end string) string {
		return strings.Repeat(open, levels) + "1" + strings.Repeat(end, levels)
	}
	recursion := func(depth int) stream {
		return eval(fmt.Sprintf("local function f(n) if n == 0 then return 0 end return 1 + f(n - 1) end return f(%d)", depth))
	}
	decoded := func(library, text string) stream { return oneCommand("EVAL", library+"(ARGV[1]) return 1", "0", text) }
	hoard := func(megabytes int) stream {
		return eval(fmt.Sprintf("local t = {} for i = 1, %d do t[i] = string.rep('v', 2^20 - 100) end return #t", megabytes))
	}
	const statement, countValues = "a = a + 1 ", "return #redis.call('MGET', unpack(ARGV))"

	tryLimits(t, append(sharedLimits(onStore(), lockedBy(onStore("--requirepass", "secret"))), []limit{
		{"client-output-buffer-limit", onStore("--client-output-buffer-limit", "normal 16mb 0 0"), 0,
			after(value, 1, func(t *trial) { t.expect(t.send(repeat(15, encoded("GET", "k"))), 15, "$1048576\r\n") }),
			after(value, 1, dropped(repeat(5000, encoded("GET", "k")), "client-output-buffer-limit"))},
		{"client-output-buffer-limit in one reply", onStore("--client-output-buffer-limit", "normal 16mb 0 0"), 256, nil,
			after(value, 1, dropped(withRepeats(5000, "k", "MGET"), "client-output-buffer-limit"))},
		{"client-query-buffer-limit", onStore("--client-query-buffer-limit", "4mb"), 0,
			answers(withValue(4*mb-100, "SET", "k"), ok),
			inTurn(dropped(withValue(500*mb, "SET", "k"), "client-query-buffer-limit"),
				disconnects(chain(oneCommand("MULTI"), repeat(50_000_000, encoded("PING")))))},
		{"proto-max-bulk-len", onStore("--proto-max-bulk-len", "1mb"), 0,
			after(withValue(mb-1, "SET", "k"), 1, answers(oneCommand("APPEND", "k", "v"), ":1048576")),
			answers(oneCommand("SETRANGE", "k", "500000000", "v"), "proto-max-bulk-len")},
		{"a string", onStore(), 1536,
			answers(oneCommand("SETRANGE", "k", "536870911", "v"), ":536870912"),
			answers(chain(oneCommand("SETRANGE", "k", "100000000000", "v"), oneCommand("SETBIT", "k", "100000000000", "1"), oneCommand("BF.RESERVE", "f", "0.000001", "1000000000")),
				"proto-max-bulk-len", "out of range", "ERR")},
		{"maxmemory", onStore("--maxmemory", "200mb", "--maxmemory-policy", "volatile-lru"), 200*3/2 + 64, nil, func(t *trial) {
			payload := strings.Repeat("v", kb)
			t.expect(t.send(generate(1_000_000, func(i int) string { return encoded("SETEX", strconv.Itoa(i), "1000", payload) })), 1_000_000, ok)
		}},
		{"random picks", onStore(), 1536,
			after(oneCommand("SADD", "s", "m"), 1, yields(oneCommand("SRANDMEMBER", "s", "-16777216"), once("*16777216\r\n"), repeat(1<<24, bulk("m")))),
			after(chain(oneCommand("SADD", "s", "m"), withValue(mb, "SADD", "large")), 2,
				answers(chain(oneCommand("SRANDMEMBER", "s", "-1000000000000"), oneCommand("SRANDMEMBER", "large", "-1000000")), "16777216 picks", "512 MB"))},
		{"maxclients", onStore("--maxclients", "50"), 0, nil, turnsAway(50)},
		{"a script's source", onStore(), 1024,
			answers(chain(eval("local a = 0 "+strings.Repeat(statement, 4*mb/len(statement)-10)+"return a"), oneCommand("SCRIPT", "FLUSH")), ":419420", ok),
			answers(eval(strings.Repeat(statement, 64*mb/len(statement))), "longer than 4194304 bytes")},
		{"a script's syntax", onStore(), 256,
			answers(eval("return "+nested(990, "{", "}")), "*1\r\n"),
			answers(chain(eval("return "+nested(200_000, "{", "}")), eval("return 1"+strings.Repeat("+1", 200_000))), "too many syntax levels", "too many syntax levels")},
		{"a script's memory", onStore(), 1536, answers(hoard(1000), ":1000"), answers(hoard(100_000), "(script-max-memory)")},
		{"a reply to a script", onStore("--script-max-memory", "8mb"), 0,
			after(value, 1, answers(withRepeats(2, "k", "EVAL", countValues, "0"), ":2")),
			after(value, 1, answers(withRepeats(7000, "k", "EVAL", countValues, "0"), "(script-max-memory)"))},
		{"a script's calls", onStore(), 0,
			answers(chain(recursion(19_900), eval("return select('#', unpack({}, 1, 7900))")), ":19900", ":7900"),
			answers(chain(recursion(100_000_000), eval("return unpack({}, 1, 1e9)")), "stack overflow", "too many results")},
		{"JSON and MessagePack", onStore(), 0,
			answers(chain(eval("cjson.decode_max_depth(1e9)"), decoded("cjson.decode", nested(7900, "[", "]")), decoded("cmsgpack.unpack", nested(3900, "\x91", ""))), "$-1", ":1", ":1"),
			answers(chain(decoded("cjson.decode", nested(mb, "[", "]")), decoded("cmsgpack.unpack", nested(mb, "\x91", ""))), "too many nested", "stack overflow")},
	}...))
}

func lockedBy(server func(*trial)) func(*trial) {
	return func(t *trial) {
		server(t)
		t.bystander.Expect(ok, "AUTH", "secret")
	}
}

func disconnects(requests stream) func(*trial) {
	return func(t *trial) {
		if !pour(t.dial(), requests) {
			t.Fatal("it was not disconnected")
		}
	}
}

func whileThirdIsStopped(job func(*trial)) func(*trial) {
	return func(t *trial) {
		t.third.Signal(syscall.SIGSTOP)
		defer t.third.Signal(syscall.SIGCONT)
		job(t)
	}
}

func nestedTables(levels int) string {
	return fmt.Sprintf("local t = 1 for _ = 1, %d do t = {t} end return t", levels)
}

func (t *trial) subscriber() *testkit.Conn {
	c := t.dial()
	c.Do("SUBSCRIBE", "news")
	return c
}

// queuesSets is a transaction of SETs, which is refused by name if it cannot be executed.
func queuesSets(count, valueBytes int, outcome string) func(*trial) {
	return func(t *trial) {
		c := t.send(oneCommand("MULTI"), repeat(count, encoded("SET", "k", strings.Repeat("v", valueBytes))), oneCommand("EXEC"))
		t.expect(c, 1, ok)
		for range count {
			if reply := c.Receive().String(); reply != "QUEUED" && reply != "ERR a transaction may not queue more than 1 GB" {
				t.Fatal(reply)
			}
		}
		t.expect(c, 1, outcome)
	}
}

// turnsAway connects until no more than a number of clients have been served.
func turnsAway(most int) func(*trial) {
	return func(t *trial) {
		served := 1 // the bystander
		for range 4 * most {
			switch reply := t.send(oneCommand("PING")).Receive().String(); reply {
			case "PONG":
				served++
			case "ERR max number of clients reached", "ERR max number of clients reached for this address":
			default:
				t.Fatal(reply)
			}
		}
		if served != most {
			t.Fatalf("%d clients were served", served)
		}
	}
}
