package ranktree

import (
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"
	"testing"
)

// checkNode verifies the invariants under a link, and returns its height and size.
func checkNode(t *testing.T, parent link, isRoot bool) (height, bytes int) {
	t.Helper()
	if length := len(parent.items); cap(parent.items) != maxItems || !isRoot && length < minItems {
		t.Fatalf("a node has %d items and room for %d", length, cap(parent.items))
	}
	count := len(parent.items)
	if !parent.isLeaf() {
		count = countUnder(parent.children)
	}
	if parent.count != count {
		t.Fatalf("a link counts %d items of %d", parent.count, count)
	}
	for i, child := range parent.children {
		childHeight, childBytes := checkNode(t, child, false)
		if parent.items[i] != child.items[0] || i > 0 && childHeight != height {
			t.Fatalf("child %d starts at %v, is listed as %v and is %d high", i, child.items[0], parent.items[i], childHeight)
		}
		height, bytes = childHeight, bytes+childBytes
	}
	return height + 1, bytes + parent.memoryBytes()
}

func checkTree(t *testing.T, tree *Tree, model []Item, random *rand.Rand) (height int) {
	t.Helper()
	height, bytes := checkNode(t, tree.root, true)
	if tree.MemoryBytes() != bytes || tree.Len() != len(model) {
		t.Fatalf("%d items in %d bytes, want %d in %d", tree.Len(), tree.MemoryBytes(), len(model), bytes)
	}
	to := random.IntN(len(model) + 1)
	from := random.IntN(to + 1)
	descending := slices.Collect(tree.Descend(from, to))
	slices.Reverse(descending)
	if !slices.Equal(descending, model[from:to]) || !slices.Equal(slices.Collect(tree.Ascend(from, to)), model[from:to]) {
		t.Fatalf("ranks %d to %d are wrong", from, to)
	}
	return height
}

func TestGrowingAndShrinkingMatchesASortedSlice(t *testing.T) {
	const steps = 9000
	for name, score := range map[string]func(step int, random *rand.Rand) int{
		"random":  func(_ int, random *rand.Rand) int { return random.IntN(500) },
		"rising":  func(step int, _ *rand.Rand) int { return step },
		"falling": func(step int, _ *rand.Rand) int { return -step },
	} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			var tree Tree
			var model []Item
			tallest := 0
			for step := 0; step < steps || len(model) > 0; step++ {
				growing := step < steps
				if len(model) == 0 || growing == (random.IntN(5) > 0) {
					item := Item{float64(score(step, random)), strconv.Itoa(step)}
					rank := sort.Search(len(model), func(i int) bool { return item.Less(model[i]) })
					model = slices.Insert(model, rank, item)
					if tree.Insert(item); tree.Rank(item) != rank || tree.At(rank) != item {
						t.Fatalf("%v has rank %d, want %d", item, tree.Rank(item), rank)
					}
				} else {
					rank := []int{0, len(model) - 1, random.IntN(len(model))}[random.IntN(3)]
					if got := tree.DeleteAt(rank); got != model[rank] {
						t.Fatalf("rank %d held %v, want %v", rank, got, model[rank])
					}
					model = slices.Delete(model, rank, rank+1)
				}
				if step%50 == 0 {
					tallest = max(tallest, checkTree(t, &tree, model, random))
				}
			}
			if height := checkTree(t, &tree, model, random); tallest != 3 || height != 1 {
				t.Errorf("the tree grew to %d levels and shrank to %d, want 3 and 1", tallest, height)
			}
		})
	}
}
