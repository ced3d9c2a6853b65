package pool

import (
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/redis/cluster"
	"keyway/router"
)

// Topology is a placement and where its shards are. It is immutable.
type Topology struct {
	Placement *router.Placement
	Shards    []conf.Shard // in the placement's order
	// Layout is what a cluster has said, and otherwise nil.
	Layout *cluster.Layout

	// freshness belongs to the shards' replicas, in the same order.
	freshness [][]freshness
}

// NewTopology picks a placement's shards from among some.
func NewTopology(placement *router.Placement, shards []conf.Shard) (*Topology, error) {
	t := &Topology{Placement: placement}
	for _, name := range placement.Shards() {
		index := slices.IndexFunc(shards, func(s conf.Shard) bool { return s.Name == name })
		if index < 0 {
			return nil, fmt.Errorf("the placement's shard %q has no address", name)
		}
		t.Shards = append(t.Shards, shards[index])
		t.freshness = append(t.freshness, make([]freshness, len(shards[index].Replicas)))
	}
	return t, nil
}

// NewPrimary is a shard that has joined its pool, or whose primary is no longer at Former.
type NewPrimary struct {
	Shard  *Shard
	Former conf.Address // the zero value for one that has joined
}

// Use serves by next from now on. Shards that stay keep their links.
func (p *Pool) Use(next *Topology) (changed []NewPrimary) {
	previous := p.Shards
	p.Topology, p.Placement, p.Shards = next, next.Placement, make([]*Shard, len(next.Shards))
	for index, config := range next.Shards {
		if kept := slices.IndexFunc(previous, func(s *Shard) bool { return s.Name == config.Name }); kept >= 0 {
			p.Shards[index] = previous[kept]
		} else {
			p.Shards[index] = newShard(p, config)
			changed = append(changed, NewPrimary{Shard: p.Shards[index]})
		}
		p.Shards[index].Index = index
	}
	for index, s := range p.Shards {
		former := s.Address
		if s.follow(next.Shards[index], next.freshness[index]); s.Address != former {
			changed = append(changed, NewPrimary{s, former})
		}
	}
	for _, s := range previous {
		if !slices.Contains(p.Shards, s) {
			s.Retire()
		}
	}
	return changed
}
