package survey

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/base/parallel"
	"keyway/router"
)

// maxBigKeys bounds the keys that [BigKeys] lists.
const maxBigKeys = 1000

// BigKey is a key that a scan has found big.
type BigKey struct {
	hotkey.BigKey
	Type  string `json:"type"`
	Shard string `json:"shard"`
}

// BigScan is how far a scan for big keys has come.
type BigScan struct {
	Scanned int64 `json:"scanned"`
	Total   int64 `json:"total"`
	// Found counts all big keys, of which Keys are the biggest.
	Found int64    `json:"found"`
	Keys  []BigKey `json:"keys"`
}

// BigKeys looks at every key, keysPerSecond of them on each shard. progress is
// called after each batch, never concurrently, and without the keys.
func BigKeys(ctx context.Context, pool conf.Pool, placement *router.Placement, keysPerSecond int, progress func(BigScan)) (BigScan, error) {
	var mutex sync.Mutex
	total := BigScan{Keys: []BigKey{}}
	add := func(part BigScan) {
		mutex.Lock()
		defer mutex.Unlock()
		total.Scanned, total.Total = total.Scanned+part.Scanned, total.Total+part.Total
		for _, key := range part.Keys {
			at, seen := slices.BinarySearchFunc(total.Keys, key, func(a, b BigKey) int { return hotkey.BiggestFirst(a.BigKey, b.BigKey) })
			if !seen { // A scan may return a key twice.
				total.Found++
				total.Keys = slices.Insert(total.Keys, at, key)[:min(total.Found, maxBigKeys)]
			}
		}
		progress(BigScan{Scanned: total.Scanned, Total: total.Total, Found: total.Found})
	}
	err := parallel.UntilError(ctx, pool.Shards, maxShardsAtOnce, func(ctx context.Context, _ int, shard conf.Shard) error {
		if err := scanForBigKeys(ctx, pool, shard, placement, keysPerSecond, add); err != nil {
			return fmt.Errorf("scanning shard %q: %w", shard.Name, err)
		}
		return nil
	})
	return total, cmp.Or(context.Cause(ctx), err)
}

func scanForBigKeys(ctx context.Context, pool conf.Pool, shard conf.Shard, placement *router.Placement, keysPerSecond int, add func(BigScan)) error {
	s, err := connect(ctx, pool, shard.Primary)
	if err != nil {
		return err
	}
	defer s.Close()
	_, count := s.databases()
	add(BigScan{Total: count})
	limits := pool.HotKeys.WithDefaults()
	return s.scan(ctx, Options{Keys: math.MaxInt64, KeysPerSecond: keysPerSecond}, func(d database, names [][]byte) error {
		var keys []BigKey
		for _, name := range names {
			if placement.Strategy() == router.Random || placement.Locate(name).Shard == shard.Name {
				id := hotkey.ID{Name: hotkey.Name(name), Database: d.index - pool.Database}
				keys = append(keys, BigKey{BigKey: hotkey.BigKey{ID: id}, Shard: shard.Name})
			}
		}
		keys, err := s.measure(keys, limits)
		add(BigScan{Scanned: int64(len(names)), Keys: keys})
		return err
	}, func(database, coverage) {})
}
