package keyspace

import "keyway/backend/internal/container/alloc"

const (
	// maxFreeEntryBytes is the size of the largest entry that is reused.
	maxFreeEntryBytes = 2 << 10
	// maxFreeBytes holds what expires between two runs of active expiry on a busy store.
	maxFreeBytes = 4 << 20
	sizeStep     = 8
)

// freeList keeps the memory of deleted inline entries that are too large for a slab, for
// new ones of the same size.
// A cache deletes as fast as it adds, and so makes no garbage: that matters, since
// each cycle of the collector has to visit every key.
type freeList struct {
	bySize [maxFreeEntryBytes/sizeStep + 1][]*Entry
	bytes  int
	spares spares
}

// keep takes an entry that is no longer in any table, and whose value has no other owner.
func (s *freeList) keep(e *Entry) {
	if e.isBoxed() {
		s.spares.keep(e.box().value)
		return
	}
	size := e.MemoryBytes()
	if size > maxFreeEntryBytes {
		return
	}
	if s.bytes+size > maxFreeBytes {
		s.drop() // These sizes are not in demand, and must not block those that are.
	}
	s.bySize[size/sizeStep] = append(s.bySize[size/sizeStep], e)
	s.bytes += size
}

// drop keeps the stacks' storage, so that a mass deletion allocates nothing.
func (s *freeList) drop() {
	for size, stack := range s.bySize {
		clear(stack)
		s.bySize[size] = stack[:0]
	}
	s.bytes = 0
}

// take returns a zeroed header with room for tailBytes.
func (s *freeList) take(tailBytes int) *Entry {
	size := alloc.RecordSize[Entry](tailBytes)
	if size > maxFreeEntryBytes || len(s.bySize[size/sizeStep]) == 0 {
		return alloc.Record[Entry](tailBytes)
	}
	stack := s.bySize[size/sizeStep]
	last := len(stack) - 1
	e := stack[last]
	stack[last], s.bySize[size/sizeStep] = nil, stack[:last]
	s.bytes -= size
	*e = Entry{}
	return e
}
