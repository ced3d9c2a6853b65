package combine

import (
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/task"
)

// Writer keeps a client's commands in order while some of them are in batches.
type Writer struct {
	loop   *Loop
	client task.Session
	// line has its writes that may yet be sent, or sent again. Of those, unsent are in the open batch.
	line            *line
	pending, unsent int
	// mixes is set for a client that has had to wait, until it is idle. One that never is does better without.
	mixes bool
}

// NewWriter returns a client's.
func (l *Loop) NewWriter(client task.Session) *Writer { return &Writer{loop: l, client: client} }

// Way says how a command must go on.
type Way uint8

// The ways. Waits is for the client's earlier commands.
const (
	Alone Way = iota
	Combined
	Waits
)

// Admit sees each of the client's commands before it is sent. hot says that its key's writes are being
// combined, touches that it may use any hot key, and idle that the client has nothing unanswered.
func (r *Writer) Admit(cmd *call.Call, hot, touches, idle bool) Way {
	if r.mixes = r.mixes && !idle; hot && !r.mixes {
		// In a pool of one shard, clients block on the shard, which serves them between two pushes.
		if w, ok := parse(cmd); ok && (!w.pushes() || len(r.client.Pool().Home(w.key).Shards) > 1) {
			n := r.loop.lineOf(r.client, w)
			full := n != nil && n.open != nil && n.open.isFull()
			switch {
			case r.pending == 0 && full:
				return Alone
			case r.pending == 0, n == r.line && !full:
				return Combined
			case n == r.line:
				return Waits
			}
		}
	}
	// The command may be the next of a pipeline, whose writes must reach their link before it.
	switch {
	case r.pending == 0, r.unsent == 0 && !touches:
	case r.pending == r.unsent:
		r.line.open.sendAlone(r)
	default:
		r.mixes = true
		return Waits
	}
	return Alone
}

// Add takes a command that [Writer.Admit] has found to be Combined. The reply never arrives before it returns.
func (r *Writer) Add(cmd *call.Call, to link.Receiver) {
	w, _ := parse(cmd)
	n := r.loop.lineOf(r.client, w)
	if n == nil {
		n = r.loop.newLine(r.client, w, cmd)
	}
	if n.open == nil {
		n.open = &batch{line: n, openedAt: n.pool.Loop.Elapsed(), task: task.Task{Session: r.client, Cmd: n.cmd}}
		n.loop.gate.Pass(&n.open.task)
		n.schedule()
	}
	b := n.open
	b.follows = b.follows || r.pending > r.unsent
	r.line, r.pending, r.unsent = n, r.pending+1, r.unsent+1
	if b.add(r, cmd, w, to); b.isFull() && !b.follows {
		n.closeOpen().send()
	}
}
