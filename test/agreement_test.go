package test

import (
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/internal/testkit"
)

func TestAProxyThatDisagreesWithItsFleetIsRefusedOrShown(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 1)
	f := startFleet(t, 1, "password: hunter2, "+setting)
	configure := func(k *keyway, own string) []string {
		return []string{"--config", k.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\npools: [{%s, %s}]", f.etcd.Addr, own, setting))}
	}
	stranger := newKeyway(t)
	expectRefusal(t, stranger.serveCommand(configure(stranger, "password: hunter2, database: 1")...), "database")

	f.join(f.etcd.Addr, "password: hunter3, write_ack: primary, cross_shard_writes: false, "+setting)
	first, second := f.proxies[0], f.proxies[1]
	configure(first, "password: hunter2")
	first.operate("reload")
	awaitDifferences := func(k *keyway, want string) {
		testkit.Eventually(t, "the differences are "+want, func() bool {
			proxies := k.pool().Proxies
			return fmt.Sprint(proxies[0].Comparison, proxies[1].Comparison) == want
		})
	}
	awaitDifferences(second, "{[{cross_shard_writes false true} {write_ack primary in-sync} {password  }] } {[] }")
	status := first.operate("status")
	expectIn(t, status, "differs from this one in password", "has write_ack: primary, and this one in-sync", "has cross_shard_writes: false, and this one true")

	etcd, err := clientv3.NewFromURL(f.etcd.Addr)
	must(t, err)
	defer etcd.Close()
	stored, err := etcd.Get(patiently(t), "/keyway", clientv3.WithPrefix())
	must(t, err)
	if all := fmt.Sprint(stored.Kvs); strings.Contains(all+status, "hunter") || strings.Contains(all, "password") || !strings.Contains(all, "write_ack") {
		t.Errorf("etcd has %s\nand the status is %s", all, status)
	}

	configure(second, "password: hunter2, write_ack: primary")
	second.operate("reload")
	awaitDifferences(first, "{[] } {[{write_ack in-sync primary}] }")
}
