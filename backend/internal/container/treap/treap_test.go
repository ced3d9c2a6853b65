package treap_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"keyway/backend/internal/container/treap"
)

// countedKey counts how often it is compared.
type countedKey struct {
	number      int
	comparisons *int
}

func (k countedKey) Compare(other countedKey) int {
	*k.comparisons++
	return cmp.Compare(k.number, other.number)
}

func TestAMapAgreesWithASortedSlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m treap.Map[countedKey, int]
	var model []int
	for range 5000 {
		key := countedKey{random.IntN(200), new(int)}
		index, found := slices.BinarySearch(model, key.number)
		if (m.Get(key) != nil) != found || m.Len() != len(model) {
			t.Fatalf("Get(%d) or Len disagrees with %v", key.number, model)
		}
		if found {
			m.Delete(key)
			model = slices.Delete(model, index, index+1)
		}
		var got []int
		for value := range m.Descend(key) {
			got = slices.Insert(got, 0, *value)
		}
		below := len(got)
		for value := range m.Ascend(key) {
			got = append(got, *value)
		}
		if below != index || !slices.Equal(got, model) {
			t.Fatalf("around %d: got %v, parted at %d; want %v", key.number, got, below, model)
		}
		if !found {
			m.Add(key, &key.number)
			model = slices.Insert(model, index, key.number)
		}
	}
}

func TestAQueueOfRisingKeysCostsLogarithmicTime(t *testing.T) {
	const size, operationsPerKey = 100_000, 4
	var m treap.Map[countedKey, int]
	comparisons := 0
	for number := range size {
		m.Add(countedKey{number, &comparisons}, &number)
	}
	for number := range size {
		key := countedKey{number, &comparisons}
		if *m.Floor(key) != number || *m.Ceiling(key) != number {
			t.Fatalf("%d is not its own floor and ceiling", number)
		}
		m.Delete(key)
	}
	if mean := float64(comparisons) / size / operationsPerKey; mean > 3*math.Log2(size) {
		t.Errorf("an operation takes %.0f comparisons", mean)
	}
}
