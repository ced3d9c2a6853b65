package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"keyway/conf"
	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/internal/shape"
)

func newLimitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "limit",
		Short:   "Show the rate limits in force, or set and lift one",
		Example: "  keyway limit\n  keyway limit set incident --prefix feed: --rate 1000 --for 10m\n  keyway limit lift incident",
		Args:    cobra.NoArgs,
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		limits, err := t.client.Limits(cmd.Context(), t.pool)
		if err != nil {
			return err
		}
		return show(cmd, t, limits, printLimits)
	}
	cmd.AddCommand(newSetLimitCommand(), newLiftLimitCommand())
	return cmd
}

func newSetLimitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Set a rate limit on every proxy; it outlasts restarts until it is lifted or its time is up",
		Example: "  keyway limit set incident --key launch:page --rate 1000 --action reject --for 10m\n" +
			"  keyway limit set exports --user batch --per client --bandwidth 10mb",
		Args: takes(1, 1),
	}
	t, flags := newTarget(cmd), cmd.Flags()
	var rule conf.Limit
	flags.StringVar(&rule.User, "user", "", "only the requests of the user with this `name`")
	flags.StringVar(&rule.Client, "client", "", "only those from this IP `address` or CIDR range")
	flags.StringVar(&rule.Command, "command", "", "only the command with this `name`, or a category such as @write")
	flags.StringVar(&rule.Prefix, "prefix", "", "only those with a key that starts with this `text`")
	flags.StringVar(&rule.Key, "key", "", "only those with this `key`")
	flags.StringVar((*string)(&rule.Per), "per", "", "give each `client|user|key` a limit of its own")
	flags.StringVar((*string)(&rule.Action), "action", string(shape.Delay), "`delay|reject` what is beyond the limit")
	flags.Int64Var(&rule.RequestsPerSecond, "rate", 0, "`requests` a second, on each proxy")
	flags.Func("bandwidth", "`bytes` of requests and replies a second, such as 10mb, on each proxy", func(text string) error {
		bytes, err := conf.ParseByteSize(text)
		rule.BytesPerSecond = int64(bytes)
		return err
	})
	var forMillis int64
	flags.Func("burst", "how much unused `time` may be caught up on (default 100ms)", asMillis(&rule.BurstMillis))
	flags.Func("for", "lift it after this `duration`, such as 10m", asMillis(&forMillis))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		for _, condition := range []string{"user", "client", "command", "prefix", "key"} {
			// An unset shell variable must not limit the whole pool, nor JSON change the text.
			if text := flags.Lookup(condition).Value.String(); flags.Changed(condition) && text == "" || !utf8.ValidString(text) {
				return fmt.Errorf("--%s must be UTF-8 text, and not empty", condition)
			}
		}
		rule.Name = args[0]
		return callAndShow(cmd, t, admin.SetLimitRoute, admin.SetLimitRequest{Pool: t.pool, Rule: rule, ForMillis: forMillis}, printLimits)
	}
	return cmd
}

func asMillis(target *int64) func(string) error {
	return func(text string) error {
		span, err := time.ParseDuration(text)
		if *target = span.Milliseconds(); err != nil || *target < 1 {
			return errors.New("give a duration of at least 1ms with its unit")
		}
		return nil
	}
}

func newLiftLimitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "lift NAME",
		Short:   "Lift a limit that `limit set` has set",
		Example: "  keyway limit lift incident",
		Args:    takes(1, 1),
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return callAndShow(cmd, t, admin.LiftLimitRoute, admin.LiftLimitRequest{Pool: t.pool, Name: args[0]}, printLimits)
	}
	return cmd
}

func printLimits(w io.Writer, limits admin.Limits) {
	for _, problem := range limits.Silent {
		fmt.Fprintln(w, "left out:", plain(problem))
	}
	printUnstoredLimits(w, limits.Unstored)
	if len(limits.Limits) == 0 {
		fmt.Fprintf(w, "pool %s has no limits\n", plain(limits.Pool))
		return
	}
	fmt.Fprintln(w, "LIMIT\tMATCHES\tPER\tREQUESTS/S\tBYTES/S\tACTION\tDELAYED\tREJECTED\tLASTS")
	for _, limit := range limits.Limits {
		rule, rate, bandwidth := limit.Rule, "-", "-"
		if rule.RequestsPerSecond > 0 {
			rate = strconv.FormatInt(rule.RequestsPerSecond, 10)
		}
		if rule.BytesPerSecond > 0 {
			bandwidth = resp.HumanBytes(rule.BytesPerSecond)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%d\t%s\n",
			rule.Name, conditionsOf(rule), cmp.Or(rule.Per, "-"), rate, bandwidth, rule.Action, limit.Delayed, limit.Rejected, termOf(limit))
	}
}

func conditionsOf(rule conf.Limit) string {
	var conditions []string
	for _, c := range [][2]string{{"user", rule.User}, {"client", rule.Client}, {"command", rule.Command}, {"prefix", rule.Prefix}, {"key", rule.Key}} {
		if c[1] != "" {
			conditions = append(conditions, c[0]+" "+plain(c[1]))
		}
	}
	return cmp.Or(strings.Join(conditions, ", "), "all")
}

func termOf(limit admin.Limit) string {
	if !limit.RunTime {
		return "while in the config"
	}
	return describeEnd(limit.Rule.Until)
}

func describeEnd(until time.Time) string {
	if until.IsZero() {
		return "until lifted"
	}
	return "until " + until.Local().Format(time.DateTime)
}

func printUnstoredLimits(w io.Writer, names []string) {
	if len(names) > 0 {
		fmt.Fprintf(w, "set or lifted on this proxy only, until etcd is back: %s\n", plain(strings.Join(names, ", ")))
	}
}
