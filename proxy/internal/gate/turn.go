package gate

import (
	"errors"
	"slices"
	"time"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	// MaxWait is how long a claim may keep commands waiting, and be waited for. It outlasts
	// a slow command on a shard, a failover, and the recovery after a dead proxy.
	MaxWait              = 20 * time.Second
	overdueCheckInterval = time.Second
)

const (
	claimedTooLong = "ERR the key belongs to a transaction across shards that cannot be finished yet; keyway status says why"
	notJoined      = "ERR this proxy has not been able to join the pool's other proxies; keyway status says why"
)

var (
	errUnsettled  = errors.New("it has not answered since a proxy stopped, and may hold a part of its transactions")
	errAwaitsPart = errors.New("the key waits for its part of a transaction across shards")
)

// Turn is a command's place in line. Its waiter is resumed once, and must then end it.
type Turn struct {
	gate   *Gate
	place  *place // nil while the gate is closed
	waiter link.Waiter
}

// End gives up the turn, once the command has been dispatched again or will not be. A nil turn has nothing to end.
func (t *Turn) End() {
	if t == nil {
		return
	}
	if delete(t.gate.turns, t); t.place != nil {
		t.gate.queue.Remove(t.place)
		t.gate.stir()
	}
}

func (t *Turn) wake() {
	if _, waits := t.gate.turns[t]; waits {
		delete(t.gate.turns, t)
		t.waiter.Resume()
	}
}

// Check returns the turn that a command from a client of some pool must wait for, or why it is refused, or neither.
// One that will claim its keys itself need not wait for those of others.
func (l *Loop) Check(from *pool.Pool, cmd *call.Call, claims bool, waiter link.Waiter) (*Turn, error) {
	for _, g := range l.gates {
		if !g.closed && len(g.unsettled) == 0 && (claims || len(g.queue.Claims()) == 0 && (len(g.shared) == 0 || !cmd.Writes())) {
			continue
		}
		f, blocker := g.footprintOf(from, cmd), (*place)(nil)
		if !claims {
			blocker = g.blocker(f)
		}
		shared, refusal := false, g.refusal(f, blocker)
		if !claims && refusal == nil {
			shared, refusal = g.checkShares(f)
		}
		if refusal != nil {
			return nil, refusal
		}
		if blocker != nil || shared || g.closed && !f.isEmpty() {
			return g.wait(f, waiter), nil
		}
	}
	return nil, nil
}

// blocker returns the oldest claim in force that a footprint meets, or nil.
func (g *Gate) blocker(f *Footprint) (oldest *place) {
	for _, p := range g.queue.Claims() {
		if p.InForce() && (oldest == nil || p.Value.since < oldest.Value.since) && f.Meets(p.Keys) {
			oldest = p
		}
	}
	return oldest
}

// HeldFor is how long the oldest claim that a footprint meets has been in force. A nil footprint meets all.
func (g *Gate) HeldFor(f *Footprint) time.Duration {
	if f == nil {
		f = &Footprint{whole: true, writes: true}
	}
	if p := g.blocker(f); p != nil {
		return g.pool.Loop.Elapsed() - p.Value.since
	}
	return 0
}

// refusal spares a command a wait that would not end soon.
func (g *Gate) refusal(f *Footprint, blocker *place) error {
	if refusal := f.refusalOn(g.unsettled); refusal != nil && !g.closed { // A proxy that is joining may yet read those shards.
		return refusal
	}
	if busy := g.busy(f.Meets); busy != nil {
		return busy
	}
	effect, now := f.effect(), g.pool.Loop.Elapsed()
	for _, s := range f.Shards() {
		if blocker != nil && blocker.Granted && s.Down && !s.FailsOver {
			return outcome.Unavailable(s.Name, errAwaitsPart, effect).Failure
		}
	}
	switch {
	case g.closed && !f.isEmpty() && now-g.closedAt >= MaxWait:
		return &outcome.Failure{Text: notJoined, Effect: effect}
	case blocker != nil && now-blocker.Value.since >= MaxWait:
		return &outcome.Failure{Text: claimedTooLong, Effect: effect}
	}
	return nil
}

func (f *Footprint) refusalOn(unsettled []string) error {
	for _, s := range f.Shards() {
		if slices.Contains(unsettled, s.Name) {
			return outcome.Unavailable(s.Name, errUnsettled, f.effect()).Failure
		}
	}
	return nil
}

// effect is that of a refusal.
func (f *Footprint) effect() outcome.Effect {
	if f.writes {
		return outcome.NotApplied
	}
	return outcome.NoEffect
}

// Refusal says why a claim on a footprint is not worth asking for, if it is not.
func (g *Gate) Refusal(f *Footprint) error { return g.refusal(f, g.blocker(f)) }

func (g *Gate) wait(f *Footprint, waiter link.Waiter) *Turn {
	t := &Turn{gate: g, waiter: waiter}
	if g.turns[t] = struct{}{}; !g.closed {
		t.place = g.queue.Wait(f.Keys())
		t.place.Value.turn = t
		g.pool.Stats.Transactions.CommandWaits++
		g.recall(f)
	}
	if !g.overdueTimer.Armed() {
		g.overdueTimer.Reset(overdueCheckInterval)
	}
	return t
}

func (g *Gate) wakeAll() {
	for t := range g.turns {
		t.wake()
	}
}

// wakeOverdue has commands look again whether they are refused by now, and repeat a recall that may have been lost.
func (g *Gate) wakeOverdue() {
	if g.closed || len(g.shared) > 0 || g.HeldFor(nil) >= overdueCheckInterval {
		g.wakeAll()
	}
	if len(g.turns) > 0 {
		g.overdueTimer.Reset(overdueCheckInterval)
	}
}

// Pass says that a task's command has been checked. Claims on its keys wait until [Loop.Leave].
func (l *Loop) Pass(t *task.Task) { l.passed[t] = struct{}{} }

// Leave says that a task will send nothing more unchecked.
func (l *Loop) Leave(t *task.Task) {
	delete(l.passed, t)
	delete(l.resting, t)
}

// Rest says that a task's command waits on a shard.
func (l *Loop) Rest(t *task.Task) {
	delete(l.passed, t)
	l.resting[t] = struct{}{}
}

// Await is [Loop.Check] and [Loop.Pass] for a blocking task. It gives up if the task is interrupted.
func (l *Loop) Await(t *task.Task) (passed bool, refusal error) {
	var previous *Turn
	for l.Leave(t); ; {
		waiter := &taskWaiter{task: t}
		turn, refusal := l.Check(t.Pool(), t.Cmd, false, waiter)
		if previous.End(); turn == nil {
			if refusal == nil {
				l.Pass(t)
			}
			return refusal == nil, refusal
		}
		if previous = turn; !t.Await(func() bool { return waiter.resumed || t.Interrupted() }) || t.Interrupted() {
			turn.End()
			return false, nil
		}
	}
}

type taskWaiter struct {
	task    *task.Task
	resumed bool
}

func (w *taskWaiter) Resume() {
	w.resumed = true
	w.task.Wake()
}
