package keyspace

import (
	"math/rand/v2"

	"keyway/backend/internal/container/paged"
)

// Deadline is the last Unix millisecond in which a key exists.
type Deadline int64

const (
	// NoDeadline makes a key last.
	NoDeadline Deadline = 0
	// KeepDeadline leaves a key's deadline as it is.
	KeepDeadline Deadline = -1
)

// ExpiryRule says what becomes of a key that is past its deadline.
type ExpiryRule uint8

const (
	// ExpiryDeletes is the rule of a primary.
	ExpiryDeletes ExpiryRule = iota
	// ExpiryHides makes the key look gone to readers, but leaves the deletion to a
	// primary, or to the end of a pause. [DB.Edit] still deletes it.
	ExpiryHides
	// ExpiryIgnored is for replaying commands, in whose time the key was alive.
	ExpiryIgnored
)

// Deadline returns when an entry expires, or NoDeadline.
func (db *DB) Deadline(e *Entry) Deadline {
	if e.timer == 0 {
		return NoDeadline
	}
	return db.deadlines.at(int(e.timer) - 1).deadline
}

// Expiring returns the number of keys that have a deadline.
func (db *DB) Expiring() int { return db.deadlines.timers.Len() }

// MeanTTLMillis estimates the time to live of the keys that have a deadline.
func (db *DB) MeanTTLMillis() int64 {
	const maxSamples = 64
	samples := min(db.Expiring(), maxSamples)
	var mean int64
	for index := range samples {
		if db.Expiring() > maxSamples {
			index = rand.IntN(db.Expiring())
		}
		mean += max(int64(db.deadlines.at(index).deadline)-db.space.NowMillis, 0) / int64(samples)
	}
	return mean
}

// ExpiredPercent estimates how many of the keys that have a deadline are past it, and yet to be deleted.
func (k *Keyspace) ExpiredPercent() float64 {
	const samples = 64
	var expired, expiring int
	for index := range k.databases {
		db := k.DB(index)
		if expiring += db.Expiring(); !db.hasExpired() {
			continue
		}
		for range samples {
			if int64(db.deadlines.at(rand.IntN(db.Expiring())).deadline) < k.NowMillis {
				expired += db.Expiring()
			}
		}
	}
	return 100 * float64(expired) / samples / float64(max(expiring, 1))
}

// ExpireDue deletes up to limit keys that are past their deadline, and reports
// whether there may be more.
func (k *Keyspace) ExpireDue(limit int) (more bool) {
	for index := range k.databases {
		for db := k.DB(index); db.hasExpired(); limit-- {
			if limit == 0 {
				return true
			}
			db.expire(db.deadlines.at(0).entry)
		}
	}
	return false
}

func (db *DB) hasExpired() bool {
	return db.Expiring() > 0 && int64(db.deadlines.at(0).deadline) < db.space.NowMillis
}

// isExpired asks the top of the heap first: it is in the cache, and usually
// spares the look at the entry's own timer.
func (db *DB) isExpired(e *Entry) bool {
	return e.timer != 0 && db.hasExpired() && int64(db.Deadline(e)) < db.space.NowMillis && db.space.Expiry != ExpiryIgnored
}

func (db *DB) expire(e *Entry) {
	db.space.Stats.Expired++
	db.drop(e, Expired.Event("expired"))
}

// deadlineHeap orders the keys that expire, soonest first. Where Redis samples
// for expired keys and tolerates a share of them, a heap finds exactly those, in
// less memory than a second table; and as an array it can still be sampled for
// eviction. A new deadline is usually the latest, and then costs one comparison.
type deadlineHeap struct{ timers paged.Array[timer] }

type timer struct {
	deadline Deadline
	entry    *Entry
}

// heapArity makes the heap shallow, for each move writes to a distant entry.
const heapArity = 8

func (h *deadlineHeap) at(index int) *timer { return h.timers.At(index) }

func (h *deadlineHeap) set(e *Entry, deadline Deadline) {
	index := int(e.timer) - 1
	switch {
	case deadline == KeepDeadline, deadline == NoDeadline && index < 0:
	case deadline == NoDeadline:
		e.timer = 0
		if last := h.timers.Pop(); last.entry != e {
			h.settle(index, last)
		}
	case index < 0:
		h.timers.Push(timer{})
		h.settle(h.timers.Len()-1, timer{deadline, e})
	default:
		h.settle(index, timer{deadline, e})
	}
}

func (h *deadlineHeap) handOver(old, fresh *Entry) {
	if old.timer != 0 {
		h.at(int(old.timer) - 1).entry = fresh
		fresh.timer, old.timer = old.timer, 0
	}
}

// settle moves the vacancy at index up or down until t belongs there.
func (h *deadlineHeap) settle(index int, t timer) {
	for index > 0 {
		parent := (index - 1) / heapArity
		if h.at(parent).deadline <= t.deadline {
			break
		}
		h.place(index, *h.at(parent))
		index = parent
	}
	for {
		soonest, deadline := index, t.deadline
		first := index*heapArity + 1
		for child := first; child < min(first+heapArity, h.timers.Len()); child++ {
			if candidate := h.at(child).deadline; candidate < deadline {
				soonest, deadline = child, candidate
			}
		}
		if soonest == index {
			break
		}
		h.place(index, *h.at(soonest))
		index = soonest
	}
	h.place(index, t)
}

func (h *deadlineHeap) place(index int, t timer) {
	*h.at(index) = t
	t.entry.timer = uint32(index + 1)
}
