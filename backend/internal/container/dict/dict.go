// Package dict maps byte strings to byte strings, one allocation for each pair.
// It is the large form of hashes, sets and sorted sets.
package dict

import (
	"iter"
	"unsafe"

	"keyway/backend/internal/container/alloc"
	"keyway/backend/internal/container/hashtable"
	"keyway/backend/internal/container/paged"
	"keyway/backend/internal/container/sample"
)

// Pair is a key with its value, which follow it in memory.
type Pair struct {
	head       uint32 // its color in the top bit, and below it the key's length
	valueBytes uint32
}

func (p *Pair) keyBytes() int { return int(p.head &^ colorBit) }

// Key returns the key, whose bytes never change.
func (p *Pair) Key() []byte { return alloc.Tail(p, 0, p.keyBytes()) }

// Value returns the value, which the next Set of the key may overwrite.
func (p *Pair) Value() []byte { return alloc.Tail(p, p.keyBytes(), int(p.valueBytes)) }

func (p *Pair) memoryBytes() int {
	return alloc.RecordSize[Pair](p.keyBytes() + int(p.valueBytes))
}

// Dict is a set of pairs with distinct keys. The zero value is empty.
type Dict struct {
	table     hashtable.Table[*Pair]
	pairBytes int
	color     uint32
	setAside  *paged.Array[*Pair] // while the dict is frozen
}

// Len returns the number of pairs.
func (d *Dict) Len() int { return d.table.Len() }

// MemoryBytes returns the size of the table and its pairs.
func (d *Dict) MemoryBytes() int { return int(unsafe.Sizeof(*d)) + d.table.MemoryBytes() + d.pairBytes }

// Find returns the pair for key, or nil.
func (d *Dict) Find(key []byte) *Pair { return d.table.Find(key) }

// Add copies in a pair whose key is not there yet.
func (d *Dict) Add(key, value []byte) *Pair {
	pair := d.newPair(key, value)
	d.table.Add(pair)
	return pair
}

// Set copies in a pair, and reports whether its key is new.
func (d *Dict) Set(key, value []byte) (added bool) {
	old := d.table.Find(key)
	if old == nil {
		d.Add(key, value)
		return true
	}
	d.BeforeChange(old)
	if old.memoryBytes() == alloc.RecordSize[Pair](len(key)+len(value)) {
		old.valueBytes = uint32(len(value))
		copy(old.Value(), value)
	} else {
		d.pairBytes -= old.memoryBytes()
		d.table.Replace(d.newPair(key, value))
	}
	return false
}

func (d *Dict) newPair(key, value []byte) *Pair {
	pair := makePair(key, value)
	pair.head |= d.color
	d.pairBytes += pair.memoryBytes()
	return pair
}

func makePair(key, value []byte) *Pair {
	pair := alloc.Record[Pair](len(key) + len(value))
	pair.head, pair.valueBytes = uint32(len(key)), uint32(len(value))
	copy(pair.Key(), key)
	copy(pair.Value(), value)
	return pair
}

// Delete removes and returns the pair for key, or returns nil.
func (d *Dict) Delete(key []byte) *Pair {
	pair := d.table.Delete(key)
	if pair != nil {
		d.BeforeChange(pair)
		d.pairBytes -= pair.memoryBytes()
	}
	return pair
}

// All yields every pair. The dict must not change meanwhile.
func (d *Dict) All() iter.Seq[*Pair] { return d.table.All() }

// Scan is [hashtable.Table.Scan].
func (d *Dict) Scan(cursor uint64, count int, visit func(*Pair)) (next uint64) {
	return d.table.Scan(cursor, count, visit)
}

// Random returns a pair of a dict that is not empty.
func (d *Dict) Random() *Pair { return d.table.Random() }

// Source offers the pairs of a dict that is not empty for sampling.
func (d *Dict) Source() sample.Source[*Pair] {
	return sample.Source[*Pair]{Len: d.Len(), All: d.All(), Draw: d.Random}
}

// Clone returns an independent copy.
func (d *Dict) Clone() *Dict {
	clone := new(Dict)
	for pair := range d.All() {
		clone.Add(pair.Key(), pair.Value())
	}
	return clone
}
