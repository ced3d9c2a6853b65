package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"keyway/internal/control"
	"keyway/internal/control/backup"
)

// longestImport bounds the wait for an import to catch up, which may still be copying.
const longestImport = 24 * time.Hour

// BackupRequest asks for a backup into Dir, an absolute path on the proxy's machine.
type BackupRequest struct {
	Pool      string        `json:"pool"`
	Dir       string        `json:"dir"`
	HoldLimit time.Duration `json:"hold_limit_ns,omitempty"`
}

// LoadRequest asks for a restore or an import.
type LoadRequest struct {
	Pool string `json:"pool"`
	// Source is an absolute path on the proxy's machine or, for an import, a redis:// or rediss:// URL.
	Source        string `json:"source"`
	Replace       bool   `json:"replace,omitempty"`
	Merge         bool   `json:"merge,omitempty"`
	AllowEviction bool   `json:"allow_eviction,omitempty"`
	// NoRollback has Replace delete the pool's data without saving it first.
	NoRollback bool `json:"no_rollback,omitempty"`
	// Once ends an import from a server as soon as it has caught up.
	Once bool `json:"once,omitempty"`
	// Force lets clients write to the pool during an import from a server.
	Force bool `json:"force,omitempty"`
}

// FinishImportRequest asks an import from a server to catch up and end.
type FinishImportRequest struct {
	Pool string `json:"pool"`
	// Force ends it although its source is still being written to.
	Force bool `json:"force,omitempty"`
}

func (r LoadRequest) options() (backup.Options, error) {
	options := backup.Options{AllowEviction: r.AllowEviction, NoRollback: r.NoRollback, Force: r.Force}
	switch {
	case r.Replace && r.Merge:
		return options, errors.New("choose either replace or merge")
	case r.Replace:
		options.Existing = backup.Replace
	case r.Merge:
		options.Existing = backup.Merge
	}
	return options, nil
}

func (s *Service) backupRoutes(mux *http.ServeMux) {
	BackupRoute.handle(mux, func(ctx context.Context, r BackupRequest) (Started, error) {
		return s.onPool(r.Pool, func(pool *control.Pool) (uint64, error) { return s.Backups.Backup(ctx, pool, r.Dir, r.HoldLimit) })
	})
	RestoreRoute.handle(mux, func(ctx context.Context, r LoadRequest) (Started, error) {
		options, err := r.options()
		if err != nil {
			return Started{}, err
		}
		return s.onPool(r.Pool, func(pool *control.Pool) (uint64, error) { return s.Backups.Restore(ctx, pool, r.Source, options) })
	})
	ImportRoute.handle(mux, func(ctx context.Context, r LoadRequest) (Started, error) {
		options, err := r.options()
		if err != nil {
			return Started{}, err
		}
		return s.onPool(r.Pool, func(pool *control.Pool) (uint64, error) {
			return s.Backups.Import(ctx, pool, r.Source, options, r.Once)
		})
	})
	FinishImportRoute.handle(mux, func(ctx context.Context, r FinishImportRequest) (Started, error) {
		return s.onPool(r.Pool, func(pool *control.Pool) (uint64, error) { return s.Backups.FinishImport(ctx, pool, r.Force) })
	})
}
