package proxy_test

import (
	"crypto/sha1"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/redis/command"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/router"
)

func TestMain(m *testing.M) { Main(m) }

func TestFanOutsAnswerAsOneRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			MSET a 1 b 2 c 3 d 4 e "" a 5
			RPUSH list x
			MGET e d none c list b a a
			EXISTS a a b none list
			TOUCH a b none
			DEL a a none b
			UNLINK c d e list none
			MGET a b c d`)
	})
}

func TestAnOptionEndsAtANULAsOnRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			RPUSH l 1 2 3
			MSET w1 c w2 b w3 a
			SORT l "BY\x00" w* "ALPHA\x00" "GET\x00x" w*
			SORT l "LIMIT\x00" 0 2 "STORE\x00" sorted
			LRANGE sorted 0 -1
			GEOADD g 1 1 m
			GEORADIUS g 1 1 1 km "STORE\x00" near
			ZUNION 2 g near "AGGREGATE\x00" "MAX\x00" "WITHSCORES\x00"
			COPY w1 copied "DB\x00" 1
			EXISTS copied
			XADD s1 1-1 f v
			XADD s2 1-1 f v
			XREAD "COUNT\x00" 1 "STREAMS\x00" s1 s2 0 0
			XREAD "BLOCK\x00" 10 STREAMS s1 s2 $ $
			BLMPOP 0 2 none l "LEFT\x00" "COUNT\x00" 2
			CLIENT LIST "TYPE\x00" "master\x00"`)
	})
}

func TestAFanOutSendsOneRequestToEachShardInvolved(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	mget := []string{"MGET"}
	for i := range 30 {
		mget = append(mget, f.KeyOn(i%3, fmt.Sprint("k", i, ":")))
	}
	f.Dial().Do(mget...)
	for index, shard := range f.Stats().Shards {
		if want := uint64(min(3-index, 1)); shard.Requests != want {
			t.Errorf("shard %s got %d requests, want %d", shard.Name, shard.Requests, want)
		}
	}
}

func TestHashTagsDecideAsInRedisCluster(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(16), WithoutCrossShardWrites)
	c := f.Dial()
	for key, hashed := range map[string]string{"}a{b}": "b", "{}x": "{}x", "a{}{b}": "a{}{b}", "{{a}}": "{a"} {
		c.Expect(OK, "SET", key, "v")
		f.DialShard(f.Server.Placement(PoolName).Shard([]byte(hashed))).Expect(Bulk("v"), "GET", key)
	}
	c.Expect(OK, "RENAME", "}a{b}", "b")
	c.ExpectError([]string{"RENAME", "a{}{b}", "b"}, "CROSSSLOT")
}

func TestKeysThatShareAShardOnlyByLuckMayNotShareACommand(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithoutCrossShardWrites)
	c, a, b := f.Dial(), f.KeyOn(0, "a"), f.KeyOn(0, "b")
	c.Expect(OK, "SET", a, "v")
	c.ExpectError([]string{"RENAME", a, b}, "CROSSSLOT", "hash tag", "cross_shard_writes")
	c.ExpectError([]string{"EVAL", "return 1", "2", a, b}, "CROSSSLOT", "hash tag")
	c.Expect(OK, "RENAME", a, "{"+a+"}:copy")

	single := Start(t, OwnStore, WithShards(1), WithoutCrossShardWrites).Dial()
	single.Expect(OK, "SET", a, "v")
	single.Expect(OK, "RENAME", a, b)
}

func TestWithoutCrossShardWritesSortPatternsMustStayOnTheKeysShard(t *testing.T) {
	t.Parallel()
	c := Start(t, StockRedis, WithoutCrossShardWrites).Dial()
	c.SendRaw("RPUSH {u}ids 1 2\r\nMSET {u}w1 9 {u}w2 3\r\nSORT {u}ids BY {u}w* GET # GET {u}w*\r\nSORT {u}ids BY nosort\r\n")
	c.ExpectReplies(Integer(2), OK, Array("2", "3", "1", "9"), Array("1", "2"))
	for _, pattern := range []string{"w*", "*{u}", "{u*}"} {
		c.ExpectError([]string{"SORT", "{u}ids", "GET", pattern}, "CROSSSLOT", "pattern")
	}
}

func TestEveryKeyedCommandOfTheTableReachesItsKeysShard(t *testing.T) {
	t.Parallel()
	arrived := make(chan string, 64)
	index := 0
	f := Start(t, func(t testing.TB) string {
		name := fmt.Sprint("s", index)
		index++
		return scriptedShard(func(conn net.Conn, request []string) {
			reply := OK
			switch request[0] {
			case "PING":
				reply = Bulk(request[1])
			case "FUNCTION":
				reply = "*1\r\n*6\r\n" + Bulk("library_name") + Bulk("lib") + Bulk("functions") + "*1\r\n" + Array("name", "f") + Bulk("library_code") + Bulk(Library(""))
			case "MULTI", "EXEC", "SCRIPT":
			default:
				arrived <- name
			}
			_, _ = conn.Write([]byte(reply))
		})(t)
	})
	c, key := f.Dial(), f.KeyOn(3, "k")
	for spec := range command.All() {
		if !spec.HasKeys() || spec.Route == command.RouteRefused {
			continue
		}
		c.Do(exampleCall(spec, key)...)
		if len(arrived) != 1 || <-arrived != "s3" {
			t.Fatalf("%q did not go to the key's shard, and there alone", exampleCall(spec, key))
		}
	}
}

// exampleCall has the right shape for a command, with key for every key.
const exampleScript = "return redis.call('GET', KEYS[1])"

func exampleCall(spec *command.Spec, key string) []string {
	switch spec.Name {
	case "eval", "eval_ro":
		return []string{spec.Name, exampleScript, "1", key}
	case "evalsha", "evalsha_ro":
		return []string{spec.Name, fmt.Sprintf("%x", sha1.Sum([]byte(exampleScript))), "1", key}
	case "fcall", "fcall_ro":
		return []string{spec.Name, "f", "1", key}
	case "xread":
		return []string{spec.Name, "STREAMS", key, "0"}
	case "xreadgroup":
		return []string{spec.Name, "GROUP", "g", "c", "STREAMS", key, "0"}
	}
	call := strings.Split(spec.Name, "|")
	for len(call) < max(spec.Arity, -spec.Arity) || spec.Flags.Has(command.MovableKeys) && len(call) < 5 {
		call = append(call, "1")
	}
	var args [][]byte
	for _, word := range call {
		args = append(args, []byte(word))
	}
	for _, index := range spec.KeyIndexes(nil, args) {
		call[index] = key
	}
	return call
}

func TestCommandsOfRedis8PassThrough(t *testing.T) {
	t.Parallel()
	c := Start(t, Redis8).Dial()
	c.Expect(Integer(1), "HSETEX", "h", "EX", "100", "FIELDS", "1", "f", "v")
	c.Expect("*1\r\n:1\r\n", "HPERSIST", "h", "FIELDS", "1", "f")
	c.Expect(Array("v"), "HGETDEL", "h", "FIELDS", "1", "f")
}

func TestModuleCommandsAreRoutedByWhatTheShardsSayOfTheirKeys(t *testing.T) {
	t.Parallel()
	info := func(name, flags string, arity, first, last int) string {
		return "*1\r\n*6\r\n" + Bulk(name) + Integer(arity) + Array(Words(flags)...) + Integer(first) + Integer(last) + Integer(1)
	}
	index := 0
	f := Start(t, func(t testing.TB) string {
		name := fmt.Sprint("s", index)
		index++
		return scriptedShard(func(conn net.Conn, request []string) {
			reply := Bulk(name)
			switch strings.Join(request[:min(3, len(request))], " ") {
			case "COMMAND INFO json.get":
				reply = info("json.get", "readonly module", -2, 1, 1)
			case "COMMAND INFO json.mget":
				reply = info("json.mget", "readonly module", -3, 1, -2)
			case "COMMAND INFO ft.search":
				reply = info("ft.search", "readonly module", -2, 0, 0)
			case "COMMAND INFO odd.last":
				reply = info("odd.last", "write module movablekeys", -2, 0, 0)
			case "COMMAND INFO odd.wait":
				reply = info("odd.wait", "write module blocking movablekeys", -2, 0, 0)
			case "COMMAND GETKEYS ODD.LAST":
				reply = Array(request[len(request)-1])
			case "COMMAND GETKEYS ODD.WAIT":
				reply = Array(request[3:]...)
			case "COMMAND INFO no.such":
				reply = "*1\r\n$-1\r\n"
			}
			_, _ = conn.Write([]byte(reply))
		})(t)
	})
	c, a, b := f.Dial(), f.KeyOn(2, "a"), f.KeyOn(3, "b")
	c.SendRaw(Array("JSON.GET", a, "$") + Array("json.get", b) + Array("ODD.LAST", b, a) + Array("JSON.MGET", b, "{"+b+"}2", "$"))
	c.ExpectReplies(Bulk("s2"), Bulk("s3"), Bulk("s2"), Bulk("s3"))
	c.ExpectError([]string{"JSON.MGET", a, b, "$"}, "CROSSSLOT")
	c.Expect(Bulk("s3"), "ODD.WAIT", b)
	c.ExpectError([]string{"ODD.WAIT", a, b}, "CROSSSLOT")
	c.ExpectError(Words("JSON.GET"), "wrong number of arguments for 'json.get'")
	c.ExpectError(Words("FT.SEARCH index query"), "refused")
	c.ExpectError(Words("NO.SUCH"), "unknown command 'NO.SUCH'")
}

func TestRoutesPinPrefixesToAShardOrAnotherPool(t *testing.T) {
	t.Parallel()
	other := Prepare(t, OwnStore, WithShards(2), WithConfig(func(pool *conf.Pool) { pool.Name = "other" }))
	f := Prepare(t, OwnStore)
	f.Config.Routing.Routes = []router.Route{{Prefix: "pin:", Shard: "s1"}, {Prefix: "away:", Pool: "other"}}
	f.Serve(other.Pool())

	c := f.Dial()
	c.Expect(OK, "MSET", "pin:a", "1", "away:b", "2", "plain", "3")
	c.Expect(Array("2", "3", "1"), "MGET", "away:b", "plain", "pin:a")
	c.Expect(OK, "RENAME", "pin:a", "pin:z")
	c.ExpectError(Words("RENAME away:b plain"), "CROSSSLOT", "away:b", "plain", "different pools", "not applied")
	f.DialShard(1).Expect(Bulk("1"), "GET", "pin:z")
	testkit.Dial(t, f.Server.Addr("other").String()).Expect(Bulk("2"), "GET", "away:b")
}

func TestOnlyAutoEjectHostsLetsIllHealthRemapKeys(t *testing.T) {
	t.Parallel()
	twemproxy := WithConfig(func(pool *conf.Pool) { pool.Routing.Strategy, pool.Routing.Twemproxy = router.Ketama, true })
	ejecting := WithConfig(func(pool *conf.Pool) { pool.Eject = &conf.Eject{FailureLimit: 2, RetryAfter: time.Second} })

	steady := Start(t, OwnStore, WithRelays, twemproxy)
	steady.Relays[0].Down()
	for c, key, i := steady.Dial(), steady.KeyOn(0, "k"), 0; i < 5; i++ {
		c.ExpectError([]string{"SET", key, "v"}, "shard s0 is unavailable")
	}

	f := Start(t, OwnStore, WithRelays, twemproxy, ejecting)
	c, key := f.Dial(), f.KeyOn(0, "k")
	c.Expect(OK, "SET", key, "home")
	f.Relays[0].Down()
	testkit.Eventually(t, "the key has another owner", func() bool { return string(c.Do("SET", key, "away").Raw) == OK })
	f.Relays[0].Up()
	testkit.Eventually(t, "the key is back", func() bool { return c.Do("GET", key).String() == "home" })
	if stats := f.Stats(); stats.Ejections == 0 || stats.Shards[0].EjectedAt.IsZero() {
		t.Errorf("the ejection is not counted: %+v", stats)
	}
}

func TestBloomFiltersWorkOnEveryShard(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.Dial()
	for shard := range f.Shards {
		key := f.KeyOn(shard, "filter")
		c.SendRaw(strings.ReplaceAll("BF.RESERVE K 0.001 100\r\nBF.ADD K a\r\nBF.MADD K a b\r\nBF.EXISTS K b\r\nBF.MEXISTS K a c\r\nBF.CARD K\r\n", " K", " "+key))
		c.ExpectReplies(OK, Integer(1), "*2\r\n:0\r\n:1\r\n", Integer(1), "*2\r\n:1\r\n:0\r\n", Integer(2))
		if items, _ := c.Do("BF.INFO", key).Field("Number of items inserted"); items.Int != 2 {
			t.Errorf("BF.INFO counts %d items", items.Int)
		}
		f.DialShard(shard).Expect(Integer(1), "EXISTS", key)
	}
}
