package main

import (
	"fmt"
	"io"

	"keyway/internal/control"

	"github.com/spf13/cobra"
)

func newLocateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "locate KEY",
		Short:   "Show which shard owns a key, and why",
		Example: "  keyway locate '{user1}:cart'",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("locate takes one KEY, not %d", len(args))
			}
			return nil
		},
	}
	t := newTarget(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		location, err := t.client.Locate(cmd.Context(), t.pool, args[0])
		if err != nil {
			return err
		}
		return show(cmd, t, location, printLocation)
	}
	return cmd
}

func printLocation(w io.Writer, location control.Location) {
	fmt.Fprintf(w, "pool\t%s\nshard\t%s\naddress\t%s\n", plain(location.Pool), plain(location.Shard), plain(location.Address))
	if location.Route != "" {
		fmt.Fprintf(w, "route\t%s\n", plain(location.Route))
	}
	if location.Partition >= 0 {
		fmt.Fprintf(w, "partition\t%d\nplaced by\t%s\n", location.Partition, plain(location.Hashed))
	}
}
