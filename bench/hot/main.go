// Command hot measures what Keyway does about hot keys: how soon they are found,
// how evenly they spread, what that gains, and how stale a read can be. It needs
// Linux, two cores, and redis-server with its tools.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"text/tabwriter"

	"keyway/bench/internal/rig"
)

// bench is the programs under test, and the table being printed.
type bench struct {
	rig           *rig.Rig
	keyway, store string
	table         *tabwriter.Writer
}

func (b *bench) row(format string, values ...any) { fmt.Fprintf(b.table, format+"\n", values...) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, wanted []string) error {
	names := []string{"spread", "capacity", "big", "staleness", "accuracy", "cost"}
	parts := []func(*bench, context.Context) error{
		(*bench).spread, (*bench).capacity, (*bench).big, (*bench).staleness, (*bench).accuracy, (*bench).cost,
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%q is not one of %v", name, names)
		}
	}
	r, err := rig.New()
	if err != nil {
		return err
	}
	defer r.Close()
	b := &bench{rig: r, table: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	if b.keyway, err = r.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	if b.store, err = r.Build(ctx, "keyway/cmd/backend"); err != nil {
		return err
	}
	for i, name := range names {
		if len(wanted) > 0 && !slices.Contains(wanted, name) {
			continue
		}
		if err := parts[i](b, ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		b.row("")
		if err := b.table.Flush(); err != nil {
			return err
		}
	}
	return nil
}
