package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/internal/resp"
)

// maxIdentifying bounds the servers that are asked who they are at one time.
const maxIdentifying = 16

// separation knows whether a pool and its mirror keep their keys in different
// places. If not, a mirrored write would be applied twice.
type separation struct {
	server *Server
	source *poolShared
	feed   *mirrorFeed

	// apart holds for these primaries, which were those of the topologies seen.
	apart        bool
	ours, theirs []keyStore
	seen         []seenTopology
}

func newSeparation(source *pool, feed *mirrorFeed) *separation {
	return &separation{server: source.worker.server, source: source.poolShared, feed: feed}
}

type seenTopology struct {
	pool     *poolShared
	topology *topology
}

// keyStore is a primary, in the database that a pool uses there.
type keyStore struct {
	pool    *poolShared
	shard   string
	address conf.Address
}

func (s keyStore) String() string { return fmt.Sprintf("shard %q of pool %q", s.shard, s.pool.name) }

// await returns once apart is up to date, or nothing is mirrored any more.
func (s *separation) await(ctx context.Context) {
	for err := s.refresh(ctx); err != nil && ctx.Err() == nil && !s.source.removed.Load(); err = s.refresh(ctx) {
		s.feed.problem.report(s.source.logger, err)
		select {
		case <-ctx.Done():
		case <-time.After(feedRetryDelay):
		}
	}
}

// refresh asks the servers again if a move or a failover has changed them. It fails
// if one does not say who it is.
func (s *separation) refresh(ctx context.Context) error {
	if s.source.settings().Mirror.Commands == conf.MirrorReads {
		*s = separation{server: s.server, source: s.source, feed: s.feed}
		s.feed.problem.report(s.source.logger, nil)
		return nil
	}
	if s.seen != nil && !slices.ContainsFunc(s.seen, func(seen seenTopology) bool { return seen.pool.topology.Load() != seen.topology }) {
		return nil
	}
	ourPools, theirPools := s.server.reachedFrom(s.source.name), s.server.reachedFrom(s.feed.target)
	ours, theirs := storesOf(ourPools), storesOf(theirPools)
	if !s.apart || !slices.Equal(ours, s.ours) || !slices.Equal(theirs, s.theirs) {
		s.apart, s.seen = false, nil
		infos, err := identify(ctx, slices.Concat(ours, theirs))
		if err != nil {
			return fmt.Errorf("waiting to know that the pools share no server: %w", err)
		}
		overlap := findOverlap(ours, theirs, infos[:len(ours)], infos[len(ours):])
		s.feed.problem.report(s.source.logger, overlap)
		s.apart, s.ours, s.theirs = overlap == nil, ours, theirs
	}
	s.seen = slices.Concat(ourPools, theirPools)
	return nil
}

// reachedFrom lists a pool, and those that its routes lead to at any remove.
func (s *Server) reachedFrom(name string) (reached []seenTopology) {
	for names := []string{name}; len(names) > 0; names = names[1:] {
		pool, err := s.pool(names[0])
		if err != nil || slices.ContainsFunc(reached, func(seen seenTopology) bool { return seen.pool == pool }) {
			continue
		}
		topology := pool.topology.Load()
		reached = append(reached, seenTopology{pool, topology})
		for _, route := range topology.placement.Spec().Routes {
			names = append(names, route.Pool)
		}
	}
	return reached
}

func storesOf(pools []seenTopology) (stores []keyStore) {
	for _, seen := range pools {
		for _, shard := range seen.topology.shards {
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
		plan := store.pool.dialPlan(store.address, defaultLane)
		plan.check = func(client *resp.Client) error {
			reply, err := client.Do("INFO")
			info := resp.InfoFields(reply.String())
			identities[i] = serverIdentity{info["run_id"], info["keyway_epoch"] != ""}
			if err == nil && info["run_id"] == "" {
				return errors.New("its INFO has no run_id")
			}
			return err
		}
		group.Go(func() error {
			sockets, err := plan.dial(ctx)
			if closeAll(sockets); err != nil {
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
			if ourIdentities[i] == theirIdentities[j] && our.pool.settings().Database == their.pool.settings().Database {
				return fmt.Errorf("writes are not mirrored: %v and %v are the same server and database", our, their)
			}
		}
	}
	return nil
}
