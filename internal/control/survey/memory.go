package survey

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/load"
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
		return weighShard(ctx, pool, name, placement, options, func(key []byte) int { return placement.Locate(key).Partition },
			func(partition int, size float64) { bytes[partition] += size })
	})
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, err
	}
	return bytes, nil
}

// Sizes is [Memory] for one shard, by sampled key. Each has the bytes that it stands for.
func Sizes(ctx context.Context, pool conf.Pool, placement *router.Placement, shard string, options Options) (keys []load.Key, err error) {
	err = weighShard(ctx, pool, shard, placement, options, func(key []byte) int {
		keys = append(keys, load.Key{Name: slices.Clone(key)})
		return len(keys) - 1
	}, func(index int, size float64) { keys[index].Amount += size })
	return keys, err
}

// Usage is a server's memory.
type Usage struct {
	// LimitBytes is 0 without maxmemory.
	UsedBytes, LimitBytes int64
	Evicts                bool
}

// MemoryUsage asks a server for its INFO, and nothing else.
func MemoryUsage(ctx context.Context, pool conf.Pool, address conf.Address) (Usage, error) {
	s, err := connect(ctx, pool, address)
	if err != nil {
		return Usage{}, err
	}
	defer s.Close()
	policy := s.info["maxmemory_policy"]
	return Usage{UsedBytes: s.info.Number("used_memory"), LimitBytes: s.info.Number("maxmemory"), Evicts: policy != "" && policy != "noeviction"}, nil
}

// weighShard has group number each sampled key, and then gives add the estimated bytes for those numbers.
func weighShard(ctx context.Context, pool conf.Pool, name string, placement *router.Placement, options Options, group func(key []byte) int, add func(group int, bytes float64)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("measuring the memory of shard %q: %w", name, err)
		}
	}()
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
	sampled := map[int]float64{} // By group, in the database being scanned.
	return s.scan(ctx, options, func(_ database, keys [][]byte) error {
		var questions [][]string
		var groups []int
		for _, key := range keys {
			if location := placement.Locate(key); location.Shard == name && location.Partition >= 0 {
				questions, groups = append(questions, []string{"MEMORY", "USAGE", string(key)}), append(groups, group(key))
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
				add(groups[i], size)
			default:
				sampled[groups[i]] += size
			}
		}
		return nil
	}, func(d database, covered coverage) {
		scale := 1.0
		if !covered.complete {
			scale = float64(d.keys) / float64(covered.seen)
		}
		for group, size := range sampled {
			add(group, scale*size)
		}
		clear(sampled)
	})
}
