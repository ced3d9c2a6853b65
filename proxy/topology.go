package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/cluster"
	"keyway/router"
)

// topology is a placement and where its shards are. It is immutable.
type topology struct {
	placement *router.Placement
	shards    []conf.Shard // in the placement's order
	// freshness belongs to the shards' replicas, in the same order.
	freshness [][]freshness
	// layout is what a cluster has said, and otherwise nil.
	layout *cluster.Layout
}

func newTopology(placement *router.Placement, shards []conf.Shard) (*topology, error) {
	t := &topology{placement: placement}
	for _, name := range placement.Shards() {
		index := slices.IndexFunc(shards, func(s conf.Shard) bool { return s.Name == name })
		if index < 0 {
			return nil, fmt.Errorf("the placement's shard %q has no address", name)
		}
		t.shards = append(t.shards, shards[index])
		t.freshness = append(t.freshness, make([]freshness, len(shards[index].Replicas)))
	}
	return t, nil
}

func (p *poolShared) firstTopology(ctx context.Context, placement *router.Placement) (*topology, error) {
	config := p.settings()
	if !config.IsCluster() {
		return newTopology(placement, config.Shards)
	}
	if config.HotKeys.Mode == hotkey.Split {
		return nil, errNoSplitInCluster
	}
	p.cluster = &discovery{pool: p, doubted: make(chan string, 1)}
	p.databases.Store(1)
	return p.cluster.first(ctx)
}

// change serves a pool by other shards, and by another placement unless that is nil.
func (s *Server) change(shared *poolShared, placement *router.Placement, shards []conf.Shard) error {
	if shared.cluster != nil {
		return errors.New("the pool is a Redis Cluster, which places its own shards")
	}
	shared.changing.Lock()
	defer shared.changing.Unlock()
	next, err := newTopology(cmp.Or(placement, shared.topology.Load().placement), shards)
	if err != nil {
		return err
	}
	shared.topology.Store(next)
	if !s.onEveryLoop(shared.index, func(p *pool) { p.use(next) }) {
		return errStopping
	}
	return nil
}

// use serves by next from now on. Shards that stay keep their links.
func (p *pool) use(next *topology) {
	before, previous, replaced := p.served, p.shards, p.placement != next.placement
	p.served, p.placement, p.shards = next, next.placement, make([]*shard, len(next.shards))
	for index, config := range next.shards {
		kept := slices.IndexFunc(previous, func(s *shard) bool { return s.name == config.Name })
		if kept < 0 {
			p.shards[index] = newShard(p, config)
		} else {
			p.shards[index] = previous[kept]
		}
		p.shards[index].index = index
	}
	for index, s := range p.shards {
		if moved := s.follow(next.shards[index], next.freshness[index]); moved || !slices.Contains(previous, s) {
			p.hub.catchUp(s)
		}
	}
	for _, s := range previous {
		if !slices.Contains(p.shards, s) {
			s.retire()
		}
	}
	if p.cluster != nil && before != nil {
		p.followSlots(before)
	}
	if !replaced {
		return
	}
	for _, side := range p.worker.pools { // Another pool may route keys here.
		for _, c := range side.clients {
			if c.tracker != nil {
				c.tracker.forgetAll()
			}
		}
	}
}
