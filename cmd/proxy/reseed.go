package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"keyway/conf"
	"keyway/internal/control"
)

func newReseedCommand() *cobra.Command {
	var shard string
	t := &target{}
	cmd := &cobra.Command{
		Use:   "reseed",
		Short: "Take the config's word where the stored state or the shards' labels disagree",
		Long: "Reseed makes the config's servers a new pool, with the config's placement, whatever they were before.\n" +
			"No key is moved or deleted. Those that the placement does not find are out of clients' reach until\n" +
			"`keyway rehome` brings them to their owners, and those on servers that the config does not list stay there.\n\n" +
			"With --shard the placement stays, and only that shard's server is accepted as it is, even if empty.\n" +
			"Stop the pool's proxies first.",
		Example: "  keyway reseed --config keyway.yaml\n  keyway reseed --config keyway.yaml --shard b",
		Args:    cobra.NoArgs,
	}
	files := newStoredFlags(cmd)
	cmd.Flags().StringVar(&t.pool, "pool", "", "the pool, if the config has several")
	cmd.Flags().BoolVar(&t.json, "json", false, "print JSON")
	cmd.Flags().StringVar(&shard, "shard", "", "accept only this shard's server, and keep the placement")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := conf.Load(files.all)
		if err != nil {
			return err
		}
		pools, err := choosePools(config, t.pool)
		if err != nil {
			return err
		}
		if len(pools) > 1 {
			return usageError{errors.New("choose one of the pools with --pool")}
		}
		if err := control.Reseed(cmd.Context(), config, pools[0], shard, newLogger(config)); err != nil {
			return fmt.Errorf("pool %q: %w", pools[0].Name, err)
		}
		return show(cmd, t, reseeded{pools[0].Name, shard}, printReseeded)
	}
	return cmd
}

type reseeded struct {
	Pool  string `json:"pool"`
	Shard string `json:"shard,omitempty"`
}

func printReseeded(w io.Writer, done reseeded) {
	if done.Shard != "" {
		fmt.Fprintf(w, "shard %s is now the server that the config names\n", plain(done.Shard))
		return
	}
	fmt.Fprintf(w, "pool %s now has the config's placement; after the start, `keyway rehome --dry-run` shows the keys that it misses\n", plain(done.Pool))
}
