package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
)

const (
	warmUp         = 200 * time.Millisecond
	profileSeconds = 5
)

// comparison is one table. Its first side is the baseline.
type comparison struct {
	title             string
	clients, pipeline int
	sides             []side
}

type side struct {
	name string
	pool *pool
	work *workload
}

// sample is one measurement. Times are in microseconds; the latencies are a batch's, and the costs a request's.
type sample struct {
	rate, p50, p99                  float64
	proxyCPU, shardCPU, allocations float64
}

// compare runs only the pools that the comparisons need, since an idle fleet uses CPU time too.
func (b *bench) compare(ctx context.Context, comparisons ...comparison) error {
	for _, c := range comparisons {
		for _, s := range c.sides {
			if s.pool.proxies != nil {
				continue
			}
			defer s.pool.stop()
			if err := s.pool.start(ctx, b.rig); err != nil {
				return fmt.Errorf("starting the pool for %s: %w", s.name, err)
			}
		}
		samples := make([][]sample, len(c.sides))
		for round := range b.rounds {
			for turn := range c.sides {
				i := (round + turn) % len(c.sides)
				measured, err := c.measure(ctx, c.sides[i], b.span)
				if err != nil {
					return fmt.Errorf("%s, %s: %w", c.title, c.sides[i].name, err)
				}
				samples[i] = append(samples[i], measured)
			}
		}
		if err := errors.Join(b.print(c, samples), b.writeProfiles(ctx, c)); err != nil {
			return err
		}
	}
	return nil
}

func (c comparison) measure(ctx context.Context, s side, span time.Duration) (sample, error) {
	clients, err := connect(s.pool.addresses(), s.work, c.clients, c.pipeline)
	defer clients.close()
	// Counting allocations makes some, and may start a collection, so it comes before the warm-up.
	first, firstErr := s.pool.allocations(ctx)
	allocatedBefore, heapErr := s.pool.allocations(ctx)
	if err := errors.Join(err, firstErr, heapErr); err != nil {
		return sample{}, err
	}
	byCounting := allocatedBefore - first
	warming, err := clients.run(ctx, min(warmUp, span))
	proxiesBefore, shardsBefore, clockErr := s.pool.cpuTime()
	if err := errors.Join(err, clockErr); err != nil {
		return sample{}, err
	}
	began := time.Now()
	latencies, err := clients.run(ctx, span)
	if err != nil {
		return sample{}, err
	}
	took, requests := time.Since(began), float64(len(latencies)*c.pipeline)
	proxies, shards, err := s.pool.cpuTime()
	allocated, heapErr := s.pool.allocations(ctx)
	return sample{
		rate: requests / took.Seconds(), p50: microseconds(rig.Percentile(latencies, 50)), p99: microseconds(rig.Percentile(latencies, 99)),
		proxyCPU: microseconds(proxies-proxiesBefore) / requests, shardCPU: microseconds(shards-shardsBefore) / requests,
		allocations: float64(max(allocated-allocatedBefore-byCounting, 0)) / (requests + float64(len(warming)*c.pipeline)),
	}, errors.Join(err, heapErr)
}

func microseconds(d time.Duration) float64 { return d.Seconds() * 1e6 }

func (b *bench) print(c comparison, samples [][]sample) error {
	b.Row("%s\tper second\t\tp50 µs\t\tp99 µs\tproxies' CPU µs\t\tshards' CPU µs\tallocations", c.title)
	base := median(samples[0])
	for i, s := range c.sides {
		m := median(samples[i])
		b.Row("  %s\t%.0f\t%.2fx\t%.0f\t%.2fx\t%.0f\t%.2f\t%.2fx\t%.2f\t%.1f",
			s.name, m.rate, m.rate/base.rate, m.p50, m.p50/base.p50, m.p99, m.proxyCPU, m.proxyCPU/base.proxyCPU, m.shardCPU, m.allocations)
	}
	return b.Flush()
}

func median(samples []sample) sample {
	return sample{
		rate:        rig.Median(samples, func(s sample) float64 { return s.rate }),
		p50:         rig.Median(samples, func(s sample) float64 { return s.p50 }),
		p99:         rig.Median(samples, func(s sample) float64 { return s.p99 }),
		proxyCPU:    rig.Median(samples, func(s sample) float64 { return s.proxyCPU }),
		shardCPU:    rig.Median(samples, func(s sample) float64 { return s.shardCPU }),
		allocations: rig.Median(samples, func(s sample) float64 { return s.allocations }),
	}
}

var betweenWords = regexp.MustCompile(`\W+`)

// writeProfiles runs each side once more, so that profiling slows no measurement.
func (b *bench) writeProfiles(ctx context.Context, c comparison) error {
	if b.profiles == "" {
		return nil
	}
	if err := os.MkdirAll(b.profiles, 0o750); err != nil {
		return err
	}
	for _, s := range c.sides {
		var running errgroup.Group
		running.Go(func() error {
			_, err := c.measure(ctx, s, profileSeconds*time.Second)
			return err
		})
		written, err := profile(ctx, s.pool.proxies[0], fmt.Sprint("profile?seconds=", profileSeconds))
		if err := errors.Join(err, running.Wait()); err != nil {
			return err
		}
		name := betweenWords.ReplaceAllString(strings.ToLower(c.title+" "+s.name), "-") + ".pprof"
		if err := os.WriteFile(filepath.Join(b.profiles, name), written, 0o600); err != nil {
			return err
		}
	}
	return nil
}
