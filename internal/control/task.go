package control

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/move"
	"keyway/internal/control/state"
)

const (
	// reportInterval keeps a job's progress from busying etcd.
	reportInterval  = 200 * time.Millisecond
	storeRetryDelay = 100 * time.Millisecond
)

// Task is this proxy's work on a job, during one term. Its methods but Hold are
// safe for concurrent use.
type Task struct {
	pool   *Pool
	job    state.Job // As it was when claimed.
	logger *slog.Logger
	// lifetime is set for the work of [Pool.Start].
	lifetime context.Context
	// shards are those of the job's record. They are set before the work starts.
	shards map[string]conf.Shard
	links  conns.Cache
	// fence is the record's, as of this task's last change.
	fence uint64
	// heldSince is when the present hold was stored, and held how long the last one took.
	heldSince time.Time
	held      time.Duration

	mutex    sync.Mutex
	progress state.Progress
	reported time.Time
	summary  string
	swept    []string
	// claimed are the shards on which earlier terms have been shut out.
	claimed map[string]bool

	// noting guards noted, which says that [Task.NoteCopySettings] has done its work.
	noting sync.Mutex
	noted  bool
}

func (p *Pool) newTask(record state.Record) *Task {
	t := &Task{pool: p, job: *record.Job, fence: record.Fence, logger: p.logger.With("job", record.Job.Description), claimed: map[string]bool{}}
	t.links.Dial = t.Dial
	return t
}

func (t *Task) owns(record state.Record) bool {
	return record.Job != nil && record.Job.Term == t.job.Term
}

// locate waits until this proxy has applied the job's record, which names its shards.
func (t *Task) locate(ctx context.Context) error {
	if t.shards != nil {
		return nil
	}
	if err := t.pool.Sync(ctx); err != nil {
		return err
	}
	t.shards = t.pool.served.Load().shards
	return t.pool.plane.embedded.AwaitReady(ctx)
}

// untilAbort returns a context that ends when the operator asks for that.
func (t *Task) untilAbort(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_, _ = t.pool.state.Await(ctx, func(view state.View) bool { return t.owns(view.Record) && view.Job.AbortAsked })
		cancel(errAborted)
	}()
	return ctx, func() { cancel(nil) }
}

func (t *Task) runWork(ctx context.Context, work Work) {
	t.lifetime = ctx
	abortable, cancel := t.untilAbort(ctx)
	defer cancel()
	err := t.locate(abortable)
	if err == nil {
		err = work(abortable, t)
	}
	if err != nil {
		err = cmp.Or(context.Cause(abortable), err)
	}
	t.end(ctx, err)
}

// end stores the outcome of a job that is not a move, which also ends any hold.
func (t *Task) end(ctx context.Context, failure error) {
	var problem string
	if failure != nil {
		problem = failure.Error()
	}
	t.retryStore(ctx, move.End, problem)
}

// Report tells the fleet how far the job has come. It may be called at any rate.
func (t *Task) Report(progress state.Progress) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	progress.Job = t.job.ID
	if progress.Stage != t.progress.Stage || time.Since(t.reported) >= reportInterval {
		t.reported = time.Now()
		t.pool.state.Announce(func(self *state.Member) { self.Progress = progress })
	}
	t.progress = progress
}

// SetSummary gives the job's outcome a sentence for the operator.
func (t *Task) SetSummary(summary string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.summary = summary
}

// Lifetime outlasts an abort, so that work can be undone. It ends when the job is no
// longer this task's, or the proxy stops.
func (t *Task) Lifetime() context.Context { return t.lifetime }

// SetRollback stores [state.Record.Rollback], which outlasts the job.
func (t *Task) SetRollback(ctx context.Context, dir string) error {
	_, err := t.update(ctx, func(r *state.Record) { r.Rollback = dir })
	return err
}

func (t *Task) change(action move.Action, problem string) move.Change {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return move.Change{Term: t.job.Term, Action: action, Swept: t.swept, Outcome: state.Outcome{
		Ended: time.Now().UTC(), Problem: problem, Summary: t.summary, Keys: t.progress.Keys, Bytes: t.progress.Bytes, Held: t.held,
	}}
}

// store makes one attempt at a change to the record.
func (t *Task) store(ctx context.Context, action move.Action, problem string) move.Event {
	if ctx.Err() != nil {
		return move.Event{Result: move.Deposed}
	}
	change := t.change(action, problem)
	// Storing End deposes this task, which must not cut the store's answer short.
	record, err := t.pool.state.Update(context.WithoutCancel(ctx), func(r *state.Record) error { return move.Apply(r, change) })
	switch {
	case errors.Is(err, move.ErrDeposed):
		return move.Event{Result: move.Deposed}
	case err != nil:
		return move.Event{Result: move.Failed, Problem: err.Error()}
	case action == move.End:
		t.noteEnd(record.Outcomes[len(record.Outcomes)-1])
		return move.Event{Result: move.Stored}
	case holds(record):
		t.heldSince = time.Now()
	case !t.heldSince.IsZero():
		t.held, t.heldSince = time.Since(t.heldSince), time.Time{}
	}
	t.fence = record.Fence
	return move.Event{Result: move.Stored, Phase: record.Job.Phase}
}

// retryStore repeats a change until it is stored, or the task is deposed.
func (t *Task) retryStore(ctx context.Context, action move.Action, problem string) {
	for t.store(ctx, action, problem).Result == move.Failed {
		parallel.Sleep(ctx, storeRetryDelay)
	}
}

// update changes the record, unless the task is deposed.
func (t *Task) update(ctx context.Context, change func(*state.Record)) (state.Record, error) {
	return t.pool.state.Update(ctx, func(r *state.Record) error {
		if !t.owns(*r) {
			return move.ErrDeposed
		}
		change(r)
		return nil
	})
}

func (t *Task) noteEnd(outcome state.Outcome) {
	if outcome.Problem != "" {
		t.pool.count(func(c *Counters) { c.JobsFailed++ })
		t.logger.Warn("the job has failed", "error", outcome.Problem)
		return
	}
	t.pool.count(func(c *Counters) { c.JobsSucceeded++ })
	t.logger.Info("the job is done", "epoch", outcome.Epoch, "keys", outcome.Keys, "bytes", outcome.Bytes, "held", outcome.Held)
}
