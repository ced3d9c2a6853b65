package rediscluster_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

func TestMain(m *testing.M) { Main(m) }

// overCluster starts a proxy that is told of one node.
func overCluster(t *testing.T, seed string, options ...Option) *Fixture {
	t.Helper()
	f := Prepare(t, nil, append(options, WithShards(0), WithoutCrossShardWrites)...)
	f.Config.Cluster = []conf.Address{TCP(seed)}
	f.Serve()
	return f
}

func TestASeedThatIsNoClusterIsNamed(t *testing.T) {
	t.Parallel()
	standalone, absent := StockRedis(t), testkit.FreeAddress(t)
	config := conf.Pool{Name: PoolName, Listen: TCP("127.0.0.1:0"), Cluster: []conf.Address{TCP(absent), TCP(standalone)}}
	_, err := proxy.New(proxy.Options{Pools: []proxy.Pool{{Config: config}}})
	for _, fragment := range []string{`pool "main"`, absent + ": dial", standalone + ": CLUSTER failed", "cluster support disabled"} {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Errorf("got %v, want an error with %q", err, fragment)
		}
	}
}

// clustered is a proxy of its own over a cluster that several tests share.
type clustered struct {
	*Fixture
	cluster *testkit.Cluster
	nodes   []*testkit.ClusterNode
}

// One cluster serves all of these, since it takes seconds to form. One counts allocations, so it runs alone.
func TestOverACluster(t *testing.T) {
	cluster := testkit.StartCluster(t, 3)
	for name, test := range map[string]func(*testing.T, clustered){
		"it looks like one Redis":                   looksLikeOneRedis,
		"random pipelines match one Redis":          clusterMatchesOneRedis,
		"forwarding allocates nothing":              clusterForwardingAllocatesNothing,
		"commands follow keys that have migrated":   commandsFollowMigratedKeys,
		"nothing overtakes a command on split keys": nothingOvertakesSplitKeys,
		"a script's own MOVED is not followed":      forgedRedirectsAreNotFollowed,
		"a scan misses no key that migrates":        scanMissesNoMigratingKey,
		"a redirect without a host is followed":     hostlessRedirectsAreFollowed,
		"waiters follow their keys":                 waitersFollowTheirKeys,
		"messages arrive once":                      clusterMessagesArriveOnce,
		"caches do not outlive a migration":         cachesFollowAMigration,
	} {
		t.Run(name, func(t *testing.T) {
			cluster.AwaitAgreement()
			f := overCluster(t, cluster.Nodes[1].Addr)
			f.Dial().Expect(OK, "FLUSHALL")
			test(t, clustered{f, cluster, cluster.Nodes})
		})
	}
}

func looksLikeOneRedis(t *testing.T, f clustered) {
	c := f.Dial()
	keys := Fill(c, "k", 300)
	if values := c.Do(append([]string{"MGET"}, keys...)...).Elements; len(values) != 300 || slices.ContainsFunc(values, func(v resp.Value) bool { return v.Null }) {
		t.Errorf("MGET gave %v", values)
	}
	c.Expect(Integer(300), "DBSIZE")
	c.Expect(Integer(300), append([]string{"DEL"}, keys...)...)

	// Two slots on one node, and two keys that share a slot without a tag.
	a, b := f.KeyOn(0, "a"), f.KeyOn(0, "b")
	c.ExpectError([]string{"EVAL", "return 1", "2", a, b}, "CROSSSLOT", "same hash tag")
	c.ExpectError([]string{"RENAME", a, b}, "CROSSSLOT", "same hash tag")
	c.Expect(Integer(1), "EVAL", "return 1", "2", a, "{"+a+"}x")

	c.ExpectError(Words("CLUSTER SLOTS"), "cluster support disabled")
	c.ExpectError(Words("SELECT 1"), "out of range")
	c.Expect(OK, "SELECT", "0")
	c.Expect(Array("databases", "1"), "CONFIG", "GET", "databases")
	if mode, enabled := InfoField(c, "server", "redis_mode"), InfoField(c, "cluster", "cluster_enabled"); mode != "standalone" || enabled != "0" {
		t.Errorf("INFO says mode %s and cluster_enabled %s", mode, enabled)
	}
	if f.Server.SetHotKeyMode(PoolName, hotkey.Split, false) == nil || f.Server.SetShards(PoolName, f.Server.Shards(PoolName)) == nil {
		t.Error("a cluster's keys were split, or its shards set")
	}
	if count := f.Redirected(); count != 0 {
		t.Errorf("%d commands went to the wrong node first", count)
	}
}

func clusterMatchesOneRedis(t *testing.T, f clustered) {
	options := difftest.Options{Reference: testkit.StartRedis(t, "--hz", "500", "--databases", "1").Addr, Subject: f.Address(), Steps: 2000, Pipeline: 32}
	for _, options.KeyPrefix = range []string{"{tag}", ""} {
		options.Omit = func(name string, args []string) bool {
			switch name {
			case "move", "swapdb", "copy", "sort", "sort_ro", "select": // A node words these errors its own way, or has more.
				return true
			}
			line := strings.ToLower(strings.Join(args, " "))
			writesApart := strings.Contains(line, "store") || strings.Contains(name, "move") ||
				slices.Contains(Words("rename renamenx rpoplpush brpoplpush bitop pfmerge msetnx"), name)
			return strings.Contains(line, "no-cluster") || options.KeyPrefix == "" && (writesApart || NeedsOneShard(name, args))
		}
		for _, options.Protocol = range []resp.Protocol{resp.RESP2, resp.RESP3} {
			options.Seed++
			difftest.Run(t, options)
		}
	}
}

func clusterForwardingAllocatesNothing(t *testing.T, f clustered) {
	if testkit.RaceDetector {
		t.Skip("the race detector allocates")
	}
	c := f.Dial()
	c.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "-1")
	ExpectNoAllocation(t, c, Array("MSET", "a", "v", "b", "v", "{a}", "v")+Array("GET", "b")+Array("MGET", "a", "b"), OK+Bulk("v")+Array("v", "v"))
}

func commandsFollowMigratedKeys(t *testing.T, f clustered) {
	c, tag := f.Dial(), f.TagAt(f.nodes[0], "follow")
	gone, stays := tag+"gone", tag+"stays"
	c.Expect(OK, "MSET", gone, "0", stays, "0")
	digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
	f.nodes[1].Conn.Expect(OK, "SCRIPT", "FLUSH")
	migration := f.cluster.BeginMigration(tag, f.nodes[0], f.nodes[1])
	migration.Move(gone)

	pipeline := func(round int) {
		t.Helper()
		c.SendRaw(Array("INCR", gone) + Array("INCR", stays) + Array("MULTI") + Array("INCR", gone) + Array("EXEC") +
			Array("EVALSHA", digest, "1", gone) + Array("MGET", "elsewhere", gone))
		n := 3 * round
		c.ExpectReplies(Integer(n+1), Integer(round+1), OK, Queued, "*1\r\n"+Integer(n+2), Integer(n+3), "*2\r\n$-1\r\n"+Bulk(strconv.Itoa(n+3)))
	}
	watched := func() string {
		t.Helper()
		c.SendRaw(Array("WATCH", gone) + Array("MULTI") + Array("TYPE", gone) + Array("EXEC"))
		c.ExpectReplies(OK, OK, Queued)
		return string(c.Receive().Raw)
	}
	pipeline(0)
	if count := f.Redirected(); count != 4 {
		t.Errorf("%d commands followed ASK, want 4", count)
	}
	c.Expect(Integer(2), "DBSIZE")
	c.Expect(Array(gone), "KEYS", "*gone")
	if got := watched(); got != "*-1\r\n" {
		t.Errorf("a transaction that watches a key in transit gave %q", got)
	}

	migration.Finish()
	pipeline(1)
	f.AwaitOwner(tag, f.nodes[1])
	testkit.Eventually(t, "the client's loop has the new layout too", func() bool {
		got := watched()
		if got != "*-1\r\n" && got != "*1\r\n+string\r\n" {
			t.Fatalf("a watched transaction gave %q", got)
		}
		return got != "*-1\r\n"
	})
}

func nothingOvertakesSplitKeys(t *testing.T, f clustered) {
	tag := f.TagAt(f.nodes[0], "split")
	gone, stays := tag+"gone", tag+"stays"
	plain, transacting, scripted := f.Dial(), f.Dial(), f.Dial()
	plain.Expect(OK, "MSET", gone, "", stays+"1", "", stays+"2", "", stays+"3", "")
	migration := f.cluster.BeginMigration(tag, f.nodes[0], f.nodes[2])
	migration.Move(gone)

	plain.SendRaw(Array("MSET", gone, "", stays+"1", "first") + Array("APPEND", stays+"1", "second"))
	transacting.SendRaw(Array("MULTI") + Array("STRLEN", gone) + Array("APPEND", stays+"2", "first") + Array("EXEC") + Array("APPEND", stays+"2", "second"))
	scripted.SendRaw(Array("EVAL", "return redis.call('APPEND', KEYS[2], 'first')", "2", gone, stays+"3") + Array("APPEND", stays+"3", "second"))
	testkit.Eventually(t, "they have been tried several times", func() bool { return f.Redirected() > 12 })

	migration.Finish()
	plain.ExpectReplies(OK, Integer(11))
	transacting.ExpectReplies(OK, Queued, Queued, "*2\r\n"+Integer(0)+Integer(5), Integer(11))
	scripted.ExpectReplies(Integer(5), Integer(11))
	plain.Expect(Array("firstsecond", "firstsecond", "firstsecond"), "MGET", stays+"1", stays+"2", stays+"3")
}

func forgedRedirectsAreNotFollowed(_ *testing.T, f clustered) {
	const script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])"
	c, key := f.Dial(), f.TagAt(f.nodes[0], "forged")
	slot := f.nodes[0].Conn.Do("CLUSTER", "KEYSLOT", key).String()
	runs := 0
	forge := func() {
		for _, text := range []string{
			"MOVED " + slot + " " + f.nodes[0].Addr, "ASK " + slot + " " + f.nodes[1].Addr, "TRYAGAIN Multiple keys request during rehashing of slot",
		} {
			runs++
			c.SendRaw(Array("EVAL", script, "1", key, text) + Array("GET", key))
			c.ExpectReplies("-"+text+"\r\n", Bulk(strconv.Itoa(runs)))
		}
	}
	forge()
	migration := f.cluster.BeginMigration(key, f.nodes[0], f.nodes[1])
	migration.Move(key)
	forge() // Now a true refusal comes first.
	migration.Finish()

	// A script that deletes its key in a migrating slot has the node refuse whatever follows.
	key = f.TagAt(f.nodes[0], "vanishing")
	c.Expect(OK, "MSET", key, "v", key+"runs", "0")
	migration = f.cluster.BeginMigration(key, f.nodes[0], f.nodes[1])
	ask := "ASK " + f.nodes[0].Conn.Do("CLUSTER", "KEYSLOT", key).String() + " " + f.nodes[1].Addr
	c.Expect("-"+ask+"\r\n", "EVAL", "redis.call('DEL', KEYS[1]) redis.call('INCR', KEYS[1] .. 'runs') return redis.error_reply(ARGV[1])", "1", key, ask)
	f.nodes[1].Conn.Expect(Integer(0), "CLUSTER", "COUNTKEYSINSLOT", Words(ask)[1])
	migration.Finish()
	c.Expect(Bulk("1"), "GET", key+"runs")
}

func scanMissesNoMigratingKey(t *testing.T, f clustered) {
	for _, finishes := range []bool{false, true} {
		// The keys leave the last node to be scanned for the first, once that is done.
		c, shards := f.Dial(), f.Server.Shards(PoolName)
		nodeOf := func(s conf.Shard) *testkit.ClusterNode {
			return f.nodes[slices.IndexFunc(f.nodes, func(n *testkit.ClusterNode) bool { return n.Addr == s.Primary.Addr })]
		}
		first, last := nodeOf(shards[0]), nodeOf(shards[2])
		c.Expect(OK, "FLUSHALL")
		Fill(c, f.TagAt(nodeOf(shards[1]), "middle"), 100)
		tag := f.TagAt(last, "scanned")
		moving := Fill(c, tag, 5)
		migration := f.cluster.BeginMigration(tag, last, first)
		found := ScanAll(t, c, func(step int) {
			if step != 2 {
				return
			}
			for _, key := range moving {
				migration.Move(key)
			}
			if finishes {
				migration.Finish()
			}
		})
		if len(found) != 105 {
			t.Errorf("finishes=%v: found %d of 105 keys", finishes, len(found))
		}
		if !finishes {
			migration.Finish()
		}
		f.cluster.AwaitAgreement()
		f.AwaitOwner(tag, first)
	}
}

func waitersFollowTheirKeys(t *testing.T, f clustered) {
	early, late, c, tag := f.Dial(), f.Dial(), f.Dial(), f.TagAt(f.nodes[1], "wait")
	early.Send("BLPOP", tag+"early", "0")
	testkit.Eventually(t, "the first key is tracked", func() bool { return InfoField(f.nodes[1].Conn, "stats", "tracking_total_keys") != "0" })
	migration := f.cluster.BeginMigration(tag, f.nodes[1], f.nodes[2])
	before := f.Redirected()
	late.Send("BLPOP", tag+"late", "0")
	testkit.Eventually(t, "the second has looked twice", func() bool { return f.Redirected() >= before+3 })
	c.Expect(Integer(1), "RPUSH", tag+"late", "x")
	late.ExpectReplies(Array(tag+"late", "x"))
	migration.Finish()
	c.Expect(Integer(1), "RPUSH", tag+"early", "y")
	early.ExpectReplies(Array(tag+"early", "y"))
}

func clusterMessagesArriveOnce(t *testing.T, f clustered) {
	subscriber, sharded, c := f.Dial(), f.Dial(), f.Dial()
	c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "E$")
	defer c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "")
	subscriber.Do("SUBSCRIBE", "news")
	subscriber.Do("SUBSCRIBE", "__keyevent@0__:set")
	for i, node := range f.nodes {
		key := f.TagAt(node, "k")
		c.Expect(Integer(1), "PUBLISH", "news", "through the proxy")
		subscriber.ExpectReplies(Array("message", "news", "through the proxy"))
		node.Conn.Do("PUBLISH", "news", fmt.Sprint("on node ", i))
		subscriber.ExpectReplies(Array("message", "news", fmt.Sprint("on node ", i)))
		c.Expect(OK, "SET", key, "v")
		subscriber.ExpectReplies(Array("message", "__keyevent@0__:set", key))
	}
	c.ExpectError(Words("PUBLISH __keyevent@0__:set k"), "once from every node")

	channel := f.TagAt(f.nodes[2], "channel")
	sharded.Do("SSUBSCRIBE", channel)
	c.Expect(Integer(1), "SPUBLISH", channel, "before")
	f.cluster.BeginMigration(channel, f.nodes[2], f.nodes[0]).Finish()
	testkit.Eventually(t, "the subscription has moved", func() bool { return f.nodes[0].Conn.Do("PUBSUB", "SHARDNUMSUB", channel).Elements[1].Int == 1 })
	c.Expect(Integer(1), "SPUBLISH", channel, "after")
	sharded.ExpectReplies(Array("smessage", channel, "before"), Array("smessage", channel, "after"))
	subscriber.Expect("*3\r\n"+Bulk("unsubscribe")+Bulk("news")+Integer(1), "UNSUBSCRIBE", "news")
	for _, shard := range f.Stats().Shards {
		if shard.LinkErrors > 0 {
			t.Errorf("a link to %s broke", shard.Name)
		}
	}
}

func cachesFollowAMigration(t *testing.T, f clustered) {
	f.Fixture = overCluster(t, f.nodes[0].Addr, WithConfig(func(p *conf.Pool) { p.HotKeys.Mode = hotkey.Cache }))
	c, tracking, key := f.Dial(), f.DialRESP3(), f.TagAt(f.nodes[2], "cached")
	neighbour := f.TagAt(f.nodes[2], "neighbour")
	tracking.Expect(OK, "CLIENT", "TRACKING", "ON", "OPTIN")
	tracking.Expect(OK, "CLIENT", "CACHING", "YES")
	tracking.Do("MGET", key, neighbour)
	c.Expect(OK, "SET", neighbour, "v")
	tracking.ExpectReplies(Invalidation(neighbour))
	c.Expect(OK, "SET", key, "old")
	tracking.ExpectReplies(Invalidation(key))

	f.Pin(key)
	f.AwaitRelief(c, Bulk("old"), "GET", key)
	migration := f.cluster.BeginMigration(key, f.nodes[2], f.nodes[1])
	migration.Move(key)
	c.Expect(OK, "SET", key, "new")
	c.Expect(Bulk("new"), "GET", key)
	tracking.Expect(Bulk("new"), "GET", key)
	tracking.ExpectReplies(">2\r\n" + Bulk("invalidate") + "_\r\n")
	migration.Finish()
	f.AwaitRelief(c, Bulk("new"), "GET", key)
}
