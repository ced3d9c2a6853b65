package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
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
	for _, shard := range shards {
		switch r, _ := s.report(shard.Primary); {
		case r.problem != nil:
			return seed, fmt.Errorf("shard %q does not answer: %w", shard.Name, r.problem)
		case !slices.Contains(seed.Placement.Shards(), shard.Name) && !r.isEmpty():
			return seed, fmt.Errorf("the embedded shard %q holds keys, and the config lacks it; `keyway shard remove` moves them to the others", shard.Name)
		}
	}
	if err := s.refuseOtherProxies(ctx); err != nil {
		return seed, err
	}
	seed.Identity.Seeded, seed.Fence = false, max(seed.Fence, s.highestFence(s.Config.Name))+1
	for _, shard := range shards {
		r, _ := s.report(shard.Primary)
		err := s.Use(ctx, r.address, func(server *resp.Client) error {
			return errors.Join(s.removeRivals(server, r, ""), unlessDenied(fence.Raise(server, s.Config.Name, seed.Fence)))
		})
		if err != nil {
			return seed, fmt.Errorf("shard %q: %w", shard.Name, err)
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
	listed, server := p.Config.Shards, state.Server{Name: shard}
	if record.Addresses[shard] == "" { // It goes by its name.
		if listed, err = s.askAbout(ctx, record); err != nil {
			return record, err
		}
	}
	index := slices.IndexFunc(listed, func(other conf.Shard) bool { return other.Name == shard })
	if index < 0 || !slices.Contains(record.Placement.Shards(), shard) {
		return record, fmt.Errorf("the pool and its config must both have a shard %q", shard)
	}
	r, _ := s.report(listed[index].Primary)
	if record.Addresses[shard] != "" {
		server.Address = r.address.String()
	}
	if own, _ := r.Label(record.Identity.ID); own.Shard != "" && own.Shard != shard {
		return record, r.mismatch(shard, "it holds the keys of shard %q", own.Shard)
	}
	record = record.Clone()
	record.Replace(server)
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
		if err := r.RemoveLabels(server, label.ID); err != nil {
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
