package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/cluster"
	"keyway/internal/fence"
	"keyway/router"
)

const (
	// A cluster is asked for its layout every layoutInterval, and sooner if there is
	// reason to. The pause after asking doubles while nothing new is learned.
	layoutInterval = time.Second
	minLayoutPause = 20 * time.Millisecond
	maxLayoutPause = 250 * time.Millisecond
	// maxNodeSilence is how long one node may hold up a refresh.
	maxNodeSilence = time.Second
)

var errNoSplitInCluster = errors.New("a cluster's nodes cannot hold copies of each other's keys; use mode cache")

// discovery keeps the topology of a pool that is a Redis Cluster up to date. One
// goroutine does all the asking, so any number of redirects cost one question at a time.
type discovery struct {
	pool *poolShared
	// doubted holds a request for a refresh: the address of the node that knows best, or none.
	doubted chan string
}

// doubt asks for a refresh. Any loop may call it.
func (d *discovery) doubt(informed string) {
	select {
	case d.doubted <- informed:
	default:
	}
}

// first returns the topology to start with.
func (d *discovery) first(ctx context.Context) (*topology, error) {
	var failures []error
	for _, seed := range d.pool.settings().Cluster {
		layout, err := d.ask(ctx, seed.Addr, nil)
		if err == nil {
			return d.topologyOf(layout, nil)
		}
		failures = append(failures, fmt.Errorf("%s: %w", seed, err))
	}
	return nil, fmt.Errorf("no address under cluster answers as a node of a Redis Cluster: %w", errors.Join(failures...))
}

func (d *discovery) ask(ctx context.Context, address string, previous *cluster.Layout) (*cluster.Layout, error) {
	plan := d.pool.dialPlan(tcpAddress(address), defaultLane)
	if plan.name = fence.ReaderName; previous != nil {
		plan.timeout = min(plan.timeout, maxNodeSilence)
	}
	ctx, cancel := context.WithTimeout(ctx, plan.timeout)
	defer cancel()
	node, err := plan.login.Dial(ctx, plan.address)
	if err != nil {
		return nil, err
	}
	defer node.Close()
	defer context.AfterFunc(ctx, func() { node.Close() })()
	reply, err := plan.greet(node, append(plan.handshake, []string{"CLUSTER", "NODES"}))
	if err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(address)
	nodes, err := cluster.ParseNodes(reply.String(), host)
	if err != nil {
		return nil, err
	}
	return cluster.NewLayout(nodes, previous)
}

func tcpAddress(hostPort string) conf.Address { return conf.Address{Network: conf.TCP, Addr: hostPort} }

// topologyOf keeps the placement of served, which may be nil, unless a slot has
// another shard. It returns served itself if the servers are the same too.
func (d *discovery) topologyOf(layout *cluster.Layout, served *topology) (*topology, error) {
	spec := router.Spec{Routes: d.pool.settings().Routing.Routes}
	var shards []conf.Shard
	for _, found := range layout.Shards {
		shard := conf.Shard{Name: found.Name, Primary: tcpAddress(found.Primary.Address)}
		for _, replica := range found.Replicas {
			shard.Replicas = append(shard.Replicas, tcpAddress(replica.Address))
		}
		shards, spec.Shards = append(shards, shard), append(spec.Shards, router.Shard{Name: found.Name})
	}

	var placement *router.Placement
	var err error
	switch {
	case served == nil:
		placement, err = router.FromSlots(spec, layout.Owners(), 1)
	case layout.Digest() != served.layout.Digest() || !slices.EqualFunc(shards, served.shards, func(a, b conf.Shard) bool { return a.Name == b.Name }):
		placement, err = router.FromSlots(spec, layout.Owners(), served.placement.Epoch()+1)
	case layout.Epoch == served.layout.Epoch && reflect.DeepEqual(shards, served.shards):
		return served, nil
	default:
		placement = served.placement
	}
	if err != nil {
		return nil, err
	}
	next, err := newTopology(placement, shards)
	if err == nil {
		next.layout = layout
	}
	return next, err
}

// followCluster refreshes a pool's topology until ctx ends.
func (s *Server) followCluster(ctx context.Context, shared *poolShared) {
	d, pause := shared.cluster, minLayoutPause
	var loggedAt time.Time
	for {
		var informed string
		select {
		case <-ctx.Done():
			return
		case informed = <-d.doubted:
		case <-time.After(layoutInterval):
			pause = minLayoutPause
		}
		served := d.pool.topology.Load()
		next, err := d.refresh(ctx, served, informed)
		switch {
		case err == nil && next != served:
			d.logPrimaries(served, next)
			d.pool.topology.Store(next)
			s.onEveryLoop(shared.index, func(p *pool) { p.use(next) })
			pause = minLayoutPause
		case err != nil && ctx.Err() == nil && time.Since(loggedAt) >= logInterval:
			d.pool.logger.Warn("no node of the cluster says where its slots are", "error", err)
			loggedAt = time.Now()
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
		pause = min(2*pause, maxLayoutPause)
	}
}

// refresh asks one node after another until one is not behind what is served. If all
// are, the cluster has been set up anew, and the least behind is right.
func (d *discovery) refresh(ctx context.Context, served *topology, informed string) (*topology, error) {
	var best *cluster.Layout
	var failure error
	for _, address := range d.informants(served.layout, informed) {
		layout, err := d.ask(ctx, address, served.layout)
		switch {
		case err != nil:
			failure = fmt.Errorf("%s: %w", address, err)
		case !layout.SharesNodeWith(served.layout) && !slices.Contains(d.pool.settings().Cluster, tcpAddress(address)):
			failure = fmt.Errorf("%s now belongs to another cluster", address)
		case layout.Epoch >= served.layout.Epoch:
			return d.topologyOf(layout, served)
		case best == nil || layout.Epoch > best.Epoch:
			best = layout
		}
	}
	if best == nil {
		return nil, failure
	}
	return d.topologyOf(best, served)
}

// informants orders the addresses to ask. They are shuffled, so that a node which
// is cut off from the others cannot keep a failover from being seen.
func (d *discovery) informants(layout *cluster.Layout, informed string) (addresses []string) {
	var failing []string
	for _, i := range rand.Perm(len(layout.Nodes)) {
		switch node := layout.Nodes[i]; {
		case node.IsAt(informed):
			addresses = slices.Insert(addresses, 0, node.Address)
		case node.Failing:
			failing = append(failing, node.Address)
		default:
			addresses = append(addresses, node.Address)
		}
	}
	for _, seed := range d.pool.settings().Cluster {
		if !slices.Contains(addresses, seed.Addr) && !slices.Contains(failing, seed.Addr) {
			addresses = append(addresses, seed.Addr)
		}
	}
	return append(addresses, failing...)
}

func (d *discovery) logPrimaries(before, after *topology) {
	for _, shard := range after.shards {
		index := slices.IndexFunc(before.shards, func(s conf.Shard) bool { return s.Name == shard.Name })
		if index < 0 || before.shards[index].Primary != shard.Primary {
			d.pool.logger.Info("the cluster has a new primary", "shard", shard.Name, "address", shard.Primary.String())
		}
	}
}

// patience is how long a command may be sent from node to node.
func (d *discovery) patience() time.Duration {
	return cmp.Or(d.pool.settings().Timeout, defaultDialTimeout)
}
