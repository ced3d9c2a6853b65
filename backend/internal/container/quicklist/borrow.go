package quicklist

import (
	"slices"

	"keyway/internal/redis/listpack"
)

// Listpack returns the only listpack of a list that is packed and not empty.
func (l *List) Listpack() listpack.Listpack { return l.head.pack }

// Borrow makes the list that of the elements in pack, which it edits in place. Only the
// first call allocates. While the list is empty, the node waits outside the chain.
func (l *List) Borrow(pack listpack.Listpack) {
	n := l.borrowed
	if n == nil {
		n = new(node)
	}
	*l, *n = List{borrowed: n, length: pack.Len()}, node{pack: pack}
	if l.length > 0 {
		l.linkBorrowed(pack)
	}
}

// linkBorrowed starts the chain of a list that has no node.
func (l *List) linkBorrowed(pack listpack.Listpack) *node {
	n := l.borrowed
	*n = node{pack: pack}
	l.head, l.tail, l.nodeBytes = n, n, n.memoryBytes()
	return n
}

// Detach moves the list out of the listpack that it has borrowed.
func (l *List) Detach() {
	for n := l.head; n != nil; n = n.next {
		if n == l.borrowed {
			l.store(n, slices.Clone(n.pack))
		}
	}
	l.borrowed = nil
}
