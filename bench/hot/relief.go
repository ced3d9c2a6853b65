package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"keyway/bench/internal/rig"
	"keyway/hotkey"
)

const (
	settleTime  = 500 * time.Millisecond
	observeTime = 3 * time.Second
	// drainTime lets the other proxy relieve the key too, and a capped shard work off its queue, which takes a second each time.
	drainTime = 4 * time.Second
)

func (b *bench) spread(ctx context.Context) error {
	b.Row("4 shards, 90%% of reads on one key\twrites/s\tfound after\tbusiest shard\trequests/s")
	return b.withPool(ctx, shape{shards: 4}, func(p *pool) error {
		for _, c := range []struct {
			mode   hotkey.Mode
			writes int
		}{{hotkey.Detect, 0}, {hotkey.Split, 0}, {hotkey.Split, 100}} {
			err := p.withProxy(ctx, c.mode, func(through proxy) error { return p.measureSpread(ctx, through, c.mode, c.writes) })
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *pool) measureSpread(ctx context.Context, through proxy, mode hotkey.Mode, writesPerSecond int) error {
	if _, err := rig.Ask(ctx, through.Address(), "SET", hotKey, rig.Value64); err != nil {
		return err
	}
	readers, writers := skewed(50, "GET", hotKey), &load{}
	if writesPerSecond > 0 {
		ticker := time.NewTicker(time.Second / time.Duration(writesPerSecond))
		defer ticker.Stop()
		writers = &load{clients: 2, next: func(random *rand.Rand) []string {
			<-ticker.C
			return []string{"SET", hotKey, rig.Value64 + strconv.Itoa(random.Int())}
		}}
	}
	return writers.during(ctx, through.Address(), func() error {
		return readers.during(ctx, through.Address(), func() error {
			found, err := through.await(ctx, mode)
			if err != nil {
				return err
			}
			time.Sleep(settleTime)
			written, _ := writers.observe(time.Second)
			before, errBefore := p.commandCounts(ctx)
			rate, _ := readers.observe(observeTime)
			counts, errAfter := p.commandCounts(ctx)
			if err := errors.Join(errBefore, errAfter); err != nil {
				return err
			}
			total := 0.0
			for i := range counts {
				counts[i] -= before[i]
				total += counts[i]
			}
			p.Row("%v\t%.0f\t%v\t%.1f%%\t%.0f", mode, written, found.Round(10*time.Millisecond), 100*slices.Max(counts)/total, rate)
			return nil
		})
	})
}

// example is a hot key, and how it is read.
type example struct {
	name            string
	shards, clients int
	write, read     []string
}

func (b *bench) capacity(ctx context.Context) error {
	write, read := []string{"SET", hotKey, rig.Value64}, []string{"GET", hotKey}
	return b.compareCapped(ctx, example{"64 bytes", 4, 200, write, read}, example{"64 bytes", 12, 200, write, read})
}

func (b *bench) big(ctx context.Context) error {
	hash, sorted := []string{"HSET", hotKey}, []string{"ZADD", hotKey}
	for i := range 1000 {
		hash = append(hash, fmt.Sprint("field:", i), fmt.Sprintf("%01024d", rand.Int()))
	}
	for i := range 50_000 {
		sorted = append(sorted, strconv.Itoa(i), fmt.Sprint("player:", i))
	}
	return b.compareCapped(ctx,
		example{"1 MB hash, HGETALL", 4, 24, hash, []string{"HGETALL", hotKey}},
		example{"50,000 members, ZRANGE 0 99", 4, 200, sorted, []string{"ZRANGE", hotKey, "0", "99", "WITHSCORES"}})
}

func (b *bench) compareCapped(ctx context.Context, examples ...example) error {
	b.Row("capped shards, two proxies\tshards\tmode\trequests/s\tratio\tp99")
	for _, e := range examples {
		err := b.withPool(ctx, shape{shards: e.shards, capped: true}, func(p *pool) error {
			var baseline float64
			for _, mode := range []hotkey.Mode{hotkey.Detect, hotkey.Split, hotkey.Cache} {
				err := p.withFleet(ctx, mode, func(first, second proxy) error {
					rate, p99, err := e.measure(ctx, first, second, mode)
					if mode == hotkey.Detect {
						baseline = rate
					}
					b.Row("%s\t%d\t%v\t%.0f\t%.1f\t%v", e.name, e.shards, mode, rate, rate/baseline, p99)
					return err
				})
				if err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (e example) measure(ctx context.Context, through, other proxy, mode hotkey.Mode) (rate float64, p99 time.Duration, err error) {
	if _, err := rig.Ask(ctx, through.Address(), e.write...); err != nil {
		return 0, 0, err
	}
	readers := skewed(e.clients, e.read...)
	err = readers.spreadDuring(ctx, []string{through.Address(), other.Address()}, func() error {
		_, err := through.await(ctx, mode)
		time.Sleep(drainTime)
		rate, p99 = readers.observe(observeTime)
		return err
	})
	return rate, p99, err
}
