package proxytest

import (
	"net"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
)

// Pair is a proxy over one shard with one replica. Relay 0 leads to the primary, relay 1 to the replica.
type Pair struct {
	*Fixture
	Primary, Replica *testkit.Conn
}

// StartPair starts the two servers and the proxy.
func StartPair(t *testing.T, kind ShardKind, options ...Option) *Pair {
	t.Helper()
	f := Prepare(t, kind, append(options, WithShards(2), WithRelays)...)
	f.Config.Shards[0].Replicas = []conf.Address{f.Config.Shards[1].Primary}
	f.Config.Shards, f.Config.Routing.Shards = f.Config.Shards[:1], f.Config.Routing.Shards[:1]
	p := &Pair{f, f.DialShard(0), f.DialShard(1)}
	p.Primary.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0") // Only Redis has one.
	p.Attach()
	f.Serve()
	return p
}

// Attach makes the second server a replica of the first.
func (p *Pair) Attach() {
	host, port, _ := net.SplitHostPort(p.Shards[0])
	p.Replica.Expect(OK, "REPLICAOF", host, port)
	testkit.Eventually(p.T, "the replica has attached", func() bool { return InfoField(p.Replica, "replication", "master_link_status") == "up" })
	p.AwaitReplica()
}

// AwaitReplica waits until the replica has every write.
func (p *Pair) AwaitReplica() {
	p.Primary.Do("PUBLISH", "offset", "")
	p.Primary.Expect(Integer(1), "WAIT", "1", "0")
}

// Promote makes the replica the primary, and tells the proxy.
func (p *Pair) Promote() {
	p.T.Helper()
	p.Replica.Expect(OK, "REPLICAOF", "NO", "ONE")
	was := p.Config.Shards[0]
	if err := p.Server.SetShards(PoolName, []conf.Shard{{Name: was.Name, Primary: was.Replicas[0], Replicas: []conf.Address{was.Primary}}}); err != nil {
		p.T.Fatal(err)
	}
}

// AwaitSent waits until so many commands have left the proxy and have no reply.
func (p *Pair) AwaitSent(requests int64) {
	p.T.Helper()
	testkit.Eventually(p.T, "the requests have left", func() bool {
		shard := p.Stats().Shards[0]
		return shard.Waiting == requests && shard.Unsent == 0
	})
}
