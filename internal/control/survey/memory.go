package survey

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/router"
)

// giantShare is the part of a shard's memory from which a sampled key stands only for itself.
// Scaled up like the others, one such key would pass for many.
const giantShare = 0.01

// Memory estimates the bytes in each of placement's partitions, for
// [router.Placement.Rebalance]. pool says where the shards are. Keys that a route pins, and
// keys on a shard that does not own them, count for nothing.
func Memory(ctx context.Context, pool conf.Pool, placement *router.Placement, options Options) ([]float64, error) {
	bytes := make([]float64, placement.Partitions()) // Each shard writes only to its own.
	err := parallel.UntilError(ctx, placement.Shards(), maxShardsAtOnce, func(ctx context.Context, _ int, name string) error {
		if err := weighShard(ctx, pool, name, placement, options, bytes); err != nil {
			return fmt.Errorf("measuring the memory of shard %q: %w", name, err)
		}
		return nil
	})
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	return bytes, nil
}

func weighShard(ctx context.Context, pool conf.Pool, name string, placement *router.Placement, options Options, bytes []float64) error {
	index := slices.IndexFunc(pool.Shards, func(shard conf.Shard) bool { return shard.Name == name })
	if index < 0 {
		return fmt.Errorf("pool %q has no address for it", pool.Name)
	}
	s, err := connect(ctx, pool, pool.Shards[index].Primary)
	if err != nil {
		return err
	}
	defer s.Close()

	giantBytes := giantShare * float64(s.info.Number("used_memory"))
	sampled := map[int]float64{} // By partition, in the database being scanned.
	return s.scan(ctx, options, func(_ database, keys [][]byte) error {
		var questions [][]string
		var partitions []int
		for _, key := range keys {
			if location := placement.Locate(key); location.Shard == name && location.Partition >= 0 {
				questions, partitions = append(questions, []string{"MEMORY", "USAGE", string(key)}), append(partitions, location.Partition)
			}
		}
		replies, err := s.Pipeline(questions...)
		if err != nil {
			return err
		}
		for i, reply := range replies {
			switch size := float64(reply.Int); { // Zero for a key that has gone since.
			case reply.Err() != nil:
				return fmt.Errorf("MEMORY USAGE: %w", reply.Err())
			case size > giantBytes:
				bytes[partitions[i]] += size
			default:
				sampled[partitions[i]] += size
			}
		}
		return nil
	}, func(d database, covered coverage) {
		scale := 1.0
		if !covered.complete {
			scale = float64(d.keys) / float64(covered.seen)
		}
		for partition, size := range sampled {
			bytes[partition] += scale * size
		}
		clear(sampled)
	})
}
