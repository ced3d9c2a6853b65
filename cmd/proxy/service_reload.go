package main

import (
	"context"

	"keyway/internal/control/admin"
)

// Reload puts the config in force as it is now, or keeps the old one.
func (r *running) Reload(ctx context.Context) (reloaded admin.Reloaded, err error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if r.load == nil || r.lifetime.Err() != nil {
		return reloaded, errUnchangeable
	}
	config, err := r.load()
	if err != nil {
		return reloaded, r.refuse("the old settings stay", err)
	}
	added, err := r.plane.Reload(ctx, config)
	if err != nil {
		return reloaded, r.refuse("the old settings stay", err)
	}
	if r.guard != nil {
		r.guard.Reload(config)
	}
	r.level.Set(config.LogLevel)
	for _, warning := range config.Warnings {
		r.logger.Warn(warning)
	}
	for _, pool := range added {
		r.startBackups(pool)
	}
	for _, pool := range config.Pools {
		reloaded.Pools = append(reloaded.Pools, pool.Name)
	}
	reloaded.Warnings = config.Warnings
	r.logger.Info("reloaded the config", "pools", len(config.Pools))
	return reloaded, nil
}
