package hashtable

import (
	"iter"
	"math/bits"
	"math/rand/v2"
)

// All yields every entry once. The table must not change meanwhile.
func (t *Table[E]) All() iter.Seq[E] {
	return func(yield func(E) bool) {
		for index := range t.buckets.Len() {
			for b := t.buckets.At(index); b != nil; b = b.overflow {
				for _, entry := range b.entries() {
					if !yield(entry) {
						return
					}
				}
			}
		}
	}
}

// Scan visits whole buckets from cursor on, until it has seen count entries. A
// scan starts with cursor 0 and is over when next is 0. However the table changes
// between calls, an entry that is there throughout is visited at least once.
//
// Read a hash with its bits reversed, and every bucket is an interval of hashes:
// a split halves one, and a merge joins two neighbours. The cursor is a point on
// that line, with everything before it visited, and means the same in a table of
// any size. Only a merge across the cursor shows an entry twice.
func (t *Table[E]) Scan(cursor uint64, count int, visit func(E)) (next uint64) {
	if t.length == 0 {
		return 0
	}
	for {
		for b := t.home(cursor); b != nil; b = b.overflow {
			for _, entry := range b.entries() {
				visit(entry)
				count--
			}
		}
		mask := t.mask()
		if upperSibling := cursor&mask | (mask+1)>>1; upperSibling >= uint64(t.buckets.Len()) {
			mask >>= 1
		}
		cursor = bits.Reverse64(bits.Reverse64(cursor|^mask) + 1)
		if cursor == 0 || count <= 0 {
			return cursor
		}
	}
}

// Random returns an entry of a table that is not empty. It draws a bucket and a
// place in its chain until that place is taken, which is fair to every entry but
// those in the few chains longer than fairLength.
func (t *Table[E]) Random() E {
	const fairLength = 2 * bucketSlots
	for {
		draw := rand.Uint64()
		index, rest := bits.Mul64(draw, uint64(t.buckets.Len()))
		b := t.buckets.At(int(index))
		places := uint64(fairLength)
		if b.overflow != nil {
			places = uint64(1+b.overflowCount()) * bucketSlots
		}
		place, _ := bits.Mul64(rest, places)
		for ; place >= bucketSlots && b.overflow != nil; place -= bucketSlots {
			b = b.overflow
		}
		if place < uint64(len(b.entries())) {
			return b.slots[place]
		}
	}
}
