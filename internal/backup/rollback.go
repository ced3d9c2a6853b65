package backup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/resp"
)

// A rollback is a backup of what a load is about to replace:
//
//	save it --> name it in the record --> delete and load --> clear the name --> remove it
//	                                            | fails
//	                                            v
//	                                  delete and load the rollback --> clear the name
//
// So whenever the pool has neither its old data nor the new, the record says where the
// old is, and so does the outcome of a job that is cut off.

const (
	// rollbackFolder is in the data folder.
	rollbackFolder = "rollback"
	// rollbackPatience is how long after a failure a rollback still begins unasked. Later,
	// clients may have gone back to writing, and it would delete what they wrote.
	rollbackPatience = time.Minute
	// headroomBytes, and a tenth, are added to maxmemory for a second attempt: a shard
	// that was full needs room for its buffers as well.
	headroomBytes = 32 << 20
)

// withRollback saves the pool's data, and puts it back unless replace succeeds.
func (p *Pool) withRollback(ctx context.Context, replace func() error) error {
	dir, err := p.saveRollback(ctx)
	if err != nil {
		return fmt.Errorf("nothing was deleted, since the pool's data could not be saved for a rollback: %w", err)
	}
	if failure := replace(); failure != nil {
		if err := p.rollBack(p.Lifetime, dir); err != nil {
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
func (p *Pool) rollBack(ctx context.Context, dir string) error {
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
	return p.SetRollback(ctx, "")
}

// awaitShards gives a shard whose loss has failed the load the time to come back.
func (p *Pool) awaitShards(ctx context.Context) (silence error) {
	p.Report(state.Progress{Stage: "rolling back"})
	_, _ = poll(ctx, rollbackPatience, func() (bool, error) {
		silence = p.askEachShard(ctx, func(_ int, s resp.Session) error {
			_, err := s.Do("DBSIZE")
			return err
		})
		return silence == nil, nil
	})
	return silence
}

// withHeadroom raises maxmemory during work, on the shards that allow it.
func (p *Pool) withHeadroom(ctx context.Context, work func() error) error {
	for _, shard := range p.Shards {
		var limit int64
		err := ask(ctx, shard, func(s resp.Session) error {
			if limit, _ = strconv.ParseInt(s.Setting("maxmemory"), 10, 64); limit == 0 {
				return nil
			}
			return setMaxMemory(s, limit+limit/10+headroomBytes)
		})
		if limit == 0 || resp.IsRefusal(err) {
			continue
		}
		defer func() {
			if err := ask(context.WithoutCancel(ctx), shard, func(s resp.Session) error { return setMaxMemory(s, limit) }); err != nil {
				p.note("set the maxmemory of shard %v back to %d (%v)", shard, limit, err)
			}
		}()
	}
	return work()
}

func setMaxMemory(s resp.Session, limit int64) error {
	_, err := s.Do("CONFIG", "SET", "maxmemory", strconv.FormatInt(limit, 10))
	return err
}

// owedRollback finds a job that has just been cut off, by a crash or a failover, before it
// could roll back. One that was ended by its owner has a summary.
func owedRollback(record state.Record, now time.Time) (last state.Outcome, isOwed bool) {
	if record.Job != nil || len(record.Outcomes) == 0 {
		return last, false
	}
	last = record.Outcomes[len(record.Outcomes)-1]
	return last, last.Rollback != "" && last.Summary == "" && now.Sub(last.Ended) < rollbackPatience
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
		failed, isOwed := owedRollback(controlled.View().Record, time.Now())
		if !isOwed || !exists(failed.Rollback) {
			continue
		}
		_, err := j.start(ctx, controlled, "rollback", "rollback to "+failed.Rollback, 0, func(ctx context.Context, pool *Pool) (string, error) {
			err := pool.SetRollback(ctx, failed.Rollback)
			if err == nil {
				err = pool.rollBack(ctx, failed.Rollback)
			}
			if err != nil {
				pool.note("the pool's earlier data could not be put back")
			}
			return "", err
		})
		if err != nil {
			logger.Warn("the rollback could not start", "pool", controlled.Name(), "folder", failed.Rollback, "error", err)
		}
	}
}
