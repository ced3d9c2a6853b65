package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"keyway/conf"
	"keyway/internal/admin"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/sentinel"
)

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write a pool's placement out, for recovering lost state or for twemproxy",
		Long: "Export prints a pool's state. To recover from its loss, put that text at DATA_DIR/state/POOL.json\n" +
			"and start the proxy. Export again after every move.\n\n" +
			"It asks the running proxy, or with --config or --data-dir reads the stored state.",
		Example: "  keyway export > main.json\n  keyway export --as config\n  keyway export --as twemproxy --config keyway.yaml > nutcracker.yml",
		Args:    cobra.NoArgs,
	}
	t, files := newTarget(cmd), newStoredFlags(cmd)
	form := admin.ExportState
	cmd.Flags().StringVar((*string)(&form), "as", string(form), "the `form`: state, config, or twemproxy while the placement is one of its")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		export, err := exportPool(cmd, t, files, form)
		if err != nil {
			return err
		}
		t.json = t.json && form != admin.ExportState // That is JSON already, and no use inside more.
		return show(cmd, t, export, func(w io.Writer, export admin.Export) {
			fmt.Fprint(w, export.Text)
			for _, note := range export.Notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "note:", plain(note))
			}
		})
	}
	return cmd
}

func exportPool(cmd *cobra.Command, t *target, files *storedFlags, form admin.ExportForm) (admin.Export, error) {
	if !files.given() {
		return t.client.Export(cmd.Context(), t.pool, form)
	}
	pools, err := files.read(cmd, t.pool)
	switch {
	case err != nil:
		return admin.Export{}, err
	case len(pools) > 1:
		return admin.Export{}, fmt.Errorf("the config has %d pools; choose one with --pool", len(pools))
	case form == admin.ExportState && !pools[0].Twemproxy && pools[0].record.Serial == 0:
		return admin.Export{}, fmt.Errorf("pool %q has no stored state; check --data-dir", pools[0].Name)
	}
	return admin.NewExport(pools[0].Pool, pools[0].record, form)
}

// storedFlags point a subcommand at a proxy's files instead of at the running proxy.
type storedFlags struct{ all *pflag.FlagSet }

func newStoredFlags(cmd *cobra.Command) *storedFlags {
	f := &storedFlags{pflag.NewFlagSet("", pflag.ContinueOnError)}
	conf.AddFlags(f.all)
	cmd.Flags().AddFlag(f.all.Lookup("config"))
	cmd.Flags().AddFlag(f.all.Lookup("data-dir"))
	return f
}

func (f *storedFlags) given() bool { return f.all.Changed("config") || f.all.Changed("data-dir") }

// storedPool has the shards and routing of its record, which may not be the config's.
type storedPool struct {
	conf.Pool
	record state.Record
}

// read returns the pool with a name, or all of them if the name is empty.
func (f *storedFlags) read(cmd *cobra.Command, name string) (stored []storedPool, err error) {
	config, err := conf.Load(f.all)
	if err != nil {
		return nil, err
	}
	pools, err := choosePools(config, name)
	if err != nil {
		return nil, err
	}
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	for _, pool := range pools {
		next, err := readStoredPool(cmd.Context(), config, pool, logger)
		if err != nil {
			return nil, err
		}
		stored = append(stored, next)
	}
	return stored, nil
}

func readStoredPool(ctx context.Context, config *conf.Config, pool conf.Pool, logger *slog.Logger) (storedPool, error) {
	if pool.IsCluster() {
		return storedPool{}, fmt.Errorf("pool %q: %w", pool.Name, control.ErrCluster)
	}
	record, err := state.ReadStored(ctx, config, pool, logger)
	if err != nil || pool.Twemproxy {
		return storedPool{pool, record}, err
	}
	pool.Routing, pool.Shards = record.Placement.Spec(), nil
	var found map[string]conf.Shard
	if pool.Failover.BySentinels() {
		if found, err = sentinel.New(func() conf.Pool { return pool }, logger).Find(ctx, record.Placement.Shards()); err != nil {
			return storedPool{}, err
		}
	}
	for _, name := range record.Placement.Shards() {
		shard, located := found[name]
		if !located {
			if shard, err = record.Shard(name); err != nil {
				return storedPool{}, err
			}
		}
		pool.Shards = append(pool.Shards, shard)
	}
	return storedPool{pool, record}, nil
}
