package keyspace

import "container/heap"

// PartExpirer is a value whose parts have deadlines of their own.
type PartExpirer interface {
	Value
	// Soonest returns the earliest of them, in constant time.
	Soonest() Deadline
}

// EntryWithExpiredPart returns an entry with a part that is past its deadline, or nil.
func (db *DB) EntryWithExpiredPart() *Entry {
	if db.partDeadlines.Len() == 0 || int64(db.partDeadlines.timers[0].deadline) >= db.space.NowMillis {
		return nil
	}
	return db.partDeadlines.timers[0].entry
}

// partDeadlineHeap orders the entries with a [PartExpirer] value, soonest first. Their places
// are kept on the side, so that other entries need no room for one.
type partDeadlineHeap struct {
	timers []timer
	places map[*Entry]int
}

// track must follow every change to a boxed entry's value.
func (h *partDeadlineHeap) track(e *Entry) {
	value, hasParts := e.box().value.(PartExpirer)
	if !hasParts {
		h.forget(e)
		return
	}
	place, isKnown := h.places[e]
	if !isKnown {
		if h.places == nil {
			h.places = map[*Entry]int{}
		}
		place = h.Len()
		h.timers, h.places[e] = append(h.timers, timer{}), place
	}
	h.timers[place] = timer{value.Soonest(), e}
	heap.Fix(h, place)
}

func (h *partDeadlineHeap) forget(e *Entry) {
	if h.Len() == 0 {
		return
	}
	if place, isKnown := h.places[e]; isKnown {
		heap.Remove(h, place)
	}
}

func (h *partDeadlineHeap) Len() int           { return len(h.timers) }
func (h *partDeadlineHeap) Less(i, j int) bool { return h.timers[i].deadline < h.timers[j].deadline }

func (h *partDeadlineHeap) Swap(i, j int) {
	h.timers[i], h.timers[j] = h.timers[j], h.timers[i]
	h.places[h.timers[i].entry], h.places[h.timers[j].entry] = i, j
}

// Push is never called: track appends, and then fixes the order.
func (h *partDeadlineHeap) Push(any) {}

func (h *partDeadlineHeap) Pop() any {
	last := h.Len() - 1
	delete(h.places, h.timers[last].entry)
	if h.timers[last], h.timers = (timer{}), h.timers[:last]; last == 0 {
		*h = partDeadlineHeap{}
	}
	return nil
}
