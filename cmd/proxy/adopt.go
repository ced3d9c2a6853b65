package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"keyway/conf"
)

func newAdoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "adopt FILE",
		Short: "Turn a twemproxy file into a config that keeps every key where it is",
		Long: "Adopt prints a config in Keyway's format with the same placement as a twemproxy file, which opens\n" +
			"hot-key relief and moves. What will behave differently goes to standard error. No server is contacted.",
		Example: "  keyway adopt nutcracker.yml > keyway.yaml\n  keyway adopt nutcracker.yml --pool alpha --json",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return fmt.Errorf("adopt takes one FILE, not %d", len(args))
			}
			return nil
		},
	}
	t := new(target)
	cmd.Flags().StringVar(&t.pool, "pool", "", "adopt only the pool with this `name`")
	cmd.Flags().BoolVar(&t.json, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := conf.LoadTwemproxy(args[0])
		if err != nil {
			return err
		}
		pools, err := choosePools(file, t.pool)
		if err != nil {
			return err
		}
		adoption, err := conf.Adopt(file, pools...)
		if err != nil {
			return err
		}
		return show(cmd, t, adoption, func(w io.Writer, adoption conf.Adoption) {
			fmt.Fprint(w, adoption.Config)
			fmt.Fprintln(cmd.ErrOrStderr(), "Every key stays on its server. What changes:")
			for _, change := range adoption.Changes {
				fmt.Fprintln(cmd.ErrOrStderr(), "  -", plain(change))
			}
		})
	}
	return cmd
}
