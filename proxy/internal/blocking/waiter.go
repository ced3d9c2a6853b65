package blocking

import (
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// lookAgainDelay is for a key that will not signal: its slot migrates in a cluster, or its shard is busy.
const lookAgainDelay = 50 * time.Millisecond

// waiter is a command that waits in the proxy, in the line of each key that it takes from.
type waiter struct {
	*Waits
	task   *task.Task
	loop   *pool.Loop
	cmd    *call.Call
	apart  task.Func
	places []*place
	// front and state are its client's.
	front      *pool.Shared
	state      link.State
	wellFormed bool

	// verdict is an error that the first of a line has met, and result what one has popped for this waiter.
	verdict, result outcome.Reply
	// idle means that it may be reserved for that: it does nothing before it has asked for its next turn.
	idle, reserved bool

	// armed holds where each place that has looked at its key listens.
	armed     map[*place]*signals
	lookAgain *eventloop.Timer
}

// wake may be called from any loop.
func (w *waiter) wake() { w.loop.Post(w.task.Wake) }

// waitInLine runs a command without ever blocking on a shard. It reports false if the shard
// has turned out to give no signals.
func (ws *Waits) waitInLine(t *task.Task, cmd *call.Call, deadline time.Duration, apart task.Func) (reply outcome.Reply, possible bool) {
	w := &waiter{Waits: ws, task: t, loop: t.Pool().Loop, cmd: cmd, apart: apart}
	w.front, w.state, w.wellFormed = t.Pool().Shared, t.State(), isWellFormed(cmd)
	if !w.wellFormed { // Behind others, it would not be refused before its turn.
		if reply = w.try(cmd); !reply.IsNull() {
			return reply, true
		}
	}
	w.places = ws.lines.join(w, wantsOf(t, cmd))
	defer w.leave()
	if reply = w.arrive(); !reply.IsNull() {
		return reply, true
	}
	if owner := t.Pool().CommonOwner(cmd); owner != nil && !ws.askIfTracks(t, owner) {
		return outcome.Reply{}, false
	}

	timer := w.loop.NewTimer(func() { t.Interrupt(task.ByTimeout) })
	timer.Reset(deadline - w.loop.Elapsed())
	defer timer.Stop()
	t.Blocked.Retry = func() { ws.lines.signal(w.places...) }
	w.armed, w.lookAgain = map[*place]*signals{}, w.loop.NewTimer(t.Blocked.Retry)
	for reply.IsNull() {
		var next turn
		if !rest(t, func() bool {
			next = ws.lines.nextTurn(w, ended(t))
			t.Blocked.InPlace = t.Blocked.InPlace || next.settled && !next.isDue()
			return ended(t) && !next.reserved || next.isDue()
		}) || ended(t) && next.result.Raw == nil {
			return outcome.Reply{}, true
		}
		reply = w.takeTurn(next)
	}
	if t.Blocked.Interruption == task.ByHangUp && len(reply.Decode().Elements) > 0 {
		putBack(t, reply)
		return outcome.Reply{}, true
	}
	return reply, true
}

// arrive tries the keys that no earlier waiter has a right to.
func (w *waiter) arrive() (reply outcome.Reply) {
	var open []*place
	var known bool
	if rest(w.task, func() bool { open, known = w.lines.opening(w); return known || ended(w.task) }); !known {
		return outcome.Reply{}
	}
	if reply = nothing; len(open) > 0 {
		reply = w.try(narrow(w.cmd, open))
	}
	if reply.IsNull() && len(open) < len(w.places) && kindOf(w.cmd) == readsGroup {
		if failure := w.try(asIntroduction(w.cmd)); failure.Raw == nil || failure.IsError() {
			return failure
		}
	}
	if reply.IsNull() {
		w.lines.wait(open)
	}
	return reply
}

// takeTurn returns a null if the wait goes on.
func (w *waiter) takeTurn(next turn) outcome.Reply {
	switch {
	case next.result.Raw != nil:
		return next.result
	case next.verdict.Raw != nil:
		return next.verdict
	case next.called:
		return w.outlast(w.try(w.cmd))
	}
	if refusal, granted := awaitAccess(w.task); !granted {
		return refusal
	}
	if failure := w.look(next.looks); failure.IsError() {
		return failure
	}
	var tried []*place
	for _, seen := range next.looks {
		if seen.ready || seen.wrongType { // Redis runs the whole command again, and stumbles over such a key.
			tried = append(tried, seen.place)
		}
	}
	if !ended(w.task) && slices.ContainsFunc(next.looks, func(seen look) bool { return seen.ready }) {
		reply := w.outlast(w.serve(tried))
		if len(tried) == 1 && tried[0].line.kind == readsGroup && (reply.HasCode("NOGROUP") || reply.HasCode("WRONGTYPE")) {
			w.lines.dismiss(tried[0], reply)
		}
		if !reply.IsNull() {
			return reply
		}
	}
	if !ended(w.task) {
		w.lines.settle(next.looks)
	}
	return nothing
}

// look finds out what the keys hold, which also asks for a signal at their next change.
func (w *waiter) look(looks []look) (failure outcome.Reply) {
	t, kind := w.task, kindOf(w.cmd)
	for _, each := range looks {
		key := each.line.key
		l := w.arm(each.place, t.Pool().Owner([]byte(key)))
		if t.SendOn(l, "TYPE", key); kind == readsStream {
			t.SendOn(l, "XREVRANGE", key, "+", "-", "COUNT", "1")
		}
	}
	replies := t.Collect()
	for i := range looks {
		seen, answers := &looks[i], replies[i*len(replies)/len(looks):]
		switch found := answers[0]; {
		case found.Failure.Redirect() != nil: // The command itself follows the redirect.
			w.lookAgain.Reset(lookAgainDelay)
			seen.ready, seen.last = kind != readsStream, lastStreamID
		case isPassing(found.Reply()):
			w.lookAgain.Reset(lookAgainDelay)
		case !found.Succeeded():
			if failure = found.Reply(); w.cmd.Writes() {
				failure = failure.BeforeWriting()
			}
			w.armed[seen.place].shard.forgetIfTracks()
			w.lines.dismiss(seen.place, failure)
			return failure
		case kind == readsStream:
			if seen.last = parseStreamID(answers[1].At(0).At(0).String()); isPassing(answers[1].Reply()) {
				w.lookAgain.Reset(lookAgainDelay)
			}
		default: // A group's reader fails if its stream is gone.
			seen.ready = kind == readsGroup || found.String() == kind.keyType()
			seen.wrongType = !seen.ready && found.String() != "none"
		}
	}
	return failure
}

// try runs a command once without blocking.
func (w *waiter) try(cmd *call.Call) outcome.Reply {
	t := w.task
	if refusal, granted := awaitAccess(t); !granted {
		return refusal
	}
	switch owner := t.Pool().CommonOwner(cmd); {
	case owner != nil:
		return Try(t, owner, cmd)
	case w.apart == nil: // A move has parted the keys.
		return outcome.Error(t.Pool().KeysApart(cmd))
	}
	// A move takes a claim, which is not worth it while there is nothing to move.
	if plain, _ := plainForm(cmd); plain != nil && movesElement(cmd) {
		source := t.Pool().Owner(cmd.Args[1])
		if t.Exchange(t.SharedLinkTo(source), call.New("OBJECT", "ENCODING", string(cmd.Args[1]))).IsNull() {
			return nothing
		}
		cmd = plain
	}
	return w.apart(t, cmd)
}

// outlast turns a refusal that a blocked client of Redis would never see into a later look.
func (w *waiter) outlast(reply outcome.Reply) outcome.Reply {
	if !isPassing(reply) {
		return reply
	}
	w.lookAgain.Reset(lookAgainDelay)
	return nothing
}

func (w *waiter) leave() {
	if w.lookAgain != nil {
		w.lookAgain.Stop()
	}
	w.task.Blocked.Retry = nil
	for p, s := range w.armed {
		s.forget(p)
	}
	w.lines.leave(w)
}
