package main

import (
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"keyway/internal/base/parallel"
	"keyway/internal/control/admin"
	"keyway/internal/control/state"
	"keyway/internal/control/survey"
	"keyway/internal/redis/resp"
)

const (
	defaultBigKeysPerSecond = 10_000
	scanPollInterval        = 500 * time.Millisecond
)

func newBigKeysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "bigkeys",
		Short:   "Scan every shard for big keys, at a limited rate",
		Example: "  keyway bigkeys\n  keyway bigkeys --rate 1000 --json",
		Args:    cobra.NoArgs,
	}
	t := newTarget(cmd)
	rate := cmd.Flags().Int("rate", defaultBigKeysPerSecond, "`keys` a second on each shard")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *rate < 1 {
			return fmt.Errorf("--rate must be at least 1, not %d", *rate)
		}
		ctx, done := context.WithCancel(cmd.Context())
		var following sync.WaitGroup
		following.Go(func() { followScan(ctx, t.client, newProgressDisplay(cmd.ErrOrStderr(), t.json)) })
		scan, err := admin.BigKeysRoute.Call(ctx, t.client, admin.BigKeysRequest{Pool: t.pool, KeysPerSecond: *rate})
		done()
		following.Wait()
		if err != nil {
			return err
		}
		return show(cmd, t, scan, printBigKeys)
	}
	return cmd
}

func followScan(ctx context.Context, client admin.Client, display *progressDisplay) {
	defer display.close()
	for {
		if !parallel.Sleep(ctx, scanPollInterval) {
			return
		}
		if scan, _ := client.BigKeysProgress(ctx); scan != nil { // The scan itself reports any fault.
			display.draw("scanning", state.Progress{Keys: scan.Scanned, TotalKeys: scan.Total})
		}
	}
}

func printBigKeys(w io.Writer, scan survey.BigScan) {
	fmt.Fprintf(w, "%d of %d keys are big\n", scan.Found, scan.Scanned)
	if len(scan.Keys) > 0 {
		fmt.Fprintln(w, "\nKEY\tDB\tSHARD\tTYPE\tMEMORY\tMEMBERS")
	}
	for _, key := range scan.Keys {
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\t%s\n", shortName(key.Name), key.Database, plain(key.Shard), plain(key.Type),
			resp.HumanBytes(int64(key.Bytes)), membersOf(key.BigKey))
	}
}
