package main

import (
	"context"
	"strconv"
	"strings"

	"keyway/bench/internal/rig"
)

// defaultTests is what redis-benchmark runs by default, in its order: the pops
// need what the pushes leave.
const defaultTests = "ping_inline,ping_mbulk,set,get,incr,lpush,rpush,lpop,rpop,sadd,hset,spop,zadd,zpopmin," +
	"lrange_100,lrange_300,lrange_500,lrange_600,mset"

// throughput compares requests per second of the server's CPU time, which does
// not depend on whether redis-benchmark can keep the server busy.
func (b *bench) throughput(ctx context.Context) error {
	b.table.Row("requests per CPU-second\tpipeline\tRedis\tKeyway\tratio")
	for pipeline := range strings.SplitSeq(b.pipelines, ",") {
		err := b.withServers(ctx, func(redis, store *server) error {
			for test := range strings.SplitSeq(b.tests, ",") {
				var ofRedis, ofStore, ratios []float64
				for range b.rounds {
					redisRate, err := redis.benchmark(ctx, test, pipeline)
					if err != nil {
						return err
					}
					storeRate, err := store.benchmark(ctx, test, pipeline)
					if err != nil {
						return err
					}
					ofRedis, ofStore, ratios = append(ofRedis, redisRate), append(ofStore, storeRate), append(ratios, storeRate/redisRate)
				}
				b.table.Row("%s\t%s\t%.0f\t%.0f\t%.2f", test, pipeline, median(ofRedis), median(ofStore), median(ratios))
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func median(values []float64) float64 {
	return rig.Median(values, func(value float64) float64 { return value })
}

func (s *server) benchmark(ctx context.Context, test, pipeline string) (perCPUSecond float64, err error) {
	requests := 400_000
	switch {
	case strings.HasPrefix(test, "lrange"): // which redis-benchmark precedes with as many LPUSHes
		requests = 12_000
	case pipeline == "1":
		requests = 60_000
	}
	seconds, err := s.cpuSecondsOf(func() error {
		return rig.Run(ctx, "redis-benchmark", "-h", "127.0.0.1", "-p", s.process.Port, "-q", "-t", test, "-P", pipeline, "-n", strconv.Itoa(requests))
	})
	return float64(requests) / seconds, err
}
