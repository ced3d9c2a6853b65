// Package intset is a set of integers kept sorted in one array, each stored in
// the 2, 4 or 8 bytes that the widest of them needs. Lookups take logarithmic
// time and edits linear time, so it suits small sets.
package intset

import (
	"encoding/binary"
	"slices"
	"sort"
)

// Set is a set of integers. The zero value is empty.
type Set struct {
	// data is one byte for the width, then the members. Keeping the width inside
	// lets a Set be no larger than a slice.
	data []byte
}

const headerBytes = 1

func (s *Set) width() int { return int(s.data[0]) }

// Len returns the number of members.
func (s *Set) Len() int {
	if len(s.data) == 0 {
		return 0
	}
	return (len(s.data) - headerBytes) / s.width()
}

// MemoryBytes returns the size of the array.
func (s *Set) MemoryBytes() int { return cap(s.data) }

// Over returns the set that [Set.Bytes] gave these bytes for, or an empty one if there
// are none. It is edited in place, up to their capacity.
func Over(bytes []byte) Set { return Set{bytes} }

// Bytes returns the array.
func (s *Set) Bytes() []byte { return s.data }

// Spare returns the array of an empty set for another use, and nil for any other set.
func (s *Set) Spare() []byte {
	if s.Len() > 0 {
		return nil
	}
	return s.data
}

// Clone returns an independent copy.
func (s *Set) Clone() Set { return Set{slices.Clone(s.data)} }

// At returns the member with the given rank, counted from the smallest.
func (s *Set) At(rank int) int64 {
	switch cell := s.data[headerBytes+rank*s.width():]; s.width() {
	case 2:
		return int64(int16(binary.LittleEndian.Uint16(cell)))
	case 4:
		return int64(int32(binary.LittleEndian.Uint32(cell)))
	default:
		return int64(binary.LittleEndian.Uint64(cell))
	}
}

// Contains reports whether member is in the set.
func (s *Set) Contains(member int64) bool {
	_, found := s.search(member)
	return found
}

// Add inserts member and reports whether it was new.
func (s *Set) Add(member int64) bool {
	rank, found := s.search(member)
	if found {
		return false
	}
	if width := widthOf(member); len(s.data) == 0 || width > s.width() {
		s.widen(width)
	}
	var cell [8]byte
	binary.LittleEndian.PutUint64(cell[:], uint64(member))
	s.data = slices.Insert(s.data, headerBytes+rank*s.width(), cell[:s.width()]...)
	return true
}

// Remove deletes member and reports whether it was there.
func (s *Set) Remove(member int64) bool {
	rank, found := s.search(member)
	if found {
		start := headerBytes + rank*s.width()
		s.data = slices.Delete(s.data, start, start+s.width())
	}
	return found
}

func (s *Set) search(member int64) (rank int, found bool) {
	count := s.Len()
	rank = sort.Search(count, func(i int) bool { return s.At(i) >= member })
	return rank, rank < count && s.At(rank) == member
}

// widen works in place, from the end, so that no member is overwritten before it is read.
func (s *Set) widen(width int) {
	count := s.Len()
	wider := slices.Grow(s.data[:0], headerBytes+(count+1)*width)[:headerBytes+count*width]
	var cell [8]byte
	for rank := count - 1; rank >= 0; rank-- {
		binary.LittleEndian.PutUint64(cell[:], uint64(s.At(rank)))
		copy(wider[headerBytes+rank*width:], cell[:width])
	}
	wider[0], s.data = byte(width), wider
}

func widthOf(member int64) int {
	switch member {
	case int64(int16(member)):
		return 2
	case int64(int32(member)):
		return 4
	}
	return 8
}
