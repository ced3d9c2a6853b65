package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/admin"
	"keyway/internal/control/planning"
	"keyway/internal/redis/resp"
)

// withMove gives a command the flags of a move, and has it run the one that describe asks for.
func withMove(cmd *cobra.Command, describe func(request *admin.MoveRequest, args []string) error) *cobra.Command {
	return withMoveOn(cmd, newTarget(cmd), describe)
}

// withMoveOn is withMove for a command that has its target already.
func withMoveOn(cmd *cobra.Command, t *target, describe func(request *admin.MoveRequest, args []string) error) *cobra.Command {
	var request admin.MoveRequest
	var bandwidth string
	var detach bool
	flags := cmd.Flags()
	flags.BoolVar(&request.DryRun, "dry-run", false, "print the plan, and change nothing")
	flags.BoolVar(&detach, "detach", false, "return once the move has started")
	flags.StringVar(&bandwidth, "bandwidth", "", "the most `bytes` to copy in a second, such as 50mb (default no limit)")
	flags.DurationVar(&request.CutoverLimit, "cutover-timeout", control.DefaultCutoverLimit, "how long one attempt may keep clients waiting")
	flags.BoolVar(&request.AllowForeignWriters, "allow-foreign-writers", false, "move although clients use the shards directly, and may lose writes")
	flags.BoolVar(&request.AllowEviction, "allow-eviction", false, "move although a target lacks the memory, and will evict keys")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if bandwidth != "" {
			size, err := conf.ParseByteSize(bandwidth)
			if err != nil {
				return fmt.Errorf("--bandwidth: %w", err)
			}
			request.BytesPerSecond = int64(size)
		}
		if err := describe(&request, args); err != nil {
			return err
		}
		request.Pool = t.pool
		reply, err := admin.MoveRoute.Call(cmd.Context(), t.client, request)
		switch {
		case err != nil:
			return err
		case request.DryRun:
			asText := printPlan
			if request.AddRoute != nil || request.RemoveRoute != nil {
				asText = printRoutePlan
			}
			if err := show(cmd, t, reply.Plan, asText); err != nil || reply.Plan.Refusal == "" {
				return err
			}
			return errors.New("the move would be refused: " + plain(reply.Plan.Refusal))
		case reply.Job == 0 || detach:
			return show(cmd, t, reply, printStarted)
		}
		if !t.json {
			printWarnings(cmd.ErrOrStderr(), reply.Plan.Warnings)
		}
		return followJob(cmd, t, reply.Started)
	}
	return cmd
}

func printStarted(w io.Writer, reply admin.MoveReply) {
	if reply.Job == 0 {
		fmt.Fprintln(w, "nothing needs to move")
		return
	}
	printWarnings(w, reply.Plan.Warnings)
	fmt.Fprintln(w, "started; follow it with `keyway wait`")
}

func printPlan(w io.Writer, plan control.Preview) {
	about := ""
	if plan.Estimated {
		about = "at a guess, "
	}
	fmt.Fprintf(w, "%s%.1f%% of the pool moves", about, 100*plan.Moved)
	if plan.Keys > 0 {
		fmt.Fprintf(w, ": about %d keys, %s", plan.Keys, resp.HumanBytes(plan.Bytes))
	}
	fmt.Fprintln(w, "\nSHARD\tBEFORE\tAFTER")
	for _, share := range plan.Shares {
		fmt.Fprintf(w, "%s\t%.1f%%\t%.1f%%\n", plain(share.Shard), 100*share.Before, 100*share.After)
	}
	printWarnings(w, plan.Warnings)
}

func printWarnings(w io.Writer, warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintln(w, "warning:", plain(warning))
	}
}

func newShardCommand() *cobra.Command {
	add := new(planning.AddShard)
	addCommand := withMove(&cobra.Command{
		Use:     "add NAME [ADDR]",
		Short:   "Add a shard, and move its share of the keys to it",
		Long:    "Add a shard, and move its share of the keys to it. A pool of embedded shards, or with Sentinels, takes no address.",
		Example: "  keyway shard add shard-4\n  keyway shard add e 10.0.0.5:6379 --bandwidth 50mb",
		Args:    takes(1, 2),
	}, func(request *admin.MoveRequest, args []string) error {
		if request.Add, add.Name = add, args[0]; len(args) > 1 {
			add.Address = args[1]
		}
		return nil
	})
	addCommand.Flags().IntVar(&add.Weight, "weight", 1, "the shard's relative share")
	addCommand.Flags().StringArrayVar(&add.Replicas, "replica", nil, "the `address` of an empty server to be its replica; may be repeated")

	return group("shard", "Add, remove or replace a shard", addCommand, newReplaceCommand(), withMove(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Move a shard's keys to the others, and remove it",
		Example: "  keyway shard remove b --dry-run",
		Args:    takes(1, 1),
	}, func(request *admin.MoveRequest, args []string) error {
		request.Remove = &planning.RemoveShard{Name: args[0]}
		return nil
	}))
}

func newReplaceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "replace NAME ADDR",
		Short:   "Put a new server in the place of one that is lost for good",
		Example: "  keyway shard replace b 10.0.0.6:6379",
		Args:    takes(2, 2),
	}
	t := newTarget(cmd)
	keepData := cmd.Flags().Bool("keep-data", false, "accept a server that holds keys, such as a promoted replica")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return runJob(cmd, t, admin.ReplaceRoute, admin.ReplaceRequest{Pool: t.pool, Shard: args[0], Address: args[1], KeepData: *keepData})
	}
	return cmd
}

func newRebalanceCommand() *cobra.Command {
	rebalance := new(planning.Rebalance)
	cmd := &cobra.Command{
		Use:     "rebalance",
		Short:   "Even the shards out, moving as little as it takes",
		Example: "  keyway rebalance --by memory --dry-run\n  keyway rebalance --advised",
		Args:    takes(0, 0),
	}
	cmd.Flags().StringVar((*string)(&rebalance.By), "by", string(planning.ByPartitions), "the `measure`: partitions, memory or load")
	cmd.Flags().BoolVar(&rebalance.Advised, "advised", false, "run the plan that status shows, worked out afresh")
	return withMove(cmd, func(request *admin.MoveRequest, _ []string) error {
		if request.Rebalance = rebalance; rebalance.Advised && !cmd.Flags().Changed("by") {
			rebalance.By = ""
		}
		return nil
	})
}

func newRangeCommand() *cobra.Command {
	return group("range", "Split or merge the ranges of the range strategy", withMove(&cobra.Command{
		Use:     "split AT SHARD",
		Short:   "Give a shard the keys from AT up to the next range",
		Example: "  keyway range split user:5000 c",
		Args:    takes(2, 2),
	}, func(request *admin.MoveRequest, args []string) error {
		request.Split = &planning.SplitRange{At: args[0], Shard: args[1]}
		return nil
	}), withMove(&cobra.Command{
		Use:     "merge AT",
		Short:   "Join the range that starts at AT to the one before",
		Example: "  keyway range merge user:5000",
		Args:    takes(1, 1),
	}, func(request *admin.MoveRequest, args []string) error {
		request.Merge = &planning.MergeRange{At: args[0]}
		return nil
	}))
}

func newReshardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reshard",
		Short: "Change the strategy, or the number of partitions",
		Example: "  keyway reshard --strategy slot\n  keyway reshard --partitions 4096\n" +
			"  keyway reshard --strategy range --range =a --range user:5=b",
		Args: takes(0, 0),
	}
	reshard, flags := new(planning.Reshard), cmd.Flags()
	flags.StringVar(&reshard.Strategy, "strategy", "", "slot, modulo, jump, ketama, range or modula")
	flags.StringVar(&reshard.Hash, "hash", "", "the hash `function`")
	flags.StringVar(&reshard.HashTag, "hash-tag", "", "the two `bytes` around a key's deciding part, or none")
	flags.IntVar(&reshard.Partitions, "partitions", 0, "the `number` of partitions, for modulo and jump")
	numericID := flags.Bool("numeric-id", false, "place keys by their first run of digits, for modulo and range")
	ranges := flags.StringArray("range", nil, "`FROM=SHARD`, once for each range in ascending order; the first FROM is empty")
	return withMove(cmd, func(request *admin.MoveRequest, _ []string) error {
		if flags.Changed("numeric-id") {
			reshard.NumericID = numericID
		}
		for _, text := range *ranges {
			at := strings.LastIndexByte(text, '=')
			if at < 0 {
				return fmt.Errorf("--range %q is not FROM=SHARD", text)
			}
			reshard.Ranges = append(reshard.Ranges, planning.Range{From: text[:at], Shard: text[at+1:]})
		}
		if reshard.Strategy+reshard.Hash+reshard.HashTag == "" && reshard.Partitions == 0 && reshard.NumericID == nil && reshard.Ranges == nil {
			return errors.New("say what to change, such as --strategy or --partitions")
		}
		request.Reshard = reshard
		return nil
	})
}
