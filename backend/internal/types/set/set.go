// Package set is the value of the set type. A small set is an intset while it
// holds only integers and a listpack otherwise; a large one is a dict.
package set

import (
	"iter"
	"math/rand/v2"
	"strconv"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/container/intset"
	"keyway/backend/internal/container/room"
	"keyway/backend/internal/container/sample"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/listpack"
	"keyway/internal/redis/resp"
)

// Limits bounds the two small forms.
type Limits struct {
	settings.Packing
	MaxIntegers int64
}

// LimitsOf returns the limits that are in force.
func LimitsOf(s *settings.Settings) Limits { return Limits{s.Set, s.MaxIntsetEntries} }

// Set is a set of strings. The zero value is empty. What an iterator yields is
// valid until the next turn.
type Set struct {
	// At most one of these is in use: table if set, else packed if set.
	integers intset.Set
	packed   listpack.Listpack
	table    *dict.Dict
}

// Len returns the number of members.
func (s *Set) Len() int {
	switch {
	case s.table != nil:
		return s.table.Len()
	case s.packed != nil:
		return s.packed.Len()
	}
	return s.integers.Len()
}

// Contains reports whether member is in the set.
func (s *Set) Contains(member []byte) bool {
	switch {
	case s.table != nil:
		return s.table.Find(member) != nil
	case s.packed != nil:
		_, found := s.packed.Find(listpack.Text(member), 1)
		return found
	}
	number, isInteger := resp.ParseInt(member)
	return isInteger && s.integers.Contains(number)
}

// Add inserts member, and reports whether it was new.
func (s *Set) Add(member []byte, limits Limits) bool {
	if s.Contains(member) {
		return false
	}
	if s.table == nil && s.packed == nil {
		number, isInteger := resp.ParseInt(member)
		switch {
		case isInteger && int64(s.Len()) < limits.MaxIntegers:
			return s.integers.Add(number)
		case isInteger || !limits.Holds(s.Len()+1, len(member), 0):
			s.unpack()
		default:
			s.pack()
		}
	}
	if s.table == nil && limits.Holds(s.Len()+1, len(member), len(s.packed)) {
		s.packed = s.packed.Append(listpack.Text(member))
		return true
	}
	if s.table == nil {
		s.unpack()
	}
	s.table.Add(member, nil)
	return true
}

func (s *Set) pack() {
	packed := room.Listpack(s.integers.Spare())
	for rank := range s.integers.Len() {
		packed = packed.Append(listpack.Int(s.integers.At(rank)))
	}
	*s = Set{packed: packed}
}

func (s *Set) unpack() {
	table := new(dict.Dict)
	for member := range s.All() {
		table.Add(member, nil)
	}
	*s = Set{table: table}
}

// Remove deletes member, and reports whether it was there.
func (s *Set) Remove(member []byte) bool {
	switch {
	case s.table != nil:
		return s.table.Delete(member) != nil
	case s.packed != nil:
		offset, found := s.packed.Find(listpack.Text(member), 1)
		if found {
			s.packed = room.Compact(s.packed.Delete(offset, 1))
		}
		return found
	}
	number, isInteger := resp.ParseInt(member)
	return isInteger && s.integers.Remove(number)
}

// Pop removes a random member of a set that is not empty. The result may be
// built in scratch.
func (s *Set) Pop(scratch []byte) []byte {
	switch {
	case s.table != nil:
		return s.table.Delete(s.table.Random().Key()).Key()
	case s.packed != nil:
		offset := s.packed.Offset(rand.IntN(s.Len()))
		entry, _ := s.packed.At(offset)
		member := append(scratch[:0], entry.Bytes(scratch)...)
		s.packed = room.Compact(s.packed.Delete(offset, 1))
		return member
	}
	number := s.integers.At(rand.IntN(s.Len()))
	s.integers.Remove(number)
	return strconv.AppendInt(scratch[:0], number, 10)
}

// All yields every member. The set must not change meanwhile.
func (s *Set) All() iter.Seq[[]byte] {
	switch {
	case s.table != nil:
		return keysOf(s.table.All())
	case s.packed != nil:
		return s.membersAt(sample.Offsets(s.packed, 1).All)
	}
	return s.membersAt(sample.Indexes(s.Len()).All)
}

// Pick yields random members as [sample.Source.Pick] does.
func (s *Set) Pick(count int) iter.Seq[[]byte] {
	switch {
	case s.table != nil:
		return keysOf(s.table.Source().Pick(count))
	case s.packed != nil:
		return s.membersAt(sample.Offsets(s.packed, 1).Pick(count))
	}
	return s.membersAt(sample.Indexes(s.Len()).Pick(count))
}

func keysOf(pairs iter.Seq[*dict.Pair]) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		pairs(func(pair *dict.Pair) bool { return yield(pair.Key()) })
	}
}

// membersAt takes offsets into a listpack, or ranks in an intset.
func (s *Set) membersAt(places iter.Seq[int]) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		scratch := make([]byte, 0, listpack.MaxIntDigits)
		places(func(place int) bool {
			if s.packed == nil {
				return yield(strconv.AppendInt(scratch, s.integers.At(place), 10))
			}
			entry, _ := s.packed.At(place)
			return yield(entry.Bytes(scratch))
		})
	}
}

// Scan is one step of SSCAN. A small set is visited whole.
func (s *Set) Scan(cursor uint64, count int, visit func(member []byte)) (next uint64) {
	if s.table != nil {
		return s.table.Scan(cursor, count, func(pair *dict.Pair) { visit(pair.Key()) })
	}
	for member := range s.All() {
		visit(member)
	}
	return 0
}
