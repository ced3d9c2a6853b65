package router

import (
	"cmp"
	"crypto/md5"
	"encoding/binary"
	"fmt"
	"math/bits"
	"slices"
)

const (
	pointsPerShard  = 160
	pointsPerDigest = md5.Size / 4
	maxLabelBytes   = 272 // twemproxy cuts "name-i" to this length.
)

// ring divides the 32-bit hashes into arcs. Arc i ends at points[i], inclusive, and
// arc 0 also takes the hashes beyond the last point.
type ring struct {
	points []uint32
	// firstArc[hash>>shift] is the first arc that can hold hash. With more entries
	// than points, a lookup takes about one step where a binary search takes ten.
	firstArc []uint32
	shift    int
	// The points are those that twemproxy lays out for founders, and the added ones.
	// Stored like this, a ring of 1,000 shards takes a fiftieth of the space.
	founders []Shard
	added    []uint32
}

func newRing(points []uint32) ring {
	indexBits := bits.Len(uint(len(points))) + 1
	r := ring{points: points, firstArc: make([]uint32, 1<<indexBits), shift: 32 - indexBits}
	for i := range r.firstArc {
		arc, _ := slices.BinarySearch(points, uint32(i)<<r.shift)
		r.firstArc[i] = uint32(arc)
	}
	return r
}

func (r *ring) arc(hash uint32) int {
	for arc := int(r.firstArc[hash>>r.shift]); arc < len(r.points); arc++ {
		if r.points[arc] >= hash {
			return arc
		}
	}
	return 0
}

// seedRing lays out ketama's points for the members, which are indexes into shards.
func seedRing(shards []Shard, members []owner) (ring, []owner) {
	type point struct {
		position uint32
		owner    owner
	}
	var totalWeight int64
	for _, member := range members {
		totalWeight += int64(shards[member].Weight)
	}
	var all []point
	for _, member := range members {
		for i := range digestCount(shards[member].Weight, totalWeight, len(members)) {
			label := fmt.Appendf(nil, "%s-%d", shards[member].Name, i)
			digest := md5.Sum(label[:min(len(label), maxLabelBytes)])
			for word := range slices.Chunk(digest[:], 4) {
				all = append(all, point{binary.LittleEndian.Uint32(word), member})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b point) int { return cmp.Compare(a.position, b.position) })
	points, owners := make([]uint32, len(all)), make([]owner, len(all))
	for i, point := range all {
		points[i], owners[i] = point.position, point.owner
	}
	r := newRing(points)
	for _, member := range members {
		r.founders = append(r.founders, shards[member])
	}
	return r, owners
}

// with returns a ring that also has these points.
func (r *ring) with(points []uint32) ring {
	next := newRing(slices.Sorted(slices.Values(slices.Concat(r.points, points))))
	next.founders, next.added = r.founders, slices.Sorted(slices.Values(slices.Concat(r.added, points)))
	return next
}

// digestCount rounds to float32 after every step, because twemproxy does: 25 equal
// shards get 39 digests each, not 40.
func digestCount(weight int, totalWeight int64, memberCount int) int {
	share := float32(weight) / float32(totalWeight)
	return int(float32(float32(share*pointsPerShard) / pointsPerDigest * float32(memberCount)))
}
