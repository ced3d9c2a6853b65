package router

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"keyway/router/internal/balance"
)

// SpecFor returns a spec for [Placement.Reshard]: p's shards, hash tag and routes under
// strategy. The other settings stay only if the strategy does. Range needs Ranges added.
func (p *Placement) SpecFor(strategy Strategy) Spec {
	spec := p.Spec()
	if strategy == spec.Strategy {
		return spec
	}
	if strategy == Range {
		for i := range spec.Shards {
			spec.Shards[i].Weight = 1
		}
	}
	return Spec{Strategy: strategy, HashTag: spec.HashTag, Shards: spec.Shards, Routes: spec.Routes}
}

// Reshard returns the next placement, which follows spec.
//
// If Slot, Modulo or Jump stays with its hash, partitions keep their owners as far as an
// even pool allows. So multiplying Modulo's partitions moves next to nothing, and raising
// Jump's moves only the keys that the hash sends to the new ones. Any other spec is laid out
// as by [New], which for Ketama and Modula is twemproxy's placement.
func (p *Placement) Reshard(spec Spec) (*Placement, error) {
	next, err := p.successor(spec)
	if err != nil {
		return nil, err
	}
	if prefix, found := p.changesPool(next); found {
		return nil, fmt.Errorf("keys that start with %q would change pools, and a move stays within one", prefix)
	}
	was, now := p.spec, next.spec
	switch {
	case was.Strategy != now.Strategy || was.Hash != now.Hash || now.Partitions == 0:
		next.ring = ring{}
		next.seed(nil)
	case was.Partitions != now.Partitions || !slices.Equal(was.Shards, now.Shards):
		sizes := slices.Repeat([]float64{1}, now.Partitions)
		next.settle(p.inheritedOwners(now), sizes, (*balance.Bins).Deal, (*balance.Bins).Level)
	}
	return next, nil
}

// inheritedOwners gives each of spec's partitions the shard that holds its keys now, where
// there is one to speak of.
func (p *Placement) inheritedOwners(spec Spec) []int {
	old, owners := p.ownersAmong(spec), make([]int, spec.Partitions)
	for partition := range owners {
		if owners[partition] = old[partition%len(old)]; spec.Strategy == Jump && partition >= len(old) {
			owners[partition] = balance.Unowned // It draws on all the old ones alike.
		}
	}
	return owners
}

// changesPool finds a prefix whose keys the two placements hand to different pools.
func (p *Placement) changesPool(other *Placement) (prefix string, found bool) {
	for _, prefix := range routePrefixes(p, other) {
		if key := []byte(prefix); p.Locate(key).Pool != other.Locate(key).Pool {
			return prefix, true
		}
	}
	return "", false
}

// routePrefixes lists the prefixes of both placements. Any key is routed by both as its
// longest prefix in this list is.
func routePrefixes(a, b *Placement) []string {
	prefixes := map[string]bool{}
	for _, route := range slices.Concat(a.spec.Routes, b.spec.Routes) {
		prefixes[route.Prefix] = true
	}
	return slices.Sorted(maps.Keys(prefixes))
}

// Split returns the next placement of a Range pool, in which shard owns the keys from at up
// to the next bound. If at is a bound already, that is its whole interval.
func (p *Placement) Split(at, shard string) (*Placement, error) {
	at, index, err := p.findBound(at)
	if err != nil {
		return nil, err
	}
	spec := p.Spec()
	if !slices.Contains(p.Shards(), shard) {
		return nil, spec.unknownShard("shard", shard)
	}
	if spec.Ranges[index].From == at {
		spec.Ranges[index].Shard = shard
	} else {
		spec.Ranges = slices.Insert(spec.Ranges, index+1, Interval{From: at, Shard: shard})
	}
	return p.Reshard(spec)
}

// Merge returns the next placement of a Range pool, in which the interval that starts at at
// has joined the one before it, on that one's shard.
func (p *Placement) Merge(at string) (*Placement, error) {
	at, index, err := p.findBound(at)
	if err != nil {
		return nil, err
	}
	spec := p.Spec()
	switch from := spec.Ranges[index].From; {
	case from != at:
		return nil, fmt.Errorf("no range starts at %q; the one that holds it starts at %q", at, from)
	case index == 0:
		return nil, fmt.Errorf("the range from %q is the first, so there is none before it to join", at)
	}
	spec.Ranges = slices.Delete(spec.Ranges, index, index+1)
	return p.Reshard(spec)
}

// findBound returns at as the spec would spell it, and the interval that holds it.
func (p *Placement) findBound(at string) (bound string, index int, err error) {
	if p.spec.Strategy != Range {
		return "", 0, fmt.Errorf("only ranges split and merge, and the strategy is %s", p.spec.Strategy)
	}
	if p.spec.NumericID {
		id, err := strconv.ParseUint(at, 10, 64)
		if err != nil {
			return "", 0, fmt.Errorf("%q is not a whole number from 0 to 2^64-1, which numeric_id needs", at)
		}
		at = strconv.FormatUint(id, 10)
	}
	return at, p.interval([]byte(at)), nil
}
