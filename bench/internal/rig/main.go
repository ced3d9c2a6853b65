package rig

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

// Main is the main function of a benchmark whose flags have been defined.
func Main(name string, run func(context.Context, *Rig) error) {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	r, err := New()
	if err == nil {
		err = run(ctx, r)
		r.Close()
	}
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

// Part is a measurement that can be asked for by name.
type Part struct {
	Name string
	Run  func(context.Context) error
}

// RunParts runs those named on the command line, or else all, and prints the rows of each.
func (t Table) RunParts(ctx context.Context, parts ...Part) error {
	var names []string
	for _, part := range parts {
		names = append(names, part.Name)
	}
	for _, name := range flag.Args() {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%q is not one of %q", name, names)
		}
	}
	for _, part := range parts {
		if flag.NArg() > 0 && !slices.Contains(flag.Args(), part.Name) {
			continue
		}
		if err := part.Run(ctx); err != nil {
			return fmt.Errorf("%s: %w", part.Name, err)
		}
		t.Row("")
		if err := t.Flush(); err != nil {
			return err
		}
	}
	return nil
}
