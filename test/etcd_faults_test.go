package test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/internal/testkit"
)

// fillEtcd rewrites one key until its history exceeds the quota. relieve takes the manual's steps.
func fillEtcd(t *testing.T, etcd *testkit.Etcd) (relieve func()) {
	client, ctx := etcd.Client(t), t.Context()
	testkit.Eventually(t, "etcd is over its quota", func() bool {
		return errors.Is(errorOf(client.Put(ctx, "ballast", strings.Repeat("x", 200<<10))), rpctypes.ErrNoSpace)
	})
	return func() {
		status, err := client.Status(ctx, etcd.Addr)
		must(t, err)
		must(t, errorOf(client.Compact(ctx, status.Header.Revision, clientv3.WithCompactPhysical())),
			errorOf(client.Defragment(ctx, etcd.Addr)), errorOf(client.AlarmDisarm(ctx, &clientv3.AlarmMember{})))
	}
}

func TestProxiesStartAndReportAnEtcdOverItsQuotaAndRecoverWithIt(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	pool := fmt.Sprintf("%s, shards: [{name: a, primary: %q}]", patientPool, primary.Addr)
	f := &fleet{t: t, etcd: testkit.StartEtcd(t, "http", "--quota-backend-bytes", "2000000")}
	f.join(f.etcd.Addr, pool)
	f.join(f.etcd.Addr, pool)
	running, restarted, fresh := f.proxies[0], f.proxies[1], newKeyway(t)
	keys := fill(running.dial(), 100)
	restarted.Kill()
	running.operate("shard", "add", "b", startStore(t).Addr)
	relieve := fillEtcd(t, f.etcd)

	config := fresh.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\npools: [{%s, shards: [%s]}]", f.etcd.Addr, patientPool, replicated(primary.Addr, replica.Addr)))
	restarted.start("--config", config)
	fresh.start("--config", config)
	all := []*keyway{running, restarted, fresh}
	for _, k := range all {
		expectFilled(k.dial(), keys)
		k.awaitLog("etcd is over its quota")
		expectIn(t, k.operate("status"), "changes wait: etcd is over its quota", "compact")
		_, metrics := k.get("/metrics")
		expectIn(t, metrics, `keyway_state_store_up{pool="main"} 0`)
	}
	running.refuse([]string{"hotkeys", "mode", "cache"}, "etcd is over its quota")
	unknown := newKeyway(t)
	expectRefusal(t, unknown.serveCommand("--config", unknown.write("keyway.yaml",
		fmt.Sprintf("etcd: [%q]\npools: [{name: other, %s}]", f.etcd.Addr, shardList("a", startStore(t).Addr)))), "etcd is over its quota")

	relieve()
	for _, k := range all {
		testkit.Eventually(t, "the fleet is whole, with the config's new replica", func() bool {
			pool := k.pool()
			return pool.Outage == "" && len(pool.Proxies) == len(all) && len(pool.Shards[0].Replicas) == 1
		})
	}
	expectIn(t, fresh.operate("shard", "remove", "b"), "done")
	restarted.expectOnly(keys)
}

func TestAFleetKeepsItsLeasesAndFailsOverWithoutOneMemberOfEtcd(t *testing.T) {
	t.Parallel()
	const follower, leader = 0, 2
	isolate := (*testkit.EtcdCluster).Isolate
	for name, c := range map[string]struct {
		victim int
		fault  func(*testkit.EtcdCluster, *testkit.Etcd)
	}{
		"a follower cut off": {follower, isolate},
		"the leader cut off": {leader, isolate},
		"a follower frozen":  {follower, func(_ *testkit.EtcdCluster, member *testkit.Etcd) { member.Signal(syscall.SIGSTOP) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster, primary, replica := testkit.StartEtcdCluster(t), startStore(t), startQuickRedis(t)
			members := cluster.LeaderLast(t)
			victim, others := members[c.victim], slices.Delete(slices.Clone(members), c.victim, c.victim+1)
			proxies := []*keyway{newKeyway(t), newKeyway(t)}
			for _, k := range proxies {
				k.start("--config", k.write("keyway.yaml", fmt.Sprintf("etcd: [%q, %q, %q]\npools: [{%s, shards: [%s]}]",
					victim.Addr, others[1].Addr, others[0].Addr, patientPool, replicated(primary.Addr, replica.Addr))))
			}
			proxies[0].awaitReplicas()
			setOnAll(proxies[0].dial(), 1, "v")
			witness := others[1].Client(t)
			before := memberLeases(t, witness)

			c.fault(cluster, victim)
			primary.Kill()
			for _, k := range proxies {
				k.awaitPrimary(replica.Addr)
				k.dial().Expect(bulk("v"), "GET", "k")
			}
			outlastALease(t, witness)
			if after := memberLeases(t, witness); len(before) != len(proxies) || !slices.Equal(after, before) {
				t.Errorf("the proxies' leases went from %x to %x", before, after)
			}
		})
	}
}

func memberLeases(t *testing.T, etcd *clientv3.Client) (leases []int64) {
	reply, err := etcd.Get(patiently(t), "/keyway/main/members/", clientv3.WithPrefix())
	must(t, err)
	for _, member := range reply.Kvs {
		leases = append(leases, member.Lease)
	}
	return leases
}

// outlastALease returns once a lease like a proxy's, which nobody renews, has run out.
func outlastALease(t *testing.T, etcd *clientv3.Client) {
	ctx := patiently(t)
	lease, err := etcd.Grant(ctx, 2)
	must(t, err)
	must(t, errorOf(etcd.Put(ctx, "unrenewed", "", clientv3.WithLease(lease.ID))))
	testkit.Eventually(t, "the lease runs out", func() bool {
		reply, err := etcd.Get(ctx, "unrenewed")
		return err == nil && len(reply.Kvs) == 0
	})
}
