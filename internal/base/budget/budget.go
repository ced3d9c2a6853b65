// Package budget bounds the memory that all of a server's clients hold together, and evicts the greediest.
//
// Each client has an [Account], which belongs to its event loop. An account tells the [Budget] only
// of whole steps, so a client whose buffers are small or short-lived touches nothing that loops share.
package budget

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// StepBytes is the unit in which accounts are counted, and so what each may hold unseen.
	StepBytes = 32 << 10

	// A client is stalled once it has kept stalledBytes waiting for stalledAfter, by neither
	// reading nor sending. It goes before a larger one whose bytes are moving.
	stalledBytes = 1 << 20
	stalledAfter = 500 * time.Millisecond
)

// Budget is the limit on a set of accounts. Any goroutine may use it.
type Budget struct {
	limit, used atomic.Int64
	started     time.Time

	mutex sync.Mutex
	// evictable holds the open accounts that have ever been counted.
	evictable map[*Account]struct{}
}

// New returns a budget. A limit of 0 is none.
func New(limitBytes int64) *Budget {
	b := &Budget{started: time.Now(), evictable: map[*Account]struct{}{}}
	b.limit.Store(limitBytes)
	return b
}

// Limit is in bytes, or 0 for none.
func (b *Budget) Limit() int64 { return b.limit.Load() }

// SetLimit evicts at once if the accounts no longer fit.
func (b *Budget) SetLimit(bytes int64) {
	b.limit.Store(bytes)
	b.enforce(nil)
}

// Used is the sum of the accounts, each rounded down to a step.
func (b *Budget) Used() int64 { return b.used.Load() }

// Tight reports whether more than half of the limit is used.
func (b *Budget) Tight() bool {
	limit := b.Limit()
	return limit > 0 && b.Used() > limit/2
}

// enforce runs on the goroutine of caller, which may be nil.
func (b *Budget) enforce(caller *Account) {
	if limit := b.Limit(); limit == 0 || b.Used() <= limit {
		return
	}
	for victim := b.condemn(); victim != nil; victim = b.condemn() {
		if victim != caller {
			victim.post(victim.evict)
		}
	}
}

// condemn marks the next account to be evicted, unless those already marked may free enough.
// They free less if others refer to the same shared bytes, so closing one enforces the limit again.
func (b *Budget) condemn() (victim *Account) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	limit, now := b.Limit(), time.Since(b.started)
	excess := b.Used() - limit
	var most int64
	var anyStalled bool
	for a := range b.evictable {
		weight := a.weight.Load()
		if a.condemned.Load() {
			excess -= weight
			continue
		}
		since := time.Duration(a.waitingSince.Load())
		stalled := weight >= stalledBytes && since > 0 && now-since >= stalledAfter
		if stalled && !anyStalled || stalled == anyStalled && weight > most {
			victim, most, anyStalled = a, weight, stalled
		}
	}
	if limit == 0 || excess <= 0 || victim == nil {
		return nil
	}
	victim.condemned.Store(true)
	return victim
}

func (b *Budget) list(a *Account) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	b.evictable[a] = struct{}{}
}

func (b *Budget) unlist(a *Account) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	delete(b.evictable, a)
}
