package set

import (
	"iter"
	"slices"
)

// Intersection yields the members that all the sets have, in time proportional
// to the smallest. It reorders sets.
func Intersection(sets []*Set) iter.Seq[[]byte] {
	slices.SortStableFunc(sets, func(a, b *Set) int { return a.Len() - b.Len() })
	return sets[0].filter(sets[1:], true)
}

// Difference yields the members of the first set that no other has.
func Difference(sets []*Set) iter.Seq[[]byte] { return sets[0].filter(sets[1:], false) }

// filter yields the members for which every other set answers Contains as wanted.
func (s *Set) filter(others []*Set, wanted bool) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for member := range s.All() {
			fails := func(other *Set) bool { return other.Contains(member) != wanted }
			if !slices.ContainsFunc(others, fails) && !yield(member) {
				return
			}
		}
	}
}

// Concatenation yields the members of each set in turn, so some may repeat.
func Concatenation(sets []*Set) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, s := range sets {
			for member := range s.All() {
				if !yield(member) {
					return
				}
			}
		}
	}
}
