package backup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

// A rollback is a backup of what a load is about to replace:
//
//	save it --> name it in the record --> delete and load --> clear the name --> remove it
//	                                            | fails
//	                                            v
//	                                  delete and load the rollback --> clear the name
//
// So whenever the pool has neither its old data nor the new, the record says where the
// old is, even after the job is cut off. The pool refuses writes from before the saving
// until the name is cleared, so a rollback deletes nothing that a client wrote.

const (
	// rollbackFolder is in the data folder.
	rollbackFolder = "rollback"
	// shardReturnTimeout is how long a rollback waits for a shard that is down.
	shardReturnTimeout = time.Minute
)

const replaceRefusal = "NOPERM the pool takes no writes while its data is being replaced; see `keyway status`"

// writeAll has write bring the new data, with a rollback if the options keep one. The
// caller must make the pool refuse writes for that.
func (p *Pool) writeAll(ctx context.Context, options Options, write func() error) error {
	if options.keepsRollback() {
		return p.withRollback(ctx, write)
	}
	if err := write(); err != nil {
		return fmt.Errorf("%w; the pool may hold a part of the data", err)
	}
	if options.Existing == Replace && p.Rollback != "" {
		return p.SetRollback(ctx, "")
	}
	return nil
}

func (p *Pool) refuseWrites(ctx context.Context, refusal string) error {
	if err := p.RefuseWrites(ctx, refusal); err != nil {
		return fmt.Errorf("making the pool refuse writes: %w", err)
	}
	return nil
}

// allowWrites returns once every proxy takes them. If it fails, the job's end does the same
// work, but tells the operator before every proxy knows.
func (p *Pool) allowWrites() { _ = p.RefuseWrites(p.Lifetime, "") }

// withRollback saves the pool's data, and puts it back unless replace succeeds.
func (p *Pool) withRollback(ctx context.Context, replace func() error) error {
	dir, err := p.saveRollback(ctx)
	if err != nil {
		return fmt.Errorf("nothing was deleted, since the pool's data could not be saved for a rollback: %w", err)
	}
	if failure := replace(); failure != nil {
		if err := p.rollBack(p.Lifetime, dir, p.Rollback); err != nil {
			p.note("the pool's earlier data could not be put back: %v", err)
		}
		return failure
	}
	if err := p.SetRollback(p.Lifetime, ""); err != nil {
		p.note("the pool has all of the new data")
		return fmt.Errorf("storing the pool's record: %w", err)
	}
	if err := removeFolder(dir); err != nil {
		p.note("the pool's earlier data stays on disk: %v", err)
	}
	return nil
}

func (p *Pool) saveRollback(ctx context.Context) (dir string, err error) {
	s := newSeries(p.Name, conf.Backup{Dir: filepath.Join(p.SpoolDir, rollbackFolder)})
	for _, f := range s.folders(time.Now()) {
		if !f.isComplete { // A crash has left it, before anything was deleted.
			_ = removeFolder(f.path)
		}
	}
	// One that was kept may be of this very second.
	_, err = poll(ctx, replyTimeout, func() (_ bool, err error) {
		dir, err = s.path(time.Now())
		return !exists(dir), err
	})
	if err != nil {
		return "", err
	}
	if _, err := p.save(ctx, dir, onlyOwned); err != nil {
		return "", err
	}
	if err := p.SetRollback(ctx, dir); err != nil {
		return "", errors.Join(err, removeFolder(dir))
	}
	return dir, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// rollBack leaves the folder, since the shards may not have its data on their own disks yet.
// stillOwed is an earlier rollback, if that data was itself what a failure had left.
func (p *Pool) rollBack(ctx context.Context, dir, stillOwed string) error {
	m, err := readManifest(dir)
	if err != nil {
		return err
	}
	files, _ := m.paths(dir)
	putBack := func() error {
		if err := p.makeRoom(ctx, Replace); err != nil {
			return err
		}
		return p.write(ctx, pass{pool: p, files: files, stage: "rolling back"}, Options{})
	}
	if err := p.awaitShards(ctx); err != nil {
		return err
	}
	if err = putBack(); err != nil {
		err = p.withHeadroom(ctx, putBack)
	}
	if err != nil {
		return err
	}
	p.note("the pool has its data of %s back, and the copy in %s is yours to delete", m.Taken.Format(time.RFC3339), dir)
	return p.SetRollback(ctx, stillOwed)
}

// awaitShards gives a shard whose loss has failed the load the time to come back.
func (p *Pool) awaitShards(ctx context.Context) (silence error) {
	p.Report(state.Progress{Stage: "rolling back"})
	_, _ = poll(ctx, shardReturnTimeout, func() (bool, error) {
		silence = p.askEachShard(ctx, func(_ int, s resp.Session) error {
			_, err := s.Do("DBSIZE")
			return err
		})
		return silence == nil, nil
	})
	return silence
}

// owedRollback returns the folder of a rollback that a crash or a failover has prevented,
// or "". A job that has tried one itself has a summary.
func owedRollback(record state.Record) string {
	tried := func(o state.Outcome) bool { return o.Rollback == record.Rollback && o.Summary != "" }
	if record.Job != nil || slices.ContainsFunc(record.Outcomes, tried) {
		return ""
	}
	return record.Rollback
}

// ResumeRollbacks starts each rollback that is owed and whose folder is on this machine, until ctx ends.
func (j *Jobs) ResumeRollbacks(ctx context.Context, controlled *control.Pool, logger *slog.Logger) {
	ticker := time.NewTicker(scheduleInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		dir := owedRollback(controlled.View().Record)
		if dir == "" || !exists(dir) {
			continue
		}
		_, err := j.start(ctx, controlled, "rollback", "rollback to "+dir, 0, func(ctx context.Context, pool *Pool) (string, error) {
			if pool.Rollback != dir {
				return "", errors.New("it has been given up meanwhile")
			}
			err := pool.rollBack(ctx, dir, "")
			if err != nil {
				pool.note("the pool's earlier data could not be put back")
				return "", err
			}
			pool.allowWrites()
			return "", nil
		})
		if err != nil {
			logger.Warn("the rollback could not start", "pool", controlled.Name(), "folder", dir, "error", err)
		}
	}
}
