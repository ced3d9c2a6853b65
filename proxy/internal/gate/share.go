package gate

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// ShareLease bounds how long a proxy serves from copies after it was last known to be heard by the key's shard.
// Whoever fences a proxy that has shares waits that long, since one that is frozen or cut off cannot be asked to stop.
const ShareLease = time.Second

// recallInterval keeps the many writes that meet one share from each asking for its end.
const recallInterval = 100 * time.Millisecond

const sharedTooLong = "ERR the key is hot, and a proxy that may still serve copies of it does not answer; keyway status says which"

// Share is this proxy's right to serve a hot key from copies. Any goroutine may use it.
type Share struct {
	hub     *Hub
	ticket  claim.Ticket
	decided func()
	state   atomic.Uint32
}

const (
	shareAsked = iota
	shareHeld
	shareEnded
)

// Share asks the pool's other proxies to tell this one before they write a key. decided is called once, when
// they have agreed or the share has ended. That may be before Share returns, and it must not block or use the hub.
func (h *Hub) Share(p *pool.Pool, key []byte, decided func()) *Share {
	var f Footprint
	f.Reset(p)
	f.AddKey(p, key)
	s, keys := &Share{hub: h, decided: decided}, f.Keys()
	keys.Shared = true
	h.Step(func(n *claim.Node) {
		s.ticket = n.Share(keys)
		h.shares[s.ticket] = s
	})
	return s
}

// Holds reports whether no other proxy can have written the key with a plain command since the share first held.
func (s *Share) Holds() bool { return s.state.Load() == shareHeld }

// Ended reports whether it will never hold again.
func (s *Share) Ended() bool { return s.state.Load() == shareEnded }

// End gives the share up. Doing so twice is harmless.
func (s *Share) End() { s.hub.Step(func(n *claim.Node) { n.Release(s.ticket) }) }

// EndShares gives up all of this proxy's.
func (h *Hub) EndShares() {
	h.Step(func(n *claim.Node) {
		for ticket := range h.shares {
			n.Release(ticket)
		}
	})
}

// take runs under the hub's lock.
func (s *Share) take(kind claim.Kind) {
	next := uint32(shareHeld)
	if kind == claim.Kill {
		next = shareEnded
		delete(s.hub.shares, s.ticket)
	}
	if s.state.Swap(next) == shareAsked {
		s.decided()
	}
}

// countShare keeps the index that spares most writes a look at each of the peers' shares.
func (g *Gate) countShare(keys *claim.Keys, change int) {
	for _, hash := range keys.Hashes {
		if g.shared[hash] += change; g.shared[hash] == 0 {
			delete(g.shared, hash)
		}
	}
}

// checkShares reports whether a footprint must wait for the end of a peer's share, or why it is refused instead.
func (g *Gate) checkShares(f *Footprint) (waits bool, refusal error) {
	if !f.writes || !f.whole && !slices.ContainsFunc(f.hashes, func(hash claim.Hash) bool { return g.shared[hash] > 0 }) {
		return false, nil
	}
	for _, p := range g.queue.Shares() {
		if !p.InForce() || !f.Meets(p.Keys) {
			continue
		}
		if since := p.Value.recalledAt; since > 0 && g.pool.Loop.Elapsed()-since >= MaxWait {
			g.recall(f)
			return false, &outcome.Failure{Text: sharedTooLong, Effect: outcome.NotApplied}
		}
		waits = true
	}
	return waits, nil
}

// recall asks for the end of the shares that a footprint's turn waits for, in force or not.
func (g *Gate) recall(f *Footprint) {
	now := g.pool.Loop.Elapsed()
	for _, p := range g.queue.Shares() {
		if f.Meets(p.Keys) && now >= p.Value.recallAfter {
			p.Value.recalledAt, p.Value.recallAfter = cmp.Or(p.Value.recalledAt, now), now+recallInterval
			g.pool.Stats.HotKeys.Recalls++
			g.hub.step(g, func(n *claim.Node) { n.Kill(p.Stamp) })
		}
	}
}
