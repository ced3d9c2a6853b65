package backup

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"keyway/internal/control"
)

// Jobs runs backups, restores and imports as the jobs of a proxy's pools. Each
// method that starts one returns its ID. Paths are on the proxy's machine.
type Jobs struct {
	// SpoolDir is the data folder. It holds what an import has received and not yet written,
	// and what a restore may have to put back.
	SpoolDir string

	mutex sync.Mutex
	// following has the latest continuous import of each pool.
	following map[string]following
}

type work func(ctx context.Context, pool *Pool) (summary string, err error)

func (j *Jobs) start(ctx context.Context, controlled *control.Pool, kind, description string, holdLimit time.Duration, do work) (uint64, error) {
	if controlled.Config().Eject != nil {
		return 0, errors.New("with auto_eject_hosts a key has no one shard; turn that off first")
	}
	return controlled.Start(ctx, kind, description, func(ctx context.Context, task *control.Task) error {
		pool := &Pool{
			Name: controlled.Name(), Placement: controlled.Placement(), Databases: controlled.Databases(), SpoolDir: j.SpoolDir, Report: task.Report,
			ShardsLogThere: controlled.Config().Embedded && !controlled.Config().ShardsInMemory, Leftovers: controlled.View().Leftovers,
			Rollback: controlled.View().Rollback, SetRollback: task.SetRollback, RefuseWrites: task.RefuseWrites, Lifetime: task.Lifetime(),
			NoteSettings: task.NoteSettings, NoteCopySettings: task.NoteCopySettings, SharedWith: controlled.SharedWith(),
			Hold: func(ctx context.Context, during func(context.Context) error) error {
				return task.Hold(ctx, holdLimit, during)
			},
		}
		for _, shard := range pool.Placement.Shards() {
			pool.Shards = append(pool.Shards, task.Server(shard))
		}
		summary, err := do(ctx, pool)
		if err == nil && (kind == "restore" || kind == "import") { // The operator may discard the source next.
			if err := task.SecurePool(ctx); err != nil {
				pool.note("keep the source, since the shards' disks or replicas may not have all of the data yet: %v", err)
			}
		}
		task.SetSummary(strings.TrimPrefix(strings.Join(append([]string{summary}, pool.notes...), "; "), "; "))
		return err
	})
}

func checkAbsolute(path string) error {
	if !filepath.IsAbs(path) {
		return fmt.Errorf("%q is not an absolute path", path)
	}
	return nil
}

const backupKind = "backup"

// Backup starts a job that writes a backup into dir.
// holdLimit bounds each attempt to hold the clients, and may be 0.
func (j *Jobs) Backup(ctx context.Context, pool *control.Pool, dir string, holdLimit time.Duration) (uint64, error) {
	if holdLimit < 0 || holdLimit > control.MaxCutoverLimit {
		return 0, fmt.Errorf("clients can be held for at most %v, not %v", control.MaxCutoverLimit, holdLimit)
	}
	if err := checkAbsolute(dir); err != nil {
		return 0, err
	}
	return j.start(ctx, pool, backupKind, "backup to "+dir, holdLimit, func(ctx context.Context, pool *Pool) (string, error) {
		return describe(pool.take(ctx, dir))
	})
}

// Restore starts a job that loads the backup in dir.
func (j *Jobs) Restore(ctx context.Context, pool *control.Pool, dir string, options Options) (uint64, error) {
	if err := checkAbsolute(dir); err != nil {
		return 0, err
	}
	return j.start(ctx, pool, "restore", "restore from "+dir, 0, func(ctx context.Context, pool *Pool) (string, error) {
		return describe(pool.restore(ctx, dir, options))
	})
}

func describe(m *manifest, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("the data is that of pool %q at %s", m.Pool, m.Taken.Format(time.RFC3339)), nil
}

// Import starts a job that loads an RDB file, or copies a server. The latter goes on
// until [Jobs.FinishImport], unless once is set.
func (j *Jobs) Import(ctx context.Context, pool *control.Pool, source string, options Options, once bool) (uint64, error) {
	if !IsServer(source) {
		if err := checkAbsolute(source); err != nil {
			return 0, err
		}
		return j.start(ctx, pool, "import", "import from "+source, 0, func(ctx context.Context, pool *Pool) (string, error) {
			return "", pool.importFile(ctx, source, options)
		})
	}
	server, err := serverAt(source)
	if err != nil {
		return 0, err
	}
	var requests chan finishRequest
	if !once {
		requests = make(chan finishRequest)
	}
	j.mutex.Lock()
	defer j.mutex.Unlock()
	job, err := j.start(ctx, pool, "import", "import from "+server.Address, 0, func(ctx context.Context, pool *Pool) (string, error) {
		return "", pool.importServer(ctx, server, options, requests)
	})
	if err != nil {
		return 0, err
	}
	if j.following == nil {
		j.following = map[string]following{}
	}
	j.following[pool.Name()] = following{job, requests}
	return job, nil
}

// FinishImport has the pool's continuous import catch up and end, and returns once it is
// ending. Unless forced, it leaves one running whose source is still being written to.
func (j *Jobs) FinishImport(ctx context.Context, pool *control.Pool, force bool) (uint64, error) {
	j.mutex.Lock()
	latest, running := j.following[pool.Name()], pool.View().Job
	j.mutex.Unlock()
	if running == nil || running.ID != latest.job {
		return 0, errors.New("this proxy is not importing from a server; `keyway wait` shows the pool's latest job")
	}
	answer := make(chan error, 1)
	for ; ctx.Err() == nil; running = pool.View().Job {
		if running == nil || running.ID != latest.job {
			return latest.job, nil
		}
		select {
		case latest.requests <- finishRequest{force, answer}:
			return latest.job, <-answer
		case <-time.After(pollInterval):
		}
	}
	return 0, context.Cause(ctx)
}
