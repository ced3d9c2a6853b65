// Command traffic measures how closely rate limits hold, and what a client that
// floods costs one that does not. It needs Linux, two cores, nutcracker, and
// redis-server with its tools.
package main

import (
	"context"
	"flag"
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
	rig.Table
	rig    *rig.Rig
	keyway string
	shards rig.Shards
	// span is how long each measurement lasts.
	span time.Duration
}

func main() {
	b := &bench{Table: rig.NewTable()}
	flag.DurationVar(&b.span, "span", 4*time.Second, "how long each measurement lasts")
	rig.Main("bench/traffic", b.run)
}

func (b *bench) run(ctx context.Context, r *rig.Rig) (err error) {
	b.rig = r
	if b.keyway, err = r.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	if b.shards, err = r.StartShards(ctx, shardCount); err != nil {
		return err
	}
	labeller, err := r.StartKeyway(ctx, rig.Keyway{Program: b.keyway}, b.shards.Addresses())
	if err != nil {
		return err
	}
	err = b.shards.Fill(ctx, keyCount, valueBytes)
	if labeller.Stop(); err != nil {
		return err
	}
	return b.RunParts(ctx, rig.Part{Name: "limits", Run: b.limits}, rig.Part{Name: "fairness", Run: b.fairness})
}
