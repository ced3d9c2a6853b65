package main

import (
	"context"
	"strconv"

	"keyway/bench/internal/rig"
)

// dataset is what a fresh server with some settings is loaded with.
type dataset struct {
	name     string
	commands int
	command  func(number int) []string
	settings []string
}

func (b *bench) memory(ctx context.Context) error {
	return b.compareResident(ctx, []dataset{
		{"5M keys of 16 bytes with values of 64", 5e6, setKey, nil},
		{"2M such keys with deadlines", 2e6, func(n int) []string { return append(setKey(n), "EX", "10000") }, nil},
		{"4M such keys through maxmemory 200mb, allkeys-lru", 4e6, setKey, []string{"--maxmemory", "200mb", "--maxmemory-policy", "allkeys-lru"}},
		{"a sorted set of 1M members", 1e6, func(n int) []string { return []string{"ZADD", "z", strconv.Itoa(scatter(n)), rig.Key(n)} }, nil},
	})
}

func (b *bench) compareResident(ctx context.Context, datasets []dataset) error {
	b.table.Row("resident MiB\tRedis\tKeyway\tratio")
	for _, c := range datasets {
		redis, store, err := onEach(ctx, b, func(s *server) (float64, error) {
			if err := s.load(c.commands, c.command); err != nil {
				return 0, err
			}
			memory, err := s.process.Memory()
			return float64(memory.ResidentBytes), err
		}, c.settings...)
		if err != nil {
			return err
		}
		b.table.Row("%s\t%.0f\t%.0f\t%.2f", c.name, redis/(1<<20), store/(1<<20), store/redis)
	}
	return nil
}

// scatter maps consecutive numbers to distant ones.
func scatter(number int) int { return int(uint32(number) * 2654435761) }
