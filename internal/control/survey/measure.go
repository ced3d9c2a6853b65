package survey

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/base/parallel"
	"keyway/internal/redis/resp"
	"keyway/router"
)

// Measurement is what [Measure] has found. A key that is in neither list is small or gone.
type Measurement struct {
	Big []BigKey `json:"big"`
	// Unmeasured are the keys that no shard has answered for.
	Unmeasured []hotkey.ID `json:"unmeasured"`
}

// Measure asks the keys' shards which of them are big at present, and how big.
func Measure(ctx context.Context, pool conf.Pool, placement *router.Placement, ids []hotkey.ID) Measurement {
	type place struct {
		shard    int
		database int
	}
	found, byPlace := Measurement{Big: []BigKey{}, Unmeasured: []hotkey.ID{}}, map[place][]BigKey{}
	for _, id := range ids {
		if shard := placement.Shard([]byte(id.Name)); shard < 0 || placement.Strategy() == router.Random {
			found.Unmeasured = append(found.Unmeasured, id)
		} else {
			at := place{shard, id.Database}
			byPlace[at] = append(byPlace[at], BigKey{BigKey: hotkey.BigKey{ID: id}, Shard: pool.Shards[shard].Name})
		}
	}
	var mutex sync.Mutex
	parallel.Each(slices.Collect(maps.Keys(byPlace)), maxShardsAtOnce, func(_ int, at place) {
		big, err := measureOn(ctx, pool, pool.Shards[at.shard], at.database, byPlace[at])
		mutex.Lock()
		defer mutex.Unlock()
		if found.Big = append(found.Big, big...); err != nil {
			for _, key := range byPlace[at] {
				found.Unmeasured = append(found.Unmeasured, key.ID)
			}
		}
	})
	slices.SortFunc(found.Big, func(a, b BigKey) int { return hotkey.BiggestFirst(a.BigKey, b.BigKey) })
	return found
}

func measureOn(ctx context.Context, pool conf.Pool, shard conf.Shard, database int, keys []BigKey) ([]BigKey, error) {
	s, err := connect(ctx, pool, shard.Primary)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	// Being watched must not save a key from eviction. Redis before 7.2 refuses this.
	if _, err := s.Do("CLIENT", "NO-TOUCH", "ON"); err != nil && !resp.IsRefusal(err) {
		return nil, err
	}
	if index := pool.Database + database; index != 0 {
		if _, err := s.Do("SELECT", strconv.Itoa(index)); err != nil {
			return nil, err
		}
	}
	return s.measure(keys, pool.HotKeys.WithDefaults())
}

// measure returns those of keys that are big. A member takes at least a byte, so
// most keys need only one question.
func (s *server) measure(keys []BigKey, limits hotkey.Settings) ([]BigKey, error) {
	var questions [][]string
	for _, key := range keys {
		questions = append(questions, []string{"MEMORY", "USAGE", string(key.Name)})
	}
	sizes, err := s.Pipeline(questions...)
	if err != nil {
		return nil, err
	}
	var big []BigKey
	for i, key := range keys {
		if err := sizes[i].Err(); err != nil {
			return nil, fmt.Errorf("MEMORY USAGE: %w", err)
		}
		if key.Bytes = int(sizes[i].Int); key.Bytes <= min(limits.BigBytes, limits.BigMembers) {
			continue
		}
		kind, err := s.Do("TYPE", string(key.Name))
		if err != nil {
			return nil, err
		}
		key.Type = kind.String()
		if length := map[string]string{"hash": "HLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "stream": "XLEN"}[key.Type]; length != "" {
			members, _ := s.Do(length, string(key.Name)) // Its type may have changed since.
			key.Members = int(members.Int)
		}
		if key.Type != "none" && (key.Bytes > limits.BigBytes || key.Members > limits.BigMembers) {
			big = append(big, key)
		}
	}
	return big, nil
}
