package intset

import (
	"maps"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEditsMatchAMapAtEveryWidth(t *testing.T) {
	edges := rapid.SampledFrom([]int64{0, math.MaxInt16, math.MinInt16, math.MaxInt32, math.MinInt32, math.MaxInt64})
	rapid.Check(t, func(t *rapid.T) {
		set, model := Set{}, map[int64]bool{}
		for range 60 {
			member := edges.Draw(t, "edge") + rapid.Int64Range(-2, 2).Draw(t, "distance")
			had := model[member]
			if set.Contains(member) != had {
				t.Fatalf("Contains(%d) = %v", member, !had)
			}
			if rapid.Bool().Draw(t, "remove") {
				if delete(model, member); set.Remove(member) != had {
					t.Fatalf("Remove(%d) = %v", member, !had)
				}
			} else if model[member] = true; set.Add(member) == had {
				t.Fatalf("Add(%d) = %v", member, had)
			}
			var got []int64
			for rank := range set.Len() {
				got = append(got, set.At(rank))
			}
			if want := slices.Sorted(maps.Keys(model)); !slices.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}
