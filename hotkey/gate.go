package hotkey

import (
	"sync/atomic"
	"time"
)

// Gate tells whether a key has been written through this proxy since it was read.
// It is safe for concurrent use.
//
//	fill:  Stamp ------- read the original ------- publish a Version
//	write:        BeginWrite ---- send ---- reply ---- EndWrite ---- tell the client
//	read:  Version.Holds, then use the copy
//
// A stamp is given only while no write is in flight, and any later write spoils
// it before it is sent. So a version that holds is the key's value at that very
// instant, and the read takes effect there, however late the copy answers.
type Gate struct {
	// state has the writes ever begun above the writes in flight.
	state atomic.Uint64
}

// Stamp is a state of a gate.
type Stamp uint64

const inFlightBits = 28

// BeginWrite must precede a write's first byte to the shard.
func (g *Gate) BeginWrite() { g.state.Add(1<<inFlightBits + 1) }

// EndWrite must precede the write's reply to the client.
func (g *Gate) EndWrite() { g.state.Add(^uint64(0)) }

// Stamp returns the present state, which is only of use if no write is in flight.
func (g *Gate) Stamp() (stamp Stamp, quiet bool) {
	state := g.state.Load()
	return Stamp(state), state%(1<<inFlightBits) == 0
}

// Version is the span for which one look at a key stands for its value. Its
// times are on any one monotonic clock.
type Version struct {
	stamp            Stamp
	renewAt, validTo time.Duration
}

// NewVersion describes a look that was sent at sentAt, after the stamp was taken.
// jitter, from 0 to 1, shortens its life by up to a fifth, so that keys which
// turned hot together are not renewed together.
func NewVersion(stamp Stamp, sentAt, life time.Duration, jitter float64) Version {
	span := float64(life) * (1 - jitter/5)
	return Version{stamp, sentAt + time.Duration(span*renewAfter), sentAt + time.Duration(span)}
}

// ExpiringAt ends the version no later than its key, whose shard reports that late.
func (v Version) ExpiringAt(deadline time.Duration) Version {
	v.validTo = min(v.validTo, deadline)
	return v
}

// Holds reports whether the version is still the key's value.
func (v Version) Holds(gate *Gate, now time.Duration) bool {
	return Stamp(gate.state.Load()) == v.stamp && now < v.validTo
}

// Due reports whether it is time for the next look.
func (v Version) Due(now time.Duration) bool { return now >= v.renewAt }
