package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"keyway/internal/control"
	"keyway/internal/control/admin"
)

func newRehomeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rehome",
		Short: "Bring keys that lie on the wrong shard to their owners",
		Long: "Bring keys that lie on the wrong shard to their owners, under traffic. No key of an owner is replaced:\n" +
			"a misplaced key whose owner has a different one of that name is named and stays, and the command fails.",
		Example: "  keyway rehome --dry-run\n  keyway rehome",
		Args:    takes(0, 0),
	}
	var request admin.RehomeRequest
	t, flags := newTarget(cmd), cmd.Flags()
	flags.BoolVar(&request.DryRun, "dry-run", false, "count the misplaced keys and the conflicts, and change nothing")
	flags.BoolVar(&request.Drop, "drop", false, "delete for good each misplaced key whose owner has a different one of that name")
	flags.BoolVar(&request.AllowForeignWriters, "allow-foreign-writers", false, "go on although clients use the shards directly, and may lose writes")
	flags.BoolVar(&request.AllowEviction, "allow-eviction", false, "go on although an owner lacks the memory, and will evict keys")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request.Pool = t.pool
		reply, err := admin.RehomeRoute.Call(cmd.Context(), t.client, request)
		if err != nil {
			return err
		}
		if !request.DryRun {
			return followJob(cmd, t, reply.Started)
		}
		if err := show(cmd, t, reply.Plan, printRehomePlan); err != nil || reply.Plan.Refusal == "" {
			return err
		}
		return errors.New("it would fail: " + plain(reply.Plan.Refusal))
	}
	return cmd
}

func printRehomePlan(w io.Writer, plan control.RehomePreview) {
	if len(plan.Misplaced) == 0 {
		fmt.Fprintln(w, "no key is misplaced")
		return
	}
	fmt.Fprintln(w, "SHARD\tMISPLACED\tCONFLICTS\tSUCH AS")
	for _, shard := range slices.Sorted(maps.Keys(plan.Misplaced)) {
		found := plan.Misplaced[shard]
		fmt.Fprintf(w, "%s\t%d\t%d\t%s\n", plain(shard), found.Keys, plan.Conflicts[shard].Keys, plain(strings.Join(found.Examples, ", ")))
	}
	printWarnings(w, plan.Warnings)
}
