package ranktree

import (
	"slices"
	"sort"
)

// Insert adds an item that the tree does not hold.
func (t *Tree) Insert(item Item) {
	if t.root.node == nil {
		t.root.node = t.newNode(true)
	}
	if len(t.root.items) == maxItems {
		root := t.newNode(false)
		root.items, root.children = append(root.items, t.root.items[0]), append(root.children, t.root)
		t.root.node = root
	}
	// Full nodes are split on the way down, so a parent always has room.
	t.root.count++
	n := t.root.node
	for !n.isLeaf() {
		index := max(n.countBefore(item)-1, 0)
		if len(n.children[index].items) == maxItems {
			if t.split(n, index); n.items[index+1].Less(item) {
				index++
			}
		}
		if index == 0 && item.Less(n.items[0]) {
			n.items[0] = item
		}
		n.children[index].count++
		n = n.children[index].node
	}
	n.items = slices.Insert(n.items, n.countBefore(item), item)
}

// DeleteAt removes and returns the item with the given rank, which must exist.
func (t *Tree) DeleteAt(rank int) Item {
	item := t.deleteUnder(&t.root, rank)
	if len(t.root.children) == 1 {
		t.nodeBytes -= t.root.memoryBytes()
		t.root = t.root.children[0]
	}
	return item
}

func (t *Tree) deleteUnder(parent *link, rank int) Item {
	parent.count--
	n := parent.node
	if n.isLeaf() {
		item := n.items[rank]
		n.items = slices.Delete(n.items, rank, rank+1)
		return item
	}
	index, rank := n.childAt(rank)
	child := &n.children[index]
	item := t.deleteUnder(child, rank)
	n.items[index] = child.items[0]
	if len(child.items) < minItems {
		t.rebalance(n, max(index-1, 0))
	}
	return item
}

func (n *node) countBefore(item Item) int {
	return sort.Search(len(n.items), func(i int) bool { return !n.items[i].Less(item) })
}

func (t *Tree) newNode(leaf bool) *node {
	n := &node{items: make([]Item, 0, maxItems)}
	if !leaf {
		n.children = make([]link, 0, maxItems)
	}
	t.nodeBytes += n.memoryBytes()
	return n
}

// split moves the upper half of a child into a new sibling.
func (t *Tree) split(parent *node, index int) {
	sibling := t.newNode(parent.children[index].isLeaf())
	parent.children = slices.Insert(parent.children, index+1, link{node: sibling})
	parent.divide(index, maxItems/2)
	parent.items = slices.Insert(parent.items, index+1, sibling.items[0])
}

// rebalance merges the children at index and index+1, or evens them out.
func (t *Tree) rebalance(parent *node, index int) {
	right := parent.children[index+1].node
	total := len(parent.children[index].items) + len(right.items)
	if total > maxItems {
		parent.divide(index, total/2)
		parent.items[index+1] = right.items[0]
		return
	}
	parent.divide(index, total)
	parent.items = slices.Delete(parent.items, index+1, index+2)
	parent.children = slices.Delete(parent.children, index+1, index+2)
	t.nodeBytes -= right.memoryBytes()
}

// divide shifts entries between the children at index and index+1 until the
// first has leftLength of them.
func (n *node) divide(index, leftLength int) {
	left, right := &n.children[index], &n.children[index+1]
	total := left.count + right.count
	left.items, right.items = shift(left.items, right.items, leftLength)
	left.count = leftLength
	if !left.isLeaf() {
		left.children, right.children = shift(left.children, right.children, leftLength)
		left.count = countUnder(left.children)
	}
	right.count = total - left.count
}

func shift[T any](left, right []T, leftLength int) (newLeft, newRight []T) {
	if missing := leftLength - len(left); missing > 0 {
		left = append(left, right[:missing]...)
		return left, slices.Delete(right, 0, missing)
	}
	right = slices.Insert(right, 0, left[leftLength:]...)
	return slices.Delete(left, leftLength, len(left)), right
}
