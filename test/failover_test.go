package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func TestClientsCarryOnAfterAFailoverAndThePrimaryReturnsAsAReplica(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, never, plain, best := start(t), start(t, "--replica-priority", "0"), start(t), start(t, "--replica-priority", "5")
		k := startReplicated(t, patientPool, primary, never, plain, best)
		c, subscriber, blocked := k.dial(), k.dial(), k.dial()
		script := c.Do("SCRIPT", "LOAD", "return redis.call('GET', KEYS[1])").String()
		k.operate("hotkeys", "pin", "k")
		setOnAll(c, 3, "before")
		c.Expect(bulk("before"), "GET", "k")
		subscriber.Do("SUBSCRIBE", "+switch-master")
		subscriber.Do("SUBSCRIBE", "news")

		primary.Kill()
		blocked.Send("BLPOP", "queue", "0")
		c.Expect(bulk("before"), "GET", "k")
		subscriber.ExpectReplies(string(resp.AppendCommand(nil, "message", "+switch-master", strings.ReplaceAll("a "+primary.Addr+" "+best.Addr, ":", " "))))
		setOnAll(c, 2, "after")
		c.Expect(bulk("after"), "GET", "k")
		c.Expect(bulk("after"), "EVALSHA", script, "1", "k")
		c.Expect(":1\r\n", "RPUSH", "queue", "job")
		blocked.ExpectReplies(string(resp.AppendCommand(nil, "queue", "job")))
		testkit.Eventually(t, "the subscription is back", func() bool { return c.Do("PUBLISH", "news", "x").Int == 1 })
		if copies := infoOf(t, best)["sync_full"]; copies != "0" {
			t.Errorf("the other replicas took %s full copies", copies)
		}

		primary.Restart(t)
		k.awaitReplicas()
		testkit.Dial(t, primary.Addr).Expect(bulk("after"), "GET", "k")
		expectIn(t, k.operate("status"), "failover  "+primary.Addr+"  "+best.Addr+"  the primary does not answer")
		_, metrics := k.get("/metrics")
		expectIn(t, metrics, `keyway_primary_changes_total{kind="failover",pool="main"} 1`, `keyway_shard_replicas_attached{pool="main",shard="a"} 3`)
		k.awaitLog("the shard has a new primary")
	})
}

// Failover is frozen during the restart, so that the proxy finds a server which answers.
func TestAPrimaryThatRestartedEmptyIsFailedOverAndNotFollowed(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, replica := start(t), start(t)
		if strings.HasSuffix(t.Name(), "redis") { // As it is by default, but for the length.
			primary.Args = append(primary.Args, "--repl-diskless-sync-delay", "60")
		}
		k := startReplicated(t, patientPool, primary, replica)
		c := k.dial()
		setOnAll(c, 1, "v")
		k.operate("failover", "freeze")
		primary.Restart(t)
		c.Send("GET", "k")
		k.awaitLog("the primary has restarted, and failover is frozen")
		testkit.Eventually(t, "the replica is kept from copying it", func() bool { return infoOf(t, replica)["master_port"] == "0" })
		k.operate("failover", "thaw")
		c.ExpectReplies(bulk("v"))
		if events := k.pool().Events; len(events) != 1 || events[0].To != replica.Addr || events[0].Reason != "the primary has restarted" {
			t.Errorf("the events are %+v", events)
		}
		k.awaitReplicas()
	})
}

// Each obstacle keeps the failover from detaching the replica for longer than the primary delays a copy.
func TestNoReplicaCopiesARestartedPrimaryWhileItsFailoverIsHeldUp(t *testing.T) {
	t.Parallel()
	for name, obstruct := range map[string]func(*testing.T, *fleet, *testkit.Redis) (lift func()){
		"by a stalled replica": func(_ *testing.T, _ *fleet, other *testkit.Redis) func() {
			other.Signal(syscall.SIGSTOP)
			return func() { other.Signal(syscall.SIGCONT) }
		},
		"by etcd": func(t *testing.T, f *fleet, other *testkit.Redis) func() {
			f.etcd.Kill()
			other.Kill()
			return func() { f.etcd.Start(t) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			overBothServers(t, func(t *testing.T, start serverKind) {
				primary, replica, other := start(t), start(t), start(t)
				if strings.HasSuffix(t.Name(), "redis") {
					primary.Args = append(primary.Args, "--repl-diskless-sync-delay", "5") // It is the default.
				}
				f := startFleet(t, 1, "down_after: 10s, timeout: 30s, shards: ["+replicated(primary.Addr, replica.Addr, other.Addr)+"]")
				k := f.proxies[0]
				k.awaitReplicas()
				setOnAll(k.dial(), 2, "saved")
				doOn(t, primary, "SAVE")
				setOnAll(k.dial(), 2, "newer")
				lift := obstruct(t, f, other)
				primary.Restart(t)
				testkit.Eventually(t, "the copy is overdue", func() bool { return resp.Info(infoOf(t, primary)).Number("uptime_in_seconds") > 8 })
				testkit.Dial(t, replica.Addr).Expect(bulk("newer"), "GET", "k")
				lift()
				testkit.Eventually(t, "the shard fails over", func() bool { return k.locateKey("k").Address != primary.Addr })
				k.dial().Expect(bulk("newer"), "GET", "k")
			})
		})
	}
}

func TestAShardWhoseServersAllRestartWithTheirDataServesAgain(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		durable := []string{"--appendonly", "yes", "--appendfsync", "always"}
		primary, replica := start(t, durable...), start(t, durable...)
		k := startReplicated(t, patientPool, primary, replica)
		setOnAll(k.dial(), 1, "v")
		testkit.Eventually(t, "the replica has a log again", func() bool { // After a full sync, Redis has none until it has rewritten it.
			info := infoOf(t, replica)
			return info["aof_rewrite_in_progress"] == "0" && info["aof_rewrite_scheduled"] == "0"
		})
		replica.Kill()
		primary.Restart(t)
		k.dial().Expect(bulk("v"), "GET", "k")
		replica.Restart(t)
		// A log does not say which history it is of, so the replica's data is saved before it follows again.
		shard, events := k.awaitReplicas(), k.pool().Events
		if shard.Address != primary.Addr || len(events) != 2 || events[0].Kind != state.Restart || events[1].Kind != state.Saved {
			t.Errorf("the primary is %s after %+v", shard.Address, events)
		}
	})
}

func TestAFrozenFailoverWaitsForTheOperator(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	k := startReplicated(t, patientPool, primary, replica)
	setOnAll(k.dial(), 1, "v")
	expectIn(t, k.operate("failover", "freeze"), "frozen")
	primary.Kill()
	k.awaitLog("failover is frozen")
	k.refuse([]string{"status"}, "shard a cannot fail over: failover is frozen")
	_, metrics := k.get("/metrics")
	expectIn(t, metrics, `keyway_failover_frozen{pool="main"} 1`, `keyway_shard_primary_down{pool="main",shard="a"} 1`)
	if role := infoOf(t, replica)["role"]; role != "slave" {
		t.Errorf("the replica has become a %s", role)
	}
	k.operate("failover", "thaw")
	k.dial().Expect(bulk("v"), "GET", "k")
}

func TestWriteAckFailsOverOnlyIfEveryReplicaCanBeAsked(t *testing.T) {
	t.Parallel()
	primary, behind, ahead := startStore(t), startStore(t, "--replica-priority", "1"), startStore(t)
	relay := testkit.NewRelay(t, behind.Addr) // While it is down, nobody can point that replica back.
	k := startKeyway(t, patientPool+", write_ack: replica, shards: ["+replicated(primary.Addr, relay.Addr, ahead.Addr)+"]")
	k.awaitReplicas()
	relay.Down()
	testkit.Dial(t, behind.Addr).Expect(ok, "REPLICAOF", "127.0.0.1", "0")
	k.dial().Expect(ok, "SET", "k", "confirmed")
	ahead.Signal(syscall.SIGSTOP)
	primary.Kill()
	k.awaitLog("may be the only one with a confirmed write")
	relay.Up()
	k.refuse([]string{"failover", "promote", "a"}, relay.Addr+" would be the primary", ahead.Addr+" does not answer", "--force")
	ahead.Signal(syscall.SIGCONT)
	k.dial().Expect(bulk("confirmed"), "GET", "k")
}

func TestAWriteThatChangesNothingWaitsForTheOneThatItRestsOn(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, replica := start(t), start(t)
		k := startReplicated(t, "down_after: 2s, timeout: 1s, write_ack: replica", primary, replica)
		direct := testkit.Dial(t, primary.Addr)
		direct.Do("PUBLISH", "sync", "")
		direct.Expect(":1\r\n", "WAIT", "1", "0")
		replica.Signal(syscall.SIGSTOP)
		testkit.Eventually(t, "the replica has stopped", func() bool {
			direct.Do("PUBLISH", "sync", "")
			return direct.Do("WAIT", "1", "100").Int == 0
		})
		direct.Expect(":1\r\n", "SADD", "s", "m")
		k.dial().ExpectError([]string{"SADD", "s", "m"}, "no replica has confirmed")
	})
}

func TestProxiesThatDoNotShareTheirStateRefuseToPromote(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	k := startReplicated(t, patientPool, primary, replica)
	other := startKeyway(t, patientPool+", shards: ["+replicated(primary.Addr, replica.Addr)+"]")
	for _, proxy := range []*keyway{k, other} {
		testkit.Eventually(t, "each notices the other", func() bool { return strings.Contains(proxy.pool().Shards[0].NoFailover, "another keyway") })
	}
	primary.Kill()
	k.awaitLog("another keyway is connected")
	other.awaitLog("another keyway is connected")
	other.Kill()
	k.awaitPrimary(replica.Addr)
}

func TestAPromotionIsForcedOnEveryProxyWithoutEtcdAndOutlastsItsReturn(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	f := startFleet(t, 2, patientPool+", shards: ["+replicated(primary.Addr, replica.Addr)+"]")
	k, peer := f.proxies[0], f.proxies[1]
	k.awaitReplicas()
	setOnAll(k.dial(), 1, "v")
	f.etcd.Kill()
	primary.Kill()
	for _, proxy := range f.proxies {
		proxy.awaitLog("changes wait for etcd")
	}
	k.refuse([]string{"failover", "promote", "a"}, replica.Addr+" would be", "lacks 0 bytes", "without etcd", "nothing has changed")
	expectIn(t, k.operate("failover", "promote", "a", "--force"), replica.Addr+" is the primary", "told: "+peer.adminAddr)
	peer.dial().Expect(":2\r\n", "APPEND", "k", "w")
	k.dial().Expect(bulk("vw"), "GET", "k")

	primary.Restart(t)
	f.etcd.Start(t)
	k.awaitReplicas()
	late := newKeyway(t)
	late.start("--config", k.dir+"/keyway.yaml")
	late.dial().Expect(bulk("vw"), "GET", "k")
	if events := late.pool().Events; len(events) != 1 || events[0].Kind != state.Forced {
		t.Errorf("etcd has the events %+v", events)
	}
}

// splitFleet is three proxies whose ways to a shard's primary, and the last one's to etcd, can be cut one by one.
type splitFleet struct {
	*fleet
	primary, replica  *testkit.Redis
	toPrimary, toEtcd *testkit.Relay
}

func startSplitFleet(t *testing.T, pool string) splitFleet {
	t.Parallel()
	f := splitFleet{primary: startStore(t), replica: startStore(t)}
	f.toPrimary = testkit.NewRelay(t, f.primary.Addr)
	pool += ", shards: [" + replicated(f.toPrimary.Addr, f.replica.Addr) + "]"
	f.fleet = startFleet(t, 2, pool)
	f.toEtcd = testkit.NewRelay(t, f.etcd.Addr)
	f.join(f.toEtcd.Addr, pool)
	f.proxies[0].awaitReplicas()
	return f
}

// blind keeps a proxy's connections from the primary, by the name that it gives them.
func (f splitFleet) blind(proxy int) {
	f.toPrimary.Shun("keyway:" + f.proxies[2].pool().Proxies[proxy].ID)
	f.proxies[proxy].awaitLog("the primary does not answer")
}

func TestAProxyThatAloneLosesSightOfThePrimaryCausesNoFailover(t *testing.T) {
	f := startSplitFleet(t, "down_after: 1s, timeout: 2s")
	f.blind(0) // The controller, which would act first.
	f.proxies[0].dial().ExpectError([]string{"SET", "k", "v"}, "was not applied")
	f.proxies[1].dial().Expect(ok, "SET", "k", "v")
	if events, role := f.proxies[1].pool().Events, infoOf(t, f.replica)["role"]; len(events) > 0 || role != "slave" {
		t.Fatalf("the replica is a %s after %+v", role, events)
	}
	f.replica.Restart(t)
	f.proxies[1].awaitReplicas() // Another proxy repoints the replicas in the controller's place.
	f.blind(1)
	f.proxies[2].awaitPrimary(f.replica.Addr)
}

func TestAProxyThatMissesTheFailoverHasNoWriteConfirmedByTheOldPrimary(t *testing.T) {
	f := startSplitFleet(t, "down_after: 1s, timeout: 1s, write_ack: replica")
	stale := f.proxies[2].dial()
	stale.Expect(ok, "SET", "k", "before")
	f.blind(0)
	f.toEtcd.Stall()
	f.toPrimary.Shun("keyway-task:")
	f.blind(1)
	f.proxies[0].awaitPrimary(f.replica.Addr)
	stale.ExpectError([]string{"SET", "k", "lost"}, "may have been applied")
	testkit.Dial(t, f.primary.Addr).Expect(bulk("lost"), "GET", "k")

	f.toPrimary.Welcome()
	f.proxies[0].awaitReplicas()
	stale.ExpectError([]string{"SET", "k", "fenced"}, "has become a replica", "was not applied")
	f.toEtcd.Resume()
	f.proxies[2].awaitPrimary(f.replica.Addr)
	stale.Expect(bulk("before"), "GET", "k")
}

func TestAPoolFollowsItsSentinelsThroughAFailoverAndAMove(t *testing.T) {
	t.Parallel()
	primary, replica, added := startQuickRedis(t), startQuickRedis(t), startQuickRedis(t)
	testkit.Dial(t, replica.Addr).Expect(ok, "REPLICAOF", "127.0.0.1", portOf(primary.Addr))
	testkit.Eventually(t, "the replica has its copy", func() bool { return infoOf(t, replica)["master_link_status"] == "up" })
	sentinel := testkit.StartSentinel(t, map[string]string{"a": primary.Addr, "b": added.Addr})
	pool := fmt.Sprintf("timeout: 30s, sentinels: ['%s', '%s']", testkit.FreeAddress(t), sentinel.Addr)
	k := newKeyway(t)
	expectRefusal(t, k.serveCommand(append(k.poolFlags(pool+", shards: [{name: z}]"), "--data-dir", t.TempDir())...), `no Sentinel monitors a primary named "z"`)
	k.start(k.poolFlags(pool + ", shards: [{name: a}]")...)
	testkit.Eventually(t, "the Sentinel has found the replica", func() bool { return len(k.pool().Shards[0].Replicas) == 1 })
	k.refuse([]string{"switchover", "a"}, "SENTINEL FAILOVER")

	direct := startKeyway(t, patientPool+", shards: ["+replicated(primary.Addr, replica.Addr)+"]")
	testkit.Eventually(t, "a pool that does not list the Sentinel keeps off", func() bool {
		return strings.Contains(direct.pool().Shards[0].NoFailover, "a Sentinel at")
	})
	direct.Kill()

	keys := fill(k.dial(), 500)
	setOnAll(k.dial(), 1, "v")
	load := startLedger(t, k)
	primary.Kill()
	k.awaitPrimary(replica.Addr)
	load.awaitProgress()
	k.operate("shard", "add", "b")
	load.awaitProgress()
	t.Log(load.settle(false))
	c := k.dial()
	for _, key := range keys {
		c.Expect(bulk(padded(key)), "GET", key)
	}
	if keysOn(t, added.Addr) == 0 {
		t.Error("the added shard has no keys")
	}
}
