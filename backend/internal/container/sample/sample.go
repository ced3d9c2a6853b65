// Package sample draws members of a collection at random.
package sample

import (
	"iter"
	"math/rand/v2"
	"slices"

	"keyway/internal/redis/listpack"
)

// Source is a collection that is not empty.
type Source[T comparable] struct {
	Len int
	// All yields each member once.
	All iter.Seq[T]
	// Draw returns one member, and is nil if that is no cheaper than All.
	Draw func() T
}

// distinct yields count different members, or all if there are no more.
func (s Source[T]) distinct(count int) iter.Seq[T] {
	return func(yield func(T) bool) {
		// Drawing until enough differ repeats little only while most stay undrawn.
		if s.Draw == nil || count > s.Len/3 {
			s.selectInOrder(count, yield)
			return
		}
		drawn := make(map[T]struct{}, count)
		for len(drawn) < count {
			member := s.Draw()
			if _, again := drawn[member]; !again {
				if drawn[member] = struct{}{}; !yield(member) {
					return
				}
			}
		}
	}
}

// selectInOrder takes each member with the odds that those still wanted have
// among those still to come (Knuth's algorithm S).
func (s Source[T]) selectInOrder(count int, yield func(T) bool) {
	remaining := s.Len
	for member := range s.All {
		if count == 0 {
			return
		}
		if rand.IntN(remaining) < count {
			if count--; !yield(member) {
				return
			}
		}
		remaining--
	}
}

// Pick yields distinct members for a positive count. For a negative one it yields that many
// independent draws, as SRANDMEMBER does.
func (s Source[T]) Pick(count int) iter.Seq[T] {
	if count >= 0 {
		return s.distinct(count)
	}
	return func(yield func(T) bool) {
		draw := s.Draw
		if draw == nil {
			members := slices.Collect(s.All)
			draw = func() T { return members[rand.IntN(len(members))] }
		}
		for range -count {
			if !yield(draw()) {
				return
			}
		}
	}
}

// Indexes is the source of the numbers from 0 up to length.
func Indexes(length int) Source[int] {
	all := func(yield func(int) bool) {
		for index := 0; index < length && yield(index); {
			index++
		}
	}
	return Source[int]{length, all, func() int { return rand.IntN(length) }}
}

// Offsets is the source of the offsets of every stride-th entry of a listpack.
func Offsets(pack listpack.Listpack, stride int) Source[int] {
	all := func(yield func(int) bool) {
		for offset := listpack.First; offset < pack.End() && yield(offset); {
			offset = pack.Skip(offset, stride)
		}
	}
	return Source[int]{Len: pack.Len() / stride, All: all}
}
