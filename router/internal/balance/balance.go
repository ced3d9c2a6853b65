// Package balance evens out bins of indivisible items while moving little.
//
// A bin's surplus is its load less its share of the total. Each step moves one item from
// the bin with the most surplus to the one with the least, and only if that narrows the gap
// between them. No item moves twice. With items of one size this ends as even as can be,
// after the fewest moves. With mixed sizes the best answer is NP-hard, and this one leaves
// no gap wider than an item that could cross it. A step costs O(log bins).
package balance

import (
	"cmp"
	"math"
	"slices"
)

// Unowned is the bin of an item that has none yet.
const Unowned = -1

const (
	// tolerance is the part of a bin's share that is not worth moving items of mixed sizes
	// for. Such sizes are estimates, and chasing their noise would move data on every run.
	tolerance = 0.01
	// roundingError keeps a gap of exactly one item from passing for a wider one.
	roundingError = 1e-6
)

// Bins holds an assignment while it is improved.
type Bins struct {
	before, owners []int     // By item.
	sizes          []float64 // By item.
	share, surplus []float64 // By bin.
	uniform        bool
}

// New starts from owners, which gives each item's bin or [Unowned]. A bin's share is in
// proportion to its weight. There must be at least one item and one bin.
func New(owners []int, sizes, weights []float64) *Bins {
	b := &Bins{
		before: owners, owners: slices.Clone(owners), sizes: sizes,
		share: make([]float64, len(weights)), surplus: make([]float64, len(weights)),
		uniform: slices.Min(sizes) == slices.Max(sizes),
	}
	totalSize, totalWeight := sum(sizes), sum(weights)
	for bin, weight := range weights {
		b.share[bin] = totalSize * (weight / totalWeight)
		b.surplus[bin] = -b.share[bin]
	}
	for item, bin := range owners {
		if bin != Unowned {
			b.surplus[bin] += sizes[item]
		}
	}
	return b
}

func sum(numbers []float64) (total float64) {
	for _, number := range numbers {
		total += number
	}
	return total
}

// Deal gives the unowned items, largest first, to the emptiest bins. Nothing else moves.
func (b *Bins) Deal() {
	var unowned []int
	for item, bin := range b.owners {
		if bin == Unowned {
			unowned = append(unowned, item)
		}
	}
	b.sortBySize(unowned)
	emptiest := b.emptiest()
	for _, item := range slices.Backward(unowned) {
		taker := emptiest.winner()
		b.owners[item] = taker
		b.surplus[taker] += b.sizes[item]
		emptiest.replay(taker)
	}
}

// Fill moves items to one bin, from the fullest, until it has its share.
func (b *Bins) Fill(bin int) {
	b.level(func(*tournament) (int, bool) { return bin, b.surplus[bin] < 0 })
}

// Level moves items between any bins until no move makes them more even.
func (b *Bins) Level() {
	b.level(func(emptiest *tournament) (int, bool) { return emptiest.winner(), true })
}

func (b *Bins) level(nextTaker func(emptiest *tournament) (bin int, wanted bool)) {
	movable, spent := b.movable(), make([]bool, len(b.share))
	emptiest := b.emptiest()
	fullest := newTournament(len(b.share), func(bin int) float64 {
		if spent[bin] {
			return math.Inf(-1)
		}
		return b.surplus[bin]
	})
	for {
		giver := fullest.winner()
		taker, wanted := nextTaker(emptiest)
		if spent[giver] || !wanted {
			return
		}
		if at, found := b.choose(movable[giver], giver, taker); found {
			item := movable[giver][at]
			movable[giver] = slices.Delete(movable[giver], at, at+1)
			b.owners[item] = taker
			b.surplus[giver] -= b.sizes[item]
			b.surplus[taker] += b.sizes[item]
		} else {
			spent[giver] = true
		}
		for _, bin := range [...]int{giver, taker} {
			fullest.replay(bin)
			emptiest.replay(bin)
		}
	}
}

// choose returns the position in items of the largest that takes neither bin past its
// share, or else of the smallest. It finds none if that move would not narrow the gap.
func (b *Bins) choose(items []int, giver, taker int) (at int, found bool) {
	if len(items) == 0 {
		return 0, false
	}
	smallest, gap := b.sizes[items[0]], b.surplus[giver]-b.surplus[taker]
	margin := tolerance * min(b.share[giver], b.share[taker])
	if b.uniform {
		margin = roundingError * smallest
	}
	limit := max(smallest, min(b.surplus[giver], -b.surplus[taker]))
	beyond, _ := slices.BinarySearchFunc(items, limit, func(item int, limit float64) int {
		return cmp.Or(cmp.Compare(b.sizes[item], limit), -1)
	})
	return beyond - 1, smallest+margin < gap
}

// movable lists each bin's items by size, leaving out those whose move would change nothing.
func (b *Bins) movable() [][]int {
	items := make([][]int, len(b.share))
	for item, bin := range b.owners {
		if b.sizes[item] > 0 {
			items[bin] = append(items[bin], item)
		}
	}
	for _, held := range items {
		b.sortBySize(held)
	}
	return items
}

func (b *Bins) sortBySize(items []int) {
	slices.SortFunc(items, func(x, y int) int { return cmp.Or(cmp.Compare(b.sizes[x], b.sizes[y]), cmp.Compare(x, y)) })
}

func (b *Bins) emptiest() *tournament {
	return newTournament(len(b.share), func(bin int) float64 { return -b.surplus[bin] })
}

// Owners returns each item's bin. Where items are of one size, those that go from one bin
// to another are neighbours, so that the table stays a short list of runs.
func (b *Bins) Owners() []int {
	if !b.uniform {
		return b.owners
	}
	takers := map[int][]int{} // By giver.
	for item, giver := range b.before {
		if b.owners[item] != giver {
			takers[giver] = append(takers[giver], b.owners[item])
		}
	}
	for _, bins := range takers {
		slices.Sort(bins)
	}
	for item, giver := range b.before {
		if b.owners[item] != giver {
			b.owners[item], takers[giver] = takers[giver][0], takers[giver][1:]
		}
	}
	return b.owners
}
