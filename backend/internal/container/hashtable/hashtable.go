// Package hashtable is a set of entries that carry their own keys. Unlike Go's
// map it can be scanned with a stateless cursor, sampled at random, and shrinks.
//
// It uses linear hashing (Litwin, 1980): the table grows by splitting one bucket
// and shrinks by merging two, so no operation rehashes more than a bucket's
// worth of keys and there is never a second table. With n buckets and 2^k the
// next power of two, a key lives at the low k bits of its hash, or at the low
// k-1 bits if that bucket does not exist yet.
//
// A bucket fills one cache line and keeps a byte of each entry's hash, so a
// lookup usually touches the bucket and the entry it wants, and nothing else.
package hashtable

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"unsafe"

	"keyway/backend/internal/container/paged"
)

// The table keeps the mean number of entries in a bucket between these. A
// bucket that is next to be split holds up to twice the mean.
const (
	minLoad = 2
	maxLoad = 4
)

// Entry is what a table holds, normally a pointer. Its key must not change.
type Entry interface {
	comparable
	Key() []byte
}

// Table is a set of entries with distinct keys. The zero value is empty.
type Table[E Entry] struct {
	buckets   paged.Array[bucket[E]]
	length    int
	overflows int
	spare     *bucket[E]   // a chain of empty overflows
	seed      maphash.Seed // random, so that clients cannot aim keys at one bucket
}

// Len returns the number of entries.
func (t *Table[E]) Len() int { return t.length }

// MemoryBytes returns the size of the table without its entries.
func (t *Table[E]) MemoryBytes() int {
	return t.buckets.MemoryBytes() + t.overflows*int(unsafe.Sizeof(bucket[E]{}))
}

// Find returns the entry for key, or the zero E.
func (t *Table[E]) Find(key []byte) (entry E) {
	if t.length > 0 {
		if b, slot := t.locate(key, t.hash(key)); b != nil {
			return b.slots[slot]
		}
	}
	return entry
}

// Add inserts an entry whose key the table does not hold.
func (t *Table[E]) Add(entry E) {
	if t.buckets.Len() == 0 {
		t.seed = maphash.MakeSeed()
		t.buckets.Push(bucket[E]{})
	}
	hash := t.hash(entry.Key())
	t.push(t.home(hash), tagOf(hash), entry)
	t.length++
	if t.length > maxLoad*t.buckets.Len() {
		t.split()
	}
}

// Replace puts entry in the place of the one with the same key, which must exist.
func (t *Table[E]) Replace(entry E) {
	key := entry.Key()
	b, slot := t.locate(key, t.hash(key))
	b.slots[slot] = entry
}

// Delete removes and returns the entry for key, or returns the zero E.
func (t *Table[E]) Delete(key []byte) (entry E) {
	if t.length == 0 {
		return entry
	}
	hash := t.hash(key)
	b, slot := t.locate(key, hash)
	if b == nil {
		return entry
	}
	entry = b.slots[slot]
	t.remove(t.home(hash), b, slot)
	t.length--
	if t.length < minLoad*(t.buckets.Len()-1) {
		t.merge()
	}
	return entry
}

func (t *Table[E]) hash(key []byte) uint64 { return maphash.Bytes(t.seed, key) }

// mask selects the bits of a hash that tell a split bucket from its sibling.
func (t *Table[E]) mask() uint64 { return 1<<bits.Len(uint(t.buckets.Len()-1)) - 1 }

func (t *Table[E]) home(hash uint64) *bucket[E] {
	mask := t.mask()
	if hash&mask >= uint64(t.buckets.Len()) {
		mask >>= 1
	}
	return t.buckets.At(int(hash & mask))
}

func (t *Table[E]) locate(key []byte, hash uint64) (*bucket[E], int) {
	for b := t.home(hash); b != nil; b = b.overflow {
		for matches := b.matching(tagOf(hash)); matches != 0; matches &= matches - 1 {
			if slot := bits.TrailingZeros64(matches) / 8; bytes.Equal(b.slots[slot].Key(), key) {
				return b, slot
			}
		}
	}
	return nil, 0
}

// sibling returns the bucket that the one at index was split from.
func (t *Table[E]) sibling(index int) *bucket[E] {
	return t.buckets.At(index &^ (1 << (bits.Len(uint(index)) - 1)))
}

func (t *Table[E]) split() {
	t.buckets.Push(bucket[E]{})
	source := t.sibling(t.buckets.Len() - 1)
	chain := *source
	*source = bucket[E]{}
	for b := &chain; b != nil; b = b.overflow {
		// Fetching the keys first lets their cache misses overlap.
		var keys [bucketSlots][]byte
		for slot, entry := range b.entries() {
			keys[slot] = entry.Key()
		}
		for slot, entry := range b.entries() {
			t.push(t.home(t.hash(keys[slot])), b.tags[slot], entry)
		}
	}
	t.overflows -= chain.overflowCount()
	t.keepOverflows(chain.overflow)
}

func (t *Table[E]) merge() {
	chain := t.buckets.Pop()
	target := t.sibling(t.buckets.Len())
	for b := &chain; b != nil; b = b.overflow {
		for slot, entry := range b.entries() {
			t.push(target, b.tags[slot], entry)
		}
	}
	t.overflows -= chain.overflowCount()
}
