package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"keyway/bench/internal/chart"
	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

func (b *bench) span() time.Duration { return time.Duration(b.scale * float64(2*time.Second)) }

// offer runs an open-loop load, and prints what each contender did.
func (c *contest) offer(ctx context.Context, title string, load rig.Arrivals) error {
	load.Clients, load.Span = 50, c.span()
	if err := c.takeTurns(c.all, func(s *rig.Server) (rig.Sample, error) { return s.Offer(ctx, load) }); err != nil {
		return fmt.Errorf("%s: %w", title, err)
	}
	return c.print(title)
}

// latency offers fixed rates, so that a proxy's delays cannot slow the load down and hide.
func (b *bench) latency(ctx context.Context) error {
	get := func(dst []byte, random *rand.Rand) []byte {
		return resp.AppendCommand(dst, "GET", rig.Key(random.IntN(smallValues.keys)))
	}
	drawing := chart.Chart{Title: "p99 latency at a fixed rate of GETs, in ms", Series: chartSeries}
	err := b.withContest(ctx, smallValues, func(c *contest) error {
		c.addDirect()
		for _, load := range []struct{ rate, pipeline int }{{2000, 1}, {10_000, 1}, {20_000, 1}, {50_000, 16}, {100_000, 16}} {
			name := fmt.Sprintf("%d/s, pipeline %d", load.rate, load.pipeline)
			if !b.only.MatchString(name) {
				continue
			}
			if err := c.offer(ctx, name, rig.Arrivals{RequestsPerSecond: load.rate, Pipeline: load.pipeline, Append: get}); err != nil {
				return err
			}
			drawing.Groups = append(drawing.Groups, chart.Group{Label: name, Values: []float64{c.keyway.P99Milliseconds, c.nutcracker.P99Milliseconds}})
		}
		return nil
	})
	if err != nil {
		return err
	}
	return drawing.Save(b.charts, "latency.svg")
}
