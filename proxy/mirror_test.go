package proxy_test

import (
	"crypto/sha1"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/shape"
	"keyway/internal/testkit"
	"keyway/proxy"
	"keyway/router"
)

// mirrored is a pool and its mirror, in one proxy.
type mirrored struct {
	*fixture
	shadow *fixture
}

func prepareMirror(t *testing.T, share float64, commands conf.MirrorCommands, options ...option) mirrored {
	m := mirrored{prepare(t, ownStore, append(options, withShards(2))...), prepare(t, ownStore, withShards(3), withRelays)}
	m.shadow.config.Name, m.config.Mirror = "shadow", conf.Mirror{Pool: "shadow", Share: share, Commands: commands}
	return m
}

func (m mirrored) start() mirrored {
	m.serve(m.shadow.pool())
	m.shadow.server = m.server
	return m
}

func (m mirrored) report() proxy.MirrorReport {
	report, err := m.server.Mirror(poolName)
	if err != nil {
		m.t.Fatal(err)
	}
	return report
}

func (m mirrored) settled() (report proxy.MirrorReport) {
	m.t.Helper()
	testkit.Eventually(m.t, "the mirror has caught up", func() bool { return m.report().QueuedBytes == 0 })
	return m.report()
}

type outcomes = map[string]uint64

func (m mirrored) expectOutcomes(want outcomes) {
	m.t.Helper()
	report := m.settled()
	maps.DeleteFunc(report.Outcomes, func(_ string, count uint64) bool { return count == 0 })
	if !maps.Equal(report.Outcomes, want) {
		m.t.Fatalf("got %v, want %v; samples: %v", report.Outcomes, want, report.Samples)
	}
}

// doEach sends commands that are parted by semicolons.
func doEach(c *testkit.Conn, commands string) {
	for line := range strings.SplitSeq(commands, ";") {
		c.Do(words(line)...)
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
	m := prepareMirror(t, 0.25, conf.MirrorBoth, withCrossShardWrites).start()
	c, set, get := m.dial(), words("MSET"), words("MGET")
	for n := range 12 {
		key := strconv.Itoa(n)
		set, get = append(set, key, "v"+key, "a{"+key+"}", "tagged"), append(get, key)
	}
	c.Expect(ok, set...)
	c.Do(get...)
	c.Expect(ok, "RENAME", "3", "0")
	m.expectOutcomes(outcomes{"matched": 2, "skipped_partly_shared": 1})
	// Every proxy and every release must pick these: the tags whose XXH64 is in the lowest quarter.
	if got, want := sortedKeys(m.shadow.dial()), words("11 3 6 7 9 a{11} a{3} a{6} a{7} a{9}"); !slices.Equal(got, want) {
		t.Errorf("the mirror has %q, want %q", got, want)
	}
}

func TestOnlyTheChosenKindOfCommandIsMirrored(t *testing.T) {
	t.Parallel()
	for commands, want := range map[conf.MirrorCommands]outcomes{conf.MirrorReads: {"differed": 2}, conf.MirrorWrites: {"matched": 2}} {
		m := prepareMirror(t, 1, commands).start()
		doEach(m.dial(), "INCR k; GET k; MULTI; INCR k; GET k; EXEC")
		m.expectOutcomes(want)
	}
}

func TestWhatThePoolDidNotApplyHasNoEffectOnTheMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites, withConfig(func(p *conf.Pool) { p.Password = "secret" })).start()
	c := m.dial()
	m.dialShard(m.server.Placement(poolName).Shard([]byte("k"))).Expect(ok, "SET", "k", "text")
	doEach(c, "SET guest 1; AUTH secret; SET short; RPUSH k wrong-type; MSET odd 1 count")
	doEach(c, "MULTI; SET discarded 1; DISCARD; EXEC")
	doEach(c, "MULTI; SET aborted 1; NOSUCH; EXEC")
	doEach(c, "WATCH {k}w; SET {k}w 1; MULTI; SET {k}watched 1; EXEC")
	doEach(c, "MULTI; RPUSH k wrong-type; PING; SET {k}applied 1; EXEC")
	m.settled()
	if got, want := sortedKeys(m.shadow.dial()), words("{k}applied {k}w"); !slices.Equal(got, want) {
		t.Errorf("the mirror has %q, want %q", got, want)
	}
}

func TestAGuardOrALimitOfThePoolKeepsAWriteFromTheMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.config.Security.MaxValueBytes = 8
	m.config.Traffic.Limits = []conf.Limit{{Name: "slow", Command: "append", BytesPerSecond: 1, Action: shape.Reject}}
	doEach(m.start().dial(), "SET long 123456789; APPEND k a; APPEND k b")
	m.expectOutcomes(outcomes{"matched": 1, "skipped_unapplied": 2})
	m.shadow.dial().Expect("*2\r\n$-1\r\n"+bulk("a"), "MGET", "long", "k")
}

func TestTheMirrorsLimitsApplyAndItsGuardsDoNot(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.shadow.config.Security.ReadOnly = true
	m.shadow.config.Traffic.Limits = []conf.Limit{{Name: "slow", User: "mirror", Command: "append", BytesPerSecond: 1, Action: shape.Reject}}
	doEach(m.start().dial(), "APPEND k a; APPEND k b; MULTI; APPEND k c; EXEC")
	m.expectOutcomes(outcomes{"matched": 1, "failed": 2})
	m.shadow.dial().Expect(bulk("a"), "GET", "k")
}

func TestWhatCannotBeMirroredIsCounted(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorBoth).start()
	doEach(m.dial(), "PING; PUBLISH c m; FLUSHALL; EVAL return 0; RPUSH l a b; BLPOP l 1; MULTI; BLPOP l 1; EXEC; LSET l 0 x;"+
		"MOVE l 1; SELECT 1; SET one 1; MULTI; SET {t}one 1; SELECT 0; SET {t}zero 0; EXEC")
	// The second pop differs because the mirror has missed the first.
	m.expectOutcomes(outcomes{"matched": 2, "differed": 1, "skipped_keyless": 2, "skipped_blocking": 1, "skipped_unapplied": 1, "skipped_database": 3})
	if got := sortedKeys(m.shadow.dial()); !slices.Equal(got, words("l {t}zero")) {
		t.Errorf("the mirror has %q", got)
	}
}

func TestRepliesThatMayRightlyDifferAreNoDifferences(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorBoth)
	m.shadow.kind, m.shadow.config.Shards, m.shadow.config.Routing.Shards = stockRedis, nil, nil
	m.shadow.addShard()
	c := m.start().dialRESP3()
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
	c, long := m.dial(), "\x1b"+strings.Repeat("k", 200)
	doEach(c, "SET "+long+" secret; HSET h a 1 b 2; RPUSH l a b; SET typed secret")
	doEach(m.shadow.dial(), "HSET h a 2 b 1; RPUSH l b a; SADD typed secret")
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
	c := m.dial()
	c.Do("SCRIPT", "LOAD", script)
	c.Expect(integer(1), "EVALSHA", fmt.Sprintf("%x", sha1.Sum([]byte(script))), "1", "k")
	m.expectOutcomes(outcomes{"uncompared": 1})
	m.shadow.dial().Expect(bulk("1"), "GET", "k")
}

func TestAMirroredCommandIsNotMirroredAgainAndNeedsNoPassword(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.shadow.config.Mirror = conf.Mirror{Pool: poolName, Share: 1, Commands: conf.MirrorWrites}
	m.shadow.config.Password, m.shadow.config.MaxClients = "secret", 1
	c := m.start().dial()
	c.Expect(integer(1), "INCR", "k")
	m.expectOutcomes(outcomes{"matched": 1})
	back := m.shadow.dial()
	doEach(back, "AUTH secret; SET marker 1") // It would follow an echo of the INCR.
	testkit.Eventually(t, "the marker is mirrored back", func() bool { return !c.Do("GET", "marker").Null })
	c.Expect(bulk("1"), "GET", "k")
}

// It runs alone, since its writes must be through before the hold is overdue.
func TestWritesKeepTheirOrderAcrossLoopsAndThroughAMoveOfTheMirror(t *testing.T) {
	m := prepareMirror(t, 1, conf.MirrorWrites).start()
	key, clients := m.shadow.keyOn(0, "list"), []*testkit.Conn{m.dial(), m.dialRESP3()}
	hold, err := m.server.Hold("shadow", func([]byte) bool { return true })
	if err != nil {
		t.Fatal(err)
	}
	const writes = 30
	for n := range writes {
		clients[n%2].Expect(integer(n+1), "RPUSH", key, strconv.Itoa(n))
	}
	m.shadow.config.Routing.Shards = m.shadow.config.Routing.Shards[1:]
	m.shadow.finishMove(hold, m.shadow.pool().Placement)
	m.expectOutcomes(outcomes{"matched": writes})
	m.shadow.dial().Expect(string(clients[0].Do("LRANGE", key, "0", "-1").Raw), "LRANGE", key, "0", "-1")
}

func TestALaterWriteDoesNotOvertakeASlowFanOut(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites, withRelays).start()
	c, fast, slow := m.dial(), m.keyOn(0, "k"), m.keyOn(1, "k")
	c.Expect(ok, "SET", slow, "0")
	m.settled()
	m.relays[1].DelayReplies()
	c.SendRaw(array("MSET", fast, "first", slow, "first") + array("SET", fast, "last"))
	testkit.Eventually(t, "the SET is answered", func() bool { set := m.stats().Commands["set"]; return set.Answered() == 2 })
	m.relays[1].Resume()
	c.ExpectReplies(ok, ok)
	m.expectOutcomes(outcomes{"matched": 3})
	m.shadow.dial().Expect(bulk("last"), "GET", fast)
}

func TestAMirrorThatIsDownIsNoDifference(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorReads).start()
	m.shadow.relays[0].Down()
	m.dial().Do("GET", m.shadow.keyOn(0, "k"))
	m.expectOutcomes(outcomes{"failed": 1})
}

func TestWritesWaitUntilEveryServerHasSaidWhoItIs(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorWrites)
	m.shadow.relays[0].Down()
	m.start().dial().Expect(integer(1), "INCR", "k")
	testkit.Eventually(t, "the shard is named", func() bool { return strings.Contains(m.report().Problem, `shard "s0" of pool "shadow"`) })
	m.shadow.relays[0].Up()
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
		m.shadow.config.Database, m.config.Routing.Routes = database, []router.Route{{Prefix: key, Shard: "s0"}}
		c := m.start().dial()
		c.Expect(ok, "SET", "before", "1")
		m.expectOutcomes(outcomes{"matched": 1})

		m.shadow.kind = func(testing.TB) string { return m.shards[0] } // behind a relay
		m.shadow.addShard()
		hold, err := m.server.Hold("shadow", func([]byte) bool { return true })
		if err != nil {
			t.Fatal(err)
		}
		m.shadow.config.Routing.Routes = []router.Route{{Prefix: key, Shard: "s3"}}
		c.Expect(integer(1), "INCR", key)
		testkit.Eventually(t, "the hold has the write", func() bool { return m.server.HeldClients("shadow") == 1 })
		m.shadow.finishMove(hold, m.shadow.pool().Placement)
		m.settled()
		doEach(c, "GET none; INCR "+key)
		m.expectOutcomes(want)
		m.dialShard(0).Expect(bulk("2"), "GET", key)
		if problem := m.report().Problem; strings.Contains(problem, "the same server") != (database == 0) {
			t.Errorf("with database %d, the problem is %q", database, problem)
		}
	}
}

func TestAReloadStartsWidensAndEndsAMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorReads)
	settings := m.config.Mirror
	m.config.Mirror = conf.Mirror{}
	m.serve()
	c := m.dial()
	reload := func(mirror conf.Mirror, others ...proxy.Pool) {
		m.config.Mirror = mirror
		if err := m.server.Reload(append(others, m.pool())); err != nil {
			t.Fatal(err)
		}
		doEach(c, "GET none; INCR k")
	}
	reload(settings, m.shadow.pool())
	m.expectOutcomes(outcomes{"matched": 1})
	settings.Commands = conf.MirrorBoth
	reload(settings, m.shadow.pool())
	m.expectOutcomes(outcomes{"matched": 2, "differed": 1})
	m.config.Mirror.Pool = poolName
	if err := m.server.Reload([]proxy.Pool{m.pool()}); err == nil || m.report().Pool != "shadow" {
		t.Errorf("a pool that mirrors to itself gave %v", err)
	}
	reload(conf.Mirror{})
	m.expectOutcomes(outcomes{})
}

func TestARedisClusterCanBeAMirror(t *testing.T) {
	t.Parallel()
	m := prepareMirror(t, 1, conf.MirrorBoth)
	cluster := testkit.StartCluster(t, 2)
	m.shadow.config = conf.Pool{Name: "shadow", Listen: tcp("127.0.0.1:0"), Cluster: []conf.Address{tcp(cluster.Nodes[0].Addr)}}
	doEach(m.start().dial(), "MSET a 1 b 2 c 3; MULTI; INCR a; GET a; EXEC; MGET a b c")
	m.expectOutcomes(outcomes{"matched": 4})
}
