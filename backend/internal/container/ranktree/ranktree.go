// Package ranktree keeps scored members in order and finds them by value or by
// rank in logarithmic time.
//
// It is a B+tree whose branches count the items under each child. Against a skip
// list, a million items take four node visits instead of about forty, ranges are
// read from arrays, and the collector sees one pointer for each item. No edit
// moves more than a few nodes' worth of memory.
package ranktree

import (
	"iter"
	"sort"
	"unsafe"
)

const (
	// maxItems fills a 1,536-byte allocation, less the allocator's header.
	maxItems = 63
	// minItems is well under half, so that a split is not undone by the next deletion.
	minItems = maxItems / 3
)

// Item is a member with its score, which is never NaN. Items order by score,
// then by the member's bytes.
type Item struct {
	Score  float64
	Member string
}

// Less reports whether a comes before b.
func (a Item) Less(b Item) bool {
	return a.Score < b.Score || a.Score == b.Score && a.Member < b.Member
}

// Tree is an ordered set of items. The zero value is empty.
type Tree struct {
	root      link
	nodeBytes int
}

// node is a leaf, which holds items, or a branch, where items[i] is the
// smallest item under children[i]. All but the root have at least minItems.
type node struct {
	items    []Item
	children []link
}

type link struct {
	*node
	count int
}

func (n *node) isLeaf() bool { return n.children == nil }

func (n *node) memoryBytes() int {
	return int(unsafe.Sizeof(*n)) + cap(n.items)*int(unsafe.Sizeof(Item{})) + cap(n.children)*int(unsafe.Sizeof(link{}))
}

// Len returns the number of items.
func (t *Tree) Len() int { return t.root.count }

// MemoryBytes returns the size of the nodes, without the members' bytes.
func (t *Tree) MemoryBytes() int { return t.nodeBytes }

// At returns the item with the given rank, which must exist.
func (t *Tree) At(rank int) Item {
	items, index := t.leafAt(rank)
	return items[index]
}

// Rank returns the number of items that come before item.
func (t *Tree) Rank(item Item) int {
	return t.Search(func(other Item) bool { return !other.Less(item) })
}

// Search returns the rank of the first item that has reached a goal, or Len.
// As for [sort.Search], every later item must have reached it too.
func (t *Tree) Search(reached func(Item) bool) (rank int) {
	for n := t.root.node; n != nil; {
		index := sort.Search(len(n.items), func(i int) bool { return reached(n.items[i]) })
		if n.isLeaf() || index == 0 {
			return rank + index
		}
		rank += countUnder(n.children[:index-1])
		n = n.children[index-1].node
	}
	return 0
}

// Ascend yields the items with ranks in [from, to), lowest first.
func (t *Tree) Ascend(from, to int) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		for rank := from; rank < to; {
			for items, i := t.leafAt(rank); i < len(items) && rank < to; i, rank = i+1, rank+1 {
				if !yield(items[i]) {
					return
				}
			}
		}
	}
}

// Descend yields the items with ranks in [from, to), highest first.
func (t *Tree) Descend(from, to int) iter.Seq[Item] {
	return func(yield func(Item) bool) {
		for rank := to - 1; rank >= from; {
			for items, i := t.leafAt(rank); i >= 0 && rank >= from; i, rank = i-1, rank-1 {
				if !yield(items[i]) {
					return
				}
			}
		}
	}
}

// leafAt returns the items of the leaf that holds rank, and its index there.
func (t *Tree) leafAt(rank int) (items []Item, index int) {
	n := t.root.node
	for !n.isLeaf() {
		index, rank = n.childAt(rank)
		n = n.children[index].node
	}
	return n.items, rank
}

// childAt returns the index of the child that holds rank, and the rank within it.
func (n *node) childAt(rank int) (index, rest int) {
	for rank >= n.children[index].count {
		rank -= n.children[index].count
		index++
	}
	return index, rank
}

func countUnder(links []link) (count int) {
	for _, child := range links {
		count += child.count
	}
	return count
}
