package router

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"keyway/router/internal/balance"
)

// AddShard returns the next placement, in which shard comes last and has taken its share
// from the fullest shards. No key moves between the others.
//
// Under Range it takes whole intervals, and so none unless some shard has several.
func (p *Placement) AddShard(shard Shard) (*Placement, error) {
	spec := p.Spec()
	if slices.Contains(p.Shards(), shard.Name) {
		return nil, fmt.Errorf("there is already a shard %q", shard.Name)
	}
	if spec.Partitions == len(spec.Shards) {
		return nil, fmt.Errorf("%d partitions are too few for another shard; reshard to more partitions first", spec.Partitions)
	}
	spec.Shards = append(spec.Shards, shard)
	next, err := p.successor(spec)
	if err != nil {
		return nil, err
	}
	next.refine()
	next.settle(next.ownersAmong(next.spec), next.sizes(), func(bins *balance.Bins) { bins.Fill(len(spec.Shards) - 1) })
	return next, nil
}

// RemoveShard returns the next placement, in which the named shard's partitions have gone
// to the emptiest of the others. No other key moves. Later shards' indexes fall by one.
func (p *Placement) RemoveShard(name string) (*Placement, error) {
	spec := p.Spec()
	index := slices.Index(p.Shards(), name)
	pin := slices.IndexFunc(spec.Routes, func(route Route) bool { return route.Shard == name })
	switch {
	case index < 0:
		return nil, spec.unknownShard("shard", name)
	case len(spec.Shards) == 1:
		return nil, fmt.Errorf("%q is the last shard, and its keys would have nowhere to go", name)
	case pin >= 0:
		return nil, fmt.Errorf("the route for %q pins keys to shard %q; first give it another shard with `keyway route add`, or use `keyway route remove`",
			spec.Routes[pin].Prefix, name)
	}
	next, err := p.successor(spec)
	if err != nil {
		return nil, err
	}
	next.refine()
	spec.Shards = slices.Delete(spec.Shards, index, index+1)
	owners := next.ownersAmong(spec)
	next.spec, next.routes = spec, newRouteTable(spec)
	next.settle(owners, next.sizes(), (*balance.Bins).Deal)
	return next, nil
}

// Rebalance returns the next placement, in which each shard's load is as near to its
// weight's share as whole partitions allow, and little has moved to get there.
//
// loads has a number for each partition, such as its bytes or its requests. Differences of
// under a hundredth of a shard's share are then left alone. If loads is nil, partitions
// count alike, except that Ketama's count by the length of their arcs.
func (p *Placement) Rebalance(loads []float64) (*Placement, error) {
	next, err := p.successor(p.spec)
	if err != nil {
		return nil, err
	}
	if loads == nil {
		loads = p.sizes()
	} else if err := p.validateLoads(loads); err != nil {
		return nil, err
	}
	next.settle(p.ownersAmong(p.spec), loads, (*balance.Bins).Level)
	return next, nil
}

func (p *Placement) validateLoads(loads []float64) error {
	if len(loads) != len(p.owners) {
		return fmt.Errorf("there are %d loads for %d partitions", len(loads), len(p.owners))
	}
	var total float64
	for partition, load := range loads {
		if total += load; load < 0 || math.IsNaN(load) || math.IsInf(total, 0) {
			return fmt.Errorf("partition %d has a load of %v", partition, load)
		}
	}
	return nil
}

// successor starts the next placement, with p's partitions and owners, under a new spec.
func (p *Placement) successor(spec Spec) (*Placement, error) {
	if p.spec.Twemproxy || spec.Twemproxy {
		return nil, errors.New("under a twemproxy file the list of servers decides where keys go; run `keyway adopt` to move data")
	}
	spec = spec.withDefaults()
	if err := spec.validate(); err != nil {
		return nil, err
	}
	next := *p
	next.spec, next.routes, next.epoch = spec, newRouteTable(spec), p.epoch+1
	return &next, nil
}

// ownersAmong returns each partition's owner as an index into spec's shards.
func (p *Placement) ownersAmong(spec Spec) []int {
	indexes, owners := p.spec.indexesIn(spec), make([]int, len(p.owners))
	for partition, owner := range p.owners {
		owners[partition] = indexes[owner]
	}
	return owners
}

// indexesIn returns the index that each shard has in other, or [balance.Unowned].
func (s Spec) indexesIn(other Spec) []int {
	byName, indexes := other.shardIndexes(), make([]int, len(s.Shards))
	for i, shard := range s.Shards {
		index, found := byName[shard.Name]
		if indexes[i] = index; !found {
			indexes[i] = balance.Unowned
		}
	}
	return indexes
}

// settle sets the owner table to what the steps make of owners.
func (p *Placement) settle(owners []int, sizes []float64, steps ...func(*balance.Bins)) {
	weights := make([]float64, len(p.spec.Shards))
	for i, shard := range p.spec.Shards {
		weights[i] = float64(shard.Weight)
	}
	bins := balance.New(owners, sizes, weights)
	for _, step := range steps {
		step(bins)
	}
	table := make([]owner, len(owners))
	for partition, bin := range bins.Owners() {
		table[partition] = owner(bin)
	}
	p.setOwners(table)
	for i := range p.spec.Ranges {
		p.spec.Ranges[i].Shard = p.spec.Shards[table[i]].Name
	}
}
