package router

import (
	"math"
	"slices"
)

// piecesPerShare is how finely refine divides the smallest shard's share.
const piecesPerShare = 16

// sizes returns how much of the key space each partition takes, in any one unit.
func (p *Placement) sizes() []float64 {
	sizes := slices.Repeat([]float64{1}, len(p.owners))
	if p.spec.Strategy == Ketama {
		clear(sizes)
		eachStretch(p.spec.Hash, &p.ring, &p.ring, func(first, last uint32) {
			sizes[p.ring.arc(first)] += float64(last-first) + 1
		})
	}
	return sizes
}

// eachStretch visits the runs of hashes, in order, that no point of either ring divides.
func eachStretch(hash Hash, a, b *ring, visit func(first, last uint32)) {
	highest := hash.highestOnRing()
	for first := uint32(0); ; {
		last := min(a.endOfRun(first), b.endOfRun(first), highest)
		if visit(first, last); last == highest {
			return
		}
		first = last + 1
	}
}

// endOfRun returns the last hash that follows hash on its arc, without wrapping round.
func (r *ring) endOfRun(hash uint32) uint32 {
	if end := r.points[r.arc(hash)]; end >= hash {
		return end
	}
	return math.MaxUint32
}

func (h Hash) highestOnRing() uint32 {
	if h == CRC32 { // twemproxy keeps 15 bits of it.
		return 1<<15 - 1
	}
	return math.MaxUint32
}

// refine divides partitions that are too coarse to share out, which moves no key. It applies
// to twemproxy's strategies, whose partitions were laid out for the first shards only.
func (p *Placement) refine() {
	lightest := slices.MinFunc(p.spec.Shards, func(a, b Shard) int { return a.Weight - b.Weight }).Weight
	pieces := int(min(piecesPerShare*p.spec.totalWeight()/int64(lightest), 4*piecesPerShare*int64(len(p.spec.Shards))))
	switch p.spec.Strategy {
	case Ketama:
		p.divideArcs(pieces)
	case Modula: // A hash modulo 2n still says what it is modulo n.
		for len(p.owners) < pieces {
			p.setOwners(slices.Repeat(p.owners, 2))
		}
	}
}

// divideArcs adds points until no arc is much longer than one of so many pieces of the ring.
func (p *Placement) divideArcs(pieces int) {
	longest := max(1, p.spec.Hash.highestOnRing()/uint32(pieces))
	var points []uint32
	eachStretch(p.spec.Hash, &p.ring, &p.ring, func(first, last uint32) {
		for ; last-first >= 2*longest; first += longest {
			points = append(points, first+longest-1)
		}
	})
	if len(points) == 0 || len(p.owners)+len(points) > maxPartitions {
		return
	}
	divided := p.ring.with(points)
	owners := make([]owner, len(divided.points))
	for i, point := range divided.points {
		owners[i] = p.owners[p.ring.arc(point)]
	}
	p.ring = divided
	p.setOwners(owners)
}
