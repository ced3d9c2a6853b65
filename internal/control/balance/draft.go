package balance

import (
	"cmp"
	"math"
	"slices"

	"keyway/internal/load"
	"keyway/router"
)

// leastGain is the part of its load or memory that a giver must lose for a move to be worth making.
const leastGain = 0.05

const nobody = -1

// draft is a plan in the making. It is greedy: a giver sheds the partitions with the most load
// for their bytes first, or to free memory those with the least, and stops at its aim.
type draft struct {
	// divided is the placement, with the givers' ranges cut into pieces.
	divided *router.Placement
	owners  []int     // By partition.
	shards  []shard   // By index, as are the next two.
	pieces  [][]piece // In the order of their partitions.
	// refusals are the reasons for which other shards did not take its pieces.
	refusals []refusals
	former   [][]string // For each former placement, the owners by partition.

	movedBytes, poolBytes float64
}

type refusals struct{ noRoom, wouldReturn bool }

func newDraft(p Pool, divided *router.Placement, shards []shard, sizes []load.Key) *draft {
	d := &draft{divided: divided, shards: slices.Clone(shards), pieces: p.weigh(divided, shards, sizes), refusals: make([]refusals, len(shards))}
	for partition := range divided.Partitions() {
		d.owners = append(d.owners, divided.Owner(partition))
	}
	for _, s := range shards {
		d.poolBytes += s.bytes
	}
	for _, former := range p.History.Former {
		if owners := divided.OwnersIn(former); owners != nil {
			d.former = append(d.former, owners)
		}
	}
	return d
}

func (d *draft) shedLoad(giver int) {
	pieces := slices.Clone(d.pieces[giver])
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(b.density, a.density) })
	from, taker := &d.shards[giver], nobody
	var kept float64 // The load of the pieces that were too heavy to fit elsewhere.
	for _, p := range pieces {
		if from.ratio() <= aimLoad || math.IsInf(p.density, -1) {
			return
		}
		// Neighbours go to one taker until it has its share, which keeps the placement short.
		if taker == nobody || d.shards[taker].ratioWith(p.load) > 1 || !d.mayTake(taker, giver, p) {
			taker = d.bestTaker(giver, p, func(s shard) float64 { return s.ratioWith(p.load) })
		}
		if taker == nobody {
			continue
		}
		// Several heavy pieces are better apart, even if that overloads a taker. It sheds its light ones next time.
		if after := d.shards[taker].ratioWith(p.load); after <= aimLoad || after < (1-leastGain)*(kept+p.load)/from.share {
			d.move(p, giver, taker)
		} else {
			kept += p.load
		}
	}
}

func (d *draft) shedMemory(giver int) {
	pieces := slices.Clone(d.pieces[giver])
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(a.density, b.density) })
	taker := nobody
	for _, p := range pieces {
		if d.shards[giver].hasRoom(0) {
			return
		}
		if d.owners[p.partition] != giver || p.bytes == 0 {
			continue
		}
		within := func(s shard, ratio float64) bool {
			return p.load == 0 || s.load+p.load < leastBusyLoad || s.ratioWith(p.load) <= ratio
		}
		if taker == nobody || !within(d.shards[taker], aimLoad) || !d.mayTake(taker, giver, p) {
			taker = d.bestTaker(giver, p, func(s shard) float64 {
				switch {
				case within(s, aimLoad):
					return s.bytes / s.limit
				case within(s, followLoad): // A last resort.
					return s.ratio()
				}
				return math.Inf(1)
			})
		}
		if taker != nobody {
			d.move(p, giver, taker)
		}
	}
}

// bestTaker returns the shard of the lowest finite cost that may take a piece, or nobody.
func (d *draft) bestTaker(giver int, p piece, cost func(shard) float64) int {
	best, lowest := nobody, math.Inf(1)
	for taker, s := range d.shards {
		if cost(s) < lowest && taker != giver && d.mayTake(taker, giver, p) {
			best, lowest = taker, cost(s)
		}
	}
	return best
}

func (d *draft) mayTake(taker, giver int, p piece) bool {
	to := d.shards[taker]
	switch {
	case !to.hasRoom(p.bytes):
		d.refusals[giver].noRoom = true
	case slices.ContainsFunc(d.former, func(owners []string) bool { return owners[p.partition] == to.name }):
		d.refusals[giver].wouldReturn = true
	default:
		return d.movedBytes+p.bytes <= maxMovedPart*d.poolBytes
	}
	return false
}

func (d *draft) move(p piece, giver, taker int) {
	from, to := &d.shards[giver], &d.shards[taker]
	from.load, from.bytes = from.load-p.load, from.bytes-p.bytes
	to.load, to.bytes = to.load+p.load, to.bytes+p.bytes
	d.owners[p.partition], d.movedBytes = taker, d.movedBytes+p.bytes
}
