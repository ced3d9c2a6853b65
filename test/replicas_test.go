package test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/control"
	"keyway/internal/control/admin"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

// patientPool keeps a busy machine from causing a failover, or an error, that a test has not asked for.
const patientPool = "down_after: 2s, timeout: 30s"

// replicated is the setting for a shard, a, on these addresses, the primary first.
func replicated(addresses ...string) string {
	return fmt.Sprintf("{name: a, primary: '%s', replicas: ['%s']}", addresses[0], strings.Join(addresses[1:], "', '"))
}

// startReplicated serves one shard, a, from servers that have not been told about each other.
func startReplicated(t *testing.T, pool string, servers ...*testkit.Redis) *keyway {
	var addresses []string
	for _, server := range servers {
		addresses = append(addresses, server.Addr)
	}
	k := startKeyway(t, pool+", shards: ["+replicated(addresses...)+"]")
	k.awaitReplicas()
	return k
}

// refuseUnlessWhole passes a shard that could lose any one of its servers.
func refuseUnlessWhole(shard admin.ShardStatus) error {
	if !shard.Up || shard.NoFailover != "" || slices.ContainsFunc(shard.Replicas, func(replica roles.ReplicaStatus) bool {
		return replica.Problem != "" || replica.State != state.Attached || replica.OutOfSync
	}) {
		return fmt.Errorf("the shard is %+v", shard)
	}
	return nil
}

// awaitReplicas returns the first shard once every shard could lose its primary.
func (k *keyway) awaitReplicas() admin.ShardStatus {
	k.t.Helper()
	var shards []admin.ShardStatus
	testkit.Eventually(k.t, "every replica follows", func() bool {
		shards = k.pool().Shards
		return !slices.ContainsFunc(shards, func(shard admin.ShardStatus) bool { return refuseUnlessWhole(shard) != nil })
	})
	return shards[0]
}

func (k *keyway) awaitPrimary(address string) {
	k.t.Helper()
	testkit.Eventually(k.t, address+" is the primary", func() bool { return k.locate().Address == address })
}

// locate finds the shard of the key "k" without waiting for any server, as status does.
func (k *keyway) locate() control.Location { return k.locateKey("k") }

func (k *keyway) locateKey(key string) control.Location {
	k.t.Helper()
	location, err := k.admin().Locate(k.t.Context(), "", key)
	if err != nil {
		k.t.Fatal(err)
	}
	return location
}

// setOnAll writes the key "k", and waits until this many replicas have it.
func setOnAll(c *testkit.Conn, replicas int, value string) {
	c.Expect(ok, "SET", "k", value)
	c.Expect(fmt.Sprintf(":%d\r\n", replicas), "WAIT", fmt.Sprint(replicas), "0")
}

func TestASwitchoverLosesNoWriteAndShowsNoError(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		first, second, spare, lone := start(t), start(t), start(t), start(t)
		shards := fmt.Sprintf("shards: [%s, {name: b, primary: '%s'}]", replicated(first.Addr, second.Addr), lone.Addr)
		f := startFleet(t, 2, strings.Join([]string{trafficPool, patientPool, shards}, ", "))
		k := f.proxies[1]
		k.awaitReplicas()
		tr := startTraffic(t, f.proxies...)
		tr.run(10, func(c caller) (err error) {
			for err == nil && tr.goesOn() {
				_, err = c.anyLink().TryDo("PUBLISH", c.anyKey("news"), "x")
			}
			return err
		})
		for i, candidate := range []string{second.Addr, first.Addr, second.Addr} {
			expectIn(t, f.proxies[i%2].operate("switchover", "a"), "done", "the primary is "+candidate)
			k.awaitReplicas()
			tr.awaitProgress()
		}
		expectIn(t, k.operate("switchover", "b", "--to", spare.Addr), "the primary is "+spare.Addr, "keyway replica remove b "+lone.Addr)
		expectIn(t, k.operate("replica", "remove", "b", lone.Addr), "no longer follows")
		lone.Kill()
		tr.finish()
		if pool := k.pool(); len(pool.Events) != 4 || pool.Shards[1].Address != spare.Addr || len(pool.Shards[1].Replicas) > 0 {
			t.Errorf("the pool has become %+v", pool)
		}
	})
}

func TestReplicasAreAddedAndRemovedButNeverErasedUnasked(t *testing.T) {
	t.Parallel()
	password := []string{"--requirepass", "pw"}
	primary, occupied, spare := startQuickRedis(t, password...), startQuickRedis(t, password...), startQuickRedis(t, password...)
	theirs := testkit.Dial(t, occupied.Addr)
	theirs.Do("AUTH", "pw")
	theirs.Expect(ok, "SET", "theirs", "v")
	setting := patientPool + ", shard_password: pw, shards: [" + replicated(primary.Addr, occupied.Addr) + "]"
	k := startKeyway(t, setting)
	k.dial().Expect(ok, "SET", "k", "v")
	expectIn(t, k.operate("status"), "data of its own", "cannot fail over")
	k.refuse([]string{"switchover", "a"}, "no replica follows")
	k.refuse([]string{"switchover", "a", "--to", occupied.Addr}, "data of its own")
	k.operate("replica", "remove", "a", occupied.Addr)
	k.refuse([]string{"replica", "add", "a", occupied.Addr}, "data of its own")
	k.refuse([]string{"replica", "add", "a", "localhost:" + portOf(primary.Addr)}, "the same server")
	k.refuse([]string{"replica", "add", "a", testkit.FreeAddress(t)}, "unreachable")
	k.refuse([]string{"replica", "add", "z", spare.Addr}, `no shard "z"`)
	k.refuse([]string{"switchover", "a", "--to", "/a.sock"}, "TCP")
	k.refuse([]string{"failover", "promote", "a"}, "no replica")
	theirs.Expect(bulk("v"), "GET", "theirs")

	k.operate("replica", "add", "a", spare.Addr)
	k.refuse([]string{"failover", "promote", "a", "--force"}, "is sound", "keyway switchover")
	k.operate("switchover", "a")
	k.awaitReplicas()
	k.Kill()
	k.start(k.poolFlags(setting)...)
	if shard := k.awaitReplicas(); shard.Address != spare.Addr || len(shard.Replicas) != 1 || shard.Replicas[0].Address != primary.Addr {
		t.Errorf("after a restart with the old config the shard is %+v", shard)
	}
	k.dial().Expect(bulk("v"), "GET", "k")
	expectIn(t, k.operate("export", "--as", "config"), "primary: "+spare.Addr, "replicas: ['"+primary.Addr)
}

func TestAShardAddedUnderWriteAckNeedsAReplicaAndKeepsItsKeys(t *testing.T) {
	t.Parallel()
	k := startReplicated(t, patientPool+", write_ack: replica", startStore(t), startStore(t))
	keys, primary, replica := fill(k.dial(), 500), startStore(t), startStore(t)
	k.refuse([]string{"shard", "add", "b", primary.Addr}, "--replica")
	k.operate("shard", "add", "b", primary.Addr, "--replica", replica.Addr)
	k.refuse([]string{"replica", "remove", "b", replica.Addr}, "last replica")
	k.awaitReplicas()
	primary.Kill()
	k.expectOnly(keys)
}

func TestAMoveStartsAgainIfItsSourceFailsOver(t *testing.T) {
	t.Parallel()
	source := startStore(t)
	k := startReplicated(t, patientPool+", write_ack: replica", source, startStore(t))
	keys := fill(k.dial(), 4000)
	k.operate("shard", "add", "b", startStore(t).Addr, "--replica", startStore(t).Addr, "--bandwidth", "150kb", "--detach")
	k.awaitCopying()
	source.Kill()
	expectIn(t, k.operate("wait"), "done", "epoch 2")
	k.expectOnly(keys)
}
