package proxy_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/difftest"
	"keyway/internal/resp"
	"keyway/internal/testkit"
	"keyway/proxy"
)

// overCluster starts a proxy that is told of one node.
func overCluster(t *testing.T, seed string, options ...option) *fixture {
	t.Helper()
	f := prepare(t, nil, append(options, withShards(0))...)
	f.config.Cluster = []conf.Address{tcp(seed)}
	f.serve()
	return f
}

func TestASeedThatIsNoClusterIsNamed(t *testing.T) {
	t.Parallel()
	standalone, absent := stockRedis(t), testkit.FreeAddress(t)
	config := conf.Pool{Name: poolName, Listen: tcp("127.0.0.1:0"), Cluster: []conf.Address{tcp(absent), tcp(standalone)}}
	_, err := proxy.New(proxy.Options{Pools: []proxy.Pool{{Config: config}}})
	for _, fragment := range []string{`pool "main"`, absent + ": dial", standalone + ": CLUSTER failed", "cluster support disabled"} {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Errorf("got %v, want an error with %q", err, fragment)
		}
	}
}

// clustered is a proxy of its own over a cluster that several tests share.
type clustered struct {
	*fixture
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
		"waiters follow their keys":                 waitersFollowTheirKeys,
		"messages arrive once":                      clusterMessagesArriveOnce,
		"caches do not outlive a migration":         cachesFollowAMigration,
	} {
		t.Run(name, func(t *testing.T) {
			cluster.AwaitAgreement()
			f := overCluster(t, cluster.Nodes[1].Addr)
			f.dial().Expect(ok, "FLUSHALL")
			test(t, clustered{f, cluster, cluster.Nodes})
		})
	}
}

// tagAt returns a hash tag whose slot a node has.
func (f *fixture) tagAt(node *testkit.ClusterNode, prefix string) string {
	return f.taggedKeyOn(slices.IndexFunc(f.server.Shards(poolName), func(s conf.Shard) bool { return s.Primary.Addr == node.Addr }), prefix)
}

func (f *fixture) awaitOwner(key string, node *testkit.ClusterNode) {
	f.t.Helper()
	testkit.Eventually(f.t, "the proxy knows the slot's owner", func() bool {
		name := f.server.Placement(poolName).Locate([]byte(key)).Shard
		return slices.ContainsFunc(f.server.Shards(poolName), func(s conf.Shard) bool { return s.Name == name && s.Primary.Addr == node.Addr })
	})
}

func (f *fixture) redirected() (count uint64) {
	for _, shard := range f.stats().Shards {
		count += shard.Redirected
	}
	return count
}

func looksLikeOneRedis(t *testing.T, f clustered) {
	c := f.dial()
	keys := fill(c, "k", 300)
	if values := c.Do(append([]string{"MGET"}, keys...)...).Elements; len(values) != 300 || slices.ContainsFunc(values, func(v resp.Value) bool { return v.Null }) {
		t.Errorf("MGET gave %v", values)
	}
	c.Expect(integer(300), "DBSIZE")
	c.Expect(integer(300), append([]string{"DEL"}, keys...)...)

	// Two slots on one node, and two keys that share a slot without a tag.
	a, b := f.keyOn(0, "a"), f.keyOn(0, "b")
	c.ExpectError([]string{"EVAL", "return 1", "2", a, b}, "CROSSSLOT", "same hash tag")
	c.ExpectError([]string{"RENAME", a, b}, "CROSSSLOT", "same hash tag")
	c.Expect(integer(1), "EVAL", "return 1", "2", a, "{"+a+"}x")

	c.ExpectError(words("CLUSTER SLOTS"), "cluster support disabled")
	c.ExpectError(words("SELECT 1"), "out of range")
	c.Expect(ok, "SELECT", "0")
	c.Expect(array("databases", "1"), "CONFIG", "GET", "databases")
	if mode, enabled := infoField(c, "server", "redis_mode"), infoField(c, "cluster", "cluster_enabled"); mode != "standalone" || enabled != "0" {
		t.Errorf("INFO says mode %s and cluster_enabled %s", mode, enabled)
	}
	if f.server.SetHotKeyMode(poolName, hotkey.Split) == nil || f.server.SetShards(poolName, f.server.Shards(poolName)) == nil {
		t.Error("a cluster's keys were split, or its shards set")
	}
	if count := f.redirected(); count != 0 {
		t.Errorf("%d commands went to the wrong node first", count)
	}
}

func clusterMatchesOneRedis(t *testing.T, f clustered) {
	options := difftest.Options{Reference: testkit.StartRedis(t, "--hz", "500", "--databases", "1").Addr, Subject: f.address(), Steps: 2000, Pipeline: 32}
	for _, options.KeyPrefix = range []string{"{tag}", ""} {
		options.Omit = func(name string, args []string) bool {
			switch name {
			case "move", "swapdb", "copy", "sort", "sort_ro", "select": // A node words these errors its own way, or has more.
				return true
			}
			line := strings.ToLower(strings.Join(args, " "))
			writesApart := strings.Contains(line, "store") || strings.Contains(name, "move") ||
				slices.Contains(words("rename renamenx rpoplpush brpoplpush bitop pfmerge msetnx"), name)
			return strings.Contains(line, "no-cluster") || options.KeyPrefix == "" && (writesApart || needsOneShard(name, args))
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
	c := f.dial()
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "-1")
	expectNoAllocation(t, c, array("MSET", "a", "v", "b", "v", "{a}", "v")+array("GET", "b")+array("MGET", "a", "b"), ok+bulk("v")+array("v", "v"))
}

func commandsFollowMigratedKeys(t *testing.T, f clustered) {
	c, tag := f.dial(), f.tagAt(f.nodes[0], "follow")
	gone, stays := tag+"gone", tag+"stays"
	c.Expect(ok, "MSET", gone, "0", stays, "0")
	digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
	f.nodes[1].Conn.Expect(ok, "SCRIPT", "FLUSH")
	migration := f.cluster.BeginMigration(tag, f.nodes[0], f.nodes[1])
	migration.Move(gone)

	pipeline := func(round int) {
		t.Helper()
		c.SendRaw(array("INCR", gone) + array("INCR", stays) + array("MULTI") + array("INCR", gone) + array("EXEC") +
			array("EVALSHA", digest, "1", gone) + array("MGET", "elsewhere", gone))
		n := 3 * round
		c.ExpectReplies(integer(n+1), integer(round+1), ok, queued, "*1\r\n"+integer(n+2), integer(n+3), "*2\r\n$-1\r\n"+bulk(strconv.Itoa(n+3)))
	}
	watched := func() string {
		t.Helper()
		c.SendRaw(array("WATCH", gone) + array("MULTI") + array("TYPE", gone) + array("EXEC"))
		c.ExpectReplies(ok, ok, queued)
		return string(c.Receive().Raw)
	}
	pipeline(0)
	if count := f.redirected(); count != 4 {
		t.Errorf("%d commands followed ASK, want 4", count)
	}
	c.Expect(integer(2), "DBSIZE")
	c.Expect(array(gone), "KEYS", "*gone")
	if got := watched(); got != "*-1\r\n" {
		t.Errorf("a transaction that watches a key in transit gave %q", got)
	}

	migration.Finish()
	pipeline(1)
	f.awaitOwner(tag, f.nodes[1])
	testkit.Eventually(t, "the client's loop has the new layout too", func() bool {
		got := watched()
		if got != "*-1\r\n" && got != "*1\r\n+string\r\n" {
			t.Fatalf("a watched transaction gave %q", got)
		}
		return got != "*-1\r\n"
	})
}

func nothingOvertakesSplitKeys(t *testing.T, f clustered) {
	tag := f.tagAt(f.nodes[0], "split")
	gone, stays := tag+"gone", tag+"stays"
	plain, transacting, scripted := f.dial(), f.dial(), f.dial()
	plain.Expect(ok, "MSET", gone, "", stays+"1", "", stays+"2", "", stays+"3", "")
	migration := f.cluster.BeginMigration(tag, f.nodes[0], f.nodes[2])
	migration.Move(gone)

	plain.SendRaw(array("MSET", gone, "", stays+"1", "first") + array("APPEND", stays+"1", "second"))
	transacting.SendRaw(array("MULTI") + array("STRLEN", gone) + array("APPEND", stays+"2", "first") + array("EXEC") + array("APPEND", stays+"2", "second"))
	scripted.SendRaw(array("EVAL", "return redis.call('APPEND', KEYS[2], 'first')", "2", gone, stays+"3") + array("APPEND", stays+"3", "second"))
	testkit.Eventually(t, "they have been tried several times", func() bool { return f.redirected() > 12 })

	migration.Finish()
	plain.ExpectReplies(ok, integer(11))
	transacting.ExpectReplies(ok, queued, queued, "*2\r\n"+integer(0)+integer(5), integer(11))
	scripted.ExpectReplies(integer(5), integer(11))
	plain.Expect(array("firstsecond", "firstsecond", "firstsecond"), "MGET", stays+"1", stays+"2", stays+"3")
}

func forgedRedirectsAreNotFollowed(_ *testing.T, f clustered) {
	const script = "redis.call('INCR', KEYS[1]) return redis.error_reply(ARGV[1])"
	c, key := f.dial(), f.tagAt(f.nodes[0], "forged")
	slot := f.nodes[0].Conn.Do("CLUSTER", "KEYSLOT", key).String()
	runs := 0
	forge := func() {
		for _, text := range []string{
			"MOVED " + slot + " " + f.nodes[0].Addr, "ASK " + slot + " " + f.nodes[1].Addr, "TRYAGAIN Multiple keys request during rehashing of slot",
		} {
			runs++
			c.SendRaw(array("EVAL", script, "1", key, text) + array("GET", key))
			c.ExpectReplies("-"+text+"\r\n", bulk(strconv.Itoa(runs)))
		}
	}
	forge()
	migration := f.cluster.BeginMigration(key, f.nodes[0], f.nodes[1])
	migration.Move(key)
	forge() // Now a true refusal comes first.
	migration.Finish()
}

func scanMissesNoMigratingKey(t *testing.T, f clustered) {
	for _, finishes := range []bool{false, true} {
		// The keys leave the last node to be scanned for the first, once that is done.
		c, shards := f.dial(), f.server.Shards(poolName)
		nodeOf := func(s conf.Shard) *testkit.ClusterNode {
			return f.nodes[slices.IndexFunc(f.nodes, func(n *testkit.ClusterNode) bool { return n.Addr == s.Primary.Addr })]
		}
		first, last := nodeOf(shards[0]), nodeOf(shards[2])
		c.Expect(ok, "FLUSHALL")
		fill(c, f.tagAt(nodeOf(shards[1]), "middle"), 100)
		tag := f.tagAt(last, "scanned")
		moving := fill(c, tag, 5)
		migration := f.cluster.BeginMigration(tag, last, first)
		found := scanAll(t, c, func(step int) {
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
		f.awaitOwner(tag, first)
	}
}

func waitersFollowTheirKeys(t *testing.T, f clustered) {
	early, late, c, tag := f.dial(), f.dial(), f.dial(), f.tagAt(f.nodes[1], "wait")
	early.Send("BLPOP", tag+"early", "0")
	testkit.Eventually(t, "the first key is tracked", func() bool { return infoField(f.nodes[1].Conn, "stats", "tracking_total_keys") != "0" })
	migration := f.cluster.BeginMigration(tag, f.nodes[1], f.nodes[2])
	before := f.redirected()
	late.Send("BLPOP", tag+"late", "0")
	testkit.Eventually(t, "the second has looked twice", func() bool { return f.redirected() >= before+3 })
	c.Expect(integer(1), "RPUSH", tag+"late", "x")
	late.ExpectReplies(array(tag+"late", "x"))
	migration.Finish()
	c.Expect(integer(1), "RPUSH", tag+"early", "y")
	early.ExpectReplies(array(tag+"early", "y"))
}

func clusterMessagesArriveOnce(t *testing.T, f clustered) {
	subscriber, sharded, c := f.dial(), f.dial(), f.dial()
	c.Expect(ok, "CONFIG", "SET", "notify-keyspace-events", "E$")
	defer c.Expect(ok, "CONFIG", "SET", "notify-keyspace-events", "")
	subscriber.Do("SUBSCRIBE", "news")
	subscriber.Do("SUBSCRIBE", "__keyevent@0__:set")
	for i, node := range f.nodes {
		key := f.tagAt(node, "k")
		c.Expect(integer(1), "PUBLISH", "news", "through the proxy")
		subscriber.ExpectReplies(array("message", "news", "through the proxy"))
		node.Conn.Do("PUBLISH", "news", fmt.Sprint("on node ", i))
		subscriber.ExpectReplies(array("message", "news", fmt.Sprint("on node ", i)))
		c.Expect(ok, "SET", key, "v")
		subscriber.ExpectReplies(array("message", "__keyevent@0__:set", key))
	}
	c.ExpectError(words("PUBLISH __keyevent@0__:set k"), "once from every node")

	channel := f.tagAt(f.nodes[2], "channel")
	sharded.Do("SSUBSCRIBE", channel)
	c.Expect(integer(1), "SPUBLISH", channel, "before")
	f.cluster.BeginMigration(channel, f.nodes[2], f.nodes[0]).Finish()
	testkit.Eventually(t, "the subscription has moved", func() bool { return f.nodes[0].Conn.Do("PUBSUB", "SHARDNUMSUB", channel).Elements[1].Int == 1 })
	c.Expect(integer(1), "SPUBLISH", channel, "after")
	sharded.ExpectReplies(array("smessage", channel, "before"), array("smessage", channel, "after"))
	subscriber.Expect("*3\r\n"+bulk("unsubscribe")+bulk("news")+integer(1), "UNSUBSCRIBE", "news")
	for _, shard := range f.stats().Shards {
		if shard.LinkErrors > 0 {
			t.Errorf("a link to %s broke", shard.Name)
		}
	}
}

func cachesFollowAMigration(t *testing.T, f clustered) {
	f.fixture = overCluster(t, f.nodes[0].Addr, withConfig(func(p *conf.Pool) { p.HotKeys.Mode = hotkey.Cache }))
	c, tracking, key := f.dial(), f.dialRESP3(), f.tagAt(f.nodes[2], "cached")
	neighbour := f.tagAt(f.nodes[2], "neighbour")
	tracking.Expect(ok, "CLIENT", "TRACKING", "ON", "OPTIN")
	tracking.Expect(ok, "CLIENT", "CACHING", "YES")
	tracking.Do("MGET", key, neighbour)
	c.Expect(ok, "SET", neighbour, "v")
	tracking.ExpectReplies(invalidation(neighbour))
	c.Expect(ok, "SET", key, "old")
	tracking.ExpectReplies(invalidation(key))

	f.pin(key)
	f.awaitRelief(c, bulk("old"), "GET", key)
	migration := f.cluster.BeginMigration(key, f.nodes[2], f.nodes[1])
	migration.Move(key)
	c.Expect(ok, "SET", key, "new")
	c.Expect(bulk("new"), "GET", key)
	tracking.Expect(bulk("new"), "GET", key)
	tracking.ExpectReplies(">2\r\n" + bulk("invalidate") + "_\r\n")
	migration.Finish()
	f.awaitRelief(c, bulk("new"), "GET", key)
}
