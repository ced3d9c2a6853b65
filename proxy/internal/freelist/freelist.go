// Package freelist keeps values for reuse on one event loop, so that requests allocate nothing.
package freelist

// List is empty as its zero value.
type List[Item any] struct{ items []*Item }

// Get takes the last item off the list, or makes one. It clears the slot, which
// would otherwise keep alive an item that has grown too large to be put back.
func (l *List[Item]) Get() *Item {
	last := len(l.items) - 1
	if last < 0 {
		return new(Item)
	}
	item := l.items[last]
	l.items[last], l.items = nil, l.items[:last]
	return item
}

// Put keeps an item, unless the list has reached a limit.
func (l *List[Item]) Put(item *Item, limit int) {
	if len(l.items) < limit {
		l.items = append(l.items, item)
	}
}
