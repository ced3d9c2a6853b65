package router

import (
	"fmt"
	"slices"
)

// Reassign returns the next placement, in which each partition belongs to the shard of the given index.
func (p *Placement) Reassign(owners []int) (*Placement, error) {
	if len(owners) != len(p.owners) || slices.Min(owners) < 0 || slices.Max(owners) >= len(p.spec.Shards) {
		return nil, fmt.Errorf("each of the %d partitions needs one of the %d shards", len(p.owners), len(p.spec.Shards))
	}
	next, err := p.successor(p.spec)
	if err != nil {
		return nil, err
	}
	table := make([]owner, len(owners))
	for partition, shard := range owners {
		table[partition] = owner(shard)
	}
	next.setOwners(table)
	for i := range next.spec.Ranges {
		next.spec.Ranges[i].Shard = next.spec.Shards[table[i]].Name
	}
	return next, nil
}

// SamePartitions reports whether every key has the same partition or route in both placements, whoever owns it.
func (p *Placement) SamePartitions(other *Placement) bool {
	a, b := &p.spec, &other.spec
	return a.Strategy == b.Strategy && a.Hash == b.Hash && a.HashTag == b.HashTag && a.NumericID == b.NumericID &&
		len(p.owners) == len(other.owners) && slices.Equal(p.ring.points, other.ring.points) && slices.Equal(a.Routes, b.Routes) &&
		slices.EqualFunc(a.Ranges, b.Ranges, func(x, y Interval) bool { return x.From == y.From })
}

// OwnersIn names, for each of p's partitions, the shard that owns it in another placement. A range
// goes by its first key. The result is nil if the two divide keys in ways that cannot be compared.
func (p *Placement) OwnersIn(other *Placement) []string {
	ranged := p.spec.Strategy == Range && other.spec.Strategy == Range && p.spec.NumericID == other.spec.NumericID
	if !ranged && !p.SamePartitions(other) {
		return nil
	}
	names := make([]string, len(p.owners))
	for partition := range names {
		there := partition
		if ranged {
			there = other.interval([]byte(p.spec.Ranges[partition].From))
		}
		names[partition] = other.spec.Shards[other.owners[there]].Name
	}
	return names
}
