package main

import (
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"keyway/internal/control/admin"
)

func newCrossingsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "crossings",
		Short: "Show the scripts and transactions that cross shards most, and how to pin them",
		Long: "Show the scripts and transactions whose keys have been on several shards in the last minute, the most frequent first.\n" +
			"They are atomic all the same, but slower. Where their keys share a prefix, a route would keep them on one shard.",
		Example: "  keyway crossings\n  keyway crossings --pool main --json",
		Args:    cobra.NoArgs,
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := t.client.Crossings(cmd.Context(), t.pool)
		if err != nil {
			return err
		}
		return show(cmd, t, list, printCrossings)
	}
	return cmd
}

func printCrossings(w io.Writer, list admin.Crossings) {
	if len(list.Crossings) == 0 {
		fmt.Fprintf(w, "nothing has crossed shards in pool %s in the last minute\n", plain(list.Pool))
	} else {
		fmt.Fprintln(w, "WHAT\tPER SECOND\tMEAN\tTOP CLIENT\tTO PIN IT")
	}
	for _, c := range list.Crossings {
		fmt.Fprintf(w, "%s\t%.1f\t%.2f ms\t%s\t%s\n", c.Name, c.PerSecond, 1000*c.Seconds, plain(c.TopClient), plain(cmp.Or(c.Pin, "-")))
	}
	printWarnings(w, list.Silent)
}
