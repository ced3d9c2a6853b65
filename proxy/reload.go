package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/rediscluster"
)

// revision is a change to one pool that has been prepared, and can no longer fail.
type revision struct {
	*frontendShared
	next     *policy
	listener *eventloop.Listener // nil unless it is new
	added    bool
}

// Reload serves these pools from now on, or changes nothing and says why. A pool that is
// being served keeps its clients, placement and shards, and takes only its new settings.
// The clients of a pool that is left out are closed once they have their replies.
// Like [Server.Stats], it waits for the loops.
func (s *Server) Reload(pools []Pool) error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	if s.stopping {
		return link.ErrStopping
	}
	var revisions []revision
	for _, options := range pools {
		r, err := s.prepare(options)
		if err != nil {
			for _, abandoned := range revisions {
				if abandoned.listener != nil {
					abandoned.listener.Close()
				}
			}
			return err
		}
		revisions = append(revisions, r)
	}

	for _, r := range revisions { // Every pool is on every loop before a route or a mirror can lead to it.
		if r.added {
			s.install(r.frontendShared)
		}
		r.addNeighbours(r.next.config.Neighbours) // Before any of them is served.
	}
	var err error
	for _, r := range revisions {
		r.setPolicy(r.next)
		r.onEveryLoop(func(f *frontend) { f.obey(r.next) })
		if r.added {
			s.launch(r.frontendShared)
		}
		if r.listener != nil {
			s.workers[0].loop.Do(func() { err = errors.Join(err, r.sides[0].listenOn(r.listener)) })
		}
	}
	for _, shared := range s.served() {
		if !slices.ContainsFunc(revisions, func(r revision) bool { return r.frontendShared == shared }) {
			s.remove(shared)
		}
	}
	return err
}

func (s *Server) prepare(options Pool) (r revision, err error) {
	config := options.Config
	for _, other := range s.served() {
		if other.Name != config.Name && other.Settings().Listen == config.Listen && !strings.HasSuffix(config.Listen.Addr, ":0") {
			return r, fmt.Errorf("pool %q: %s is still that of pool %q; free it in one reload and take it in the next, or use `keyway upgrade`", config.Name, config.Listen, other.Name)
		}
	}
	if r.frontendShared, _ = s.frontend(config.Name); r.frontendShared == nil {
		if r.frontendShared, err = s.openFrontend(options); err != nil {
			return r, err
		}
		return revision{r.frontendShared, r.latest.Load(), r.frontendShared.listener.Load(), true}, nil
	}
	previous := r.latest.Load()
	if err = config.CheckReload(previous.config); err == nil {
		r.next, err = newPolicy(config, previous)
	}
	if err != nil {
		return r, fmt.Errorf("pool %q: %w", config.Name, err)
	}
	if config.Listen != previous.config.Listen {
		r.listener, err = s.listen(r.frontendShared, config)
	}
	return r, err
}

// install gives a new pool its side on every loop.
func (s *Server) install(shared *frontendShared) {
	shared.Index = len(s.allFrontends())
	for _, w := range s.workers {
		w.loop.Do(func() { w.addFrontend(shared) })
	}
	s.publish(shared)
}

func (s *Server) publish(shared *frontendShared) {
	s.frontends.Store(new(append(slices.Clone(s.allFrontends()), shared)))
}

// launch starts what a pool does unasked.
func (s *Server) launch(shared *frontendShared) {
	ctx, cancel := context.WithCancel(s.process.Lifetime)
	shared.stop = cancel
	for _, side := range shared.sides {
		side.worker.loop.Post(side.pool.Start)
	}
	if shared.IsCluster {
		s.process.Background.Go(func() { rediscluster.Follow(ctx, shared.Shared, func(next *pool.Topology) { shared.serveBy(next) }) })
	}
}

// remove leaves the pool in its place, which hot keys and other loops know it by.
func (s *Server) remove(shared *frontendShared) {
	shared.Removed.Store(true)
	shared.stop()
	s.workers[0].loop.Do(shared.listener.Load().Close)
	shared.onEveryLoop((*frontend).drain)
	for deadline := time.Now().Add(drainTimeout); (shared.clientCount.Load() > 0 || !shared.endTransactions()) && time.Now().Before(deadline); {
		time.Sleep(drainPollInterval)
	}
	s.hot.Update()
	bare := *shared.latest.Load() // Without what holds memory or runs by itself.
	bare.config.Traffic, bare.trafficPolicy, bare.nextFeed = conf.Traffic{}, trafficPolicy{}, nil
	shared.setPolicy(&bare)
	shared.peers.Stop()
	shared.onEveryLoop(func(f *frontend) {
		f.close()
		f.obey(&bare)
	})
	shared.peers.Leave()
}
