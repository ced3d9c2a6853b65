// Package rediscluster lets a Redis Cluster be a pool. [Follow] keeps its topology up to date, and
// [Redirects] sends on what a node refuses with MOVED, ASK, TRYAGAIN or CLUSTERDOWN.
//
// These rules keep a client's commands in order for each key:
//   - All that it has under way for one slot is on one link. After any change of the
//     topology, and after a refusal, it dispatches nothing until all is answered.
//   - Refused commands wait until that link has answered the client's others, and are
//     then sent on one at a time.
//   - A node that refuses a command on one key goes on refusing those on that key.
//     That is not so for several keys, so nothing follows those closely: see [KeyOrder].
//   - If a later command on the key has run all the same, the refused one fails.
package rediscluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"reflect"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/redis/cluster"
	"keyway/proxy/internal/pool"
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

// discovery asks a cluster where its slots are.
type discovery struct{ pool *pool.Shared }

// Discover returns the topology to start a pool with.
func Discover(ctx context.Context, p *pool.Shared) (*pool.Topology, error) {
	d := discovery{p}
	var failures []error
	for _, seed := range d.pool.Settings().Cluster {
		layout, err := d.ask(ctx, seed.Addr, nil)
		if err == nil {
			return d.topologyOf(layout, nil)
		}
		failures = append(failures, fmt.Errorf("%s: %w", seed, err))
	}
	return nil, fmt.Errorf("no address under cluster answers as a node of a Redis Cluster: %w", errors.Join(failures...))
}

func (d discovery) ask(ctx context.Context, address string, previous *cluster.Layout) (layout *cluster.Layout, err error) {
	if previous != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, maxNodeSilence)
		defer cancel()
	}
	listing, err := d.pool.Visit(ctx, tcpAddress(address), []string{"CLUSTER", "NODES"}, nil)
	if err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(address)
	nodes, err := cluster.ParseNodes(listing.String(), host)
	if err != nil {
		return nil, err
	}
	return cluster.NewLayout(nodes, previous)
}

func tcpAddress(hostPort string) conf.Address { return conf.Address{Network: conf.TCP, Addr: hostPort} }

// topologyOf keeps the placement of served, which may be nil, unless a slot has
// another shard. It returns served itself if the servers are the same too.
func (d discovery) topologyOf(layout *cluster.Layout, served *pool.Topology) (*pool.Topology, error) {
	spec := router.Spec{Routes: d.pool.Settings().Routing.Routes}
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
	case layout.Digest() != served.Layout.Digest() || !slices.EqualFunc(shards, served.Shards, func(a, b conf.Shard) bool { return a.Name == b.Name }):
		placement, err = router.FromSlots(spec, layout.Owners(), served.Placement.Epoch()+1)
	case layout.Epoch == served.Layout.Epoch && reflect.DeepEqual(shards, served.Shards):
		return served, nil
	default:
		placement = served.Placement
	}
	if err != nil {
		return nil, err
	}
	next, err := pool.NewTopology(placement, shards)
	if err == nil {
		next.Layout = layout
	}
	return next, err
}

// Follow refreshes a pool's topology until ctx ends, and passes each new one to use. This one
// goroutine does all the asking, so any number of redirects cost one question at a time.
func Follow(ctx context.Context, p *pool.Shared, use func(*pool.Topology)) {
	d, pause := discovery{p}, minLayoutPause
	var loggedAt time.Time
	for {
		var informed string
		select {
		case <-ctx.Done():
			return
		case informed = <-p.Refreshes:
		case <-time.After(layoutInterval):
			pause = minLayoutPause
		}
		served := d.pool.Latest()
		next, err := d.refresh(ctx, served, informed)
		switch {
		case err == nil && next != served:
			d.logPrimaries(served, next)
			use(next)
			pause = minLayoutPause
		case err != nil && ctx.Err() == nil && time.Since(loggedAt) >= pool.LogInterval:
			d.pool.Logger.Warn("no node of the cluster says where its slots are", "error", err)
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
func (d discovery) refresh(ctx context.Context, served *pool.Topology, informed string) (*pool.Topology, error) {
	var best *cluster.Layout
	var failure error
	for _, address := range d.informants(served.Layout, informed) {
		layout, err := d.ask(ctx, address, served.Layout)
		switch {
		case err != nil:
			failure = fmt.Errorf("%s: %w", address, err)
		case !layout.SharesNodeWith(served.Layout) && !slices.Contains(d.pool.Settings().Cluster, tcpAddress(address)):
			failure = fmt.Errorf("%s now belongs to another cluster", address)
		case layout.Epoch >= served.Layout.Epoch:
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
func (d discovery) informants(layout *cluster.Layout, informed string) (addresses []string) {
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
	for _, seed := range d.pool.Settings().Cluster {
		if !slices.Contains(addresses, seed.Addr) && !slices.Contains(failing, seed.Addr) {
			addresses = append(addresses, seed.Addr)
		}
	}
	return append(addresses, failing...)
}

func (d discovery) logPrimaries(before, after *pool.Topology) {
	for _, shard := range after.Shards {
		index := slices.IndexFunc(before.Shards, func(s conf.Shard) bool { return s.Name == shard.Name })
		if index < 0 || before.Shards[index].Primary != shard.Primary {
			d.pool.Logger.Info("the cluster has a new primary", "shard", shard.Name, "address", shard.Primary.String())
		}
	}
}
