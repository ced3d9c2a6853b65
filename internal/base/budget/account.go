package budget

import (
	"sync/atomic"
	"time"
)

// Account is what one client holds. Its methods belong to one goroutine, and any
// that adds bytes may evict the client before it returns.
type Account struct {
	budget  *Budget
	post    func(func())
	onEvict func(heldBytes int)

	// own bytes are the client's alone. It also refers to shared ones, which a common account pays for.
	own, shared tally

	listed, waiting, evicted, exempt, closed bool

	// These are what other goroutines see.
	weight       atomic.Int64 // own and shared
	waitingSince atomic.Int64 // on the budget's clock, or 0
	condemned    atomic.Bool
}

// tally is a number of bytes, and the whole steps of it that the budget knows.
type tally struct{ bytes, counted int }

func (t *tally) add(bytes int) (stale bool) {
	t.bytes += bytes
	return uint(t.bytes-t.counted) >= StepBytes
}

// Open returns a client's account. post runs a function on the account's goroutine.
// onEvict is called there at most once, and must lead to [Account.Close].
func (b *Budget) Open(post func(func()), onEvict func(heldBytes int)) *Account {
	return &Account{budget: b, post: post, onEvict: onEvict}
}

// OpenCommon returns an account for the bytes that clients share. It is never evicted.
func (b *Budget) OpenCommon() *Account { return &Account{budget: b} }

// Add counts bytes that the client has come to hold, or with a negative number has let go.
func (a *Account) Add(bytes int) {
	if a.own.add(bytes) {
		a.publish()
	}
}

// AddLater is Add for a copy whose original is about to be let go. It takes effect with the next Add.
func (a *Account) AddLater(bytes int) { a.own.bytes += bytes }

// Resize is Add for a part of the account whose size the caller keeps.
func (a *Account) Resize(part *int, bytes int) {
	change := bytes - *part
	*part = bytes
	a.Add(change)
}

// AddShared is Add for bytes of a common account. They only make the client greedier.
func (a *Account) AddShared(bytes int) {
	if a.shared.add(bytes) {
		a.publish()
	}
}

// Held is the number of bytes, own and shared.
func (a *Account) Held() int { return a.own.bytes + a.shared.bytes }

// AwaitPeer says whether, from now on, the bytes wait for the client to read or to send.
func (a *Account) AwaitPeer(waiting bool) {
	if waiting {
		a.waitingSince.Store(int64(time.Since(a.budget.started)))
	} else if a.waiting {
		a.waitingSince.Store(0)
	}
	a.waiting = waiting
}

// SetExempt leaves the account out of the budget, or takes it in again.
func (a *Account) SetExempt(exempt bool) {
	a.exempt = exempt
	a.publish()
}

// Evicted reports whether the client has been.
func (a *Account) Evicted() bool { return a.evicted }

// Close takes the account out of the budget for good.
func (a *Account) Close() {
	a.closed = true
	if a.publish(); a.listed {
		a.budget.unlist(a)
		a.budget.enforce(a)
	}
}

func (a *Account) publish() {
	own, shared := a.own.bytes/StepBytes*StepBytes, a.shared.bytes/StepBytes*StepBytes
	if a.exempt || a.closed {
		own, shared = 0, 0
	}
	growth := own - a.own.counted
	if growth == 0 && shared == a.shared.counted {
		return
	}
	if !a.listed && a.onEvict != nil {
		a.listed = true
		a.budget.list(a)
	}
	a.own.counted, a.shared.counted = own, shared
	// In this order, no other goroutine sees bytes in use that no account explains.
	if growth > 0 {
		a.weight.Store(int64(own + shared))
		a.budget.used.Add(int64(growth))
		a.budget.enforce(a)
	} else {
		a.budget.used.Add(int64(growth))
		a.weight.Store(int64(own + shared))
	}
	if growth > 0 && a.condemned.Load() {
		a.evict()
	}
}

func (a *Account) evict() {
	if !a.evicted && !a.closed {
		a.evicted = true
		a.onEvict(a.Held())
	}
}
