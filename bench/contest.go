package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"keyway/bench/internal/rig"
)

// dataset is what each shard holds.
type dataset struct {
	shards, keys, valueBytes int
	// settings are those of Keyway's pool that are not the defaults.
	settings []string
}

var smallValues = dataset{shards: 4, keys: 100_000, valueBytes: 64}

// valuesOf has as many keys as keep the shards small.
func valuesOf(valueBytes int) dataset {
	const shardBytes = 100 << 20
	return dataset{shards: smallValues.shards, keys: min(smallValues.keys, shardBytes/valueBytes), valueBytes: valueBytes}
}

// contender is a server, and the medians of what was last measured on it.
type contender struct {
	name string
	*rig.Server
	rig.Sample
}

// contest is the proxies in front of one set of shards.
type contest struct {
	*bench
	data               dataset
	shards             rig.Shards
	keyway, nutcracker *contender
	all                []*contender
}

func (b *bench) withContest(ctx context.Context, data dataset, run func(*contest) error) (err error) {
	c := &contest{bench: b, data: data}
	if c.shards, err = b.rig.StartShards(ctx, data.shards); err != nil {
		return err
	}
	defer func() {
		for _, who := range c.all {
			who.Stop()
		}
		c.shards.Stop()
	}()
	if c.keyway, err = c.enter(ctx, "keyway", rig.Keyway{Program: b.keyway}); err != nil {
		return err
	}
	c.nutcracker = &contender{name: "nutcracker"}
	if c.nutcracker.Server, err = b.rig.StartNutcracker(ctx, c.shards.Addresses()); err != nil {
		return err
	}
	c.all = append(c.all, c.nutcracker)
	for _, program := range b.rivals {
		if _, err := c.enter(ctx, filepath.Base(program), rig.Keyway{Program: program}); err != nil {
			return err
		}
	}
	if b.rivalDriver != "" {
		if _, err := c.enter(ctx, "keyway on "+b.rivalDriver, rig.Keyway{Program: b.keyway, IODriver: b.rivalDriver}); err != nil {
			return err
		}
	}
	if err := c.shards.Fill(ctx, data.keys, data.valueBytes); err != nil {
		return err
	}
	return run(c)
}

func (c *contest) enter(ctx context.Context, name string, settings rig.Keyway) (*contender, error) {
	settings.Pool = c.data.settings
	proxy, err := c.rig.StartKeyway(ctx, settings, c.shards.Addresses())
	if err != nil {
		return nil, err
	}
	c.all = append(c.all, &contender{name: name, Server: proxy.Server})
	return c.all[len(c.all)-1], nil
}

// addDirect shows what the load and one shard can do without a proxy.
func (c *contest) addDirect() {
	c.all = append(c.all, &contender{name: "one shard, direct", Server: c.shards[0]})
}

// takeTurns measures the contenders one after the other, so that all meet the same noise.
func (b *bench) takeTurns(contenders []*contender, measure func(*rig.Server) (rig.Sample, error)) error {
	samples := make([][]rig.Sample, len(contenders))
	for range b.rounds {
		for i, who := range contenders {
			sample, err := measure(who.Server)
			if err != nil {
				return fmt.Errorf("%s: %w", who.name, err)
			}
			samples[i] = append(samples[i], sample)
		}
	}
	for i, who := range contenders {
		who.Sample = rig.MedianSample(samples[i])
	}
	return nil
}

// compare runs a load of redis-benchmark, and prints what each contender did.
func (c *contest) compare(ctx context.Context, title string, load rig.Load) error {
	load = c.fit(load)
	if err := c.takeTurns(c.all, func(s *rig.Server) (rig.Sample, error) { return s.Measure(ctx, load) }); err != nil {
		return fmt.Errorf("%s: %w", title, err)
	}
	return c.print(title)
}

func (c *contest) fit(load rig.Load) rig.Load {
	load.Keys, load.Requests = c.data.keys, max(int(float64(load.Requests)*c.scale), load.Clients*load.Pipeline)
	return load
}

func (c *contest) print(title string) error {
	c.Row("%-40s\trequests/s\tCPU us/request\tp50 ms\tp99 ms\tRSS MB\tper CPU-second, of nutcracker's", title)
	for _, who := range c.all {
		c.Row("  %s\t%.0f\t%.2f\t%.2f\t%.2f\t%d\t%.2f", who.name, who.RequestsPerSecond, who.CPUMicroseconds,
			who.P50Milliseconds, who.P99Milliseconds, who.ResidentBytes>>20, c.nutcracker.CPUMicroseconds/who.CPUMicroseconds)
	}
	return c.Flush()
}

// single is a load of GET or SET.
func single(command string, valueBytes, pipeline, clients, requests int) rig.Load {
	return rig.Load{Pipeline: pipeline, Clients: clients, Requests: requests, Args: []string{"-t", command, "-d", strconv.Itoa(valueBytes)}}
}

func mget(keys, pipeline, clients, requests int) rig.Load {
	words := append([]string{"MGET"}, slices.Repeat([]string{"key:__rand_int__"}, keys)...)
	return rig.Load{Pipeline: pipeline, Clients: clients, Requests: requests, Args: words}
}
