package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"keyway/internal/control/admin"
)

func newSwitchoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "switchover SHARD",
		Short:   "Make a replica the shard's primary, losing no write",
		Long:    "Make a replica the shard's primary, losing no write. The old primary becomes its replica.",
		Example: "  keyway switchover a\n  keyway switchover a --to 10.0.0.7:6379",
		Args:    takes(1, 1),
	}
	t := newTarget(cmd)
	to := cmd.Flags().String("to", "", "the `address` of a replica, or of an empty server to copy the shard to (default the best replica)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return runJob(cmd, t, admin.SwitchoverRoute, admin.ServerRequest{Pool: t.pool, Shard: args[0], Address: *to})
	}
	return cmd
}

func newReplicaCommand() *cobra.Command {
	add := &cobra.Command{
		Use:     "add SHARD ADDR",
		Short:   "Make an empty server a replica of a shard, and wait for its copy",
		Example: "  keyway replica add a 10.0.0.7:6379",
		Args:    takes(2, 2),
	}
	adding := newTarget(add)
	add.RunE = func(cmd *cobra.Command, args []string) error {
		return runJob(cmd, adding, admin.AddReplicaRoute, admin.ServerRequest{Pool: adding.pool, Shard: args[0], Address: args[1]})
	}

	remove := &cobra.Command{
		Use:     "remove SHARD ADDR",
		Short:   "Take a replica from a shard; it keeps its data",
		Example: "  keyway replica remove a 10.0.0.1:6379",
		Args:    takes(2, 2),
	}
	removing := newTarget(remove)
	remove.RunE = func(cmd *cobra.Command, args []string) error {
		return callAndShow(cmd, removing, admin.RemoveReplicaRoute, admin.ServerRequest{Pool: removing.pool, Shard: args[0], Address: args[1]}, func(w io.Writer, removal admin.Removal) {
			if removal.Detached {
				fmt.Fprintln(w, "removed; it no longer follows the primary")
			} else {
				fmt.Fprintln(w, "removed; it was not found following, so see that it does not return as a replica")
			}
		})
	}
	return group("replica", "Add or remove a shard's replica", add, remove)
}

func newFailoverCommand() *cobra.Command {
	return group("failover", "Freeze automatic failover, or force a promotion",
		newFreezeCommand("freeze", "Keep every proxy from changing a server's role unasked", true),
		newFreezeCommand("thaw", "Allow automatic failover again", false), newPromoteCommand())
}

func newFreezeCommand(name, short string, frozen bool) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Example: "  keyway failover " + name, Args: takes(0, 0)}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return callAndShow(cmd, t, admin.FreezeRoute, admin.Freeze{Pool: t.pool, Frozen: frozen}, func(w io.Writer, freeze admin.Freeze) {
			state := "on"
			if freeze.Frozen {
				state = "frozen"
			}
			fmt.Fprintf(w, "failover of pool %s is %s\n", plain(freeze.Pool), state)
		})
	}
	return cmd
}

func newPromoteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "promote SHARD",
		Short: "Replace a lost primary that failover will not, even without etcd",
		Long: "Replace a lost primary that failover will not, even without etcd.\n" +
			"Without --force it only says what may be lost.",
		Example: "  keyway failover promote a\n  keyway failover promote a --to 10.0.0.2:6379 --force",
		Args:    takes(1, 1),
	}
	var request admin.PromoteRequest
	t := newTarget(cmd)
	cmd.Flags().StringVar(&request.Address, "to", "", "the server's `address` (default the one with most data)")
	cmd.Flags().BoolVar(&request.Force, "force", false, "accept the loss")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request.Pool, request.Shard = t.pool, args[0]
		reply, err := admin.PromoteRoute.Call(cmd.Context(), t.client, request)
		if err == nil {
			err = show(cmd, t, reply, printPromotion)
		}
		switch {
		case err != nil:
			return err
		case !reply.Done:
			return errors.New("nothing has changed; accept this with --force")
		case len(reply.Untold) > 0:
			return fmt.Errorf("some proxies have not been told; stop them, or repeat this there with --to %s", plain(reply.To))
		}
		return nil
	}
	return cmd
}

func printPromotion(w io.Writer, reply admin.PromoteReply) {
	verb := "would be"
	if reply.Done {
		verb = "is"
	}
	fmt.Fprintf(w, "%s %s the primary of shard %s\n", plain(reply.To), verb, plain(reply.Shard))
	for _, risk := range reply.Risks {
		fmt.Fprintln(w, "-", plain(risk))
	}
	if reply.Alone && reply.Done {
		fmt.Fprintf(w, "- other proxies told: %s; repeat this on any further one\n", plain(cmp.Or(strings.Join(reply.Told, ", "), "none")))
	}
	for _, proxy := range reply.Untold {
		fmt.Fprintf(w, "- the proxy at %s cannot be told\n", plain(proxy))
	}
}
