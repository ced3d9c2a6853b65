package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

func newConsoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a link that opens the console, logged in",
		Long: "Print a link that opens the console, logged in.\n\n" +
			"Whoever has the link can act on the pool, until the proxy's process ends or its token changes.",
		Example: "  keyway console",
		Args:    takes(0, 0),
	}
	t := newTarget(cmd)
	// It starts no browser, whose command line would show the link to the machine's other users.
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		link, err := t.client.ConsoleLink(cmd.Context(), t.pool)
		if err != nil {
			return err
		}
		return show(cmd, t, map[string]string{"url": link}, func(w io.Writer, _ map[string]string) { fmt.Fprintln(w, plain(link)) })
	}
	return cmd
}
