package link

import (
	"keyway/conf"
	"keyway/internal/eventloop"
)

// breaker is one loop's circuit breaker for a shard's primary. While it is open, a link
// without a connection fails its units instead of dialling. Any reply closes it, and
// the proxy probes for one with PING, so that no client's request has to find out.
type breaker struct {
	conf.Breaker
	failures int // in a row
	open     bool
	// Both are made when it opens. The timer also discards the link, which cannot
	// be done while that hands on a reply.
	probe *Link
	timer *eventloop.Timer
}

// CutOff reports whether the breaker fails the link's units at once.
func (l *Link) CutOff() bool {
	b := &l.group.breaker
	return b.open && l.conn == nil && l.Replica == nil && l != b.probe
}

// countAgainstBreaker takes a fault of the link, once for all the units that it ends.
func (l *Link) countAgainstBreaker() {
	g, b := l.group, &l.group.breaker
	if b.Failures == 0 || b.open || l.Replica != nil {
		return
	}
	if b.failures++; b.failures < b.Failures {
		return
	}
	if b.timer == nil {
		b.timer = l.loop.NewTimer(g.probe)
	}
	b.open = true
	b.timer.Reset(b.Cooldown)
	g.Stats.BreakerTrips++
	g.Logger.Warn("opened a shard's circuit breaker: its requests fail at once until it answers", "shard", g.Name)
}

func (b *breaker) close() {
	if b.open {
		b.timer.Reset(0)
	}
	b.failures, b.open = 0, false
}

func (g *Group) probe() {
	b := &g.breaker
	if !b.open || g.Retired {
		if b.probe != nil {
			b.probe.Discard()
			b.probe = nil
		}
		return
	}
	if b.probe == nil {
		b.probe = g.NewLink(Options{State: Default})
	}
	if b.probe.head == nil {
		b.probe.Tell("PING")
	}
	b.timer.Reset(b.Cooldown)
}
