package quicklist

import (
	"slices"

	"keyway/internal/redis/listpack"
)

// Share returns the nodes' listpacks, which will not change: the list copies each
// before it next edits it.
func (l *List) Share() (packs []listpack.Listpack) {
	for n := l.head; n != nil; n = n.next {
		n.isShared, packs = true, append(packs, n.pack)
	}
	return packs
}

// own returns a node's listpack for editing.
func (l *List) own(n *node) listpack.Listpack {
	if n.isShared {
		n.isShared = false
		l.store(n, slices.Clone(n.pack))
	}
	return n.pack
}
