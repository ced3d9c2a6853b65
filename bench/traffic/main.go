// Command traffic measures how closely rate limits hold, and what a client that
// floods costs one that does not. It needs Linux, two cores, nutcracker, and
// redis-server with its tools.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"text/tabwriter"
	"time"

	"keyway/bench/internal/rig"
)

const (
	shardCount = 4
	keyCount   = 10_000
	valueBytes = 64
)

// bench is the programs under test, and the table being printed.
type bench struct {
	rig    *rig.Rig
	keyway string
	shards []*rig.Server
	// span is how long each measurement lasts.
	span  time.Duration
	table *tabwriter.Writer
}

func (b *bench) row(format string, values ...any) { fmt.Fprintf(b.table, format+"\n", values...) }

func main() {
	b := &bench{table: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)}
	flag.DurationVar(&b.span, "span", 4*time.Second, "how long each measurement lasts")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := b.run(ctx, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, wanted []string) (err error) {
	names := []string{"limits", "fairness"}
	parts := []func(context.Context) error{b.limits, b.fairness}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("%q is not one of %v", name, names)
		}
	}
	if b.rig, err = rig.New(); err != nil {
		return err
	}
	defer b.rig.Close()
	if b.keyway, err = b.rig.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	for range shardCount {
		shard, err := b.rig.StartRedis(ctx, rig.OtherCore)
		if err == nil {
			err = shard.Fill(ctx, keyCount, valueBytes) // Every shard has every key, wherever a proxy looks.
		}
		if err != nil {
			return err
		}
		b.shards = append(b.shards, shard)
	}
	for i, name := range names {
		if len(wanted) > 0 && !slices.Contains(wanted, name) {
			continue
		}
		if err := parts[i](ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		b.row("")
		if err := b.table.Flush(); err != nil {
			return err
		}
	}
	return nil
}
