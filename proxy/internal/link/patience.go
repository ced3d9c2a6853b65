package link

import (
	"cmp"
	"errors"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/liveness"
)

const (
	// checksPerTimeout is how often a silent server's host is looked at.
	checksPerTimeout = 4
	// stuckAfter is the silence from which a command is suspected of causing it.
	stuckAfter = 500 * time.Millisecond
)

// patience lets a link wait for a server that may be running a long command. In a pool with a
// busy timeout, the timeout runs from when the host was last known to be there.
type patience struct {
	// busyAt is when the server was last found silent, with its host there.
	busyAt time.Duration
	// endWatch is set while the kernel probes the connection.
	endWatch func()
}

// busyTimeout, like timeout, leaves a replica's reads time to ask the primary.
func (l *Link) busyTimeout() time.Duration {
	if l.Replica != nil {
		return l.group.busyTimeout * 4 / 5
	}
	return l.group.busyTimeout
}

// timeLeft is how much longer something may wait that has done so for a time.
func (l *Link) timeLeft(waited time.Duration) time.Duration {
	left := l.timeout() - waited
	if l.busyAt == 0 {
		return left
	}
	return max(left, min(l.busyAt+l.timeout()-l.loop.Elapsed(), l.busyTimeout()-waited))
}

// exceeded is the limit that has ended such a wait.
func (l *Link) exceeded(waited time.Duration) time.Duration {
	if l.busyTimeout() > 0 && waited >= l.busyTimeout() {
		return l.busyTimeout()
	}
	return l.timeout()
}

// checkHost notes whether a server that has been silent for a time is busy, and returns when to look again.
func (l *Link) checkHost(silence time.Duration) (next time.Duration) {
	if l.busyTimeout() == 0 || silence < l.timeout()/2 {
		l.stopWatching()
		return l.timeout()
	}
	hosts, address := l.group.Loop.Hosts, l.group.Owner.AddressOf(l.Replica)
	switch {
	case l.conn == nil:
		if hosts.IsBusy(address) {
			l.busyAt = l.loop.Elapsed()
		}
	case liveness.Acknowledges(l.conn.FD()):
		if l.busyAt = l.loop.Elapsed(); l.endWatch == nil {
			l.endWatch = hosts.Watch(address, l.conn)
		}
	}
	return l.timeout() / checksPerTimeout
}

func (l *Link) stopWatching() {
	if l.endWatch != nil {
		l.endWatch()
		l.endWatch = nil
	}
}

// mayBeStuck reports whether one of the link's own commands may be what keeps the server silent.
// Nothing says which: a server answers all that it has read in one go.
func (l *Link) mayBeStuck() bool {
	suspect := min(cmp.Or(l.group.downAfter/2, stuckAfter), stuckAfter) // A failover may follow at down_after.
	return l.conn != nil && l.Silence() >= suspect && (l.endWatch != nil || liveness.Acknowledges(l.conn.FD()))
}

// mayBeSlow is false for the commands that Redis counts as taking constant or logarithmic time.
func (u *Unit) mayBeSlow() bool { return u.Spec == nil || !u.Spec.Flags.Has(command.Fast) }

// busyRefusal is the reply by which a server in a slow script has ended a handshake. The
// link's units get it as it is, which is what their clients would hear from one Redis.
type busyRefusal struct{ resp.ServerError }

func (l *Link) refusedAsBusy(err error) (refusal busyRefusal, is bool) {
	refusal.ServerError, _ = errors.AsType[resp.ServerError](err)
	return refusal, l.busyTimeout() > 0 && resp.IsBusy(err)
}
