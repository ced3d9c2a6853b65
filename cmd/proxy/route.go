package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"keyway/hotkey"
	"keyway/internal/control"
	"keyway/internal/control/admin"
	"keyway/internal/control/planning"
	"keyway/internal/redis/resp"
)

// completionTimeout is how long a shell waits for the proxy to name its routes and shards.
const completionTimeout = 2 * time.Second

func newRouteCommand() *cobra.Command {
	return group("route", "Pin a prefix to a shard, undo that, or list the routes", newAddRouteCommand(), newRemoveRouteCommand(), newListRoutesCommand())
}

func newAddRouteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add PREFIX SHARD",
		Short: "Pin the keys that start with PREFIX to a shard, and move them there",
		Long: "Pin the keys that start with PREFIX to a shard, and move them there. Their scripts and transactions then need only that shard.\n" +
			"The longest prefix wins, whatever hash tag a key has. A route for the same prefix is replaced.",
		Example: "  keyway route add bull: shard-0 --dry-run\n  keyway route add --escaped 'id:\\x00' b",
		Args:    takes(2, 2),
	}
	return withPrefix(cmd, 2, func(request *admin.MoveRequest, prefix hotkey.Name, args []string) {
		request.AddRoute = &planning.AddRoute{Prefix: prefix, Shard: args[1]}
	})
}

func newRemoveRouteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove PREFIX",
		Short:   "Remove a route, and move its keys to where they belong without it",
		Example: "  keyway route remove bull: --dry-run",
		Args:    takes(1, 1),
	}
	return withPrefix(cmd, 1, func(request *admin.MoveRequest, prefix hotkey.Name, _ []string) {
		request.RemoveRoute = &planning.RemoveRoute{Prefix: prefix}
	})
}

// withPrefix is withMove for a command whose arguments are a prefix and, if there are two, a shard.
func withPrefix(cmd *cobra.Command, arguments int, describe func(request *admin.MoveRequest, prefix hotkey.Name, args []string)) *cobra.Command {
	t := newTarget(cmd)
	escaped := cmd.Flags().Bool("escaped", false, "PREFIX is written as the list of routes shows it")
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
		if len(args) >= arguments || cmd.PreRunE(cmd, args) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		list, _ := t.client.Routes(ctx, t.pool) // Without an answer there is nothing to offer.
		candidates := list.Shards
		if len(args) == 0 {
			candidates = pinnedPrefixes(list, *escaped)
		}
		for _, word := range candidates {
			if strings.HasPrefix(word, typed) && plain(word) == word {
				words = append(words, word)
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
	return withMoveOn(cmd, t, func(request *admin.MoveRequest, args []string) error {
		prefix := hotkey.Name(args[0])
		if *escaped {
			if err := prefix.UnmarshalText([]byte(args[0])); err != nil {
				return err
			}
		}
		describe(request, prefix, args)
		return nil
	})
}

// pinnedPrefixes lists those that can be typed as the list of routes shows them.
func pinnedPrefixes(list admin.RouteList, escaped bool) (prefixes []string) {
	for _, route := range list.Routes {
		if shown := route.Prefix.String(); route.Shard != "" && (escaped || shown == string(route.Prefix)) {
			prefixes = append(prefixes, shown)
		}
	}
	return prefixes
}

func newListRoutesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show the routes that are being served", Example: "  keyway route list", Args: takes(0, 0)}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := t.client.Routes(cmd.Context(), t.pool)
		if err != nil {
			return err
		}
		return show(cmd, t, list, printRoutes)
	}
	return cmd
}

func printRoutes(w io.Writer, list admin.RouteList) {
	if len(list.Routes) == 0 {
		fmt.Fprintf(w, "pool %s has no routes\n", plain(list.Pool))
		return
	}
	fmt.Fprintln(w, "PREFIX\tTO")
	for _, route := range list.Routes {
		if route.Pool != "" {
			fmt.Fprintf(w, "%s\tpool %s\n", route.Prefix, plain(route.Pool))
		} else {
			fmt.Fprintf(w, "%s\tshard %s\n", route.Prefix, plain(route.Shard))
		}
	}
}

// printRoutePlan leaves out the shards' shares, which are of partitions and so do not change.
func printRoutePlan(w io.Writer, plan control.Preview) {
	switch {
	case plan.Keys > 0:
		fmt.Fprintf(w, "keys that move: %d", plan.Keys)
		if plan.Bytes > 0 {
			fmt.Fprintf(w, ", about %s", resp.HumanBytes(plan.Bytes))
		}
		fmt.Fprintln(w)
	case plan.Refusal == "":
		fmt.Fprintln(w, "no key moves")
	}
	if len(plan.Flows) > 0 {
		fmt.Fprintln(w, "FROM\tTO\tKEYS")
	}
	for _, flow := range plan.Flows {
		fmt.Fprintf(w, "%s\t%s\t%d\n", plain(flow.From), plain(flow.To), flow.Keys)
	}
	printWarnings(w, plan.Warnings)
}
