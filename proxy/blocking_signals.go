package proxy

import (
	"maps"
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

// signals tells tasks when keys of one shard change, through CLIENT TRACKING on
// a link of its own. It is how a command waits on several shards: racing pops
// would take elements that cannot all be delivered.
type signals struct {
	link    *link
	waiters map[string][]*signalWait // by key, longest waiting first
}

func (s *shard) keySignals() *signals {
	if s.signals == nil {
		s.signals = &signals{link: newLink(s, lane{protocol: resp.RESP3}), waiters: map[string][]*signalWait{}}
		s.signals.link.listener, s.signals.link.setup = s.signals, []string{"CLIENT", "TRACKING", "ON"}
		s.signals.link.stateless = true // Losing a connection signals every key.
	}
	return s.signals
}

func (s *signals) intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	message, _ := resp.Decode(reply)
	keys := elementAt(message, 1)
	if keys.Null { // The shard was flushed.
		s.lost(s.link)
	}
	for _, key := range keys.Elements {
		s.signal(key.String())
	}
	return true
}

func (s *signals) lost(*link) {
	for _, key := range slices.Collect(maps.Keys(s.waiters)) {
		s.signal(key)
	}
}

// signal wakes every reader of a stream, but of those that pop only the first in
// each line. That one passes the signal on when it leaves.
func (s *signals) signal(key string) {
	var woken []*signalWait
	for _, waiter := range s.waiters[key] {
		if waiter.reads || !slices.ContainsFunc(woken, waiter.sharesLine) {
			woken = append(woken, waiter)
		}
	}
	for _, waiter := range woken {
		waiter.wake()
	}
}

// signalWait is one task's place among the waiters, which it keeps while it
// waits so that the longest waiting is served first.
type signalWait struct {
	task      *task
	reads     bool // rather than pops
	joined    map[waitedKey]struct{}
	signalled bool
	// poll stands in for a signal while a cluster's slot migrates.
	poll *eventloop.Timer
}

type waitedKey struct {
	signals *signals
	key     string
}

// sharesLine reports whether two waiters on a key's name would pop the same
// elements. Tracking does not tell databases apart.
func (w *signalWait) sharesLine(other *signalWait) bool {
	return !w.reads && w.task.lane.database == other.task.lane.database && w.task.cmd.spec.Group == other.task.cmd.spec.Group
}

func (w *signalWait) wake() {
	w.signalled = true
	w.task.wake()
}

// arm asks for a signal at the next change of any key that the command takes
// from. Tracking fires once for each read.
func (w *signalWait) arm(cmd call) (failure []byte) {
	t := w.task
	w.signalled = false
	keys := t.keyIndexes(cmd)
	if t.pool.worker.server.handlers[cmd.spec.ID].apartWrites {
		keys = keys[:1] // BLMOVE's source
	}
	for _, index := range keys {
		waited := waitedKey{t.pool.owner(cmd.args[index]).keySignals(), string(cmd.args[index])}
		if _, joined := w.joined[waited]; !joined {
			w.joined[waited] = struct{}{}
			waited.signals.waiters[waited.key] = append(waited.signals.waiters[waited.key], w)
		}
		t.send(waited.signals.link, "EXISTS", waited.key)
	}
	replies := t.collect()
	if slices.ContainsFunc(replies, func(v resp.Value) bool { return isSlotMoving(v.Raw) }) {
		w.poll.Reset(maxRetryPause) // No node would signal.
		return nil
	}
	if failure = firstError(replies); failure != nil && mayWrite(cmd.spec) {
		return failedBeforeWriting(failure)
	}
	return failure
}

func (w *signalWait) leave() {
	w.poll.Stop()
	w.task.blocked.signals = nil
	var successors []*signalWait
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

func (t *task) waitAcrossShards(cmd call, deadline time.Duration) []byte {
	try, _ := t.wayApart(cmd)
	if try == nil { // A move has parted the keys.
		return errorReply(errorKeysApart)
	}
	return t.waitForSignals(cmd, deadline, try)
}

// waitForSignals tries the command whenever one of its keys has changed. It
// returns nil if it is interrupted, or the deadline passes, first.
func (t *task) waitForSignals(cmd call, deadline time.Duration, try func(*task, call) []byte) []byte {
	reply := try(t, cmd)
	if !isNull(reply) {
		return reply
	}
	timer := t.pool.worker.loop.NewTimer(func() { t.interrupt(interruptedByTimeout) })
	timer.Reset(deadline - t.now())
	defer timer.Stop()
	wait := &signalWait{task: t, reads: cmd.spec.Group == "stream", joined: map[waitedKey]struct{}{}}
	wait.poll, t.blocked.signals = t.pool.worker.loop.NewTimer(wait.wake), wait
	defer wait.leave()

	for !t.interrupted() {
		// Armed before the try, so that no change can fall between the two.
		if failure := wait.arm(cmd); failure != nil || t.interrupted() {
			return failure
		}
		if reply = try(t, cmd); !isNull(reply) {
			if popped, _ := resp.Decode(reply); t.blocked.interruption == interruptedByHangUp && len(popped.Elements) > 0 {
				t.putBack(t.pool.owner(popped.Elements[0].Text), cmd, reply)
				return nil
			}
			return reply
		}
		t.blocked.resting = true
		running := t.await(func() bool { return wait.signalled || t.interrupted() })
		if t.blocked.resting = false; !running {
			break
		}
	}
	return nil
}
