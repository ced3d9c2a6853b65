package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/misplaced"
	"keyway/internal/control/move"
	"keyway/internal/control/safety"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
	"keyway/router"
)

// mover drives a move: it performs the actions that [move.Step] asks for.
type mover struct {
	*Task
	move    *state.Move
	from    *router.Placement
	cutover cutover
	sweeper *sweeper

	copy *transfer.Transfer // Nil unless one is running.
	// stopReports ends the copy's reports, and waits for the last.
	stopReports func()
	estimate    transfer.Estimate
	// untouched says that the targets are as this controller's check found them.
	untouched bool
	// suspects has a token if the copy has seen a misplaced key since the last scan.
	suspects chan struct{}
	// secured are the targets as they were last secured, and flushing the flushes under way.
	secured  profiles
	flushing sync.WaitGroup
}

func newMover(task *Task, from *router.Placement) *mover {
	m := &mover{Task: task, move: task.job.Move, from: from, sweeper: newSweeper(task, from), suspects: make(chan struct{}, 1)}
	involved := sortedSet(m.move.Sources, m.move.Targets)
	m.cutover = cutover{Task: task, fenced: involved, limit: cmp.Or(m.move.CutoverLimit, DefaultCutoverLimit), inspect: m.refuseForeign}
	return m
}

func (m *mover) run(ctx context.Context) {
	defer m.flushing.Wait()
	defer m.dropCopy()
	abortable, cancel := m.untilAbort(ctx)
	defer cancel()
	for s, action := move.Resume(m.job.Phase); action != move.Stop; {
		var event move.Event
		switch {
		case action.ChangesRecord():
			event = m.store(ctx, action, s.Problem)
		case s.Phase >= state.Sweeping:
			event = m.attempt(ctx, s)
		default:
			event = m.attempt(abortable, s)
		}
		s, action = m.step(ctx, s, event)
	}
}

// attempt performs an action on the shards, and says what its failure means.
func (m *mover) attempt(ctx context.Context, s move.State) move.Event {
	err := m.locate(ctx)
	if err == nil {
		err = m.perform(ctx, s)
	}
	_, metMisplaced := errors.AsType[misplaced.Error](err)
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, errAborted):
		return eventOf(cause, move.Refused)
	case cause != nil:
		return move.Event{Result: move.Deposed}
	case err == nil:
		return move.Event{Result: move.Done}
	case metMisplaced:
		return eventOf(err, move.Refused)
	case m.pool.awaitStore(ctx):
		// No connection can be made without etcd, so that failure is not the shards'.
		return move.Event{Result: move.Interrupted}
	case m.copy == nil || m.copy.Err() == nil:
		return eventOf(err, move.Failed)
	case errors.Is(m.copy.Err(), transfer.ErrRestart):
		return eventOf(m.copy.Err(), move.CopyLost)
	}
	return eventOf(m.copy.Err(), move.Refused)
}

func (m *mover) perform(ctx context.Context, s move.State) (err error) {
	switch s.Doing {
	case move.Check:
		m.Report(state.Progress{Stage: "checking"})
		m.estimate, err = m.check(ctx)
		m.untouched = err == nil
		return err
	case move.Clear:
		return m.sweepEarlier(ctx)
	case move.Copy:
		if s.Copies > 1 {
			m.pool.count(func(c *Counters) { c.CopiesRestarted++ })
		}
		return m.startCopy(ctx)
	case move.CatchUp:
		return m.catchUp(ctx)
	case move.Secure:
		if s.Phase == state.Sweeping {
			m.dropCopy()
			return m.sweeper.secureOwners(ctx)
		}
		return m.secureTargets(ctx)
	case move.Flush:
		return m.cutover.perform(ctx, s.Doing, m.flush)
	case move.Sweep:
		m.dropCopy()
		return m.sweeper.sweep(ctx)
	case move.SecureSwept:
		return m.sweeper.secureSwept(ctx)
	case move.Pause:
		parallel.Sleep(ctx, retryPause)
		return nil
	}
	return m.cutover.perform(ctx, s.Doing, func(ctx context.Context) error {
		if m.copy == nil {
			return nil
		}
		if err := m.recheckSentinels(ctx); err != nil {
			return err
		}
		return m.copy.Finish(ctx)
	})
}

// recheckSentinels keeps a move from committing against a primary that they have replaced,
// and that other proxies have left.
func (m *mover) recheckSentinels(ctx context.Context) error {
	if m.pool.sentinels == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, m.cutover.limit/4)
	defer cancel()
	present, err := m.pool.sentinels.Recheck(ctx, m.cutover.fenced)
	for name, shard := range present {
		if shard.Primary != m.shards[name].Primary {
			return fmt.Errorf("the primary of shard %q has changed", name)
		}
	}
	return err
}

func (m *mover) secureTargets(ctx context.Context) error {
	m.flushing.Wait()
	err := conns.EachShard(m.move.Targets, func(target string) error {
		profile, err := m.secureTarget(ctx, target)
		m.secured.set(target, profile)
		return err
	})
	if err != nil {
		return err
	}
	// That may have taken long, and the hold is next.
	m.pool.awaitStore(ctx)
	if err := m.cutover.warm(ctx); err != nil {
		return err
	}
	return m.catchUp(ctx)
}

// flush gives up when ctx ends, but lets the shards finish, since each has a setting to put back.
func (m *mover) flush(ctx context.Context) error {
	done := make(chan error, 1)
	m.flushing.Go(func() {
		done <- m.links.Each(context.WithoutCancel(ctx), m.move.Targets, func(target string, client *resp.Client) error {
			profile, _ := m.secured.get(target)
			return safety.Flush(client, profile)
		})
	})
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// awaitStore waits for the end of an outage of the store, and reports whether there was one.
// It does not wait during a hold, which must be given up first.
func (p *Pool) awaitStore(ctx context.Context) (waited bool) {
	for !holds(p.View().Record) && ctx.Err() == nil {
		if _, err := p.state.Read(ctx); err == nil {
			break
		}
		waited = true
		parallel.Sleep(ctx, storeRetryDelay)
	}
	return waited
}
