// Package stream is Redis's stream: a log of entries with rising IDs, and
// consumer groups that record who has been given which entry.
//
// Entries are packed into small nodes. Nodes, pending entries, groups and
// consumers each sit in an ordered map, so finding one takes logarithmic time.
package stream

import (
	"iter"
	"slices"

	"keyway/backend/internal/container/treap"
)

// MaxEntryBytes bounds the fields and values of an entry, and so a node.
const MaxEntryBytes = 1 << 30

// Stream implements [keyspace.Value].
type Stream struct {
	// LastID is at least the ID of every entry.
	LastID ID
	// MaxDeletedID is the highest ID that was deleted other than by trimming.
	MaxDeletedID ID
	// Added counts the entries ever added.
	Added int64

	firstID    ID // zero if there are no entries
	length     int
	nodes      treap.Map[ID, node]
	groups     treap.Map[name, Group]
	innerBytes int // of all that hangs from nodes and groups
}

// NodeLimits says when a node is full. Zero is no limit.
type NodeLimits struct{ Bytes, Entries int }

// Len returns the number of entries.
func (s *Stream) Len() int { return s.length }

// FirstID returns the ID of the first entry, or zero.
func (s *Stream) FirstID() ID { return s.firstID }

// NodeCount returns the number of nodes that hold the entries.
func (s *Stream) NodeCount() int { return s.nodes.Len() }

// PairBytes returns the size of an entry's fields and values.
func PairBytes(pairs [][]byte) (size int) {
	for _, text := range pairs {
		size += len(text)
	}
	return size
}

// Append adds an entry, whose ID must be above LastID. pairs alternates fields
// and values, and is copied.
func (s *Stream) Append(id ID, pairs [][]byte, limits NodeLimits) {
	tail := s.nodes.Floor(MaxID())
	// If LastID was set back, nodes of deleted entries may lie ahead.
	for ; tail != nil && !tail.base.Before(id); tail = s.nodes.Floor(MaxID()) {
		s.removeNode(tail)
	}
	if tail != nil && limits.closes(tail, PairBytes(pairs)) {
		s.editNode(tail, func() { tail.pack = slices.Clone(tail.pack) }) // Give back its room to grow.
		tail = nil
	}
	if tail == nil {
		tail = newNode(id, pairs)
		s.addNode(tail)
	}
	s.editNode(tail, func() { tail.append(id, pairs) })
	if s.length++; s.length == 1 {
		s.firstID = id
	}
	s.LastID = id
	s.Added++
}

func (l NodeLimits) closes(n *node, entryBytes int) bool {
	h, size := n.header(), len(n.pack)+entryBytes
	return size >= MaxEntryBytes || l.Bytes > 0 && size >= l.Bytes || l.Entries > 0 && h.live+h.deleted >= l.Entries
}

func (s *Stream) addNode(n *node) {
	s.nodes.Add(n.base, n)
	s.innerBytes += s.nodes.ItemBytes() + cap(n.pack)
	s.length += n.header().live
}

func (s *Stream) removeNode(n *node) {
	s.nodes.Delete(n.base)
	s.innerBytes -= s.nodes.ItemBytes() + cap(n.pack)
	s.length -= n.header().live
}

func (s *Stream) editNode(n *node, edit func()) {
	before := cap(n.pack)
	if n.isShared {
		n.pack, n.isShared = slices.Clone(n.pack), false
	}
	edit()
	s.innerBytes += cap(n.pack) - before
}

// Ascend yields the entries from first to last, both included.
func (s *Stream) Ascend(first, last ID) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		start := first
		if n := s.nodes.Floor(first); n != nil {
			start = n.base
		}
		for n := range s.nodes.Ascend(start) {
			for e := range n.ascend {
				if !e.isDeleted() && !e.ID.Before(first) && (last.Before(e.ID) || !yield(e)) {
					return
				}
			}
		}
	}
}

// Descend is [Stream.Ascend] in reverse order.
func (s *Stream) Descend(first, last ID) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for n := range s.nodes.Descend(last) {
			for e := range n.descend {
				if !e.isDeleted() && !last.Before(e.ID) && (e.ID.Before(first) || !yield(e)) {
					return
				}
			}
		}
	}
}

// Find returns the entry with an ID.
func (s *Stream) Find(id ID) (entry Entry, found bool) { return firstOf(s.Ascend(id, id)) }

// First returns the oldest entry, whose ID is zero if there is none.
func (s *Stream) First() (entry Entry, found bool) { return firstOf(s.Ascend(ID{}, MaxID())) }

// Last is [Stream.First] for the newest entry.
func (s *Stream) Last() (entry Entry, found bool) { return firstOf(s.Descend(ID{}, MaxID())) }

// HasAfter reports whether any entry is newer than id.
func (s *Stream) HasAfter(id ID) bool {
	last, _ := s.Last()
	return id.Before(last.ID)
}

func firstOf(entries iter.Seq[Entry]) (entry Entry, found bool) {
	for e := range entries {
		return e, true
	}
	return Entry{}, false
}

func (s *Stream) findFirstID() {
	first, _ := s.First()
	s.firstID = first.ID
}

// Delete removes an entry, and reports whether it was there.
func (s *Stream) Delete(id ID) bool {
	e, found := s.Find(id)
	if !found {
		return false
	}
	if e.node.header().live == 1 {
		s.removeNode(e.node)
	} else {
		s.editNode(e.node, func() {
			e.flagAsDeleted()
			e.node.recount(-1, 1)
		})
		s.length--
	}
	if id == s.firstID {
		s.findFirstID()
	}
	if s.MaxDeletedID.Before(id) {
		s.MaxDeletedID = id
	}
	return true
}
