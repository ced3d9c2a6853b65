package link

import (
	"fmt"
	"slices"

	"keyway/proxy/internal/call"
)

const maxKeptJournalBytes = 256 << 10

// journal keeps the bytes that may have to be written later: all that come while there is
// no connection or behind the gate, and on a shard that fails over, all without a reply.
type journal struct {
	// kept ends with the bytes of the link's last unit.
	kept []byte
	// journaling is decided whenever the queue begins, so that it holds for all of it.
	journaling bool
	// gate is the unit within which writing has stopped: see Link.gates.
	gate *Unit
}

// stateless reports whether no unit depends on one that has been answered.
func (l *Link) stateless() bool { return l.Role == Shared || l.Role == Signalling }

// resumable reports whether the queue can go on over another connection.
func (l *Link) resumable() bool { return l.journaling && l.stateless() }

// Unanswered returns the bytes of the units in the queue, if they are kept.
func (l *Link) Unanswered() []byte {
	if l.head == nil || l.conn != nil && !l.journaling {
		return nil
	}
	return l.keptFrom(l.head)
}

func (l *Link) keptFrom(u *Unit) []byte { return l.kept[len(l.kept)-int(l.offset-u.offset):] }

// CallOf returns the command of the unit that a [Redirector] is being shown.
func (l *Link) CallOf(u *Unit) *call.Call {
	if f := u.frame; f != nil && f.transaction != nil {
		return f.transaction
	}
	return u.decode(l.keptFrom(u)).Clone()
}

// decode finds a unit's command, without its frame, at the start of kept.
func (u *Unit) decode(kept []byte) *call.Call {
	switch f := u.frame; {
	case f == nil:
		return call.Decode(u.Spec, kept[:u.Size])
	case f.transaction != nil:
		return f.transaction
	default:
		return call.Decode(u.Spec, kept[f.start:f.end])
	}
}

// withheldBytes are those that no connection has been given.
func (l *Link) withheldBytes() int {
	switch {
	case l.gate != nil:
		return int(l.offset-l.gate.offset) - l.gate.frame.gateAt
	case l.conn == nil:
		return len(l.Unanswered())
	}
	return 0
}

// trimJournal moves no more bytes than it frees, so it takes linear time in all.
func (l *Link) trimJournal() {
	switch needed := max(len(l.Unanswered()), l.withheldBytes()); {
	case needed == 0 && (cap(l.kept) > maxKeptJournalBytes || !l.journaling):
		l.kept = nil
	case needed <= len(l.kept)/2:
		l.kept = append(l.kept[:0], l.kept[len(l.kept)-needed:]...)
	}
}

// writeQueue goes on with the stream, at offset, with a queue of which nothing has been written.
func (l *Link) writeQueue(offset int64) {
	l.offset = offset
	for u := l.head; u != nil; u = u.next {
		u.offset, l.offset = l.offset, l.offset+int64(u.Size)
	}
	l.writeOn(l.head, int(l.offset-offset))
}

// writeOn writes the bytes that have been withheld, up to the first gate from a unit on.
func (l *Link) writeOn(from *Unit, withheld int) {
	for l.gate = from; l.gate != nil && !l.gates(l.gate); {
		l.gate = l.gate.next
	}
	l.conn.Write(l.kept[len(l.kept)-withheld : len(l.kept)-l.withheldBytes()])
	l.conn.NotifyDrain()
}

// awaitsPrimary reports whether the queue waits for whichever server is primary next.
func (l *Link) awaitsPrimary() bool {
	return l.conn == nil && l.head != nil && l.group.FailsOver && l.Replica == nil
}

func (l *Link) overdue(u *Unit) bool {
	waited := l.loop.Elapsed() - u.Started
	if l.Replica != nil { // The primary has the rest of the time.
		return l.group.timeout > 0 && waited >= l.group.timeout && l.loop.Elapsed()-l.busyAt >= l.group.timeout
	}
	return l.group.timeout > 0 && l.timeLeft(waited) <= 0
}

// expireBacklog fails only the units whose own time is up, and lets the attempt to connect go on.
func (l *Link) expireBacklog() {
	nextCheck := l.checkHost(l.loop.Elapsed() - l.head.Started)
	if l.overdue(l.head) {
		l.countAgainstBreaker()
	}
	for l.head != nil && l.overdue(l.head) {
		cause := fmt.Errorf("it has had no primary for %v", l.exceeded(l.loop.Elapsed()-l.head.Started))
		if l.resumed {
			cause = fmt.Errorf("%w: %w", cause, l.lastFailure)
		}
		u := l.head
		l.head, l.waiting = u.next, l.waiting-u.commands()
		l.blame(cause)
		l.giveUp(u, cause, false)
	}
	if l.head != nil {
		l.timer.Reset(min(l.timeLeft(l.loop.Elapsed()-l.head.Started), nextCheck))
	}
	l.trimJournal()
	l.releaseStalled()
}

// refuseBacklog lets a shared link's attempt to connect go on, or a distant shard would never be found to be back.
func (l *Link) refuseBacklog(cause error) {
	if !l.stateless() {
		l.fail(cause)
		return
	}
	lost := l.takeUnanswered(0)
	l.Learned, l.resumed = Learned{}, false
	for _, u := range lost {
		l.giveUp(u.Unit, cause, false)
	}
	l.releaseStalled()
}

// commands counts those of a unit that have no reply.
func (u *Unit) commands() int {
	if u.frame == nil {
		return 1
	}
	return len(u.frame.steps)
}

// lostUnit is one whose connection has ended.
type lostUnit struct {
	*Unit
	kept []byte // begins with its bytes, if the link journals
	// wasSent means that the kernel has taken the command that takes effect.
	wasSent bool
	resumes bool
}

// takeUnanswered empties the queue. sent is how much of the stream the kernel has taken.
func (l *Link) takeUnanswered(sent int64) (lost []lostUnit) {
	kept := l.Unanswered()
	for u := l.head; u != nil; u = u.next {
		end := u.Size
		if u.frame != nil {
			end = u.frame.end
		}
		lost = append(lost, lostUnit{Unit: u, kept: kept, wasSent: sent >= u.offset+int64(end)})
		kept = kept[min(u.Size, len(kept)):]
	}
	l.head, l.tail, l.waiting, l.offset, l.kept, l.gate = nil, nil, 0, 0, nil, nil
	return lost
}

// resume queues again what may be, and returns the rest. That is a unit that was not
// sent, and a client's read, unless it could now see that client's later write. If the
// server may be stuck in one of them, a slow read is kept from doing the same to the next.
func (l *Link) resume(lost []lostUnit, stuck bool) []lostUnit {
	wroteLater := map[*Sender]bool{}
	for i, u := range slices.Backward(lost) {
		repeatable := !u.writes && u.Spec != call.Exec && u.From != proxyItself && !wroteLater[u.From] && (!stuck || !u.mayBeSlow())
		_, isCheckpoint := u.To.(*checkpointReceiver)
		lost[i].resumes = !l.overdue(u.Unit) && !isCheckpoint && !u.From.Pinned && (!u.wasSent || repeatable)
		if joint, isJoint := u.To.(Joint); u.wasSent && isJoint {
			for _, from := range joint.Senders(u.part) {
				wroteLater[from] = true
			}
		} else if u.wasSent && u.writes {
			wroteLater[u.From] = true
		}
	}
	to := l
	if l.Replica != nil {
		to = l.group.Shared(l.State)
		to.busyAt = max(to.busyAt, l.busyAt)
	}
	return slices.DeleteFunc(lost, func(u lostUnit) bool {
		if u.resumes {
			to.requeue(u)
		}
		return u.resumes
	})
}

// requeue frames a unit anew, since the next server has none of this one's scripts.
func (l *Link) requeue(u lostUnit) {
	begins := l.head == nil
	if u.frame == nil {
		l.send(u.Unit, u.kept[:u.Size])
	} else {
		l.sendFramed(u.Unit, u.decode(u.kept))
	}
	l.resumed = l.conn == nil
	l.group.Stats.Resumed += uint64(u.commands())
	if begins && l.timeout() > 0 {
		l.heardAt = l.loop.Elapsed()
		l.timer.Reset(0)
	}
}
