package main

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"keyway/bench/internal/rig"
	"keyway/hotkey"
	"keyway/internal/redis/resp"
)

const (
	stalenessWrites = 200
	// writeInterval leaves the key worth relieving.
	writeInterval = 15 * time.Millisecond
)

func (b *bench) staleness(ctx context.Context) error {
	b.Row("until a write on the shard is read\tmode\tp50\tp99\tlongest")
	for _, ownStore := range []bool{false, true} {
		for _, mode := range []hotkey.Mode{hotkey.Split, hotkey.Cache} {
			name := map[bool]string{false: "redis-server", true: "keyway-backend"}[ownStore]
			err := b.withPool(ctx, shape{shards: 4, ownStore: ownStore}, func(p *pool) error {
				return p.withProxy(ctx, mode, func(reading proxy) error { return b.measureStaleness(ctx, name, mode, reading) })
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bench) measureStaleness(ctx context.Context, name string, mode hotkey.Mode, reading proxy) error {
	location, err := reading.admin.Locate(ctx, "", hotKey)
	if err != nil {
		return err
	}
	if _, err := rig.Ask(ctx, reading.Address(), "SET", hotKey, rig.Value64); err != nil {
		return err
	}
	return skewed(8, "GET", hotKey).during(ctx, reading.Address(), func() error {
		if _, err := reading.await(ctx, mode); err != nil {
			return err
		}
		delays, err := delaysUntilRead(ctx, location.Address, reading.Address())
		if err != nil {
			return err
		}
		b.Row("%s\t%v\t%v\t%v\t%v", name, mode, percentile(delays, 50), percentile(delays, 99), percentile(delays, 100))
		_, err = reading.await(ctx, mode)
		return err
	})
}

// delaysUntilRead times from each write's reply to that of the first read which shows it.
func delaysUntilRead(ctx context.Context, writeTo, readFrom string) (delays []time.Duration, err error) {
	writer, err := resp.Dial(ctx, "tcp", writeTo)
	if err != nil {
		return nil, err
	}
	defer writer.Close()
	reader, err := resp.Dial(ctx, "tcp", readFrom)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for range stalenessWrites {
		value := strconv.Itoa(rand.Int())
		_, err = writer.Do("SET", hotKey, value)
		written := time.Now()
		for read := (resp.Value{}); err == nil && read.String() != value; {
			read, err = reader.Do("GET", hotKey)
		}
		if err != nil {
			return nil, err
		}
		delays = append(delays, time.Since(written))
		time.Sleep(writeInterval)
	}
	return delays, nil
}
