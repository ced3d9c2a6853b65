// Package listpack reads and edits Redis's listpack: a sequence of strings and
// integers in one run of bytes, which can be walked in both directions.
//
//	size (uint32) | count (uint16) | entry ... | 0xFF
//	entry: tag | data | length of tag and data, readable backwards
//
// Entries are addressed by byte offset, from [First] up to but excluding
// [Listpack.End]. An edit keeps the offsets in front of it valid. Bytes from
// outside must pass through [Parse]; everything else trusts its receiver.
package listpack

import (
	"encoding/binary"
	"iter"
	"math"
	"slices"
)

const (
	// First is the offset of the first entry.
	First = 6
	// EmptyBytes is the size of a listpack without entries.
	EmptyBytes = First + 1

	countOffset  = 4
	unknownCount = math.MaxUint16 // the header's count when the real one does not fit
	terminator   = 0xFF

	// tightGrowthBytes is the size up to which a listpack grows to just the next
	// allocation class. Small ones are many, so their slack is what costs; big
	// ones grow geometrically so that building one takes linear time.
	tightGrowthBytes = 16 << 10
)

// Listpack is a well-formed listpack, and must stay under 4 GB. Like append, an
// edit may move it: use the result. An entry passed to an edit must not point
// into the listpack being edited. A nil Listpack reads as empty, but cannot be
// edited.
type Listpack []byte

// New returns an empty listpack with room to grow to capacityBytes.
func New(capacityBytes int) Listpack {
	return append(slices.Grow([]byte(nil), max(capacityBytes, EmptyBytes)), EmptyBytes, 0, 0, 0, 0, 0, terminator)
}

// Len returns the number of entries, in constant time below 65,535.
func (p Listpack) Len() int {
	if p == nil {
		return 0
	}
	count := int(binary.LittleEndian.Uint16(p[countOffset:]))
	if count == unknownCount {
		return p.countBetween(First, p.End())
	}
	return count
}

func (p Listpack) countBetween(from, to int) (count int) {
	for ; from < to; from = p.Next(from) {
		count++
	}
	return count
}

// End returns the offset just past the last entry.
func (p Listpack) End() int { return len(p) - 1 }

// Next returns the offset after the entry at offset.
func (p Listpack) Next(offset int) int {
	if tag := p[offset]; tag&mask6BitText == tag6BitText {
		return offset + int(tag&^mask6BitText) + 2
	}
	size := p.bodyBytes(offset)
	return offset + size + backLengthBytes(size)
}

// Prev returns the offset of the entry before offset, which must be above [First].
func (p Listpack) Prev(offset int) int {
	size := 0
	for shift := 0; ; shift += 7 {
		offset--
		size |= int(p[offset]&^backLengthMore) << shift
		if p[offset]&backLengthMore == 0 {
			return offset - size
		}
	}
}

// Skip returns the offset count entries after offset, or before it if count is
// negative. That many entries must exist.
func (p Listpack) Skip(offset, count int) int {
	for ; count > 0; count-- {
		offset = p.Next(offset)
	}
	for ; count < 0; count++ {
		offset = p.Prev(offset)
	}
	return offset
}

// Offset returns the offset of the entry at index, from 0 to Len, walking from
// the nearer end.
func (p Listpack) Offset(index int) int {
	if count := p.Len(); index > count/2 {
		return p.Skip(p.End(), index-count)
	}
	return p.Skip(First, index)
}

// All yields the entries in order.
func (p Listpack) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for offset := First; offset < p.End(); {
			var entry Entry
			if entry, offset = p.At(offset); !yield(entry) {
				return
			}
		}
	}
}

// Find returns the offset of the first entry equal to wanted, looking at every
// stride-th entry from the first: a stride of 2 searches the keys of pairs.
func (p Listpack) Find(wanted Entry, stride int) (offset int, found bool) {
	for offset = First; offset < p.End(); {
		entry, next := p.At(offset)
		if entry.Equal(wanted) {
			return offset, true
		}
		offset = p.Skip(next, stride-1)
	}
	return offset, false
}

// Append adds entries at the end.
func (p Listpack) Append(entries ...Entry) Listpack { return p.Splice(p.End(), 0, entries...) }

// Insert adds entries in front of the one at offset.
func (p Listpack) Insert(offset int, entries ...Entry) Listpack {
	return p.Splice(offset, 0, entries...)
}

// Replace overwrites the entry at offset.
func (p Listpack) Replace(offset int, entry Entry) Listpack { return p.Splice(offset, 1, entry) }

// Delete removes count entries, starting with the one at offset.
func (p Listpack) Delete(offset, count int) Listpack { return p.Splice(offset, count) }

// Splice replaces count entries, starting with the one at offset, by entries.
func (p Listpack) Splice(offset, count int, entries ...Entry) Listpack {
	size := 0
	for _, entry := range entries {
		size += entry.EncodedBytes()
	}
	p = p.resizeGap(offset, p.Skip(offset, count), size)
	gap := p[offset:offset]
	for _, entry := range entries {
		gap = entry.appendEncoded(gap)
	}
	p.updateHeader(len(entries) - count)
	return p
}

// AppendRange appends the entries of another listpack between two of its offsets.
func (p Listpack) AppendRange(source Listpack, from, to int) Listpack {
	end := p.End()
	p = p.resizeGap(end, end, to-from)
	copy(p[end:], source[from:to])
	p.updateHeader(source.countBetween(from, to))
	return p
}

// Compact gives memory back once less than a quarter of it is in use.
func (p Listpack) Compact() Listpack {
	if len(p) < cap(p)/4 {
		return slices.Clone(p)
	}
	return p
}

// resizeGap makes p[from:to] size bytes long, leaving its content undefined.
func (p Listpack) resizeGap(from, to, size int) Listpack {
	total := len(p) - (to - from) + size
	if total <= cap(p) {
		copy(p[from+size:total], p[to:])
		return p[:total]
	}
	capacity := total
	if len(p) > tightGrowthBytes {
		capacity = max(total, len(p)+len(p)/4)
	}
	grown := slices.Grow(Listpack(nil), capacity)[:total]
	copy(grown, p[:from])
	copy(grown[from+size:], p[to:])
	return grown
}

func (p Listpack) updateHeader(addedEntries int) {
	binary.LittleEndian.PutUint32(p, uint32(len(p)))
	if count := int(binary.LittleEndian.Uint16(p[countOffset:])); count != unknownCount {
		binary.LittleEndian.PutUint16(p[countOffset:], uint16(min(count+addedEntries, unknownCount)))
	}
}
