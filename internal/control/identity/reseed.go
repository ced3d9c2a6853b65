package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/fence"
	"keyway/internal/resp"
)

// Reseed makes the config's servers those of a new pool, whatever they were before, and
// returns its record. No key is touched. known is the stored record, or else the seed.
func (p Pool) Reseed(ctx context.Context, known state.Record) (state.Record, error) {
	seed, err := state.Seed(p.Config)
	if err != nil {
		return seed, err
	}
	seed.Fence = known.Fence
	return (&search{Pool: p}).startOver(ctx, seed)
}

// startOver raises the fence, so that a proxy with the old record stays out.
func (s *search) startOver(ctx context.Context, seed state.Record) (state.Record, error) {
	shards, err := s.askAbout(ctx, seed)
	if err != nil {
		return seed, err
	}
	primaries, err := s.primaries(seed, shards)
	if err == nil {
		err = s.refuseOtherProxies(ctx)
	}
	if err != nil {
		return seed, err
	}
	seed.Identity.Seeded, seed.Fence = false, max(seed.Fence, s.highestFence(s.Config.Name))+1
	for shard, r := range primaries {
		err := s.Use(ctx, r.address, func(server *resp.Client) error {
			return errors.Join(s.removeRivals(server, r, ""), unlessDenied(fence.Raise(server, s.Config.Name, seed.Fence)))
		})
		if err != nil {
			return seed, fmt.Errorf("shard %q: %w", shard, err)
		}
	}
	return seed, nil
}

// ReseedShard makes the server that the config names a shard's own, whatever it holds or
// was before, and returns the pool's next record. The placement stays.
func (p Pool) ReseedShard(ctx context.Context, known state.Record, shard string) (state.Record, error) {
	s := &search{Pool: p}
	record, err := s.recover(ctx, known)
	if err != nil {
		return record, err
	}
	index := slices.IndexFunc(p.Config.Shards, func(listed conf.Shard) bool { return listed.Name == shard })
	if index < 0 || !slices.Contains(record.Placement.Shards(), shard) || record.Addresses[shard] == "" {
		return record, fmt.Errorf("the pool and its config must both have a shard %q with an address", shard)
	}
	r, _ := s.report(p.Config.Shards[index].Primary)
	if own, _ := r.Label(record.Identity.ID); own.Shard != "" && own.Shard != shard {
		return record, r.mismatch(shard, "it holds the keys of shard %q", own.Shard)
	}
	record = record.Clone()
	record.Replace(state.Seat{Name: shard, Address: r.address.String()})
	record.Serial++
	return record, p.Use(ctx, r.address, func(server *resp.Client) error {
		if err := p.RefuseOtherProxies(server); err != nil {
			return err
		}
		number, _ := r.Fence(p.Config.Name)
		record.Fence = max(record.Fence, number)
		return errors.Join(p.removeRivals(server, r, record.Identity.ID), unlessDenied(WriteLabel(server, record, shard)))
	})
}

func (p Pool) removeRivals(server *resp.Client, r report, id string) error {
	for _, label := range p.rivals(r.Marks, id) {
		if err := label.Remove(server); err != nil {
			return err
		}
	}
	return nil
}

func unlessDenied(err error) error {
	if errors.Is(err, fence.ErrDenied) {
		return nil
	}
	return err
}
