package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/failover"
	"keyway/internal/control/move"
	"keyway/internal/control/state"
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
	return p.supervisor.start(ctx, state.Job{Kind: kind, Description: description}, work)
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
// it gives up a rollback that is owed, so that the pool takes writes again. Unless only is 0,
// it stops nothing but the job with that ID.
func (p *Pool) Abort(ctx context.Context, only uint64) (uint64, error) {
	record, err := p.state.Update(ctx, func(r *state.Record) error {
		switch {
		case only != 0 && (r.Job == nil || r.Job.ID != only):
			return errors.New("that job is no longer running")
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

// AwaitEnd returns the view in which a job has ended, or the last one within timeout.
// An end is told only once this proxy has acted on it, which may take longer.
func (p *Pool) AwaitEnd(ctx context.Context, job uint64, timeout time.Duration) state.View {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	view, err := p.state.Await(waiting, func(view state.View) bool { return view.Serial >= job && (view.Job == nil || view.Job.ID != job) })
	if err == nil && p.stateless == nil {
		_ = p.applyView(ctx) // The agent logs a failure, and the job has ended all the same.
		p.claimant.AwaitNewPrimaries(ctx)
	}
	return view
}
