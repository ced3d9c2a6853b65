package testkit

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// EtcdCluster is three members of etcd, with its default timing, which reach each other through relays.
type EtcdCluster struct {
	members []*Etcd
	relays  map[*Etcd]*Relay
}

// StartEtcdCluster returns once the members listen, which may be before they have a leader.
func StartEtcdCluster(t testing.TB) *EtcdCluster {
	t.Helper()
	c := &EtcdCluster{relays: map[*Etcd]*Relay{}}
	var peers []string
	for _, name := range []string{"a", "b", "c"} {
		e, own := &Etcd{Addr: FreeAddress(t)}, FreeAddress(t)
		relay := NewRelay(t, own)
		e.flags = []string{
			"--name", name, "--data-dir", t.TempDir(), "--logger", "zap", "--log-level", "error",
			"--listen-client-urls", "http://" + e.Addr, "--advertise-client-urls", "http://" + e.Addr,
			"--listen-peer-urls", "http://" + own, "--initial-advertise-peer-urls", "http://" + relay.Addr,
		}
		c.members, c.relays[e], peers = append(c.members, e), relay, append(peers, fmt.Sprintf("%s=http://%s", name, relay.Addr))
	}
	for _, e := range c.members {
		e.flags = append(e.flags, "--initial-cluster", strings.Join(peers, ","))
		e.Start(t)
	}
	return c
}

// LeaderLast waits for a leader, and returns the members with that one last.
func (c *EtcdCluster) LeaderLast(t testing.TB) []*Etcd {
	t.Helper()
	client := c.members[0].Client(t)
	var leader int
	Eventually(t, "etcd has a leader", func() bool {
		leader = slices.IndexFunc(c.members, func(e *Etcd) bool {
			status, err := client.Status(t.Context(), e.Addr)
			return err == nil && status.Leader == status.Header.MemberId
		})
		return leader >= 0
	})
	return slices.Concat(c.members[leader+1:], c.members[:leader+1])
}

// Isolate cuts a member off from its peers, silently and in both directions. Clients
// still reach it. A lease's renewal that a follower hands on does not name its sender,
// so from then on only the leader renews any.
func (c *EtcdCluster) Isolate(member *Etcd) {
	for peer, relay := range c.relays {
		if peer == member {
			relay.Stall()
			continue
		}
		relay.Shun("http://" + c.relays[member].Addr) // A peer's requests have its own URL in a header.
		relay.Shun("POST /leases")
		relay.Cut()
	}
}

// Client connects to a server that takes plain HTTP, until the test ends.
func (e *Etcd) Client(t testing.TB) *clientv3.Client {
	t.Helper()
	client, err := clientv3.NewFromURL(e.Addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}
