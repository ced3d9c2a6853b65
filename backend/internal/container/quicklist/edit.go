package quicklist

import (
	"keyway/backend/internal/container/room"
	"keyway/internal/redis/listpack"
)

// Push adds elements at one end, one after the other.
func (l *List) Push(limit Limit, end End, elements ...[]byte) {
	l.expect(limit, elements...)
	for _, element := range elements {
		n := l.nodeAt(end)
		if n == nil || l.chained && !limit.hasRoom(n, element) {
			n = l.extend(limit, end, element)
		}
		offset := listpack.First
		if end == Tail {
			offset = n.pack.End()
		}
		l.store(n, l.own(n).Insert(offset, listpack.Text(element)))
	}
	l.length += len(elements)
}

// extend adds an empty node for element at one end.
func (l *List) extend(limit Limit, end End, element []byte) *node {
	if l.head == nil && l.borrowed != nil {
		return l.linkBorrowed(room.Listpack(l.borrowed.pack))
	}
	capacity := listpack.EmptyBytes + listpack.Text(element).EncodedBytes()
	// A list with several nodes is likely to fill one more as far as its last, so
	// that one skips the copying of gradual growth.
	if maxBytes, _ := limit.bounds(); l.head != l.tail {
		capacity = max(capacity, min(len(l.nodeAt(end).pack), maxBytes))
	}
	if end == Head {
		return l.link(nil, listpack.New(capacity))
	}
	return l.link(l.tail, listpack.New(capacity))
}

// Drop removes count elements, which must exist, from one end.
func (l *List) Drop(limit Limit, end End, count int) {
	l.length -= count
	for count > 0 {
		n := l.nodeAt(end)
		held := n.pack.Len()
		switch {
		case held <= count:
			l.unlink(n)
		case end == Head:
			l.store(n, l.own(n).Delete(listpack.First, count))
		default:
			l.store(n, l.own(n).Delete(n.pack.Skip(n.pack.End(), -count), count))
		}
		count -= held
	}
	l.settle(limit)
}

// Set overwrites the element at index, which must exist.
func (l *List) Set(limit Limit, index int, element []byte) {
	l.expect(limit, element)
	n, offset := l.locate(index)
	l.store(n, room.Compact(l.own(n).Replace(offset, listpack.Text(element))))
	l.splitIfOversized(limit, n)
	l.settle(limit)
}

// Insert adds an element so that it has the given index, from 0 to Len.
func (l *List) Insert(limit Limit, index int, element []byte) {
	if index == l.length {
		l.Push(limit, Tail, element)
		return
	}
	l.expect(limit, element)
	n, offset := l.locate(index)
	l.store(n, l.own(n).Insert(offset, listpack.Text(element)))
	l.length++
	l.splitIfOversized(limit, n)
}

// Remove deletes the first maxCount elements equal to element, as seen from one
// end, and returns how many there were.
func (l *List) Remove(limit Limit, from End, element []byte, maxCount int) (removed int) {
	wanted := listpack.Text(element)
	for n := l.nodeAt(from); n != nil && removed < maxCount; {
		visited, following := n.prev, n.next
		if from == Tail {
			visited, following = following, visited
		}
		pack, count := removeFromPack(l.own(n), from, wanted, maxCount-removed)
		removed += count
		l.store(n, room.Compact(pack))
		switch {
		case pack.Len() == 0:
			l.unlink(n)
		case count == 0 || visited == nil:
		case from == Head:
			l.mergeIfSparse(limit, visited, n)
		default:
			l.mergeIfSparse(limit, n, visited)
		}
		n = following
	}
	l.length -= removed
	l.settle(limit)
	return removed
}

func removeFromPack(pack listpack.Listpack, from End, wanted listpack.Entry, maxCount int) (_ listpack.Listpack, removed int) {
	if from == Head {
		for offset := listpack.First; offset < pack.End() && removed < maxCount; {
			if entry, next := pack.At(offset); entry.Equal(wanted) {
				pack, removed = pack.Delete(offset, 1), removed+1
			} else {
				offset = next
			}
		}
		return pack, removed
	}
	for offset := pack.End(); offset > listpack.First && removed < maxCount; {
		offset = pack.Prev(offset)
		if entry, _ := pack.At(offset); entry.Equal(wanted) {
			pack, removed = pack.Delete(offset, 1), removed+1
		}
	}
	return pack, removed
}

// splitIfOversized halves a node until each part fits or is a single element.
func (l *List) splitIfOversized(limit Limit, n *node) {
	pack, count := n.pack, n.pack.Len()
	if !l.chained || count == 1 || limit.holds(len(pack), count) {
		return
	}
	middle := pack.Offset(count / 2)
	l.store(n, listpack.New(0).AppendRange(pack, listpack.First, middle))
	l.splitIfOversized(limit, l.link(n, listpack.New(0).AppendRange(pack, middle, pack.End())))
	l.splitIfOversized(limit, n)
}

// mergeIfSparse joins two neighbours that together fill at most half a node.
func (l *List) mergeIfSparse(limit Limit, left, right *node) {
	if limit.holds(2*(len(left.pack)+len(right.pack)), 2*(left.pack.Len()+right.pack.Len())) {
		l.store(left, l.own(left).AppendRange(right.pack, listpack.First, right.pack.End()))
		l.unlink(right)
	}
}

// expect starts a chain if elements would overfill the list's only listpack.
func (l *List) expect(limit Limit, elements ...[]byte) {
	if l.chained {
		return
	}
	bytes := listpack.EmptyBytes
	if l.head != nil {
		bytes = len(l.head.pack)
	}
	for _, element := range elements {
		bytes += len(element)
	}
	l.chained = !limit.holds(bytes, l.length+len(elements))
}

// settle ends the chain once it is down to half a node. The margin keeps a list
// near the limit from changing form with every command.
func (l *List) settle(limit Limit) {
	if n := l.head; n != nil && n == l.tail && limit.holds(2*len(n.pack), 2*l.length) {
		l.chained = false
		l.store(n, room.Compact(n.pack))
	}
}
