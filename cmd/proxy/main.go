// Command keyway is a sharding proxy for Redis, and its operator's tool.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"keyway/internal/base/version"
	"keyway/internal/control/admin"
	"keyway/internal/process/embedded"
)

// The exit codes other than success.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnreachable = 3
)

// usageError is a command line that makes no sense.
type usageError struct{ error }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, stop) // A second signal does not wait for the drain.

	root := newRootCommand()
	if filepath.Base(os.Args[0]) == "nutcracker" {
		root = newNutcrackerCommand()
	}
	root.SilenceUsage, root.SilenceErrors = true, true
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
	switch _, misused := errors.AsType[usageError](err); {
	case misused:
		fmt.Fprintf(os.Stderr, "See `%s --help`.\n", cmd.CommandPath())
		os.Exit(exitUsage)
	case errors.Is(err, admin.ErrUnreachable):
		os.Exit(exitUnreachable)
	}
	os.Exit(exitFailed)
}

func newRootCommand() *cobra.Command {
	root := newServeCommand()
	root.Version = version.String()
	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Look:", []*cobra.Command{newStatusCommand(), newConsoleCommand(), newLocateCommand(), newHotKeysCommand(), newBigKeysCommand(), newCrossingsCommand(), newMirrorCommand()}},
		{"Move keys:", []*cobra.Command{newShardCommand(), newRouteCommand(), newRebalanceCommand(), newRangeCommand(), newReshardCommand(), newRehomeCommand(), newWaitCommand(), newAbortCommand()}},
		{"Stay up:", []*cobra.Command{newSwitchoverCommand(), newReplicaCommand(), newFailoverCommand(), newLimitCommand(), newReloadCommand(), newUpgradeCommand()}},
		{"Save and load:", []*cobra.Command{newBackupCommand(), newRestoreCommand(), newImportCommand(), newWarmCommand(), newExportCommand(), newReseedCommand()}},
		{"Take over from twemproxy:", []*cobra.Command{newCheckCommand(), newAdoptCommand(), newNutcrackerCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
		}
		root.AddCommand(section.commands...)
	}
	root.AddCommand(newDemoCommand(), newEmbeddedShardCommand())
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return usageError{err} })
	markMisuse(root)
	return root
}

func markMisuse(cmd *cobra.Command) {
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			if err := check(cmd, args); err != nil {
				return usageError{err}
			}
			return nil
		}
	}
	for _, member := range cmd.Commands() {
		markMisuse(member)
	}
}

func newEmbeddedShardCommand() *cobra.Command {
	return &cobra.Command{
		Use:    embedded.Subcommand,
		Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return embedded.Serve(cmd.Context(), os.Stdin)
		},
	}
}
