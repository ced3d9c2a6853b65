package main

import (
	"context"
	"fmt"

	"keyway/bench/internal/rig"
)

const (
	writeRuns = 3
	writeKeys = 100_000
)

// writeLoads are of SET. The last shows what one write waits for.
func writeLoads() []rig.Load {
	loads := []rig.Load{{Clients: 50, Pipeline: 16, Requests: 300_000}, {Clients: 50, Pipeline: 1, Requests: 50_000}, {Clients: 1, Pipeline: 1, Requests: 5_000}}
	for i := range loads {
		loads[i].Keys, loads[i].Args = writeKeys, []string{"-t", "set"}
	}
	return loads
}

// compareWrites has one proxy for each setting, each on a primary and a replica of its own. They take turns.
func (b *bench) compareWrites(ctx context.Context, table rig.Table) error {
	table.Row("SET, on a primary and a replica\twrite_ack\trequests/s\tof primary's\tp50, ms\tp99, ms")
	for _, c := range []struct{ title, program string }{{"Redis", "redis-server"}, {"the store", b.store}} {
		if err := b.compareWritesOn(ctx, table, c.title, c.program); err != nil {
			return fmt.Errorf("%s: %w", c.title, err)
		}
	}
	return nil
}

func (b *bench) compareWritesOn(ctx context.Context, table rig.Table, title, program string) error {
	r, err := rig.New()
	if err != nil {
		return err
	}
	defer r.Close()
	settings := []string{"primary", "in-sync", "replica"}
	proxies := make([]*rig.Server, len(settings))
	for i, writeAck := range settings {
		servers, err := startServers(ctx, r, program, 2)
		if err != nil {
			return err
		}
		s := new(setup)
		if proxies[i], err = b.startProxy(ctx, r, s, "", writeAck, servers); err != nil {
			return err
		}
		if err := s.awaitReplicas(ctx); err != nil {
			return err
		}
	}
	for _, load := range writeLoads() {
		samples := make([][]rig.Sample, len(settings))
		for range writeRuns {
			for i, proxy := range proxies {
				sample, err := proxy.Measure(ctx, load)
				if err != nil {
					return err
				}
				samples[i] = append(samples[i], sample)
			}
		}
		base := rig.MedianSample(samples[0])
		for i, writeAck := range settings {
			median := rig.MedianSample(samples[i])
			table.Row("%s, %d clients, pipeline %d\t%s\t%.0f\t%.2f\t%.2f\t%.2f", title, load.Clients, load.Pipeline, writeAck,
				median.RequestsPerSecond, median.RequestsPerSecond/base.RequestsPerSecond, median.P50Milliseconds, median.P99Milliseconds)
		}
	}
	return nil
}
