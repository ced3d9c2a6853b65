package survey

import (
	"context"

	"keyway/conf"
	"keyway/router"
)

// Sample looks at about so many keys on a shard's server, and counts those that the
// placement gives to another shard. Only the database in which the pool's clients start
// counts, since the others may be another program's.
func Sample(ctx context.Context, pool conf.Pool, placement *router.Placement, shard string, address conf.Address, keys int64) (sampled, misplaced int, err error) {
	if placement.Strategy() == router.Random {
		return 0, 0, nil // Any key may be anywhere.
	}
	s, err := connect(ctx, pool, address)
	if err != nil {
		return 0, 0, err
	}
	defer s.Close()
	err = s.scan(ctx, Options{Keys: keys}, func(d database, keys [][]byte) error {
		if d.index != pool.Database {
			return nil
		}
		for _, key := range keys {
			if sampled++; placement.Locate(key).Shard != shard {
				misplaced++
			}
		}
		return nil
	}, func(database, coverage) {})
	return sampled, misplaced, err
}
