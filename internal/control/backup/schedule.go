package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"keyway/conf"
	"keyway/internal/control"
)

const (
	// nameLayout sorts as time does.
	nameLayout = "20060102T150405Z"
	// scheduleInterval is how often a proxy looks whether it is its turn.
	scheduleInterval = 250 * time.Millisecond
	// maxRetryDelay is how soon a scheduled backup that failed is tried again.
	maxRetryDelay = 5 * time.Minute
)

// series is the backups of one pool that are named by their time. The folders are a
// schedule's only state, so a restart neither skips nor repeats one.
type series struct {
	conf.Backup
	prefix string
}

func newSeries(pool string, settings conf.Backup) series {
	return series{settings, url.PathEscape(pool) + "-"}
}

// path is the absolute one for a backup that begins now.
func (s series) path(now time.Time) (string, error) {
	return filepath.Abs(filepath.Join(s.Dir, s.prefix+now.UTC().Format(nameLayout)))
}

// Schedule takes the backups that the pool's settings ask for, while this proxy is
// the elected one, until ctx ends.
func (j *Jobs) Schedule(ctx context.Context, pool *control.Pool, logger *slog.Logger) {
	s := newSeries(pool.Name(), pool.Config().Backup)
	if s.Every == 0 {
		return
	}
	ticker := time.NewTicker(scheduleInterval)
	defer ticker.Stop()
	var due time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		if now.Before(due) || !pool.Leads() || pool.View().Job != nil {
			continue
		}
		if pool.View().Rollback != "" {
			continue // Half a pool must not take the place of a good backup.
		}
		if due = s.newest(now).Add(s.Every); now.Before(due) {
			continue
		}
		due = now.Add(min(s.Every, maxRetryDelay))
		if err := j.startScheduled(ctx, pool, s, now); err != nil {
			logger.Warn("the scheduled backup could not start", "pool", pool.Name(), "error", err)
		}
	}
}

func (j *Jobs) startScheduled(ctx context.Context, pool *control.Pool, s series, now time.Time) error {
	dir, err := s.path(now)
	if err != nil {
		return err
	}
	_, err = j.start(ctx, pool, backupKind, "scheduled backup to "+dir, s.HoldLimit, func(ctx context.Context, pool *Pool) (string, error) {
		summary, err := describe(pool.take(ctx, dir))
		if err == nil {
			err = s.prune(now)
		}
		return summary, err
	})
	return err
}

type folder struct {
	path       string
	begun      time.Time
	isComplete bool
}

// folders returns those begun up to now, oldest first. One from the future, as after
// the clock was put back, must neither delay nor outlast a real one.
func (s series) folders(now time.Time) (folders []folder) {
	entries, _ := os.ReadDir(s.Dir) // If it is unusable, the backup will say so.
	for _, entry := range entries {
		stamp, isOurs := strings.CutPrefix(entry.Name(), s.prefix)
		begun, err := time.Parse(nameLayout, stamp)
		if !isOurs || err != nil || !entry.IsDir() || begun.After(now) {
			continue
		}
		path := filepath.Join(s.Dir, entry.Name())
		_, err = os.Stat(filepath.Join(path, checksumsName))
		folders = append(folders, folder{path, begun, !errors.Is(err, fs.ErrNotExist)})
	}
	return folders
}

// newest returns when the last complete backup began, or the zero time.
func (s series) newest(now time.Time) (begun time.Time) {
	for _, f := range s.folders(now) {
		if f.isComplete {
			begun = f.begun
		}
	}
	return begun
}

// Latest returns when the newest backup that this proxy knows of began, or the zero time. The record
// forgets old jobs, and the schedule's folders may be on another machine, so it asks both.
func Latest(pool *control.Pool) time.Time {
	var begun time.Time
	if s := newSeries(pool.Name(), pool.Config().Backup); s.Dir != "" {
		begun = s.newest(time.Now())
	}
	for _, outcome := range pool.View().Outcomes {
		if outcome.Kind == backupKind && outcome.Problem == "" && outcome.Started.After(begun) {
			begun = outcome.Started
		}
	}
	return begun
}

// prune follows a good backup. It also removes what a crash has left unfinished.
func (s series) prune(now time.Time) error {
	kept := 0
	for _, f := range slices.Backward(s.folders(now)) {
		if f.isComplete && kept < s.Keep {
			kept++
			continue
		}
		if err := removeFolder(f.path); err != nil {
			return fmt.Errorf("the backup is complete, but an old one stays: %w", err)
		}
	}
	return nil
}
