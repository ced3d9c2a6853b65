package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/internal/control/failover"
	"keyway/internal/control/move"
	"keyway/internal/control/state"
	"keyway/internal/parallel"
)

const (
	claimRetryDelay = 250 * time.Millisecond
	strayInterval   = 5 * time.Second
)

// ErrCluster refuses what a Redis Cluster does for itself.
var ErrCluster = errors.New("the pool is a Redis Cluster, which places, moves and fails over its own keys; use redis-cli --cluster")

var (
	errStopping = errors.New("the proxy is stopping")
	errNoState  = errors.New("a twemproxy file keeps no state; turn it into a config of Keyway's own with `keyway adopt`")
	errAborted  = errors.New(move.Aborted)
	errOrphaned = errors.New("the proxy that was running it has stopped")
)

// Work is a job that leaves the placement alone. ctx ends if the job is aborted.
type Work func(ctx context.Context, task *Task) error

// Start runs work on this proxy, in the background, and returns the job's ID. It is
// refused while the pool has another job. If the proxy stops, the job ends as failed.
func (p *Pool) Start(ctx context.Context, kind, description string, work Work) (uint64, error) {
	return p.start(ctx, state.Job{Kind: kind, Description: description}, work)
}

func (p *Pool) start(ctx context.Context, job state.Job, work Work) (uint64, error) {
	if p.stateless != nil {
		return 0, p.stateless
	}
	p.launching.Lock()
	defer p.launching.Unlock()
	record, err := p.state.Update(ctx, func(r *state.Record) error {
		if err := startJob(r, job.Kind, job.Description); err != nil {
			return err
		}
		r.Job.Phase, r.Job.Shard = state.Copying, job.Shard
		move.Claim(r, p.plane.id)
		return nil
	})
	if err != nil {
		return 0, err
	}
	p.launch(record, func(ctx context.Context, task *Task) { task.runWork(ctx, work) })
	return record.Job.ID, nil
}

func startJob(r *state.Record, kind, description string) error {
	if err := refuseIfBusy(*r); err != nil {
		return err
	}
	r.Job = &state.Job{ID: r.Serial, Kind: kind, Description: description, Started: time.Now().UTC()}
	return nil
}

func refuseIfBusy(r state.Record) error {
	if r.Job == nil {
		return nil
	}
	return fmt.Errorf("the pool is busy with %q, which is %s; wait for it with `keyway wait`, or stop it with `keyway abort`", r.Job.Description, r.Job.Phase)
}

// Abort asks the pool's job to stop, and returns its ID. A move is undone. Without a job,
// it gives up a rollback that is owed, so that the pool takes writes again.
func (p *Pool) Abort(ctx context.Context) (uint64, error) {
	record, err := p.state.Update(ctx, func(r *state.Record) error {
		switch {
		case r.Job == nil && r.Rollback != "":
			return giveUpRollback(r)
		case r.Job == nil:
			return errors.New("nothing is running on this pool")
		case r.Job.Phase == state.Sweeping:
			return fmt.Errorf("%q is committed, and only deletes what has moved; undo it with another move", r.Job.Description)
		}
		r.Job.AbortAsked = true
		return nil
	})
	switch {
	case err != nil:
		return 0, err
	case record.Job == nil:
		return record.Outcomes[len(record.Outcomes)-1].Job, nil
	}
	return record.Job.ID, nil
}

func giveUpRollback(r *state.Record) error {
	dir := r.Rollback
	if err := startJob(r, "rollback", "rollback to "+dir); err != nil {
		return err
	}
	r.Rollback = ""
	r.EndJob(state.Outcome{
		Ended: time.Now().UTC(), Problem: move.Aborted,
		Summary: "the pool takes writes again with what it has now, and its earlier data stays in that folder",
	})
	return nil
}

// supervise sees that the record is upgraded, that its job has an owner, and that strays get swept.
func (p *Pool) supervise(ctx context.Context) {
	ticker := time.NewTicker(strayInterval)
	defer ticker.Stop()
	for {
		view, changed := p.state.View()
		var retry <-chan time.Time
		if p.upgradeRecord(ctx, view) != nil || view.Job != nil && p.adopt(ctx) != nil {
			retry = time.After(claimRetryDelay)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		case <-ticker.C:
			p.sweepStrays(ctx)
		}
	}
}

// upgradeRecord waits for the end of a job, which may have been begun under the old format's rules.
func (p *Pool) upgradeRecord(ctx context.Context, view state.View) (err error) {
	if view.Job == nil && p.leadsIn(view) && view.Upgradable() {
		_, err = p.state.Update(ctx, state.Upgrade)
	}
	return err
}

func (p *Pool) adopt(ctx context.Context) (err error) {
	p.launching.Lock()
	defer p.launching.Unlock()
	view := p.View()
	record, job := view.Record, view.Job
	if job == nil {
		return nil
	}
	if p.leadsIn(view) && !slices.ContainsFunc(view.Members, func(member state.Member) bool { return member.ID == job.Owner }) {
		record, err = p.state.Update(ctx, func(r *state.Record) error {
			if r.Job == nil || r.Job.ID != job.ID || r.Job.Term != job.Term {
				return state.ErrUnchanged
			}
			move.Claim(r, p.plane.id)
			return nil
		})
	}
	switch job := record.Job; {
	case err != nil || job == nil || job.Owner != p.plane.id || job.Term == p.launchedTerm:
	case job.Move != nil:
		p.launch(record, func(ctx context.Context, task *Task) { newMover(task, record.Placement).run(ctx) })
	default:
		p.launch(record, func(ctx context.Context, task *Task) { task.end(ctx, errOrphaned) })
	}
	return err
}

// launch runs the task of a record's job until that is no longer this term's.
func (p *Pool) launch(record state.Record, run func(context.Context, *Task)) {
	if p.closed {
		return
	}
	task := p.newTask(record)
	p.launchedTerm = task.job.Term
	ctx, cancel := context.WithCancelCause(p.lifetime)
	p.running.Go(func() {
		_, _ = p.state.Await(ctx, func(view state.View) bool { return !task.owns(view.Record) })
		cancel(move.ErrDeposed)
	})
	p.running.Go(func() {
		defer cancel(nil)
		defer task.links.Close()
		task.logger.Info("running a job", "phase", task.job.Phase.String(), "term", task.job.Term)
		task.restoreSettings(ctx)
		run(ctx, task)
	})
}

// interrupt takes a term's job from its owner, since a shard has a new primary.
func (p *Pool) interrupt(ctx context.Context, term uint64, shard string) {
	for ; ctx.Err() == nil; parallel.Sleep(ctx, storeRetryDelay) {
		_, err := p.state.Update(ctx, func(r *state.Record) error {
			if r.Job == nil || r.Job.Term != term {
				return state.ErrUnchanged
			}
			failover.Interrupt(r, state.Event{Time: time.Now().UTC(), Shard: shard})
			return nil
		})
		if err == nil {
			return
		}
	}
}

// sweepStrays sweeps the shards that were away when a move ended, once all of them are back.
func (p *Pool) sweepStrays(ctx context.Context) {
	view := p.View()
	if view.Job != nil || len(view.Strays) == 0 || !p.leadsIn(view) {
		return
	}
	for _, name := range view.Strays {
		if !p.answers(ctx, p.served.Load().shards[name]) {
			return
		}
	}
	// If this fails, the next tick tries again.
	_, _ = p.Start(ctx, "sweep", "sweep what an earlier move left behind", func(ctx context.Context, task *Task) error {
		return newSweeper(task, nil).run(ctx)
	})
}

// AwaitEnd returns the view in which a job has ended, or the last one within timeout.
// An end is told only once this proxy has acted on it, which may take longer.
func (p *Pool) AwaitEnd(ctx context.Context, job uint64, timeout time.Duration) state.View {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	view, err := p.state.Await(waiting, func(view state.View) bool { return view.Serial >= job && (view.Job == nil || view.Job.ID != job) })
	if err == nil && p.stateless == nil {
		_ = p.applyView(ctx) // The agent logs a failure, and the job has ended all the same.
	}
	return view
}
