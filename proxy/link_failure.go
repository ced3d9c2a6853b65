package proxy

import (
	"errors"
	"fmt"
	"time"

	"keyway/hotkey"
)

var (
	errShardClosed     = errors.New("it closed the connection")
	errUnexpectedReply = errors.New("it sent a reply to no request")
	errRunOn           = errors.New("a script's error has run into the replies that follow it")
	errLinkDiscarded   = errors.New("the client went away")
)

// timeout leaves the reads from a silent replica time to ask the primary.
func (l *link) timeout() time.Duration {
	if l.replica != nil {
		return l.shard.pool.config.Timeout / 2
	}
	return l.shard.pool.config.Timeout
}

// applyTimeout has the links check at once, since their timers may be set by a longer timeout.
func (p *pool) applyTimeout() {
	for _, s := range p.shards {
		for l := range s.links {
			l.timer.Reset(0)
		}
	}
}

// checkTimeout gives up the connection if its oldest request is overdue. The timer
// is not moved per request: it fires, finds a newer head, and is set again.
func (l *link) checkTimeout() {
	if l.head != nil && l.cutOff() {
		l.fail(errBreakerOpen)
		return
	}
	if l.head != nil {
		l.connect() // The breaker may have closed since it kept send from that.
	}
	if l.head == nil || l.timeout() == 0 { // A reload may have lifted the limit.
		return
	}
	if l.awaitsPrimary() && l.resumable() {
		l.expireBacklog()
		return
	}
	timeout, transferBytes, blockFor := l.timeout(), l.head.size, time.Duration(0)
	if l.conn != nil {
		transferBytes, blockFor = transferBytes+l.conn.Unconsumed(), l.blockFor
	}
	allowed := timeout + blockFor + time.Duration(transferBytes)*time.Second/slowestBytesPerSecond
	if left := max(l.head.started, l.heardAt) + allowed - l.loop.Elapsed(); left > 0 {
		l.timer.Reset(min(left, timeout))
		return
	}
	cause := fmt.Errorf("it timed out after %v", timeout)
	l.shard.stats.Timeouts++
	l.blame(cause)
	l.countAgainstBreaker()
	l.end(cause, l.resumable())
}

// breakDown is for a fault of the shard or the network.
func (l *link) breakDown(cause error) {
	if l.hungUp && errors.Is(cause, errShardClosed) {
		l.fail(errLinkDiscarded)
		return
	}
	if errors.Is(cause, errShardClosed) {
		l.shard.stats.LinkEOFs++
	} else {
		l.shard.stats.LinkErrors++
	}
	if l.head != nil { // Shards may close idle connections.
		l.blame(cause)
		if !l.shard.failsOver { // There, requests may wait out their timeout for a new primary.
			l.countAgainstBreaker()
		}
	}
	l.startOver(cause)
}

func (l *link) blame(cause error) {
	if l.replica != nil {
		l.replica.failed(l.shard, cause)
	} else {
		l.shard.failed(cause)
	}
}

// startOver gives up the connection or the attempt, and keeps the requests that can wait for another.
func (l *link) startOver(cause error) {
	if !l.awaitsPrimary() {
		l.end(cause, l.resumable())
		return
	}
	l.abandonDial()
	l.lastFailure, l.resumed = cause, true
	l.connect()
}

// fail closes the connection and answers every waiting request with an error.
func (l *link) fail(cause error) { l.end(cause, false) }

func (l *link) end(cause error, resume bool) {
	var sent int64
	if l.conn != nil {
		sent = l.conn.Sent()
		l.conn.Close()
	}
	if l.inbox != nil {
		l.inbox.Close()
	}
	l.abandonDial()
	l.failures, l.lastFailure, l.wasConnected = l.failures+1, cause, l.conn != nil
	lost, name, steps := l.takeUnanswered(sent), l.name, l.steps
	// The link is whole again before any receiver can use it.
	l.conn, l.inbox, l.learned, l.suspect, l.resumed = nil, nil, learned{}, false, false
	l.steps, l.gate, l.leaving = nil, nil, l.leaving && l.stateless
	l.timer.Stop()
	if resume {
		lost = l.resume(lost)
	}
	if l.leaving && l.head == nil {
		delete(l.shard.links, l)
	}

	l.releaseUnconfirmed(cause)
	l.handSteps(steps) // Their EXEC is among the lost.
	doubted := false
	for _, r := range lost {
		if heat := l.shard.pool.heat; r.writes && r.wasSent && !doubted && name != "" && heat.mode() != hotkey.Off {
			heat.doubts.add(l.shard.name, name)
			doubted = true
		}
		l.refuse(r.request, cause, r.wasSent)
	}
	l.releaseStalled()
	if l.listener != nil && !l.discarded {
		l.listener.lost(l)
	}
}

// refuse answers a request that has left the link's queue with an error.
func (l *link) refuse(r *request, cause error, wasSent bool) {
	l.shard.stats.Unanswered++
	if errors.Is(cause, errBreakerOpen) {
		l.shard.stats.BreakerRefusals++
	}
	if !errors.Is(cause, errLinkDiscarded) {
		l.shard.pool.stats.ForwardErrors++
		l.shard.stats.countReply(0, true, l.loop.Elapsed()-r.started)
	}
	l.hand(r, shardFailure(l.shard, cause, r.writes, wasSent))
}
