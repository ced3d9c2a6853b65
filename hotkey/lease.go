package hotkey

import (
	"maps"
	"time"
)

// maxLeases bounds a pool's leases. Past it, a miss is simply a miss.
const maxLeases = 64 << 10

// Leases lets one client at a time learn that a key is missing. Its times are on
// any one monotonic clock. The zero value is ready to use.
type Leases struct {
	leases    map[ID]*lease
	droppedAt time.Duration
}

type lease struct {
	holder   int64
	until    time.Duration
	filledAt time.Duration // zero until then
	waiters  map[int64]func()
}

// Miss is what to do about a read that found no key.
type Miss uint8

const (
	// Answer tells the client, which is expected to set the key.
	Answer Miss = iota
	// Wait reads again when woken, or after a while.
	Wait
	// Reread is for a read that the holder's write has overtaken.
	Reread
)

// Reader is a read of a leased key.
type Reader struct {
	Client int64
	SentAt time.Duration
	// Wake is called at most once for each [Wait], from [Leases.Fill].
	Wake func()
}

// Missed decides about a read that found no key.
func (l *Leases) Missed(id ID, reader Reader, now, term time.Duration) Miss {
	held := l.leases[id]
	switch {
	case held == nil:
	case held.filledAt >= reader.SentAt:
		return Reread
	case held.filledAt != 0 || now >= held.until:
	case held.holder == reader.Client:
		return Answer
	default:
		if held.waiters == nil {
			held.waiters = map[int64]func(){}
		}
		held.waiters[reader.Client] = reader.Wake
		return Wait
	}
	if l.dropEnded(now); len(l.leases) < maxLeases && len(id.Name) <= MaxKeyBytes {
		if l.leases == nil {
			l.leases = map[ID]*lease{}
		}
		l.leases[id] = &lease{holder: reader.Client, until: now + term}
	}
	return Answer
}

// Fill says that the key has been written, or found, and wakes those who wait for it.
func (l *Leases) Fill(id ID, now time.Duration) {
	held := l.leases[id]
	if held == nil || held.filledAt != 0 {
		return
	}
	for _, wake := range held.waiters {
		wake()
	}
	held.filledAt, held.waiters = now, nil
}

// overtakenMemory is how long after its term a lease still knows an overtaken read.
const overtakenMemory = time.Second

// dropEnded looks at every lease, and so does it only now and then.
func (l *Leases) dropEnded(now time.Duration) {
	if now >= l.droppedAt+overtakenMemory {
		maps.DeleteFunc(l.leases, func(_ ID, old *lease) bool { return now >= old.until+overtakenMemory })
		l.droppedAt = now
	}
}
