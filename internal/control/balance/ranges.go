package balance

import (
	"cmp"
	"slices"
	"strconv"
	"unicode/utf8"

	"keyway/internal/load"
	"keyway/router"
)

const (
	// piecesPerShare is how finely a range is cut, by load and by memory.
	piecesPerShare = 24
	// A pool with maxRanges has only whole ones moved.
	maxRanges     = 4096
	maxBoundBytes = 128
)

// point is the part of a sampled key that decides its range, with what it stands for.
type point struct {
	part        string
	load, bytes float64
}

// divide cuts the givers' ranges into pieces that are small enough to share out. It moves no key.
func (p Pool) divide(shards []shard, givers []int, sizes []load.Key) (*router.Placement, error) {
	spec := p.Placement.Spec()
	if spec.Strategy != router.Range || len(spec.Ranges) >= maxRanges {
		return p.Placement, nil
	}
	points, sampledBytes := make([][]point, len(spec.Ranges)), make([]float64, len(shards))
	for _, key := range p.Load.Keys[choosing] {
		if at := p.Placement.Locate(key.Name); at.Partition >= 0 {
			points[at.Partition] = append(points[at.Partition], point{part: string(at.Hashed), load: 2 * key.Amount})
		}
	}
	for _, key := range sizes {
		if at := p.Placement.Locate(key.Name); at.Partition >= 0 {
			points[at.Partition] = append(points[at.Partition], point{part: string(at.Hashed), bytes: key.Amount})
			sampledBytes[p.Placement.Owner(at.Partition)] += key.Amount
		}
	}
	bounds := p.formerBounds(spec.NumericID)
	for partition, whole := range spec.Ranges {
		bounds = append(bounds, whole.From)
		if owner := p.Placement.Owner(partition); slices.Contains(givers, owner) {
			most := point{load: shards[owner].share / piecesPerShare, bytes: sampledBytes[owner] / piecesPerShare}
			bounds = append(bounds, cut(merged(points[partition], spec.NumericID), most, spec.NumericID)...)
		}
	}
	slices.SortFunc(bounds, func(a, b string) int { return compare(a, b, spec.NumericID) })
	wholes := spec.Ranges
	spec.Ranges = nil
	for _, bound := range slices.Compact(bounds) {
		if len(wholes) > 1 && wholes[1].From == bound {
			wholes = wholes[1:]
		}
		spec.Ranges = append(spec.Ranges, router.Interval{From: bound, Shard: wholes[0].Shard})
	}
	return p.Placement.Reshard(spec)
}

// formerBounds are cuts too, so that all keys of a piece have been on the same shards.
func (p Pool) formerBounds(numeric bool) (bounds []string) {
	for _, former := range p.History.Former {
		if spec := former.Spec(); spec.NumericID == numeric {
			for _, whole := range spec.Ranges {
				bounds = append(bounds, whole.From)
			}
		}
	}
	return bounds
}

// compare orders bounds and deciding parts. Ids have no leading zeros, so the longer is the greater.
func compare(a, b string, numeric bool) int {
	if numeric && len(a) != len(b) {
		return len(a) - len(b)
	}
	return cmp.Compare(a, b)
}

// merged sorts points as their ranges are, and makes one of those that are equal.
func merged(points []point, numeric bool) (distinct []point) {
	if numeric { // A key without an id cannot be parted from the start of the first range.
		for i := range points {
			if part := points[i].part; part == "" || part[0] < '0' || part[0] > '9' {
				points[i].part = "0"
			}
		}
	}
	slices.SortFunc(points, func(a, b point) int { return compare(a.part, b.part, numeric) })
	for _, p := range points {
		if last := len(distinct) - 1; last >= 0 && distinct[last].part == p.part {
			distinct[last].load, distinct[last].bytes = distinct[last].load+p.load, distinct[last].bytes+p.bytes
		} else {
			distinct = append(distinct, p)
		}
	}
	return distinct
}

// cut returns the bounds of pieces that have at most so much, unless a single point has more.
func cut(points []point, most point, numeric bool) (bounds []string) {
	var piece point
	for i, p := range points {
		if piece.load, piece.bytes = piece.load+p.load, piece.bytes+p.bytes; i == 0 || piece.load <= most.load && piece.bytes <= most.bytes {
			continue
		}
		if bound, ok := boundBetween(points[i-1].part, p.part, numeric); ok {
			bounds, piece = append(bounds, bound), p
		}
	}
	return bounds
}

// boundBetween returns one above low and at most high, which a config can spell. Bounds
// are stored and shown, so it has no more of a key's name than it takes.
func boundBetween(low, high string, numeric bool) (bound string, ok bool) {
	if numeric {
		_, err := strconv.ParseUint(high, 10, 64)
		return high, err == nil
	}
	for end := 1; end <= min(len(high), maxBoundBytes); end++ {
		if bound = high[:end]; bound > low && utf8.ValidString(bound) {
			return bound, true
		}
	}
	return "", false
}

// reassign returns the successor of from in which divided's partitions have these owners. Of
// the cuts it keeps those between two owners, and it joins a range that moves to its new neighbours.
func reassign(from, divided *router.Placement, owners []int) (*router.Placement, error) {
	if from.Strategy() != router.Range {
		return from.Reassign(owners)
	}
	spec, pieces, names := from.Spec(), divided.Spec().Ranges, from.Shards()
	existing := map[string]bool{}
	for _, whole := range spec.Ranges {
		existing[whole.From] = true
	}
	spec.Ranges = nil
	for i, piece := range pieces {
		if i == 0 || owners[i] != owners[i-1] || existing[piece.From] && piece.Shard == pieces[i-1].Shard {
			spec.Ranges = append(spec.Ranges, router.Interval{From: piece.From, Shard: names[owners[i]]})
		}
	}
	return from.Reshard(spec)
}
