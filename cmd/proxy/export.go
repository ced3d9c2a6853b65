package main

import (
	"fmt"
	"io"

	"keyway/internal/control"
	"keyway/internal/control/admin"

	"github.com/spf13/cobra"
)

func newExportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write a pool's placement out, for recovering lost state or for twemproxy",
		Long: "Export prints a pool's state. To recover from its loss, put that text at DATA_DIR/state/POOL.json\n" +
			"and start the proxy. Export again after every move.\n\n" +
			"It asks the running proxy, or with --config or --data-dir reads the stored state.",
		Example: "  keyway export > main.json\n  keyway export --as config\n  keyway export --as twemproxy --config keyway.yaml > nutcracker.yml",
		Args:    cobra.NoArgs,
	}
	t, files := newTarget(cmd), newStoredFlags(cmd)
	form := control.ExportState
	cmd.Flags().StringVar((*string)(&form), "as", string(form), "the `form`: state, config, or twemproxy while the placement is one of its")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		export, err := exportPool(cmd, t, files, form)
		if err != nil {
			return err
		}
		t.json = t.json && form != control.ExportState // That is JSON already, and no use inside more.
		return show(cmd, t, export, func(w io.Writer, export control.Export) {
			fmt.Fprint(w, export.Text)
			for _, note := range export.Notes {
				fmt.Fprintln(cmd.ErrOrStderr(), "note:", plain(note))
			}
		})
	}
	return cmd
}

func exportPool(cmd *cobra.Command, t *target, files *storedFlags, form control.ExportForm) (control.Export, error) {
	if !files.given() {
		return admin.ExportRoute.Call(cmd.Context(), t.client, admin.ExportRequest{Pool: t.pool, Form: form})
	}
	pools, err := files.read(cmd, t.pool)
	switch {
	case err != nil:
		return control.Export{}, err
	case len(pools) > 1:
		return control.Export{}, fmt.Errorf("the config has %d pools; choose one with --pool", len(pools))
	case form == control.ExportState && !pools[0].Twemproxy && pools[0].record.Serial == 0:
		return control.Export{}, fmt.Errorf("pool %q has no stored state; check --data-dir", pools[0].Name)
	}
	return control.NewExport(pools[0].Pool, pools[0].record, form)
}
