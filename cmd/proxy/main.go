// Command keyway is a sharding proxy for Redis, and its operator's tool.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"keyway/internal/embedded"
	"keyway/internal/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, stop) // A second signal does not wait for the drain.

	root := newServeCommand()
	root.AddCommand(newStatusCommand(), newLocateCommand())
	root.AddCommand(newHotKeysCommand(), newBigKeysCommand(), newWarmCommand())
	root.AddCommand(newCheckCommand(), newAdoptCommand(), newExportCommand())
	root.AddCommand(newBackupCommand(), newRestoreCommand(), newImportCommand())
	root.AddCommand(newShardCommand(), newRebalanceCommand(), newRangeCommand(), newReshardCommand(), newWaitCommand(), newAbortCommand())
	root.AddCommand(newSwitchoverCommand(), newReplicaCommand(), newFailoverCommand())
	root.AddCommand(newDemoCommand())
	root.AddCommand(newNutcrackerCommand(), newEmbeddedShardCommand())
	root.AddCommand(newReloadCommand(), newUpgradeCommand())
	root.AddCommand(newLimitCommands()...)
	root.AddCommand(newMirrorCommands()...)
	root.Version = version.String()
	if filepath.Base(os.Args[0]) == "nutcracker" {
		root = newNutcrackerCommand()
	}
	root.SilenceUsage, root.SilenceErrors = true, true
	if err := root.ExecuteContext(ctx); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", root.Name(), err)
		os.Exit(1)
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
