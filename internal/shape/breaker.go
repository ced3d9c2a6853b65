package shape

import "time"

// BreakerState says what a [Breaker] does with requests.
type BreakerState uint8

// The states.
const (
	// Closed lets every request pass.
	Closed BreakerState = iota
	// Open refuses all until the cooldown is over.
	Open
	// Probing has let one pass, and refuses the others until it hears how that fared.
	Probing
)

func (s BreakerState) String() string { return [...]string{"closed", "open", "probing"}[s] }

// Breaker fails requests at once while their shard keeps failing. It opens after
// a number of failures in a row, and then lets one request pass in each cooldown
// until one is answered. It belongs to one event loop.
type Breaker struct {
	threshold int
	cooldown  time.Duration

	state    BreakerState
	failures int
	probeAt  time.Duration
}

// NewBreaker takes a positive number of failures and a positive cooldown.
func NewBreaker(failures int, cooldown time.Duration) *Breaker {
	return &Breaker{threshold: failures, cooldown: cooldown}
}

// State returns the present state.
func (b *Breaker) State() BreakerState { return b.state }

// Allow reports whether a request may be sent. It should be the last thing asked
// before sending: a probe that is never sent is only replaced after a cooldown.
func (b *Breaker) Allow(now time.Duration) bool {
	switch {
	case b.state == Closed:
	case now < b.probeAt:
		return false
	default:
		b.state, b.probeAt = Probing, now+b.cooldown
	}
	return true
}

// Succeeded takes any reply of the shard, an error too, and reports whether it
// has closed the breaker. While that is open, a reply is to an earlier request
// and proves nothing.
func (b *Breaker) Succeeded() (closed bool) {
	if closed = b.state == Probing; closed {
		b.state = Closed
	}
	b.failures = 0
	return closed
}

// Failed takes a timeout, a lost connection or a failed attempt at one, once for
// all the requests that it ends. It reports whether that has opened a closed breaker.
func (b *Breaker) Failed(now time.Duration) (opened bool) {
	b.failures++
	if opened = b.state == Closed && b.failures >= b.threshold; opened || b.state == Probing {
		b.state, b.probeAt = Open, now+b.cooldown
	}
	return opened
}
