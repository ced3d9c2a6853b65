// Package quicklist is a list of strings kept as a chain of small listpacks.
// Work at either end touches one node, reaching an index skips whole nodes, and
// the collector sees three pointers for every few kilobytes.
package quicklist

import (
	"iter"
	"slices"
	"unsafe"

	"keyway/internal/redis/listpack"
)

// End is one of a list's two ends.
type End uint8

// The ends, which Redis's commands call LEFT and RIGHT.
const (
	Head End = iota
	Tail
)

// List is a sequence of strings. The zero value is empty. Entries read from it
// are valid until it changes, and must not be passed back to it.
type List struct {
	head, tail *node // no node is empty
	borrowed   *node // see List.Borrow
	length     int
	nodeBytes  int
	chained    bool // it has outgrown one listpack and not yet shrunk to half of one
}

type node struct {
	prev, next *node
	pack       listpack.Listpack
	isShared   bool // see List.Share
}

func (n *node) memoryBytes() int { return int(unsafe.Sizeof(*n)) + cap(n.pack) }

// Len returns the number of elements.
func (l *List) Len() int { return l.length }

// MemoryBytes returns the memory the list holds, in constant time.
func (l *List) MemoryBytes() int { return int(unsafe.Sizeof(*l)) + l.nodeBytes }

// Packed reports whether the list counts as a single listpack.
func (l *List) Packed() bool { return !l.chained }

// Clone returns an independent copy.
func (l *List) Clone() *List {
	clone := &List{length: l.length, chained: l.chained}
	for n := l.head; n != nil; n = n.next {
		clone.link(clone.tail, slices.Clone(n.pack))
	}
	return clone
}

// Peek returns the element at one end of a list that is not empty.
func (l *List) Peek(end End) listpack.Entry {
	if end == Head {
		entry, _ := l.head.pack.At(listpack.First)
		return entry
	}
	pack := l.tail.pack
	entry, _ := pack.At(pack.Prev(pack.End()))
	return entry
}

// At returns the element at index, which must exist.
func (l *List) At(index int) listpack.Entry {
	n, offset := l.locate(index)
	entry, _ := n.pack.At(offset)
	return entry
}

// All yields every element from head to tail.
func (l *List) All() iter.Seq[listpack.Entry] { return l.Range(Head, 0, l.length) }

// Range walks inwards from one end, skips some elements and yields the next
// count, all of which must exist.
func (l *List) Range(from End, skip, count int) iter.Seq[listpack.Entry] {
	return func(yield func(listpack.Entry) bool) {
		switch {
		case count == 0:
		case from == Head:
			l.walkForwards(skip, count, yield)
		default:
			l.walkBackwards(l.length-1-skip, count, yield)
		}
	}
}

func (l *List) walkForwards(index, count int, yield func(listpack.Entry) bool) {
	for n, offset := l.locate(index); count > 0; count-- {
		if offset == n.pack.End() {
			n, offset = n.next, listpack.First
		}
		var entry listpack.Entry
		if entry, offset = n.pack.At(offset); !yield(entry) {
			return
		}
	}
}

func (l *List) walkBackwards(index, count int, yield func(listpack.Entry) bool) {
	n, offset := l.locate(index)
	for offset = n.pack.Next(offset); count > 0; count-- {
		if offset == listpack.First {
			n, offset = n.prev, n.prev.pack.End()
		}
		offset = n.pack.Prev(offset)
		if entry, _ := n.pack.At(offset); !yield(entry) {
			return
		}
	}
}

// locate finds the element at index, starting from the nearer end.
func (l *List) locate(index int) (n *node, offset int) {
	if index < l.length/2 {
		for n = l.head; index >= n.pack.Len(); n = n.next {
			index -= n.pack.Len()
		}
		return n, n.pack.Offset(index)
	}
	first := l.length - l.tail.pack.Len()
	for n = l.tail; index < first; first -= n.pack.Len() {
		n = n.prev
	}
	return n, n.pack.Offset(index - first)
}

func (l *List) nodeAt(end End) *node {
	if end == Head {
		return l.head
	}
	return l.tail
}

// link adds a node after prev, or in front of all if prev is nil.
func (l *List) link(prev *node, pack listpack.Listpack) *node {
	n := &node{prev: prev, next: l.head, pack: pack}
	if prev != nil {
		n.next = prev.next
	}
	l.join(prev, n)
	l.join(n, n.next)
	l.nodeBytes += n.memoryBytes()
	return n
}

func (l *List) unlink(n *node) {
	l.join(n.prev, n.next)
	l.nodeBytes -= n.memoryBytes()
}

// join makes two nodes neighbours; nil stands for an end of the list.
func (l *List) join(left, right *node) {
	if left == nil {
		l.head = right
	} else {
		left.next = right
	}
	if right == nil {
		l.tail = left
	} else {
		right.prev = left
	}
}

// store records a node's edited listpack.
func (l *List) store(n *node, pack listpack.Listpack) {
	l.nodeBytes += cap(pack) - cap(n.pack)
	n.pack = pack
}
