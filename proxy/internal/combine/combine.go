// Package combine sends the writes that wait for one hot counter or queue as one command, and works out
// each client's reply from the result. INCR, INCR and INCRBY 5 become INCRBY 7; if that returns 17, the
// clients get 11, 12 and 17.
//
// Only amounts of one sign are added up, so no value on the way overflows unless the last does. A command
// that the shard refuses has changed nothing, and its writes are then sent one by one. Those would fall
// behind what their clients have sent since, which a [Writer] prevents.
package combine

import (
	"slices"
	"time"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// busyBatches of one line are enough to keep a shard from idling between them.
const busyBatches = 2

// Loop is one event loop's writes that are being combined.
type Loop struct {
	gate task.Gate
	// hasSubscribers reports whether a message on a channel would reach anybody.
	hasSubscribers func(channel []byte) bool
	lines          map[lineID]*line
	// due are the lines that may have a batch to send at the end of the round.
	due []*line
}

// NewLoop returns a loop's.
func NewLoop(loop *pool.Loop, gate task.Gate, hasSubscribers func(channel []byte) bool) *Loop {
	l := &Loop{gate: gate, hasSubscribers: hasSubscribers, lines: map[lineID]*line{}}
	loop.OnRoundEnd(l.sendDue)
	return l
}

// lineID is all that writes must have in common to be combined.
type lineID struct {
	pool       *pool.Pool
	state      link.State
	confirms   bool
	operation  operation
	key, field string
}

// line has the unanswered writes of one kind to one key, in batches.
type line struct {
	lineID
	loop   *Loop
	sender link.Sender
	// cmd stands for them all where only their key matters.
	cmd  *call.Call
	open *batch // nil unless some have not been sent
	sent []*batch
	due  bool
}

func (l *Loop) lineOf(client task.Session, w write) *line {
	p, state, confirms := client.Pool(), client.State(), client.Sender().Confirms
	return l.lines[lineID{p, state, confirms, w.operation, string(w.key), string(w.field)}]
}

func (l *Loop) newLine(client task.Session, w write, cmd *call.Call) *line {
	id := lineID{client.Pool(), client.State(), client.Sender().Confirms, w.operation, string(w.key), string(w.field)}
	l.lines[id] = &line{lineID: id, loop: l, sender: link.Sender{Confirms: id.confirms}, cmd: cmd.Clone()}
	return l.lines[id]
}

func (n *line) owner() *pool.Shard { return n.pool.Owner(n.cmd.Args[1]) }

// link is found anew each time, since a key's owner may change while a batch waits.
func (n *line) link() *link.Link {
	if n.confirms {
		return n.owner().Confirming(n.state)
	}
	return n.owner().Shared(n.state)
}

func (n *line) schedule() {
	if !n.due {
		n.due, n.loop.due = true, append(n.loop.due, n)
	}
}

func (l *Loop) sendDue() {
	for _, n := range l.due {
		n.due = false
		switch b := n.open; {
		case b == nil && len(n.sent) == 0:
			delete(l.lines, n.lineID)
		case b == nil:
		case len(n.sent) == 0, !b.follows && !n.isQueueing():
			n.closeOpen().send()
		}
	}
	clear(l.due)
	l.due = l.due[:0]
}

// isQueueing reports whether another batch would only wait at the shard, where it would be one more command.
func (n *line) isQueueing() bool {
	return len(n.sent) >= busyBatches && n.pool.Loop.Elapsed()-n.sent[0].sentAt > n.link().Learned.Fastest()
}

// closeOpen takes no more writes into the open batch, and returns it.
func (n *line) closeOpen() *batch {
	b := n.open
	for _, m := range b.members {
		if m.writer != nil {
			m.writer.unsent = 0
		}
	}
	n.open, n.sent, b.sentAt = nil, append(n.sent, b), n.pool.Loop.Elapsed()
	return b
}

// failOpen ends the writes that have not been sent.
func (n *line) failOpen(cause error) {
	if n.open != nil {
		n.closeOpen().answerWaiting(outcome.Unavailable(n.owner().Name, cause, outcome.NotApplied))
	}
}

func (n *line) finish(b *batch) {
	n.loop.gate.Leave(&b.task)
	for _, ended := range b.watchers {
		ended()
	}
	if n.sent = slices.DeleteFunc(n.sent, func(other *batch) bool { return other == b }); n.open == b {
		n.open = nil
	}
	n.schedule()
}

// Fail ends the writes to a pool's keys that have not been sent.
func (l *Loop) Fail(home *pool.Pool, cause error) {
	for _, n := range l.lines {
		if n.owner().Pool == home {
			n.failOpen(cause)
		}
	}
}

// batches yields all that have a write without a reply. Such a write may still be sent, so the links do not show all that is under way.
func (l *Loop) batches(yield func(*batch) bool) {
	for _, n := range l.lines {
		for _, b := range append(slices.Clip(n.sent), n.open) {
			if b != nil && !yield(b) {
				return
			}
		}
	}
}

// Drained reports whether every write that had been added by a time of the loop has been answered.
func (l *Loop) Drained(since time.Duration) bool {
	for b := range l.batches {
		if b.openedAt <= since {
			return false
		}
	}
	return true
}

// Watch shows a command on the key of each batch that is under way, and calls ended when that batch is over.
func (l *Loop) Watch(begin func(*pool.Pool, *call.Call) (ended func())) {
	for b := range l.batches {
		b.watchers = append(b.watchers, begin(b.line.pool, b.line.cmd))
	}
}
