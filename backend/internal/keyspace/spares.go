package keyspace

import "keyway/backend/internal/container/alloc"

const (
	// maxSpareEntryBytes is the size of the largest entry that is reused.
	maxSpareEntryBytes = 2 << 10
	// maxSpareBytes holds what expires between two rounds of upkeep on a busy store.
	maxSpareBytes = 4 << 20
	sizeStep      = 8
)

// spares keeps the memory of deleted inline entries for new ones of the same size.
// A cache deletes as fast as it adds, and so makes no garbage: that matters, since
// each cycle of the collector has to visit every key.
type spares struct {
	bySize [maxSpareEntryBytes/sizeStep + 1][]*Entry
	bytes  int
}

// keep takes an entry that is no longer in any table.
func (s *spares) keep(e *Entry) {
	size := e.MemoryBytes()
	if e.isBoxed() || size > maxSpareEntryBytes {
		return
	}
	if s.bytes+size > maxSpareBytes {
		s.drop() // These sizes are not in demand, and must not block those that are.
	}
	s.bySize[size/sizeStep] = append(s.bySize[size/sizeStep], e)
	s.bytes += size
}

// drop keeps the stacks' storage, so that a mass deletion allocates nothing.
func (s *spares) drop() {
	for size, stack := range s.bySize {
		clear(stack)
		s.bySize[size] = stack[:0]
	}
	s.bytes = 0
}

// take returns a zeroed header with room for tailBytes.
func (s *spares) take(tailBytes int) *Entry {
	size := alloc.RecordSize[Entry](tailBytes)
	if size > maxSpareEntryBytes || len(s.bySize[size/sizeStep]) == 0 {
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
