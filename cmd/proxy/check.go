package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"keyway/internal/control/admin"
	"keyway/internal/control/survey"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Probe shards, read-only, for versions, capabilities and misplaced keys",
		Long: "Check examines the shards of a config file, Keyway's or twemproxy's, or without one those of the\n" +
			"running proxy. It writes nothing. It fails if a shard is unfit or holds keys that clients cannot see.",
		Example: "  keyway check nutcracker.yml\n  keyway check --config keyway.yaml --pool main --keys 0\n  keyway check --json",
		Args:    cobra.MaximumNArgs(1),
	}
	t, files := newTarget(cmd), newStoredFlags(cmd)
	var options survey.Options
	cmd.Flags().Int64Var(&options.Keys, "keys", survey.DefaultKeys, "how many keys to scan on each shard, or 0 for all")
	cmd.Flags().IntVar(&options.KeysPerSecond, "rate", survey.DefaultKeysPerSecond, "how many keys to scan a second on each shard")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if options.Keys = cmp.Or(options.Keys, math.MaxInt64); options.Keys < 0 || options.KeysPerSecond < 1 {
			return errors.New("--keys takes a number from 0, and --rate one from 1")
		}
		if len(args) > 0 {
			if err := files.all.Set("config", args[0]); err != nil {
				return err
			}
		}
		reports, err := checkPools(cmd, t, files, options)
		if err == nil {
			err = show(cmd, t, reports, printReports)
		}
		for _, report := range reports {
			if err == nil && report.Problems() > 0 {
				err = fmt.Errorf("pool %q has problems", report.Pool)
			}
		}
		return err
	}
	return cmd
}

func checkPools(cmd *cobra.Command, t *target, files *storedFlags, options survey.Options) (reports []survey.Report, err error) {
	if !files.given() {
		report, err := admin.CheckRoute.Call(cmd.Context(), t.client, admin.CheckRequest{Pool: t.pool, Options: options})
		return []survey.Report{report}, err
	}
	pools, err := files.read(cmd, t.pool)
	if err != nil {
		return nil, err
	}
	for _, pool := range pools {
		if pool.Embedded {
			return nil, fmt.Errorf("pool %q has embedded shards, which only its running proxy reaches; give --admin and no file", pool.Name)
		}
		reports = append(reports, survey.Check(cmd.Context(), pool.Pool, pool.record, options))
	}
	return reports, nil
}

func printReports(w io.Writer, reports []survey.Report) {
	for i, report := range reports {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "pool %s, epoch %d\nSHARD\tADDRESS\tVERSION\tKEYS\tSCANNED\tMISPLACED\n", plain(report.Pool), report.Epoch)
		for _, shard := range report.Shards {
			fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%d\t%d\n",
				plain(shard.Name), plain(shard.Address), plain(cmp.Or(shard.Version, "-")), shard.Keys, shard.Scanned, shard.Misplaced)
		}
		for _, shard := range report.Shards {
			printFindings(w, shard)
		}
		if report.Problems() == 0 {
			fmt.Fprintln(w, "no problems found")
		}
	}
}

func printFindings(w io.Writer, shard survey.ShardReport) {
	name := plain(shard.Name)
	for _, limit := range shard.RuledOut {
		fmt.Fprintf(w, "%s rules out %s: %s\n", name, limit.Feature, plain(limit.Reason))
	}
	for _, problem := range shard.Problems {
		fmt.Fprintf(w, "problem on %s: %s\n", name, plain(problem))
	}
	for _, key := range shard.Examples {
		owner := "on " + plain(key.Shard)
		if key.Pool != "" {
			owner = "in pool " + plain(key.Pool)
		}
		fmt.Fprintf(w, "  %q in database %d of %s belongs %s\n", key.Key, key.Database, name, owner)
	}
}
