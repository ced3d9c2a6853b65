package admin

import (
	"context"
	"errors"
	"net/http"
	"time"

	"keyway/internal/backup"
	"keyway/internal/control"
)

const (
	backupPath       = "/api/v1/backup"
	restorePath      = "/api/v1/restore"
	importPath       = "/api/v1/import"
	finishImportPath = "/api/v1/import/finish"
)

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
}

func (r LoadRequest) options() (backup.Options, error) {
	options := backup.Options{AllowEviction: r.AllowEviction, NoRollback: r.NoRollback}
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

// Backup starts a backup.
func (c Client) Backup(ctx context.Context, request BackupRequest) (Started, error) {
	return post[Started](ctx, c, backupPath, request)
}

// Restore starts a restore.
func (c Client) Restore(ctx context.Context, request LoadRequest) (Started, error) {
	return post[Started](ctx, c, restorePath, request)
}

// Import starts an import.
func (c Client) Import(ctx context.Context, request LoadRequest) (Started, error) {
	return post[Started](ctx, c, importPath, request)
}

// FinishImport asks a continuous import to catch up and end.
func (c Client) FinishImport(ctx context.Context, pool string) (Started, error) {
	return post[Started](ctx, c, finishImportPath, poolRequest{pool})
}

func (s *Service) backupRoutes(mux *http.ServeMux) {
	handle(mux, backupPath, func(ctx context.Context, r BackupRequest) (Started, error) {
		return s.onPool(r.Pool, func(pool *control.Pool) (uint64, error) { return s.Backups.Backup(ctx, pool, r.Dir, r.HoldLimit) })
	})
	handle(mux, restorePath, func(ctx context.Context, r LoadRequest) (Started, error) {
		options, err := r.options()
		if err != nil {
			return Started{}, err
		}
		return s.onPool(r.Pool, func(pool *control.Pool) (uint64, error) { return s.Backups.Restore(ctx, pool, r.Source, options) })
	})
	handle(mux, importPath, func(ctx context.Context, r LoadRequest) (Started, error) {
		options, err := r.options()
		if err != nil {
			return Started{}, err
		}
		return s.onPool(r.Pool, func(pool *control.Pool) (uint64, error) {
			return s.Backups.Import(ctx, pool, r.Source, options, r.Once)
		})
	})
	handle(mux, finishImportPath, func(_ context.Context, r poolRequest) (Started, error) {
		return s.onPool(r.Pool, s.Backups.FinishImport)
	})
}
