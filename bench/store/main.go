// Command store measures keyway-backend beside redis-server, each on one core.
//
//	go run ./bench/store [throughput] [memory] [pauses] [scaling] [saving] [saving-hash] [logging]
//
// It needs Linux, two cores, taskset, redis-server and redis-benchmark.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"text/tabwriter"

	"keyway/bench/internal/rig"
)

// bench is one run of this program.
type bench struct {
	rig       *rig.Rig
	store     string // the program
	rounds    int
	tests     string
	pipelines string
	table     *tabwriter.Writer
}

func main() {
	b := bench{table: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	flag.IntVar(&b.rounds, "rounds", 3, "measurements of throughput of which the median is shown")
	flag.StringVar(&b.tests, "tests", defaultTests, "redis-benchmark's tests")
	flag.StringVar(&b.pipelines, "pipelines", "1,16", "pipeline depths")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := b.run(ctx, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench/store:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, chosen []string) (err error) {
	parts := map[string]func(context.Context) error{
		"throughput": b.throughput, "memory": b.memory, "pauses": b.pauses, "scaling": b.scaling,
		"saving": b.savingKeys, "saving-hash": b.savingHash, "logging": b.logging,
	}
	all := []string{"throughput", "memory", "pauses", "scaling", "saving", "saving-hash", "logging"}
	if len(chosen) == 0 {
		chosen = all
	}
	if at := slices.IndexFunc(chosen, func(name string) bool { return parts[name] == nil }); at >= 0 {
		return fmt.Errorf("%q is not one of %q", chosen[at], all)
	}
	if b.rig, err = rig.New(); err != nil {
		return err
	}
	defer b.rig.Close()
	if b.store, err = b.rig.Build(ctx, "keyway/cmd/backend"); err != nil {
		return err
	}
	if err := execute(ctx, "taskset", "--all-tasks", "--pid", "--cpu-list", strconv.Itoa(int(rig.OtherCore)), strconv.Itoa(os.Getpid())); err != nil {
		return err
	}
	for _, name := range chosen {
		if err := parts[name](ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		fmt.Fprintln(b.table)
		if err := b.table.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func execute(ctx context.Context, program string, args ...string) error {
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return nil
}
