package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

// realistic is a cache of 10 KB values with skewed reads and a tenth of writes. There is
// room for the keys only once, so Keyway places them as twemproxy does.
func (b *bench) realistic(ctx context.Context) error {
	const shards, valueBytes, mostKeys, bytesPerKey = 5, 10_000, 2_000_000, 10_400
	available, err := rig.AvailableBytes()
	if err != nil {
		return err
	}
	keys := int(b.scale * float64(min(available*3/4/bytesPerKey, mostKeys)))
	draw, value := rig.Zipf(keys), strings.Repeat("v", valueBytes)
	mixed := func(dst []byte, random *rand.Rand) []byte {
		if random.IntN(10) == 0 {
			return resp.AppendCommand(dst, "SET", rig.Key(draw(random)), value)
		}
		return resp.AppendCommand(dst, "GET", rig.Key(draw(random)))
	}
	return b.withContest(ctx, dataset{shards: shards, settings: []string{"strategy: ketama", "hash: fnv1a_64"}}, func(c *contest) error {
		began := time.Now()
		if err := c.keyway.Fill(ctx, keys, valueBytes); err != nil {
			return err
		}
		b.Row("%d keys of 10 KB loaded into %d shards in %.0f s\n", keys, shards, time.Since(began).Seconds())
		for _, load := range []struct{ rate, pipeline int }{{5000, 1}, {15_000, 1}, {30_000, 16}} {
			before, err := c.shards.CPUTime()
			if err != nil {
				return err
			}
			arrivals := rig.Arrivals{RequestsPerSecond: load.rate, Pipeline: load.pipeline, Append: mixed}
			if err := c.offer(ctx, fmt.Sprintf("%d/s, pipeline %d", load.rate, load.pipeline), arrivals); err != nil {
				return err
			}
			after, err := c.shards.CPUTime()
			if err != nil {
				return err
			}
			requests := float64(load.rate*b.rounds*len(c.all)) * b.span().Seconds()
			b.Row("  the shards: %.1f CPU us/request\n", float64((after-before).Microseconds())/requests)
		}
		return nil
	})
}
