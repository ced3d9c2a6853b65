package main

import (
	"context"
	"fmt"

	"keyway/bench/internal/rig"
)

// scaling shows what a request costs with more clients, shards and loops.
func (b *bench) scaling(ctx context.Context) error {
	unpipelined, pipelined := single("GET", 0, 1, 50, 100_000), single("GET", 0, 16, 50, 400_000)
	compareBoth := func(c *contest, title string) error {
		if err := c.compare(ctx, title+", pipeline 1", unpipelined); err != nil {
			return err
		}
		return c.compare(ctx, title+", pipeline 16", pipelined)
	}
	if err := b.withContest(ctx, smallValues, func(c *contest) error { return c.moreClients(ctx) }); err != nil {
		return err
	}
	for _, shards := range []int{4, 16, 64} {
		err := b.withContest(ctx, dataset{shards: shards, keys: 10_000, valueBytes: smallValues.valueBytes}, func(c *contest) error {
			return compareBoth(c, fmt.Sprint(shards, " shards"))
		})
		if err != nil {
			return err
		}
	}
	return b.withContest(ctx, smallValues, func(c *contest) error {
		for _, loops := range []int{1, 2} {
			if _, err := c.enter(ctx, fmt.Sprintf("loops: %d, on both cores", loops), rig.Keyway{Program: b.keyway, Loops: loops, BothCores: true}); err != nil {
				return err
			}
		}
		return compareBoth(c, "loops")
	})
}

// moreClients includes the cost of connecting, and so gives each client some tens of requests.
func (c *contest) moreClients(ctx context.Context) error {
	var costs []float64
	for _, clients := range []int{50, 500, 5000} {
		if err := c.compare(ctx, fmt.Sprint(clients, " clients, pipeline 1"), single("GET", 0, 1, clients, 200_000)); err != nil {
			return err
		}
		costs = append(costs, c.keyway.CPUMicroseconds)
	}
	c.Row("  from 50 to 5000 clients: %.2fx the cost\n", costs[len(costs)-1]/costs[0])
	return nil
}

// tenfold shows how the proxy's time grows with the job, for one client.
func (b *bench) tenfold(ctx context.Context) error {
	const workBytes = 500 << 20
	value := func(command string) func(int) rig.Load {
		return func(size int) rig.Load { return single(command, size, 1, 1, min(workBytes/size, 5000)) }
	}
	b.Row("growing\tsize\tCPU us for the batch\ttimes that of the last size")
	for _, series := range []struct {
		name   string
		sizes  []int
		data   func(size int) dataset
		loadOf func(size int) rig.Load
	}{
		{"pipeline", []int{100, 1000, 10_000, 100_000}, func(int) dataset { return smallValues }, func(size int) rig.Load { return single("GET", 0, size, 1, 500_000) }},
		{"keys of an MGET", []int{100, 1000, 10_000}, func(int) dataset { return smallValues }, func(size int) rig.Load { return mget(size, 1, 1, 500_000/size) }},
		{"value of a GET", []int{10_000, 100_000, 1_000_000, 10_000_000}, valuesOf, value("GET")},
		{"value of a SET", []int{10_000, 100_000, 1_000_000, 10_000_000}, valuesOf, value("SET")},
	} {
		var last float64
		for _, size := range series.sizes {
			err := b.withContest(ctx, series.data(size), func(c *contest) error {
				load := c.fit(series.loadOf(size))
				err := c.takeTurns([]*contender{c.keyway}, func(s *rig.Server) (rig.Sample, error) { return s.Measure(ctx, load) })
				cost, growth := c.keyway.CPUMicroseconds*float64(load.Pipeline), ""
				if last > 0 {
					growth = fmt.Sprintf("%.1f", cost/last)
				}
				b.Row("%s\t%d\t%.0f\t%s", series.name, size, cost, growth)
				last = cost
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
