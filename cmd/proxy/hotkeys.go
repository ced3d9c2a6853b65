package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"keyway/hotkey"
	"keyway/internal/base/parallel"
	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
)

const (
	watchInterval = time.Second
	clearScreen   = "\x1b[H\x1b[2J"
	// maxListedKeys cuts the tables short; --json has them whole.
	maxListedKeys = 10
)

func newHotKeysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "hotkeys",
		Short:   "Show the hot keys and what is being done about them",
		Example: "  keyway hotkeys --watch\n  keyway hotkeys pin launch:page\n  keyway hotkeys mode cache",
		Args:    cobra.NoArgs,
	}
	t := newTarget(cmd)
	watch := cmd.Flags().Bool("watch", false, "show them again every second")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		for ctx := cmd.Context(); ; {
			report, err := t.client.HotKeys(ctx, t.pool)
			if err == nil && *watch && !t.json && isTerminal(cmd.OutOrStdout()) {
				fmt.Fprint(cmd.OutOrStdout(), clearScreen)
			}
			if err == nil {
				err = show(cmd, t, report, printHotKeys)
			}
			if !*watch || err != nil && ctx.Err() == nil {
				return err
			}
			if !parallel.Sleep(ctx, watchInterval) {
				return nil
			}
		}
	}
	cmd.AddCommand(newModeCommand(),
		newPinCommand("pin", "Relieve a key before it is hot, until it is unpinned", admin.PinRoute),
		newPinCommand("unpin", "Treat a pinned key like any other again", admin.UnpinRoute))
	return cmd
}

func newPinCommand(name, short string, route admin.Route[admin.PinRequest, admin.HotKeys]) *cobra.Command {
	cmd := &cobra.Command{
		Use:     name + " KEY",
		Short:   short,
		Example: fmt.Sprintf("  keyway hotkeys %s launch:page\n  keyway hotkeys %[1]s --escaped 'id:\\x00\\xff'", name),
		Args:    takes(1, 1),
	}
	t := newTarget(cmd)
	database := cmd.Flags().Int("database", 0, "the `number` of the key's database")
	escaped := cmd.Flags().Bool("escaped", false, "KEY is written as the table shows it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := admin.PinRequest{Pool: t.pool, ID: hotkey.ID{Name: hotkey.Name(args[0]), Database: *database}}
		if *escaped {
			if err := request.Name.UnmarshalText([]byte(args[0])); err != nil {
				return err
			}
		}
		return callAndShow(cmd, t, route, request, printHotKeys)
	}
	return cmd
}

func newModeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "mode off|detect|split|cache|config",
		Short:     "Switch the mode on every proxy; it outlasts restarts until `mode config`",
		Example:   "  keyway hotkeys mode cache",
		Args:      takes(1, 1),
		ValidArgs: []string{"off", "detect", "split", "cache", "config"},
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request := admin.ModeRequest{Pool: t.pool}
		if args[0] != "config" {
			request.Mode = new(hotkey.Mode)
			if err := request.Mode.UnmarshalText([]byte(args[0])); err != nil {
				return fmt.Errorf("%w, config", err)
			}
		}
		return callAndShow(cmd, t, admin.SetHotKeyModeRoute, request, printHotKeys)
	}
	return cmd
}

func printHotKeys(w io.Writer, report admin.HotKeys) {
	fmt.Fprintf(w, "pool %s, mode %v", plain(report.Pool), report.Mode)
	if report.Proxies > 1 {
		fmt.Fprintf(w, ", summed over %d proxies", report.Proxies)
	}
	fmt.Fprintln(w)
	for _, problem := range report.Silent {
		fmt.Fprintln(w, "left out:", plain(problem))
	}
	if report.Unavailable != "" {
		fmt.Fprintln(w, "no key is relieved:", plain(report.Unavailable))
	}
	if report.NotSplit != "" {
		fmt.Fprintln(w, "keys are cached instead of split:", plain(report.NotSplit))
	}
	if len(report.Hot) == 0 {
		fmt.Fprintln(w, "no key is hot")
	} else {
		fmt.Fprintln(w, "\nKEY\tDB\tSHARD\tREADS/S\tWRITES/S\tBYTES/S\tSHARE\tTIME\tHOT BY\tTOP CLIENT\tTREATMENT")
	}
	for _, key := range report.Hot {
		fmt.Fprintf(w, "%s\t%d\t%s\t%.0f\t%.0f\t%s\t%.0f%%\t%.0f%%\t%s\t%s\t%s\n", shortName(key.Name), key.Database, plain(key.Shard), key.Reads, key.Writes,
			resp.HumanBytes(int64(key.ReadBytes+key.WriteBytes)), 100*key.Share, 100*key.ShardTime, causesOf(key), topClient(key), treatmentOf(key))
	}
	if len(report.History) > 0 {
		fmt.Fprintln(w, "\nCOOLED\tDB\tPEAK/S\tFROM\tFOR\tHOT BY\tTOP CLIENT")
	}
	for _, key := range report.History[:min(len(report.History), maxListedKeys)] {
		fmt.Fprintf(w, "%s\t%d\t%.0f\t%s\t%v\t%s\t%s\n", shortName(key.Name), key.Database, key.PeakRate,
			key.Since.Local().Format(time.DateTime), key.Until.Sub(key.Since).Round(time.Second), causesOf(key), topClient(key))
	}
	if len(report.Big) > 0 {
		fmt.Fprintln(w, "\nBIG\tDB\tBYTES PASSED\tMEMBERS")
	}
	for _, key := range report.Big[:min(len(report.Big), maxListedKeys)] {
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\n", shortName(key.Name), key.Database, resp.HumanBytes(int64(key.Bytes)), membersOf(key))
	}
}

func membersOf(key hotkey.BigKey) string {
	if key.Members == 0 {
		return "-"
	}
	return strconv.Itoa(key.Members)
}

func causesOf(key hotkey.Key) string {
	var causes []string
	if key.Pinned {
		causes = append(causes, "pin")
	}
	for _, cause := range key.Causes {
		causes = append(causes, cause.String())
	}
	return strings.Join(causes, ",")
}

func topClient(key hotkey.Key) string {
	if len(key.Clients) == 0 {
		return "-"
	}
	return fmt.Sprintf("%s (%.0f%%)", plain(key.Clients[0].Name), 100*key.Clients[0].Share)
}

func treatmentOf(key hotkey.Key) string {
	switch key.Treatment {
	case hotkey.Copied:
		return fmt.Sprintf("split, %d copies", key.Copies)
	case hotkey.OverBudget:
		return "left alone: over the budget, at " + resp.HumanBytes(int64(key.SizeBytes))
	case hotkey.NotWorthIt:
		return "left alone: refills would cost more than they save"
	case hotkey.Excluded, hotkey.Unsupported:
		return "left alone: " + key.Treatment.String()
	default:
		return key.Treatment.String()
	}
}
