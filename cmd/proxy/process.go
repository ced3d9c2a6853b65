package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"keyway/internal/control/admin"
)

func newReloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "reload",
		Short:   "Have a proxy read its config again, as SIGHUP does",
		Long:    "Have a proxy read its config again, as SIGHUP does. If the file is invalid, the old settings stay.",
		Example: "  keyway reload",
		Args:    takes(0, 0),
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return callAndShow(cmd, t, admin.ReloadRoute, struct{}{}, func(w io.Writer, reloaded admin.Reloaded) {
			for _, warning := range reloaded.Warnings {
				fmt.Fprintln(w, "warning:", plain(warning))
			}
			fmt.Fprintln(w, "reloaded; serving", plain(strings.Join(reloaded.Pools, ", ")))
		})
	}
	return cmd
}

func newUpgradeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "upgrade",
		Short:   "Have a proxy hand over to the newly installed program, as SIGUSR2 does",
		Long:    "Have a proxy hand its sockets, clients and state over to the newly installed program, as SIGUSR2 does.\nIf that cannot start, the old one goes on.",
		Example: "  install bin/keyway /usr/local/bin/ && keyway upgrade",
		Args:    takes(0, 0),
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return callAndShow(cmd, t, admin.UpgradeRoute, struct{}{}, func(w io.Writer, upgraded admin.Upgraded) {
			fmt.Fprintf(w, "process %d has taken over, with %d clients\n", upgraded.PID, upgraded.Clients)
		})
	}
	return cmd
}
