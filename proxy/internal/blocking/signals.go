package blocking

import (
	"maps"
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// migrationPoll is how often a waiter tries again while its slot migrates in a cluster, where no node would signal.
const migrationPoll = 50 * time.Millisecond

var blmove, brpoplpush = command.Named("blmove"), command.Named("brpoplpush")

// signals tells tasks when keys of one shard change, through CLIENT TRACKING on
// a link of its own. It is how a command waits on several shards: racing pops
// would take elements that cannot all be delivered.
type signals struct {
	link    *link.Link
	waiters map[string][]*waiter // by key, longest waiting first
}

func (w *Waits) signalsOf(shard *pool.Shard) *signals {
	s := w.signals.Of(shard)
	if s.link == nil {
		s.waiters = map[string][]*waiter{}
		s.link = shard.NewLink(link.Options{
			State: link.State{Protocol: resp.RESP3}, Role: link.Signalling, Listener: s, Setup: []string{"CLIENT", "TRACKING", "ON"},
		})
	}
	return s
}

func (s *signals) Intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	keys := outcome.Of(reply).Decode().At(1)
	if keys.Null { // The shard was flushed.
		s.Lost()
	}
	for _, key := range keys.Elements {
		s.signal(key.String())
	}
	return true
}

func (s *signals) Lost() {
	for _, key := range slices.Collect(maps.Keys(s.waiters)) {
		s.signal(key)
	}
}

// signal wakes every reader of a stream, but of those that pop only the first in
// each line. That one passes the signal on when it leaves.
func (s *signals) signal(key string) {
	var woken []*waiter
	for _, w := range s.waiters[key] {
		if w.reads || !slices.ContainsFunc(woken, w.sharesLine) {
			woken = append(woken, w)
		}
	}
	for _, w := range woken {
		w.wake()
	}
}

// waiter is one task's place in the lines of its keys, which it keeps while it
// waits so that the longest waiting is served first.
type waiter struct {
	task      *task.Task
	reads     bool // rather than pops
	joined    map[waitedKey]struct{}
	signalled bool
	poll      *eventloop.Timer
}

type waitedKey struct {
	signals *signals
	key     string
}

// sharesLine reports whether two waiters on a key's name would pop the same
// elements. Tracking does not tell databases apart.
func (w *waiter) sharesLine(other *waiter) bool {
	return !w.reads && w.task.State().Database == other.task.State().Database && w.task.Cmd.Spec.Group == other.task.Cmd.Spec.Group
}

func (w *waiter) wake() {
	w.signalled = true
	w.task.Wake()
}

// arm asks for a signal at the next change of any key that the command takes
// from. Tracking fires once for each read.
func (w *waiter) arm(waits *Waits, cmd *call.Call) (failure outcome.Reply) {
	t, keys := w.task, cmd.KeyIndexes()
	if w.signalled = false; cmd.Spec == blmove || cmd.Spec == brpoplpush {
		keys = keys[:1]
	}
	for _, index := range keys {
		waited := waitedKey{waits.signalsOf(t.Pool().Owner(cmd.Args[index])), string(cmd.Args[index])}
		if _, joined := w.joined[waited]; !joined {
			w.joined[waited] = struct{}{}
			waited.signals.waiters[waited.key] = append(waited.signals.waiters[waited.key], w)
		}
		t.SendOn(waited.signals.link, "EXISTS", waited.key)
	}
	replies := t.Collect()
	if slices.ContainsFunc(replies, func(v outcome.Value) bool { return v.Failure.Redirect() != nil }) {
		w.poll.Reset(migrationPoll)
		return failure
	}
	if failure, _ = replies.FirstError(); cmd.Writes() {
		return failure.BeforeWriting()
	}
	return failure
}

func (w *waiter) leave() {
	w.poll.Stop()
	w.task.Blocked.Retry = nil
	var successors []*waiter
	for waited := range w.joined {
		waiters := waited.signals.waiters[waited.key]
		place := slices.Index(waiters, w)
		waiters = slices.Delete(waiters, place, place+1)
		if next := slices.IndexFunc(waiters, w.sharesLine); next >= place && !slices.Contains(successors, waiters[next]) {
			successors = append(successors, waiters[next])
		}
		if waited.signals.waiters[waited.key] = waiters; len(waiters) == 0 {
			delete(waited.signals.waiters, waited.key)
		}
	}
	for _, successor := range successors {
		successor.wake()
	}
}

// waitForSignals tries the command whenever one of its keys has changed.
func (w *Waits) waitForSignals(t *task.Task, cmd *call.Call, deadline time.Duration, try task.Func) outcome.Reply {
	reply := try(t, cmd)
	if !reply.IsNull() {
		return reply
	}
	loop := t.Pool().Loop
	timer := loop.NewTimer(func() { t.Interrupt(task.ByTimeout) })
	timer.Reset(deadline - loop.Elapsed())
	defer timer.Stop()
	place := &waiter{task: t, reads: cmd.Spec.Group == "stream", joined: map[waitedKey]struct{}{}}
	place.poll, t.Blocked.Retry = loop.NewTimer(place.wake), place.wake
	defer place.leave()

	for running := true; running && !t.Interrupted(); {
		// Armed before the try, so that no change can fall between the two.
		if failure := place.arm(w, cmd); failure.IsError() || t.Interrupted() {
			return failure
		}
		if reply = try(t, cmd); !reply.IsNull() {
			if t.Blocked.Interruption != task.ByHangUp || len(reply.Decode().Elements) == 0 {
				return reply
			}
			putBack(t, reply)
			break
		}
		t.Blocked.Resting = true
		running = t.Await(func() bool { return place.signalled || t.Interrupted() })
		t.Blocked.Resting = false
	}
	return outcome.Reply{}
}
