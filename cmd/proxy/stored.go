package main

import (
	"context"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/shard/sentinel"
)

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
	for _, skipped := range config.MemcachedPools {
		if name == "" || name == skipped {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: pool %q is skipped: without \"redis: true\" it is a memcached pool, and Keyway speaks only Redis\n", skipped)
		}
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

// choosePools returns the pool with a name, or all of them if the name is empty.
func choosePools(config *conf.Config, name string) ([]conf.Pool, error) {
	if name == "" {
		return config.Pools, nil
	}
	var names []string
	for _, pool := range config.Pools {
		if pool.Name == name {
			return []conf.Pool{pool}, nil
		}
		names = append(names, plain(pool.Name))
	}
	return nil, fmt.Errorf("there is no pool %q; the pools are %s", name, strings.Join(names, ", "))
}
