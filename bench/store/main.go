// Command store measures keyway-backend beside redis-server, each on one core.
//
//	go run ./bench/store [throughput] [memory] [collections] [pauses] [scaling] [saving] [saving-hash] [logging]
//
// It needs Linux, two cores, taskset, redis-server and redis-benchmark.
package main

import (
	"context"
	"flag"
	"os"

	"keyway/bench/internal/rig"
)

// bench is one run of this program.
type bench struct {
	rig       *rig.Rig
	store     string // the program
	rounds    int
	tests     string
	pipelines string
	table     rig.Table
}

func main() {
	b := bench{table: rig.NewTable()}
	flag.IntVar(&b.rounds, "rounds", 3, "measurements of throughput of which the median is shown")
	flag.StringVar(&b.tests, "tests", defaultTests, "redis-benchmark's tests")
	flag.StringVar(&b.pipelines, "pipelines", "1,16", "pipeline depths")
	rig.Main("bench/store", b.run)
}

func (b *bench) run(ctx context.Context, r *rig.Rig) (err error) {
	b.rig = r
	if b.store, err = r.Build(ctx, "keyway/cmd/backend"); err != nil {
		return err
	}
	if err := rig.Pin(ctx, os.Getpid(), rig.OtherCore); err != nil {
		return err
	}
	return b.table.RunParts(ctx,
		rig.Part{Name: "throughput", Run: b.throughput}, rig.Part{Name: "memory", Run: b.memory},
		rig.Part{Name: "collections", Run: b.collections}, rig.Part{Name: "pauses", Run: b.pauses},
		rig.Part{Name: "scaling", Run: b.scaling}, rig.Part{Name: "saving", Run: b.savingKeys},
		rig.Part{Name: "saving-hash", Run: b.savingHash}, rig.Part{Name: "logging", Run: b.logging})
}

// compare prints one figure of each server, and their ratio.
func (b *bench) compare(name string, redis, store float64) {
	b.table.Row("%s\t%.2f\t%.2f\t%.2f", name, redis, store, store/redis)
}
