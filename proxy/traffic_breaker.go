package proxy

import (
	"errors"

	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

var errBreakerOpen = errors.New("its circuit breaker is open")

// breaker is one loop's circuit breaker for a shard's primary. While it is open, a link
// without a connection fails its requests instead of dialling. Any reply closes it, and
// the proxy probes for one with PING, so that no client's request has to find out.
type breaker struct {
	failures int // in a row
	open     bool
	// Both are made when it opens. The timer also discards the link, which cannot
	// be done while that hands on a reply.
	probe *link
	timer *eventloop.Timer
}

// cutOff reports whether the link's requests fail at once.
func (l *link) cutOff() bool {
	b := &l.shard.breaker
	return b.open && l.conn == nil && l.replica == nil && l != b.probe
}

// countAgainstBreaker takes a fault of the link, once for all the requests that it ends.
func (l *link) countAgainstBreaker() {
	s := l.shard
	b, settings := &s.breaker, s.pool.config.Traffic.Breaker
	if settings.Failures == 0 || b.open || l.replica != nil {
		return
	}
	if b.failures++; b.failures < settings.Failures {
		return
	}
	if b.timer == nil {
		b.timer = l.loop.NewTimer(s.probe)
	}
	b.open = true
	b.timer.Reset(settings.Cooldown)
	s.stats.BreakerTrips++
	s.pool.logger.Warn("opened a shard's circuit breaker: its requests fail at once until it answers", "shard", s.name)
}

func (s *shard) closeBreaker() {
	b := &s.breaker
	if b.open {
		b.timer.Reset(0)
	}
	b.failures, b.open = 0, false
}

func (s *shard) probe() {
	b := &s.breaker
	if !b.open || s.retired {
		if b.probe != nil {
			b.probe.discard()
			b.probe = nil
		}
		return
	}
	if b.probe == nil {
		b.probe = newLink(s, defaultLane)
	}
	if b.probe.head == nil {
		b.probe.ask(ignore{}, 0, false, resp.AppendCommand(nil, "PING"))
	}
	b.timer.Reset(s.pool.config.Traffic.Breaker.Cooldown)
}
