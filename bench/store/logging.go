package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"keyway/bench/internal/rig"
)

// logging goes by the clock, since the waits for the disk are part of the cost.
// It also gives the CPU's figure, for where redis-benchmark is the slower side.
func (b *bench) logging(ctx context.Context) error {
	b.table.Row("append-only file\tRedis\tKeyway\tratio")
	for _, c := range []struct {
		policy             string
		pipeline, requests int
	}{{"everysec", 1, 150_000}, {"everysec", 16, million}, {"always", 1, 30_000}} {
		load := rig.Load{Clients: 50, Pipeline: c.pipeline, Requests: c.requests, Keys: million, Args: strings.Fields("-t set -d 64")}
		var samples [2][]rig.Sample
		for range b.rounds {
			for index, program := range []string{"redis-server", b.store} {
				s, dir, err := b.startIn(ctx, program, "--appendonly", "yes", "--appendfsync", c.policy)
				if err != nil {
					return err
				}
				sample, err := s.process.Measure(ctx, load)
				s.stop()
				if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
					return err
				}
				samples[index] = append(samples[index], sample)
			}
		}
		byClock := func(s rig.Sample) float64 { return s.RequestsPerSecond / 1000 }
		byCPU := func(s rig.Sample) float64 { return 1000 / s.CPUMicroseconds }
		b.compare(fmt.Sprintf("SET, %s, pipeline %d: thousands a second", c.policy, c.pipeline), rig.Median(samples[0], byClock), rig.Median(samples[1], byClock))
		b.compare("  thousands a CPU-second", rig.Median(samples[0], byCPU), rig.Median(samples[1], byCPU))
	}
	return nil
}
