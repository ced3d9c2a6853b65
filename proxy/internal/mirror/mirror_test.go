package mirror_test

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"keyway/conf"
	"keyway/internal/shape"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
	"keyway/router"
)

func TestMain(m *testing.M) { Main(m) }

// mirrored is a pool and its mirror, in one proxy.
type mirrored struct {
	*Fixture
	shadow *Fixture
}

func prepareMirror(t *testing.T, share float64, commands conf.MirrorCommands, options ...Option) mirrored {
	m := mirrored{Prepare(t, OwnStore, append(options, WithShards(2))...), Prepare(t, OwnStore, WithShards(3), WithRelays)}
	m.shadow.Config.Name, m.Config.Mirror = "shadow", conf.Mirror{Pool: "shadow", Share: share, Commands: commands}
	return m
}

func (m mirrored) start() mirrored {
	m.Serve(m.shadow.Pool())
	m.shadow.Server = m.Server
	return m
}

func (m mirrored) report() proxy.MirrorReport {
	report, err := m.Server.Mirror(PoolName)
	if err != nil {
		m.T.Fatal(err)
	}
	return report
}

func (m mirrored) settled() (report proxy.MirrorReport) {
	m.T.Helper()
	testkit.Eventually(m.T, "the mirror has caught up", func() bool { return m.report().QueuedBytes == 0 })
	return m.report()
}

type outcomes = map[string]uint64

func (m mirrored) expectOutcomes(want outcomes) {
	m.T.Helper()
	report := m.settled()
	maps.DeleteFunc(report.Outcomes, func(_ string, count uint64) bool { return count == 0 })
	if !maps.Equal(report.Outcomes, want) {
		m.T.Fatalf("got %v, want %v; samples: %v", report.Outcomes, want, report.Samples)
	}
}

// doEach sends commands that are parted by semicolons.
func doEach(c *testkit.Conn, commands string) {
	for line := range strings.SplitSeq(commands, ";") {
		c.Do(Words(line)...)
	}
}

func sortedKeys(c *testkit.Conn) (keys []string) {
	for _, key := range c.Do("KEYS", "*").Elements {
		keys = append(keys, key.String())
	}
	slices.Sort(keys)
	return keys
}

func TestTheShareIsByHashTagAndFanOutsAreCutToIt(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 0.25, conf.MirrorBoth).start()
	c, set, get := m.Dial(), Words("MSET"), Words("MGET")
	for n := range 12 {
		key := strconv.Itoa(n)
		set, get = append(set, key, "v"+key, "a{"+key+"}", "tagged"), append(get, key)
	}
	c.Expect(OK, set...)
	c.Do(get...)
	c.Expect(OK, "RENAME", "3", "0")
	m.expectOutcomes(outcomes{"matched": 2, "skipped_partly_shared": 1})
	// Every proxy and every release must pick these: the tags whose XXH64 is in the lowest quarter.
	if got, want := sortedKeys(m.shadow.Dial()), Words("11 3 6 7 9 a{11} a{3} a{6} a{7} a{9}"); !slices.Equal(got, want) {
		t.Errorf("the mirror has %q, want %q", got, want)
	}
}

func TestOnlyTheChosenKindOfCommandIsMirrored(t *testing.T) {
	t.Parallel()
	for commands, want := range map[conf.MirrorCommands]outcomes{conf.MirrorReads: {"differed": 2}, conf.MirrorWrites: {"matched": 2}} {
		m := prepareMirror(t, 1, commands).start()
		doEach(m.Dial(), "INCR k; GET k; MULTI; INCR k; GET k; EXEC")
		m.expectOutcomes(want)
	}
}

func TestWhatThePoolDidNotApplyHasNoEffectOnTheMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites, WithConfig(func(p *conf.Pool) { p.Password = "secret" })).start()
	c := m.Dial()
	m.DialShard(m.Server.Placement(PoolName).Shard([]byte("k"))).Expect(OK, "SET", "k", "text")
	doEach(c, "SET guest 1; AUTH secret; SET short; RPUSH k wrong-type; MSET odd 1 count")
	doEach(c, "MULTI; SET discarded 1; DISCARD; EXEC")
	doEach(c, "MULTI; SET aborted 1; NOSUCH; EXEC")
	doEach(c, "WATCH {k}w; SET {k}w 1; MULTI; SET {k}watched 1; EXEC")
	doEach(c, "MULTI; RPUSH k wrong-type; PING; SET {k}applied 1; EXEC")
	m.settled()
	if got, want := sortedKeys(m.shadow.Dial()), Words("{k}applied {k}w"); !slices.Equal(got, want) {
		t.Errorf("the mirror has %q, want %q", got, want)
	}
}

func TestAGuardOrALimitOfThePoolKeepsAWriteFromTheMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.Config.Security.MaxValueBytes = 8
	m.Config.Traffic.Limits = []conf.Limit{{Name: "slow", Command: "append", BytesPerSecond: 1, Action: shape.Reject}}
	doEach(m.start().Dial(), "SET long 123456789; APPEND k a; APPEND k b")
	m.expectOutcomes(outcomes{"matched": 1, "skipped_unapplied": 2})
	m.shadow.Dial().Expect("*2\r\n$-1\r\n"+Bulk("a"), "MGET", "long", "k")
}

func TestTheMirrorsLimitsApplyAndItsGuardsDoNot(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.shadow.Config.Security.ReadOnly = true
	m.shadow.Config.Traffic.Limits = []conf.Limit{{Name: "slow", User: "mirror", Command: "append", BytesPerSecond: 1, Action: shape.Reject}}
	doEach(m.start().Dial(), "APPEND k a; APPEND k b; MULTI; APPEND k c; EXEC")
	m.expectOutcomes(outcomes{"matched": 1, "failed": 2})
	m.shadow.Dial().Expect(Bulk("a"), "GET", "k")
}

func TestWhatCannotBeMirroredIsCounted(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorBoth).start()
	doEach(m.Dial(), "PING; PUBLISH c m; FLUSHALL; EVAL return 0; RPUSH l a b; BLPOP l 1; MULTI; BLPOP l 1; EXEC; LSET l 0 x;"+
		"MOVE l 1; SELECT 1; SET one 1; MULTI; SET {t}one 1; SELECT 0; SET {t}zero 0; EXEC")
	// The second pop differs because the mirror has missed the first.
	m.expectOutcomes(outcomes{"matched": 2, "differed": 1, "skipped_keyless": 2, "skipped_blocking": 1, "skipped_unapplied": 1, "skipped_database": 3})
	if got := sortedKeys(m.shadow.Dial()); !slices.Equal(got, Words("l {t}zero")) {
		t.Errorf("the mirror has %q", got)
	}
}

func TestRepliesThatMayRightlyDifferAreNoDifferences(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorBoth)
	m.shadow.Kind, m.shadow.Config.Shards, m.shadow.Config.Routing.Shards = StockRedis, nil, nil
	m.shadow.AddShard()
	c := m.start().DialRESP3()
	var members string
	for n := range 600 { // Too many for the packed encodings, which keep an order.
		members += fmt.Sprintf(" f%d v%d", n, n)
	}
	doEach(c, "SADD s"+members+"; HSET h"+members+"; ZADD z 1.5 a 2 b; EXPIRE h 100;"+
		"SPOP s 5; SPOP s; SRANDMEMBER s; PTTL h; HSCAN h 0; OBJECT ENCODING h; XADD x * f v; XRANGE x - +;"+
		"SMEMBERS s; HGETALL h; HVALS h; ZRANGE z 0 -1 WITHSCORES; ZSCORE z a; GET none; XLEN x")
	m.expectOutcomes(outcomes{"matched": 11, "uncompared": 8})
}

func TestDifferencesAreSampledWithoutValues(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorReads).start()
	c, long := m.Dial(), "\x1b"+strings.Repeat("k", 200)
	doEach(c, "SET "+long+" secret; HSET h a 1 b 2; RPUSH l a b; SET typed secret")
	doEach(m.shadow.Dial(), "HSET h a 2 b 1; RPUSH l b a; SADD typed secret")
	for range 70 {
		c.Do("GET", long)
	}
	doEach(c, "HGETALL h; LRANGE l 0 -1; GET typed")
	m.expectOutcomes(outcomes{"differed": 73})
	samples := m.report().Samples
	if len(samples) != 64 {
		t.Fatalf("%d samples are kept", len(samples))
	}
	for i, want := range []string{
		`GET \x1b` + long[1:128] + ": 6-byte string, null", "HGETALL h: 4-element list, 4-element list",
		"LRANGE l: 2-element list, 2-element list", "GET typed: 6-byte string, error WRONGTYPE",
	} {
		if s := samples[60+i]; fmt.Sprintf("%s %v: %s, %s", s.Command, s.Key, s.Reply, s.MirrorReply) != want {
			t.Errorf("got %v, want %s", s, want)
		}
	}
}

func TestAScriptReachesAMirrorThatLacksIt(t *testing.T) {
	t.Parallel()
	const script = "return redis.call('INCR', KEYS[1])"
	m := prepareMirror(t, 1, conf.MirrorWrites).start()
	c := m.Dial()
	c.Do("SCRIPT", "LOAD", script)
	c.Expect(Integer(1), "EVALSHA", fmt.Sprintf("%x", sha1.Sum([]byte(script))), "1", "k")
	m.expectOutcomes(outcomes{"uncompared": 1})
	m.shadow.Dial().Expect(Bulk("1"), "GET", "k")
}

func TestAMirroredCommandIsNotMirroredAgainAndNeedsNoPassword(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.shadow.Config.Mirror = conf.Mirror{Pool: PoolName, Share: 1, Commands: conf.MirrorWrites}
	m.shadow.Config.Password, m.shadow.Config.MaxClients = "secret", 1
	c := m.start().Dial()
	c.Expect(Integer(1), "INCR", "k")
	m.expectOutcomes(outcomes{"matched": 1})
	back := m.shadow.Dial()
	doEach(back, "AUTH secret; SET marker 1") // It would follow an echo of the INCR.
	testkit.Eventually(t, "the marker is mirrored back", func() bool { return !c.Do("GET", "marker").Null })
	c.Expect(Bulk("1"), "GET", "k")
}

// It runs alone, since its writes must be through before the hold is overdue.
func TestWritesKeepTheirOrderAcrossLoopsAndThroughAMoveOfTheMirror(t *testing.T) {
	m := prepareMirror(t, 1, conf.MirrorWrites).start()
	key, clients := m.shadow.KeyOn(0, "list"), []*testkit.Conn{m.Dial(), m.DialRESP3()}
	hold, err := m.Server.Hold("shadow", func([]byte) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	const writes = 30
	for n := range writes {
		clients[n%2].Expect(Integer(n+1), "RPUSH", key, strconv.Itoa(n))
	}
	m.shadow.Config.Routing.Shards = m.shadow.Config.Routing.Shards[1:]
	m.shadow.FinishMove(hold, m.shadow.Pool().Placement)
	m.expectOutcomes(outcomes{"matched": writes})
	m.shadow.Dial().Expect(string(clients[0].Do("LRANGE", key, "0", "-1").Raw), "LRANGE", key, "0", "-1")
}

func TestALaterWriteDoesNotOvertakeASlowFanOut(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites, WithRelays, WithoutCrossShardWrites).start()
	c, fast, slow := m.Dial(), m.KeyOn(0, "k"), m.KeyOn(1, "k")
	c.Expect(OK, "SET", slow, "0")
	m.settled()
	m.Relays[1].DelayReplies()
	c.SendRaw(Array("MSET", fast, "first", slow, "first") + Array("SET", fast, "last"))
	testkit.Eventually(t, "the SET is answered", func() bool { set := m.Stats().Commands["set"]; return set.Answered() == 2 })
	m.Relays[1].Resume()
	c.ExpectReplies(OK, OK)
	m.expectOutcomes(outcomes{"matched": 3})
	m.shadow.Dial().Expect(Bulk("last"), "GET", fast)
}

func TestAMirrorThatIsDownIsNoDifference(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorReads).start()
	m.shadow.Relays[0].Down()
	m.Dial().Do("GET", m.shadow.KeyOn(0, "k"))
	m.expectOutcomes(outcomes{"failed": 1})
}

func TestWritesWaitUntilEveryServerHasSaidWhoItIs(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.shadow.Relays[0].Down()
	m.start().Dial().Expect(Integer(1), "INCR", "k")
	testkit.Eventually(t, "the shard is named", func() bool { return strings.Contains(m.report().Problem, `shard "s0" of pool "shadow"`) })
	m.shadow.Relays[0].Up()
	m.expectOutcomes(outcomes{"matched": 1})
	if problem := m.report().Problem; problem != "" {
		t.Errorf("the problem stays: %s", problem)
	}
}

func TestWritesStopWhenTheMirrorGainsOneOfThePoolsServersUnderAnotherAddress(t *testing.T) {
	t.Parallel()
	const key = "pinned"
	for database, want := range []outcomes{{"matched": 2, "failed": 1, "skipped_same_shards": 1}, {"matched": 4}} {
		m := prepareMirror(t, 1, conf.MirrorBoth)
		m.shadow.Config.Database, m.Config.Routing.Routes = database, []router.Route{{Prefix: key, Shard: "s0"}}
		c := m.start().Dial()
		c.Expect(OK, "SET", "before", "1")
		m.expectOutcomes(outcomes{"matched": 1})

		m.shadow.Kind = func(testing.TB) string { return m.Shards[0] } // behind a relay
		m.shadow.AddShard()
		var held atomic.Bool
		hold, err := m.Server.Hold("shadow", func([]byte) bool { held.Store(true); return true })
		if err != nil {
			t.Fatal(err)
		}
		m.shadow.Config.Routing.Routes = []router.Route{{Prefix: key, Shard: "s3"}}
		c.Expect(Integer(1), "INCR", key)
		testkit.Eventually(t, "the hold has the write", held.Load)
		m.shadow.FinishMove(hold, m.shadow.Pool().Placement)
		m.settled()
		doEach(c, "GET none; INCR "+key)
		m.expectOutcomes(want)
		m.DialShard(0).Expect(Bulk("2"), "GET", key)
		if problem := m.report().Problem; strings.Contains(problem, "the same server") != (database == 0) {
			t.Errorf("with database %d, the problem is %q", database, problem)
		}
	}
}

func TestAReloadStartsWidensAndEndsAMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorReads)
	settings := m.Config.Mirror
	m.Config.Mirror = conf.Mirror{}
	m.Serve()
	c := m.Dial()
	reload := func(mirror conf.Mirror, others ...proxy.Pool) {
		m.Config.Mirror = mirror
		if err := m.Server.Reload(append(others, m.Pool())); err != nil {
			t.Fatal(err)
		}
		doEach(c, "GET none; INCR k")
	}
	reload(settings, m.shadow.Pool())
	m.expectOutcomes(outcomes{"matched": 1})
	settings.Commands = conf.MirrorBoth
	reload(settings, m.shadow.Pool())
	m.expectOutcomes(outcomes{"matched": 2, "differed": 1})
	m.Config.Mirror.Pool = PoolName
	if err := m.Server.Reload([]proxy.Pool{m.Pool()}); err == nil || m.report().Pool != "shadow" {
		t.Errorf("a pool that mirrors to itself gave %v", err)
	}
	reload(conf.Mirror{})
	m.expectOutcomes(outcomes{})
}

func TestARedisClusterCanBeAMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorBoth)
	cluster := testkit.StartCluster(t, 2)
	m.shadow.Config = conf.Pool{Name: "shadow", Listen: TCP("127.0.0.1:0"), Cluster: []conf.Address{TCP(cluster.Nodes[0].Addr)}}
	doEach(m.start().Dial(), "MSET a 1 b 2 c 3; MULTI; INCR a; GET a; EXEC; MGET a b c")
	m.expectOutcomes(outcomes{"matched": 4})
}
