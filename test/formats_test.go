package test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

// The folders testdata/pool-v* stand for users' data. Never write them again. In each, a pool
// of two shards has been filled with these keys, and has then gained a third.
func storedKeys(t *testing.T) []string { return fill(testkit.Dial(t, startStore(t).Addr), 100) }

func newKeywayOver(t *testing.T, folder string) *keyway {
	k := newKeyway(t)
	must(t, os.CopyFS(filepath.Join(k.dir, "keyway-data"), os.DirFS(folder)))
	return k
}

func TestADataFolderOfVersion3OpensWholeAndGainsItsIdentity(t *testing.T) {
	t.Parallel()
	k, keys := newKeywayOver(t, "testdata/pool-v3/embedded"), storedKeys(t)
	k.start(k.poolFlags("name: renamed, embedded: 2")...)
	k.expectOnly(keys)
	k.awaitLabels()
	k.loseState()
	k.restart("name: renamed, embedded: 2")
	k.expectOnly(keys)
}

func TestADataFolderOfVersion4OpensWholeAndItsLabelsRestoreItsState(t *testing.T) {
	t.Parallel()
	keys := storedKeys(t)
	for _, lost := range []bool{false, true} {
		k := newKeywayOver(t, "testdata/pool-v4/embedded")
		var stored state.Record
		decode(t, readFile(t, "testdata/pool-v4/embedded/state/main.json"), &stored)
		if lost {
			must(t, os.RemoveAll(filepath.Join(k.dir, "keyway-data", "state")))
		}
		k.start(k.poolFlags("embedded: 2")...)
		k.expectOnly(keys)
		if got := k.record(); stored.Version != 4 || stored.Identity.ID == "" || got.Identity.ID != stored.Identity.ID || !got.SamePlacement(stored) {
			t.Errorf("with lost=%v, the record %+v has become %+v", lost, stored, got)
		}
		k.expectTransfer(1)
	}
}

// startVersion3Shards returns the config's setting for them, and their record as etcd had it.
func startVersion3Shards(t *testing.T) (setting, record string) {
	stored, err := os.ReadFile("testdata/pool-v3/fleet/record.json")
	must(t, err)
	var addresses []string
	for name, was := range map[string]string{"a": "127.0.0.1:27101", "b": "127.0.0.1:27102", "c": "127.0.0.1:27103"} {
		dir := t.TempDir()
		must(t, os.CopyFS(dir, os.DirFS("testdata/pool-v3/fleet")))
		server := startQuickRedis(t, "--dir", dir, "--dbfilename", name+".rdb")
		awaitLoaded(t, server)
		addresses = append(addresses, was, server.Addr)
	}
	moved := strings.NewReplacer(addresses...)
	return moved.Replace(shardList("a", "127.0.0.1:27101", "b", "127.0.0.1:27102")), moved.Replace(string(stored))
}

// oldProxy is the key in etcd of a member that knows only version 3.
const oldProxy = "/keyway/main/members/old"

func startBesideOldProxy(t *testing.T) (k *keyway, etcd *clientv3.Client) {
	setting, record := startVersion3Shards(t)
	f := startFleet(t, 0, setting)
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{f.etcd.Addr}})
	must(t, err)
	t.Cleanup(func() { etcd.Close() })
	ctx := patiently(t)
	must(t, errorOf(etcd.Put(ctx, "/keyway/main/record", record)), errorOf(etcd.Put(ctx, oldProxy, `{"id":"old","epoch":2,"confirmed":2}`)))
	k = newKeyway(t)
	k.start("--config", k.write("keyway.yaml", "etcd: ['"+f.etcd.Addr+"']\npools: [{"+setting+"}]"))
	return k, etcd
}

func TestAFleetKeepsVersion3UntilItsLastOldProxyHasGone(t *testing.T) {
	t.Parallel()
	k, client := startBesideOldProxy(t)
	keys, ctx := storedKeys(t), patiently(t)
	k.expectOnly(keys)
	// With the old proxy junior to it, this one leads, and would upgrade the record if it might.
	must(t, errorOf(client.Txn(ctx).Then(clientv3.OpPut(oldProxy+"2", `{"id":"old2"}`), clientv3.OpDelete(oldProxy)).Commit()))
	testkit.Eventually(t, "the new proxy leads", func() bool { return k.pool().Proxies[0].ID != "old" })
	k.operate("failover", "freeze")
	if stored := k.record(); stored.Version != 3 || stored.Identity != (state.Identity{}) {
		t.Errorf("beside an old proxy, the record has version %d and the identity %+v", stored.Version, stored.Identity)
	}

	must(t, errorOf(client.Delete(ctx, oldProxy+"2")))
	k.awaitLabels()
	k.operate("shard", "remove", "a")
	k.expectOnly(keys)
}

func TestShardsOfVersion3AreNotServedWithoutTheirRecord(t *testing.T) {
	t.Parallel()
	setting, _ := startVersion3Shards(t)
	for _, name := range []string{"main", "renamed"} {
		newKeyway(t).refuseStart("name: "+name+", "+setting, "under state that is lost", "an export of the state")
	}
}
