package main

import (
	"context"
	"slices"

	"keyway/bench/internal/chart"
	"keyway/bench/internal/rig"
)

var chartSeries = []string{"Keyway", "twemproxy"}

type speedCase struct {
	name string
	load rig.Load
}

func getAndSet(name string, valueBytes, pipeline, clients, requests int) []speedCase {
	return []speedCase{
		{"GET" + name, single("GET", valueBytes, pipeline, clients, requests)},
		{"SET" + name, single("SET", valueBytes, pipeline, clients, requests)},
	}
}

func speedCases(valueBytes int) []speedCase {
	switch valueBytes {
	case 10 << 10:
		return getAndSet(" of 10 KB", valueBytes, 1, 50, 50_000)
	case 1 << 20:
		return getAndSet(" of 1 MB", valueBytes, 1, 8, 1000)
	}
	return slices.Concat(
		getAndSet(", pipeline 1", valueBytes, 1, 50, 100_000),
		getAndSet(", pipeline 16", valueBytes, 16, 50, 600_000),
		getAndSet(", pipeline 128", valueBytes, 128, 8, 1_024_000),
		[]speedCase{{"MGET of 100, pipeline 1", mget(100, 1, 50, 12_000)}, {"MGET of 100, pipeline 16", mget(100, 16, 50, 12_000)}})
}

func (b *bench) speed(ctx context.Context) error {
	drawing := chart.Chart{Title: "Requests per CPU-second, as a multiple of twemproxy's", Series: chartSeries}
	for _, data := range []dataset{smallValues, valuesOf(10 << 10), valuesOf(1 << 20)} {
		cases := slices.DeleteFunc(speedCases(data.valueBytes), func(c speedCase) bool { return !b.only.MatchString(c.name) })
		if len(cases) == 0 {
			continue
		}
		err := b.withContest(ctx, data, func(c *contest) error {
			c.addDirect()
			for _, each := range cases {
				if err := c.compare(ctx, each.name, each.load); err != nil {
					return err
				}
				ratio := c.nutcracker.CPUMicroseconds / c.keyway.CPUMicroseconds
				drawing.Groups = append(drawing.Groups, chart.Group{Label: each.name, Values: []float64{ratio, 1}})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return drawing.Save(b.charts, "speed.svg")
}

// calls counts what the kernel is asked to do, which is nearly the whole cost without pipelining.
func (b *bench) calls(ctx context.Context) error {
	return b.withContest(ctx, smallValues, func(c *contest) error {
		b.Row("for each GET, pipeline 1\tclients\tsystem calls\twake-ups")
		for _, load := range []rig.Load{single("GET", 0, 1, 1, 20_000), single("GET", 0, 1, 50, 200_000)} {
			load = c.fit(load)
			for _, who := range c.all {
				var sample rig.Sample
				calls, err := who.SystemCalls(ctx, func() (err error) {
					sample, err = who.Measure(ctx, load)
					return err
				})
				if err != nil {
					return err
				}
				b.Row("%s\t%d\t%.2f\t%.3f", who.name, load.Clients, float64(calls)/float64(load.Requests), sample.WakeUps)
			}
		}
		return nil
	})
}
