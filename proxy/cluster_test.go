package proxy_test

import (
	"strings"
	"testing"

	"keyway/conf"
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
	standalone, absent := stockRedis(t), testkit.FreeAddress(t)
	config := conf.Pool{Name: poolName, Listen: tcp("127.0.0.1:0"), Cluster: []conf.Address{tcp(absent), tcp(standalone)}}
	_, err := proxy.New(proxy.Options{Pools: []proxy.Pool{{Config: config}}})
	for _, fragment := range []string{`pool "main"`, absent + ": dial", standalone + ": CLUSTER failed", "cluster support disabled"} {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Errorf("got %v, want an error with %q", err, fragment)
		}
	}
}

func TestAClusterIsDiscovered(t *testing.T) {
	t.Parallel()
	nodes := testkit.StartCluster(t, 3).Nodes
	f := overCluster(t, nodes[1].Addr)
	for i, shard := range f.server.Shards(poolName) {
		key := f.keyOn(i, "k")
		f.dial().Expect(ok, "SET", key, "v")
		if nodes[i].Conn.Expect(bulk("v"), "GET", key); shard.Primary.Addr != nodes[i].Addr {
			t.Errorf("shard %d is at %s, want %s", i, shard.Primary, nodes[i].Addr)
		}
	}
}
