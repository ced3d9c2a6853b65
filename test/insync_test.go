package test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/pflag"
	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/conf"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

func (k *keyway) expectMetrics(lines ...string) {
	k.t.Helper()
	_, metrics := k.get("/metrics")
	expectIn(k.t, metrics, lines...)
}

// takeLocks returns how many of 500 locks it was granted.
func takeLocks(t *testing.T, c *testkit.Conn) (granted int) {
	const locks = 500
	for lock := range locks {
		c.Send("SET", fmt.Sprint("lock:", lock), "held", "NX")
	}
	for range locks {
		reply := c.Receive()
		if must(t, reply.Err()); string(reply.Raw) == ok {
			granted++
		}
	}
	return granted
}

// startBehindRelay has a primary that its replicas and the proxy reach through a relay.
func startBehindRelay(t *testing.T, primary *testkit.Redis, replicas ...string) (*keyway, *testkit.Relay) {
	relay := testkit.NewRelay(t, primary.Addr)
	k := startKeyway(t, "shards: ["+replicated(append([]string{relay.Addr}, replicas...)...)+"]")
	k.awaitReplicas()
	return k, relay
}

func TestNoLockIsGrantedTwiceAfterAFailoverWithAStalledReplica(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, favourite, other := start(t), start(t, "--replica-priority", "1"), start(t)
		k, relay := startBehindRelay(t, primary, favourite.Addr, other.Addr)
		favourite.Signal(syscall.SIGSTOP)
		expectEqual(t, takeLocks(t, k.dial()), 500)
		relay.Down()
		favourite.Signal(syscall.SIGCONT)
		k.awaitPrimary(other.Addr)
		expectEqual(t, takeLocks(t, k.dial()), 0)
	})
}

func TestAShardWithoutReplicasGoesOnAloneAndWaitsForItsPrimary(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, replica := start(t), start(t)
		k, relay := startBehindRelay(t, primary, replica.Addr)
		k.expectMetrics(`keyway_shard_replicas_in_sync{pool="main",shard="a"} 1`)
		replica.Signal(syscall.SIGSTOP)
		expectEqual(t, takeLocks(t, k.dial()), 500)
		expectIn(t, k.operate("status"), "shard a runs alone", "alone  "+relay.Addr, "replica "+replica.Addr)
		k.expectMetrics(`keyway_shard_replicas_in_sync{pool="main",shard="a"} 0`)

		relay.Down()
		replica.Signal(syscall.SIGCONT)
		k.awaitLog("no replica is in sync, so each may lack acknowledged writes")
		k.refuse([]string{"failover", "promote", "a"}, replica.Addr+" would be the primary", "it is not in sync")
		relay.Up()
		if shard := k.awaitReplicas(); shard.Alone || shard.Address != relay.Addr {
			t.Fatalf("the shard is %+v", shard)
		}
		primary.Kill()
		relay.Down()
		k.awaitPrimary(replica.Addr)
		expectEqual(t, takeLocks(t, k.dial()), 0)
	})
}

func TestAReplicaThatIsKilledOrRemovedFailsNoWrite(t *testing.T) {
	t.Parallel()
	primary, killed, removed := startStore(t), startStore(t), startStore(t)
	k := startReplicated(t, patientPool, primary, killed, removed)
	load := startLedger(t, k)
	killed.Restart(t)
	load.awaitProgress()
	k.awaitReplicas()
	killed.Kill()
	load.awaitProgress()
	k.operate("replica", "remove", "a", removed.Addr)
	load.awaitProgress()
	expectIn(t, load.settle(true).String(), " 0 in doubt, 0 refused")
}

func TestOneMemberTakesOverFromAPrimaryThatDiesWithAnother(t *testing.T) {
	t.Parallel()
	primary, lost, survivor := startStore(t), startStore(t, "--replica-priority", "1"), startStore(t)
	k := startReplicated(t, patientPool, primary, lost, survivor)
	load := startLedger(t, k)
	lost.Kill()
	primary.Kill()
	k.awaitPrimary(survivor.Addr)
	load.awaitProgress()
	load.settle(true)
}

func TestAReplicaThatHasRestartedIsNotPromotedAsAMember(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t, "--appendonly", "yes")
	k, relay := startBehindRelay(t, primary, replica.Addr)
	k.dial().Expect(ok, "SET", "k", "v")
	k.operate("failover", "freeze")
	relay.Down()
	replica.Restart(t)
	k.operate("failover", "thaw")
	k.awaitLog("is in sync, but it has restarted since")
}

func TestAProxyThatMissesAJoinIsFenced(t *testing.T) {
	f := startSplitFleet(t, "down_after: 1s, timeout: 2s")
	k, stale := f.proxies[0], f.proxies[2].dial()
	f.replica.Kill()
	stale.Expect(ok, "SET", "k", "alone")
	f.toEtcd.Stall()
	f.replica.Restart(t)
	k.awaitReplicas()
	k.awaitLog("closed the links of proxies that have not confirmed")
	for _, prepare := range [][]string{{"PING"}, {"FUNCTION", "FLUSH"}} {
		testkit.Dial(t, f.primary.Addr).Do(prepare...)
		stale.ExpectError([]string{"SET", "k", "unprotected"}, "was not applied")
	}
	f.toEtcd.Resume()
	testkit.Eventually(t, "the proxy has caught up", func() bool { return stale.Do("SET", "k", "safe").Err() == nil })
	testkit.Dial(t, f.replica.Addr).Expect(bulk("safe"), "GET", "k")
}

func TestWithoutEtcdWritesFailUntilALostMemberIsBack(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	f := startFleet(t, 1, "shards: ["+replicated(primary.Addr, replica.Addr)+"]")
	k := f.proxies[0]
	k.awaitReplicas()
	f.etcd.Kill()
	c := k.dial()
	c.Expect(ok, "SET", "k", "before")
	replica.Signal(syscall.SIGSTOP)
	var failure error
	testkit.Eventually(t, "the signal has taken effect", func() bool {
		failure = c.Do("SET", "other", "v").Err()
		return failure != nil
	})
	expectIn(t, failure.Error(), "could not be taken out of the in-sync set", "may have been applied")
	c.Expect(bulk("before"), "GET", "k")
	replica.Signal(syscall.SIGCONT)
	c.Expect(ok, "SET", "k", "after")
}

func TestAReplicaThatCannotConfirmStaysOutOfTheSet(t *testing.T) {
	t.Parallel()
	primary, replica := startQuickRedis(t), startQuickRedis(t)
	testkit.Dial(t, replica.Addr).Expect(ok, "ACL", "SETUSER", "default", "-ssubscribe")
	k := startKeyway(t, "shards: ["+replicated(primary.Addr, replica.Addr)+"]")
	k.awaitLog("cannot join the in-sync set: SSUBSCRIBE: NOPERM")
	k.dial().Expect(ok, "SET", "k", "v")
	expectIn(t, k.operate("status"), "following, not in sync", "shard a runs alone")
	testkit.Dial(t, replica.Addr).Expect(ok, "ACL", "SETUSER", "default", "+ssubscribe")
	k.awaitReplicas()
}

func TestWriteAckPrimaryWaitsForNoReplica(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	k := startReplicated(t, patientPool+", write_ack: primary", primary, replica)
	replica.Signal(syscall.SIGSTOP)
	k.dial().Expect(ok, "SET", "k", "v")
	replica.Signal(syscall.SIGCONT)
	pool := k.pool()
	if _, metrics := k.get("/metrics"); pool.Shards[0].Alone || strings.Contains(metrics, "in_sync") ||
		slices.ContainsFunc(pool.Shards[0].Replicas, func(r roles.ReplicaStatus) bool { return r.InSync }) ||
		slices.ContainsFunc(pool.Events, func(e state.Event) bool { return e.Kind == state.Alone }) {
		t.Errorf("the pool keeps an in-sync set: %+v", pool)
	}
}

func TestAFleetKeepsNoSetUntilItsLastOldProxyHasGone(t *testing.T) {
	t.Parallel()
	primary, first, second := startStore(t), startStore(t, "--replica-priority", "1"), startStore(t)
	pool := patientPool + ", shards: [" + replicated(primary.Addr, first.Addr, second.Addr) + "]"
	f := startFleet(t, 0, pool)
	k, flags := newKeyway(t), pflag.NewFlagSet("keyway", pflag.ContinueOnError)
	path := k.write("keyway.yaml", "etcd: ['"+f.etcd.Addr+"']\npools: [{"+pool+"}]")
	conf.AddFlags(flags)
	must(t, flags.Set("config", path))
	config, err := conf.Load(flags)
	must(t, err)
	record, err := state.Seed(config.Pools[0])
	record.Version, record.Identity = 3, state.Identity{}
	stored, packErr := record.Pack()
	client, etcdErr := clientv3.NewFromURL(f.etcd.Addr)
	must(t, err, packErr, etcdErr)
	defer client.Close()
	// The old proxy votes for a failover, but leaves it to the others.
	const oldProxy = "/keyway/main/members/old"
	old := fmt.Sprintf(`{"id": "old", "down": [{"name": "a", "address": %q}, {"name": "a", "address": %q}]}`, primary.Addr, first.Addr)
	ctx := patiently(t)
	must(t, errorOf(client.Put(ctx, "/keyway/main/record", string(stored))), errorOf(client.Put(ctx, oldProxy, old)))
	k.start("--config", path)
	k.awaitReplicas()
	setOnAll(k.dial(), 2, "v")
	primary.Kill()
	k.awaitPrimary(first.Addr)
	if now := k.record(); now.Version != 3 || now.Groups["a"].Promotion > 0 || len(now.Groups["a"].Awaited()) > 0 {
		t.Errorf("beside an old proxy, the record has version %d and the group %+v", now.Version, now.Groups["a"])
	}
	must(t, errorOf(client.Delete(ctx, oldProxy)))
	testkit.Eventually(t, "the other replica is in sync", func() bool { return k.pool().Shards[0].Replicas[1].InSync })
}
