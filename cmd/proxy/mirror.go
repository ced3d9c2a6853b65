package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"keyway/conf"
	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
)

func newMirrorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "mirror",
		Short:   "Show what has been mirrored to a second pool, and where the replies differed",
		Example: "  keyway mirror\n  keyway mirror --pool main --json",
		Args:    cobra.NoArgs,
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		mirror, err := t.client.Mirror(cmd.Context(), t.pool)
		if err != nil {
			return err
		}
		return show(cmd, t, mirror, printMirror)
	}
	return cmd
}

func printMirror(w io.Writer, mirror admin.Mirror) {
	report := mirror.MirrorReport
	if report.Pool == "" {
		fmt.Fprintf(w, "pool %s has no mirror\n", plain(mirror.Pool))
		return
	}
	commands := string(report.Commands)
	if report.Commands == conf.MirrorBoth {
		commands = "reads and writes"
	}
	fmt.Fprintf(w, "pool %s mirrors %s of %.6g%% of its keys to %s; %s queued\n",
		plain(mirror.Pool), commands, 100*report.Share, plain(report.Pool), resp.HumanBytes(report.QueuedBytes))
	if report.Problem != "" {
		fmt.Fprintln(w, plain(report.Problem))
	}
	fmt.Fprintln(w, "\nOUTCOME\tCOMMANDS")
	for _, outcome := range slices.Sorted(maps.Keys(report.Outcomes)) {
		if count := report.Outcomes[outcome]; count > 0 {
			fmt.Fprintf(w, "%s\t%d\n", outcome, count)
		}
	}
	if len(report.Samples) > 0 {
		fmt.Fprintln(w, "\nTIME\tCOMMAND\tKEY\tREPLY\tMIRROR'S REPLY")
	}
	for _, sample := range report.Samples {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n",
			sample.Time.Format(time.DateTime), plain(sample.Command), shortName(sample.Key), sample.Reply, sample.MirrorReply)
	}
}
