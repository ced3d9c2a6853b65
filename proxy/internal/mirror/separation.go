package mirror

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/pool"
)

// maxIdentifying bounds the servers that are asked who they are at one time.
const maxIdentifying = 16

// Separation knows whether a pool and its mirror keep their keys in different
// places. If not, a mirrored write would be applied twice.
type Separation struct {
	feed *Feed

	// apart holds for these primaries, which were those of the topologies seen.
	apart        bool
	ours, theirs []keyStore
	seen         []seenTopology
}

type seenTopology struct {
	pool     *pool.Shared
	topology *pool.Topology
}

// keyStore is a primary, in the database that a pool uses there.
type keyStore struct {
	pool    *pool.Shared
	shard   string
	address conf.Address
}

func (s keyStore) String() string { return fmt.Sprintf("shard %q of pool %q", s.shard, s.pool.Name) }

// await returns once apart is up to date, or nothing is mirrored any more.
func (s *Separation) await(ctx context.Context) {
	for err := s.refresh(ctx); err != nil && ctx.Err() == nil && !s.feed.source.Removed.Load(); err = s.refresh(ctx) {
		s.feed.problem.report(s.feed.source.Logger, err)
		select {
		case <-ctx.Done():
		case <-time.After(feedRetryDelay):
		}
	}
}

// Confirm waits until the pools' servers are known, and reports whether what is mirrored may be sent to them.
func (s *Separation) Confirm(ctx context.Context) bool {
	s.await(ctx)
	return s.apart || s.feed.source.Settings().Mirror.Commands == conf.MirrorReads
}

// refresh asks the servers again if a move or a failover has changed them. It fails
// if one does not say who it is.
func (s *Separation) refresh(ctx context.Context) error {
	if s.feed.source.Settings().Mirror.Commands == conf.MirrorReads {
		*s = Separation{feed: s.feed}
		s.feed.problem.report(s.feed.source.Logger, nil)
		return nil
	}
	if s.seen != nil && !slices.ContainsFunc(s.seen, func(seen seenTopology) bool { return seen.pool.Latest() != seen.topology }) {
		return nil
	}
	ourPools, theirPools := s.feed.reachedFrom(s.feed.source.Name), s.feed.reachedFrom(s.feed.target)
	ours, theirs := storesOf(ourPools), storesOf(theirPools)
	if !s.apart || !slices.Equal(ours, s.ours) || !slices.Equal(theirs, s.theirs) {
		s.apart, s.seen = false, nil
		infos, err := identify(ctx, slices.Concat(ours, theirs))
		if err != nil {
			return fmt.Errorf("waiting to know that the pools share no server: %w", err)
		}
		overlap := findOverlap(ours, theirs, infos[:len(ours)], infos[len(ours):])
		s.feed.problem.report(s.feed.source.Logger, overlap)
		s.apart, s.ours, s.theirs = overlap == nil, ours, theirs
	}
	s.seen = slices.Concat(ourPools, theirPools)
	return nil
}

// reachedFrom lists a pool, and those that its routes lead to at any remove.
func (f *Feed) reachedFrom(name string) (reached []seenTopology) {
	for names := []string{name}; len(names) > 0; names = names[1:] {
		found, err := f.host.Pool(names[0])
		if err != nil || slices.ContainsFunc(reached, func(seen seenTopology) bool { return seen.pool == found }) {
			continue
		}
		topology := found.Latest()
		reached = append(reached, seenTopology{found, topology})
		for _, route := range topology.Placement.Spec().Routes {
			names = append(names, route.Pool)
		}
	}
	return reached
}

func storesOf(pools []seenTopology) (stores []keyStore) {
	for _, seen := range pools {
		for _, shard := range seen.topology.Shards {
			stores = append(stores, keyStore{seen.pool, shard.Name, shard.Primary})
		}
	}
	return stores
}

type serverIdentity struct {
	runID   string
	isProxy bool
}

func identify(ctx context.Context, stores []keyStore) ([]serverIdentity, error) {
	identities := make([]serverIdentity, len(stores))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxIdentifying)
	for i, store := range stores {
		group.Go(func() error {
			reply, err := store.pool.Visit(ctx, store.address, []string{"INFO"}, nil)
			info := resp.InfoFields(reply.String())
			if identities[i] = (serverIdentity{info["run_id"], info["keyway_epoch"] != ""}); err == nil && info["run_id"] == "" {
				err = errors.New("its INFO has no run_id")
			}
			if err != nil {
				return fmt.Errorf("%v: %w", store, err)
			}
			return nil
		})
	}
	return identities, group.Wait()
}

func findOverlap(ours, theirs []keyStore, ourIdentities, theirIdentities []serverIdentity) error {
	for j, their := range theirs {
		if theirIdentities[j].isProxy {
			return fmt.Errorf("writes are not mirrored: %v is a Keyway proxy, which may lead to the same shards", their)
		}
		for i, our := range ours {
			if ourIdentities[i] == theirIdentities[j] && our.pool.Settings().Database == their.pool.Settings().Database {
				return fmt.Errorf("writes are not mirrored: %v and %v are the same server and database", our, their)
			}
		}
	}
	return nil
}
