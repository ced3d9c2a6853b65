package testkit

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const clusterSlots = 16384

// Cluster is a Redis Cluster that a test has started.
type Cluster struct {
	t testing.TB
	// Nodes begin with the first primaries, which have equal runs of slots in that order.
	Nodes []*ClusterNode
}

// ClusterNode is a node, and the test's own connection to it.
type ClusterNode struct {
	*Redis
	Conn    *Conn
	ID      string
	busPort string
}

// StartCluster starts a cluster without replicas, and waits until it takes writes.
// Redis makes that last two seconds, so such tests should run in parallel.
func StartCluster(t testing.TB, primaries int) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	for i := range primaries {
		node := c.startNode()
		node.Conn.Expect("+OK\r\n", "CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		node.Conn.Expect("+OK\r\n", "CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(i*clusterSlots/primaries), strconv.Itoa((i+1)*clusterSlots/primaries-1))
		c.join(node)
	}
	c.AwaitAgreement()
	return c
}

func (c *Cluster) startNode() *ClusterNode {
	node := &ClusterNode{busPort: strconv.Itoa(FreePort(c.t))}
	node.Redis = StartRedis(c.t, "--cluster-enabled", "yes", "--cluster-port", node.busPort, "--cluster-node-timeout", "60000",
		"--cluster-ping-interval", "100", "--cluster-replica-validity-factor", "0", "--cluster-allow-replica-migration", "no", "--repl-diskless-sync-delay", "0")
	node.Conn = Dial(c.t, node.Addr)
	node.ID = node.Conn.Do("CLUSTER", "MYID").String()
	return node
}

func (c *Cluster) join(node *ClusterNode) {
	for _, other := range c.running() {
		host, port, _ := net.SplitHostPort(other.Addr)
		node.Conn.Expect("+OK\r\n", "CLUSTER", "MEET", host, port, other.busPort)
	}
	c.Nodes = append(c.Nodes, node)
}

func (c *Cluster) running() []*ClusterNode {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *ClusterNode) bool { return node.Exited() })
}

// SetAll changes a setting on every node. cluster-node-timeout starts out so long
// that a busy machine causes no failover.
func (c *Cluster) SetAll(name, value string) {
	c.t.Helper()
	for _, node := range c.running() {
		node.Conn.Expect("+OK\r\n", "CONFIG", "SET", name, value)
	}
}

// AddPrimary adds a node without slots.
func (c *Cluster) AddPrimary() *ClusterNode {
	c.t.Helper()
	node := c.startNode()
	c.join(node)
	c.AwaitAgreement()
	return node
}

// AddReplica adds a replica, and waits until it has the primary's data.
func (c *Cluster) AddReplica(primary *ClusterNode) *ClusterNode {
	c.t.Helper()
	node := c.startNode()
	c.join(node)
	Eventually(c.t, "the replica knows its primary", func() bool { return node.Conn.Do("CLUSTER", "REPLICATE", primary.ID).Err() == nil })
	Eventually(c.t, "the replica has attached", func() bool {
		return strings.Contains(node.Conn.Do("INFO", "replication").String(), "master_link_status:up")
	})
	c.AwaitAgreement()
	return node
}

// AwaitAgreement waits until the cluster is up, and all nodes see the same roles and slots.
func (c *Cluster) AwaitAgreement() {
	c.t.Helper()
	Eventually(c.t, "the cluster's nodes agree", func() bool {
		views := map[string]bool{}
		for _, node := range c.running() {
			var view []string
			for line := range strings.Lines(node.Conn.Do("CLUSTER", "NODES").String()) {
				fields := strings.Fields(line)
				view = append(view, fmt.Sprint(fields[0], fields[3], fields[8:]))
			}
			slices.Sort(view)
			views[fmt.Sprint(view)] = true
			if len(view) != len(c.Nodes) || !strings.Contains(node.Conn.Do("CLUSTER", "INFO").String(), "cluster_state:ok") {
				return false
			}
		}
		return len(views) == 1
	})
}

// Migration is a slot on its way between two nodes, moved as redis-cli does it.
type Migration struct {
	slot     string
	from, to *ClusterNode
}

// BeginMigration opens the slot of a key for migration.
func (c *Cluster) BeginMigration(key string, from, to *ClusterNode) Migration {
	c.t.Helper()
	m := Migration{from.Conn.Do("CLUSTER", "KEYSLOT", key).String(), from, to}
	to.Conn.Expect("+OK\r\n", "CLUSTER", "SETSLOT", m.slot, "IMPORTING", from.ID)
	from.Conn.Expect("+OK\r\n", "CLUSTER", "SETSLOT", m.slot, "MIGRATING", to.ID)
	return m
}

// Move migrates one of the slot's keys.
func (m Migration) Move(key string) {
	host, port, _ := net.SplitHostPort(m.to.Addr)
	if reply := m.from.Conn.Do("MIGRATE", host, port, key, "0", strconv.Itoa(int(Patience.Milliseconds()))); reply.Err() != nil {
		m.from.Conn.t.Fatalf("migrating %q: %v", key, reply.Err())
	}
}

// Finish migrates the keys that are left, one at a time, and hands the slot over.
func (m Migration) Finish() {
	for {
		keys := m.from.Conn.Do("CLUSTER", "GETKEYSINSLOT", m.slot, "1").Elements
		if len(keys) == 0 {
			break
		}
		m.Move(keys[0].String())
	}
	m.to.Conn.Expect("+OK\r\n", "CLUSTER", "SETSLOT", m.slot, "NODE", m.to.ID)
	// A node that has lost its last slot may have become a replica already.
	if err := m.from.Conn.Do("CLUSTER", "SETSLOT", m.slot, "NODE", m.to.ID).Err(); err != nil && !strings.Contains(err.Error(), "only with masters") {
		m.from.Conn.t.Fatal(err)
	}
}
