package router

import (
	"maps"
	"slices"
)

// flows fills in a plan by following the keys of each old partition to their new shards.
// It works on partitions and never on sample keys, so it misses no pair of shards.
type flows struct {
	plan  *Plan
	loads []float64 // By old partition. They add up to 1.
	after []float64 // By new shard.
}

// portions is an amount for each of some shards. A shard may be present with none.
type portions map[owner]float64

// add records that keys of so much load, which may be none, go from source to target.
func (f *flows) add(source, target owner, load float64) {
	p := f.plan
	f.after[target] += load
	if p.kept[source] == int(target) {
		return
	}
	if p.gives[source] == nil {
		p.gives[source] = make([]bool, len(f.after))
	}
	p.gives[source][target] = true
	p.Moved += load
}

// mix divides each source's load among the targets, in proportion to their portions.
func (f *flows) mix(sources, targets portions) {
	takers := slices.Sorted(maps.Keys(targets)) // In order, for sums that come out the same every time.
	parts := make([]float64, len(takers))
	for i, target := range takers {
		parts[i] = targets[target]
	}
	parts = normalized(parts)
	for _, source := range slices.Sorted(maps.Keys(sources)) {
		load := sources[source]
		for i, target := range takers {
			f.add(source, target, load*parts[i])
		}
	}
}

// byOwner adds up the amounts of every step-th partition from first on.
func byOwner(owners []owner, amounts []float64, first, step int) portions {
	sums := portions{}
	for partition := first; partition < len(owners); partition += step {
		sums[owners[partition]] += amounts[partition]
	}
	return sums
}

func (f *flows) tracePartitions() {
	from, to := f.plan.from, f.plan.to
	was, now := from.spec, to.spec
	sameKeyPart := was.tag() == now.tag() && was.NumericID == now.NumericID
	f.plan.Estimated = !sameKeyPart || was.Strategy == Range || now.Strategy == Range
	related := sameKeyPart && was.Hash == now.Hash
	both := func(strategies ...Strategy) bool {
		return related && slices.Contains(strategies, was.Strategy) && slices.Contains(strategies, now.Strategy)
	}
	switch {
	case both(Slot), both(Modulo, Modula):
		f.traceRemainders()
	case both(Jump):
		f.traceJumps()
	case both(Ketama):
		f.traceArcs()
	case both(Range):
		f.traceIntervals()
	default: // A key's old partition says nothing of its new one.
		f.mix(byOwner(from.owners, f.loads, 0, 1), byOwner(to.owners, to.sizes(), 0, 1))
	}
}

// traceRemainders uses the fact that a number's remainders by two counts agree modulo their
// greatest common divisor, and are otherwise independent.
func (f *flows) traceRemainders() {
	from, to := f.plan.from.owners, f.plan.to.owners
	if len(from) == len(to) {
		for partition, load := range f.loads {
			f.add(from[partition], to[partition], load)
		}
		return
	}
	divisor, sizes := len(from), f.plan.to.sizes()
	for rest := len(to); rest > 0; {
		divisor, rest = rest, divisor%rest
	}
	for class := range divisor {
		f.mix(byOwner(from, f.loads, class, divisor), byOwner(to, sizes, class, divisor))
	}
}

// traceJumps uses the fact that keys move only between the partitions that both counts have
// and those that only the larger has, and do so evenly.
func (f *flows) traceJumps() {
	from, to, sizes := f.plan.from.owners, f.plan.to.owners, f.plan.to.sizes()
	common := min(len(from), len(to))
	staying := float64(common) / float64(len(to))
	leaving := portions{}
	for partition, load := range f.loads[:common] {
		f.add(from[partition], to[partition], load*staying)
		leaving[from[partition]] += load * (1 - staying)
	}
	f.mix(leaving, byOwner(to, sizes, common, 1))
	f.mix(byOwner(from, f.loads, common, 1), byOwner(to, sizes, 0, 1))
}

func (f *flows) traceArcs() {
	from, to, sizes := f.plan.from, f.plan.to, f.plan.from.sizes()
	eachStretch(from.spec.Hash, &from.ring, &to.ring, func(first, last uint32) {
		arc := from.ring.arc(first)
		f.add(from.owners[arc], to.owners[to.ring.arc(first)], f.loads[arc]*(float64(last-first)+1)/sizes[arc])
	})
}

// traceIntervals takes the pieces into which new bounds cut an interval to be of one size.
func (f *flows) traceIntervals() {
	from, to := f.plan.from, f.plan.to
	for partition, interval := range from.spec.Ranges {
		first, last := to.interval([]byte(interval.From)), len(to.owners)-1
		if partition+1 < len(from.owners) {
			end := from.spec.Ranges[partition+1].From
			if last = to.interval([]byte(end)); to.spec.Ranges[last].From == end {
				last--
			}
		}
		for _, target := range to.owners[first : last+1] {
			f.add(from.owners[partition], target, f.loads[partition]/float64(last+1-first))
		}
	}
}

// traceRoutes adds the pairs of shards between which pinned keys move. Nothing says how many
// such keys there are, so they add no load.
func (f *flows) traceRoutes() {
	from, to := f.plan.from, f.plan.to
	for _, prefix := range routePrefixes(from, to) {
		targets := to.holdersOf(prefix)
		for _, source := range from.holdersOf(prefix) {
			for _, target := range targets {
				f.add(source, target, 0)
			}
		}
	}
}

// holdersOf lists the shards that may own a key that is routed as prefix is.
func (p *Placement) holdersOf(prefix string) []owner {
	switch route := p.routes.match([]byte(prefix)); {
	case route == nil:
		all := make([]owner, len(p.spec.Shards))
		for i := range all {
			all[i] = owner(i)
		}
		return all
	case route.shardIndex == otherPool:
		return nil
	default:
		return []owner{owner(route.shardIndex)}
	}
}

func (f *flows) shares() []Share {
	from, to := f.plan.from, f.plan.to
	before := byOwner(from.owners, f.loads, 0, 1)
	var shares []Share
	for i, shard := range from.spec.Shards {
		share := Share{Shard: shard.Name, Before: before[owner(i)]}
		if index := f.plan.kept[i]; index >= 0 {
			share.After = f.after[index]
		}
		shares = append(shares, share)
	}
	for i, index := range to.spec.indexesIn(from.spec) {
		if index < 0 {
			shares = append(shares, Share{Shard: to.spec.Shards[i].Name, After: f.after[i]})
		}
	}
	return shares
}
