package main

import (
	"context"
	"strconv"

	"keyway/bench/internal/rig"
)

// scaling shows what operations cost on a small and on a large collection. One
// that took linear time would be a thousand times dearer on the large one.
func (b *bench) scaling(ctx context.Context) error {
	const small, requests = 1000, 200_000
	type operation func(key string, member int) []string
	fills := []operation{
		func(key string, n int) []string {
			return []string{"ZADD", key + "z", strconv.Itoa(scatter(n)), rig.Key(n)}
		},
		func(key string, n int) []string { return []string{"HSET", key + "h", rig.Key(n), "v"} },
		func(key string, n int) []string { return []string{"SADD", key + "s", rig.Key(n)} },
		func(key string, n int) []string { return []string{"RPUSH", key + "l", rig.Key(n)} },
	}
	operations := []operation{
		func(key string, n int) []string { return []string{"ZRANK", key + "z", rig.Key(n)} },
		func(key string, n int) []string { return []string{"ZSCORE", key + "z", rig.Key(n)} },
		func(key string, n int) []string { return []string{"ZINCRBY", key + "z", "100000", rig.Key(n)} },
		func(key string, n int) []string {
			return []string{"ZRANGE", key + "z", strconv.Itoa(n), strconv.Itoa(n)}
		},
		func(key string, n int) []string {
			return []string{"ZCOUNT", key + "z", strconv.Itoa(scatter(n)), "+inf"}
		},
		func(key string, n int) []string { return []string{"HGET", key + "h", rig.Key(n)} },
		func(key string, n int) []string { return []string{"HSET", key + "h", rig.Key(n), "w"} },
		func(key string, n int) []string { return []string{"SISMEMBER", key + "s", rig.Key(n)} },
		func(key string, _ int) []string { return []string{"LMOVE", key + "l", key + "l", "LEFT", "RIGHT"} },
	}
	redis, store, err := onEach(ctx, b, func(s *server) (micros [][]float64, err error) {
		micros = make([][]float64, len(operations))
		for _, size := range []int{small, million} {
			key := strconv.Itoa(size)
			for _, fill := range fills {
				if err := s.load(size, func(n int) []string { return fill(key, n) }); err != nil {
					return nil, err
				}
			}
			for i, operation := range operations {
				seconds, err := s.cpuSecondsOf(func() error {
					return s.load(requests, func(n int) []string { return operation(key, scatter(n)%size) })
				})
				if err != nil {
					return nil, err
				}
				micros[i] = append(micros[i], seconds*1e6/requests)
			}
		}
		return micros, nil
	})
	if err != nil {
		return err
	}
	b.table.Row("CPU microseconds a request\tRedis, 1K members\t1M\tKeyway, 1K members\t1M")
	for i, operation := range operations {
		b.table.Row("%s\t%.2f\t%.2f\t%.2f\t%.2f", operation("", 0)[0], redis[i][0], redis[i][1], store[i][0], store[i][1])
	}
	return nil
}
