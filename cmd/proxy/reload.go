package main

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"keyway/internal/admin"
)

func newReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "reload",
		Short:   "Have a proxy read its config again, as SIGHUP does",
		Long:    "Have a proxy read its config again, as SIGHUP does. If the file is invalid, the old settings stay.",
		Example: "  keyway reload",
		Args:    takes(0, 0),
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reloaded, err := t.client.Reload(cmd.Context())
		if err != nil {
			return err
		}
		return show(cmd, t, reloaded, func(w io.Writer, reloaded admin.Reloaded) {
			for _, warning := range reloaded.Warnings {
				fmt.Fprintln(w, "warning:", plain(warning))
			}
			fmt.Fprintln(w, "reloaded; serving", plain(strings.Join(reloaded.Pools, ", ")))
		})
	}
	return cmd
}

// Reload puts the config in force as it is now, or keeps the old one.
func (r *running) Reload(ctx context.Context) (reloaded admin.Reloaded, err error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if r.load == nil || r.lifetime.Err() != nil {
		return reloaded, errFixed
	}
	config, err := r.load()
	if err != nil {
		return reloaded, r.refuse("the old settings stay", err)
	}
	added, err := r.plane.Reload(ctx, config)
	if err != nil {
		return reloaded, r.refuse("the old settings stay", err)
	}
	r.token.Store(&config.AdminToken)
	r.level.Set(config.LogLevel)
	for _, warning := range config.Warnings {
		r.logger.Warn(warning)
	}
	for _, pool := range added {
		r.attend(pool)
	}
	for _, pool := range config.Pools {
		reloaded.Pools = append(reloaded.Pools, pool.Name)
	}
	reloaded.Warnings = config.Warnings
	r.logger.Info("reloaded the config", "pools", len(config.Pools))
	return reloaded, nil
}
