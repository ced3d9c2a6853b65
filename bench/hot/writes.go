package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"keyway/bench/internal/rig"
	"keyway/hotkey"
	"keyway/internal/redis/resp"
)

const counterClients = 200

func (b *bench) counter(ctx context.Context) error {
	b.Row("one counter, %d clients\tmode\trequests/s\tratio\tp99\tnumbers, each once", counterClients)
	for _, capped := range []bool{true, false} {
		var baseline float64
		for _, mode := range []hotkey.Mode{hotkey.Detect, hotkey.Split} {
			err := b.withPool(ctx, shape{shards: 4, capped: capped}, func(p *pool) error {
				return p.withProxy(ctx, mode, func(through proxy) error {
					rate, p99, count, err := measureCounter(ctx, through, mode)
					if mode == hotkey.Detect {
						baseline = rate
					}
					b.Row("%s\t%v\t%.0f\t%.1f\t%v\t%d", map[bool]string{true: "capped", false: "not capped"}[capped], mode, rate, rate/baseline, p99, count)
					return err
				})
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// measureCounter fails unless the clients have got every number from 1 to count once.
func measureCounter(ctx context.Context, through proxy, mode hotkey.Mode) (rate float64, p99 time.Duration, count int, err error) {
	var numbers []int
	incr := []string{"INCR", hotKey}
	writers := &load{clients: counterClients, next: func(*rand.Rand) []string { return incr }, check: func(reply []byte) {
		number, _ := resp.Header(reply)
		numbers = append(numbers, number)
	}}
	err = writers.during(ctx, through.Address(), func() error {
		_, err := through.await(ctx, mode)
		time.Sleep(settleTime)
		rate, p99 = writers.observe(observeTime)
		return err
	})
	slices.Sort(numbers)
	for i, number := range numbers {
		if err == nil && number != i+1 {
			err = fmt.Errorf("number %d is missing or doubled", i+1)
		}
	}
	return rate, p99, len(numbers), err
}

// writeCost times a write through one proxy while the key is being read through both.
func (b *bench) writeCost(ctx context.Context) error {
	b.Row("a write to a hot key, two proxies\tp50\tp99")
	return b.withPool(ctx, shape{shards: 4}, func(p *pool) error {
		for _, mode := range []hotkey.Mode{hotkey.Detect, hotkey.Split, hotkey.Cache} {
			err := p.withFleet(ctx, mode, func(first, second proxy) error {
				if _, err := rig.Ask(ctx, first.Address(), "SET", hotKey, rig.Value64); err != nil {
					return err
				}
				return skewed(8, "GET", hotKey).spreadDuring(ctx, []string{first.Address(), second.Address()}, func() error {
					if _, err := second.await(ctx, mode); err != nil {
						return err
					}
					spans, err := timeWrites(ctx, first.Address())
					b.Row("%v\t%v\t%v", mode, percentile(spans, 50), percentile(spans, 99))
					return err
				})
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func timeWrites(ctx context.Context, address string) (spans []time.Duration, err error) {
	writer, err := resp.Dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	for i := 0; i < stalenessWrites && err == nil; i++ {
		time.Sleep(writeInterval)
		sent := time.Now()
		_, err = writer.Do("SET", hotKey, strconv.Itoa(i))
		spans = append(spans, time.Since(sent))
	}
	return spans, err
}
