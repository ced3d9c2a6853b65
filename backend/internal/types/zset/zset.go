// Package zset is the value of the sorted set type: a listpack of members and
// scores in order while it is small, and from then on a dict for finding members
// beside a ranktree for their order.
//
// Every range, whether of ranks, scores or names, is first turned into ranks. So
// counting, reading and removing are each written once, and LIMIT's offset is free.
package zset

import (
	"iter"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/container/sample"
	"keyway/backend/internal/settings"
)

// Set is a set of members with scores, which are never NaN. The zero value is
// empty. A member that an iterator yields is valid until the next turn.
type Set struct {
	packed packed // until large is set
	large  *large
}

// Len returns the number of members.
func (s *Set) Len() int {
	if s.large != nil {
		return s.large.order.Len()
	}
	return s.packed.len()
}

// Packed reports whether the set has its small form.
func (s *Set) Packed() bool { return s.large == nil }

// Score returns a member's score.
func (s *Set) Score(member []byte) (score float64, found bool) {
	if s.large != nil {
		if pair := s.large.members.Find(member); pair != nil {
			return scoreOf(pair), true
		}
	} else if offset, _, found := s.packed.find(member); found {
		return s.packed.scoreAt(offset), true
	}
	return 0, false
}

// Rank returns the number of members before member, and its score.
func (s *Set) Rank(member []byte) (rank int, score float64, found bool) {
	if s.large != nil {
		if pair := s.large.members.Find(member); pair != nil {
			return s.large.order.Rank(itemOf(pair)), scoreOf(pair), true
		}
	} else if offset, rank, found := s.packed.find(member); found {
		return rank, s.packed.scoreAt(offset), true
	}
	return 0, 0, false
}

// Put gives a member a score, and reports whether the member is new.
func (s *Set) Put(member []byte, score float64, limits settings.Packing) (added bool) {
	if s.large == nil {
		moved := s.packed.remove(member)
		if moved || limits.Holds(s.Len()+1, len(member), len(s.packed.pack)) {
			s.packed.insert(member, score)
			return !moved
		}
		s.unpack()
	}
	return s.large.put(member, score)
}

// Expect skips the small form of a set if count members are
// about to be put.
func (s *Set) Expect(count int, limits settings.Packing) {
	if s.large == nil && !limits.Holds(count, 0, 0) {
		s.unpack()
	}
}

// Repacked returns a copy in the small form, or s itself if that is too large.
func (s *Set) Repacked(limits settings.Packing) *Set {
	small := new(Set)
	for member, score := range s.All() {
		if !limits.Holds(s.Len(), len(member), len(small.packed.pack)) {
			return s
		}
		small.packed.insert(member, score)
	}
	return small
}

func (s *Set) unpack() {
	unpacked := new(large)
	for member, score := range s.All() {
		unpacked.put(member, score)
	}
	*s = Set{large: unpacked}
}

// Remove deletes a member, and reports whether it was there.
func (s *Set) Remove(member []byte) bool {
	if s.large != nil {
		return s.large.remove(member)
	}
	return s.packed.remove(member)
}

// RemoveSpan deletes the members of a span.
func (s *Set) RemoveSpan(span Span) {
	switch {
	case span.Len() == 0:
	case span.Len() == s.Len():
		*s = Set{}
	case s.large != nil:
		for range span.Len() {
			s.large.removeAt(span.From)
		}
	default:
		s.packed.removeSpan(span)
	}
}

// Direction is an order in which to read.
type Direction bool

// The directions.
const (
	Ascending  Direction = false
	Descending Direction = true
)

// Range yields the members of a span.
func (s *Set) Range(span Span, direction Direction) iter.Seq2[[]byte, float64] {
	return func(yield func([]byte, float64) bool) {
		switch {
		case span.Len() == 0:
		case s.large != nil:
			s.large.each(span, direction, yield)
		default:
			s.packed.each(span, direction, yield)
		}
	}
}

// All yields every member, lowest first.
func (s *Set) All() iter.Seq2[[]byte, float64] { return s.Range(Span{0, s.Len()}, Ascending) }

// Pick yields random members as [sample.Source.Pick] does.
func (s *Set) Pick(count int) iter.Seq2[[]byte, float64] {
	return func(yield func([]byte, float64) bool) {
		if s.large != nil {
			s.large.members.Source().Pick(count)(func(pair *dict.Pair) bool { return yield(pair.Key(), scoreOf(pair)) })
			return
		}
		sample.Offsets(s.packed.pack, 2).Pick(count)(func(offset int) bool {
			member, _ := s.packed.pack.At(offset)
			return yield(member.Bytes(nil), s.packed.scoreAt(offset))
		})
	}
}

// Scan is one step of ZSCAN. A packed set is visited whole.
func (s *Set) Scan(cursor uint64, count int, visit func(member []byte, score float64)) (next uint64) {
	if s.large != nil {
		return s.large.members.Scan(cursor, count, func(pair *dict.Pair) { visit(pair.Key(), scoreOf(pair)) })
	}
	for member, score := range s.All() {
		visit(member, score)
	}
	return 0
}
