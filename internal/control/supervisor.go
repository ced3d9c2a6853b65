package control

import (
	"context"
	"slices"
	"sync"
	"time"

	"keyway/internal/control/move"
	"keyway/internal/control/state"
)

const (
	claimRetryDelay = 250 * time.Millisecond
	strayInterval   = 5 * time.Second
)

// supervisor runs the jobs that this proxy owns. On the elected proxy it also claims those that have no owner.
type supervisor struct {
	pool *Pool
	// launching is held from storing that this proxy owns a job until its task runs.
	launching    sync.Mutex
	launchedTerm uint64
	closed       bool
}

func (s *supervisor) start(ctx context.Context, job state.Job, work Work) (uint64, error) {
	if s.pool.stateless != nil {
		return 0, s.pool.stateless
	}
	s.launching.Lock()
	defer s.launching.Unlock()
	record, err := s.pool.state.Update(ctx, func(r *state.Record) error {
		if err := startJob(r, job.Kind, job.Description); err != nil {
			return err
		}
		r.Job.Phase, r.Job.Shard = state.Copying, job.Shard
		move.Claim(r, s.pool.plane.id)
		return nil
	})
	if err != nil {
		return 0, err
	}
	s.launch(record, func(ctx context.Context, task *Task) { task.runWork(ctx, work) })
	return record.Job.ID, nil
}

// run sees that the record is upgraded, that its job has an owner, and that strays get swept.
func (s *supervisor) run(ctx context.Context) {
	ticker := time.NewTicker(strayInterval)
	defer ticker.Stop()
	for {
		view, changed := s.pool.state.View()
		var retry <-chan time.Time
		if s.upgradeRecord(ctx, view) != nil || view.Job != nil && s.adopt(ctx) != nil {
			retry = time.After(claimRetryDelay)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		case <-ticker.C:
			s.sweepStrays(ctx)
		}
	}
}

// upgradeRecord waits for the end of a job, which may have been begun under the old format's rules.
func (s *supervisor) upgradeRecord(ctx context.Context, view state.View) (err error) {
	if view.Job == nil && s.pool.leadsIn(view) && view.Upgradable() {
		_, err = s.pool.state.Update(ctx, state.Upgrade)
	}
	return err
}

func (s *supervisor) adopt(ctx context.Context) (err error) {
	s.launching.Lock()
	defer s.launching.Unlock()
	view := s.pool.View()
	record, job := view.Record, view.Job
	if job == nil {
		return nil
	}
	if s.pool.leadsIn(view) && !slices.ContainsFunc(view.Members, func(member state.Member) bool { return member.ID == job.Owner }) {
		record, err = s.pool.state.Update(ctx, func(r *state.Record) error {
			if r.Job == nil || r.Job.ID != job.ID || r.Job.Term != job.Term {
				return state.ErrUnchanged
			}
			move.Claim(r, s.pool.plane.id)
			return nil
		})
	}
	switch job := record.Job; {
	case err != nil || job == nil || job.Owner != s.pool.plane.id || job.Term == s.launchedTerm:
	case job.Move != nil:
		s.launch(record, func(ctx context.Context, task *Task) { newMover(task, record.Placement).run(ctx) })
	default:
		s.launch(record, func(ctx context.Context, task *Task) { task.end(ctx, errOrphaned) })
	}
	return err
}

// launch runs the task of a record's job until that is no longer this term's.
func (s *supervisor) launch(record state.Record, run func(context.Context, *Task)) {
	if s.closed {
		return
	}
	task := s.pool.newTask(record)
	s.launchedTerm = task.job.Term
	ctx, cancel := context.WithCancelCause(s.pool.lifetime)
	s.pool.running.Go(func() {
		_, _ = s.pool.state.Await(ctx, func(view state.View) bool { return !task.owns(view.Record) })
		cancel(move.ErrDeposed)
	})
	s.pool.running.Go(func() {
		defer cancel(nil)
		defer task.links.Close()
		task.logger.Info("running a job", "phase", task.job.Phase.String(), "term", task.job.Term)
		task.restoreSettings(ctx)
		run(ctx, task)
	})
}

// sweepStrays sweeps the shards that were away when a move ended, once all of them are back.
func (s *supervisor) sweepStrays(ctx context.Context) {
	view := s.pool.View()
	if view.Job != nil || len(view.Strays) == 0 || !s.pool.leadsIn(view) {
		return
	}
	for _, name := range view.Strays {
		if !s.pool.answers(ctx, s.pool.served.Load().shards[name]) {
			return
		}
	}
	// If this fails, the next tick tries again.
	_, _ = s.pool.Start(ctx, "sweep", "sweep what an earlier move left behind", func(ctx context.Context, task *Task) error {
		return newSweeper(task, nil).run(ctx)
	})
}
