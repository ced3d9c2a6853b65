package main

import (
	"context"
	"time"

	"keyway/bench/internal/rig"
)

const (
	floodDepth  = 1000
	politePause = time.Millisecond
	rounds      = 5
)

// neighbours is what a polite client and a flooding one got.
type neighbours struct {
	p50, p99 time.Duration
	flood    throughput
}

// fairness takes turns between the proxies, so that both meet the same noise.
func (b *bench) fairness(ctx context.Context) error {
	nutcracker, err := b.rig.StartNutcracker(ctx, b.shards.Addresses())
	if err != nil {
		return err
	}
	defer nutcracker.Stop()
	keyway, err := b.rig.StartKeyway(ctx, rig.Keyway{Program: b.keyway}, b.shards.Addresses())
	if err != nil {
		return err
	}
	defer keyway.Stop()

	var samples [2][]neighbours
	for range rounds {
		for i, server := range []*rig.Server{nutcracker, keyway.Server} {
			sample, err := b.besideFlood(ctx, server.Address())
			if err != nil {
				return err
			}
			samples[i] = append(samples[i], sample)
		}
	}
	b.Row("BESIDE PIPELINE %d\tPOLITE P50, MS\tPOLITE P99, MS\tP99 RATIO\tFLOOD'S REQUESTS/S", floodDepth)
	p50 := func(n neighbours) float64 { return 1000 * n.p50.Seconds() }
	p99 := func(n neighbours) float64 { return 1000 * n.p99.Seconds() }
	for i, name := range []string{"nutcracker", "keyway"} {
		b.Row("%s\t%.2f\t%.2f\t%.2f\t%.0f", name, rig.Median(samples[i], p50), rig.Median(samples[i], p99),
			rig.Median(samples[i], p99)/rig.Median(samples[0], p99), rig.Median(samples[i], func(n neighbours) float64 { return n.flood.requests }))
	}
	return nil
}

func (b *bench) besideFlood(ctx context.Context, address string) (n neighbours, err error) {
	polite, err := dial(address, 1)
	if err != nil {
		return n, err
	}
	defer polite.Close()
	var latencies []time.Duration
	n.flood, err = flood(ctx, address, 1, floodDepth, func() error {
		for began := time.Now(); len(latencies) == 0 || time.Since(began) < b.span; time.Sleep(politePause) {
			sent := time.Now()
			if _, _, err := polite.exchange(); err != nil {
				return err
			}
			latencies = append(latencies, time.Since(sent))
		}
		return nil
	})
	if err != nil {
		return n, err
	}
	n.p50, n.p99 = rig.Percentile(latencies, 50), rig.Percentile(latencies, 99)
	return n, nil
}
