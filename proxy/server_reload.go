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
)

// revision is a change to one pool that has been prepared, and can no longer fail.
type revision struct {
	*poolShared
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
		return errStopping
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
			s.install(r.poolShared)
		}
	}
	var err error
	for _, r := range revisions {
		r.latest.Store(r.next)
		s.onEveryLoop(r.index, func(p *pool) { p.obey(r.next) })
		if r.added {
			s.launch(r.poolShared)
		}
		if r.listener != nil {
			s.workers[0].run(func() { err = errors.Join(err, r.sides[0].listenOn(r.listener)) })
		}
	}
	for _, shared := range s.servedPools() {
		if !slices.ContainsFunc(revisions, func(r revision) bool { return r.poolShared == shared }) {
			s.remove(shared)
		}
	}
	return err
}

func (s *Server) prepare(options Pool) (r revision, err error) {
	config := options.Config
	for _, other := range s.servedPools() {
		if other.name != config.Name && other.settings().Listen == config.Listen && !strings.HasSuffix(config.Listen.Addr, ":0") {
			return r, fmt.Errorf("pool %q: %s is still that of pool %q; free it in one reload and take it in the next, or use `keyway upgrade`", config.Name, config.Listen, other.name)
		}
	}
	if r.poolShared, _ = s.pool(config.Name); r.poolShared == nil {
		if r.poolShared, err = s.openPool(options); err != nil {
			return r, err
		}
		return revision{r.poolShared, r.latest.Load(), r.poolShared.listener.Load(), true}, nil
	}
	previous := r.latest.Load()
	if err = config.CheckReload(previous.config); err == nil {
		r.next, err = newPolicy(config, previous)
	}
	if err != nil {
		return r, fmt.Errorf("pool %q: %w", config.Name, err)
	}
	if config.Listen != previous.config.Listen {
		r.listener, err = s.listen(r.poolShared, config)
	}
	return r, err
}

// install gives a new pool its side on every loop.
func (s *Server) install(shared *poolShared) {
	s.heatMutex.Lock()
	defer s.heatMutex.Unlock()
	shared.index = len(s.allPools())
	for _, w := range s.workers {
		w.run(func() { w.addPool(shared) })
	}
	s.publish(shared)
}

func (s *Server) publish(shared *poolShared) {
	s.pools.Store(new(append(slices.Clone(s.allPools()), shared)))
}

// launch starts what a pool does unasked.
func (s *Server) launch(shared *poolShared) {
	ctx, cancel := context.WithCancel(s.lifetime)
	shared.stop = cancel
	for _, side := range shared.sides {
		side.worker.loop.Post(side.start)
	}
	if shared.cluster != nil {
		s.background.Go(func() { s.followCluster(ctx, shared) })
	}
}

// remove leaves the pool in its place, which hot keys and other loops know it by.
func (s *Server) remove(shared *poolShared) {
	shared.removed.Store(true)
	shared.stop()
	s.workers[0].run(shared.listener.Load().Close)
	s.onEveryLoop(shared.index, (*pool).drain)
	for deadline := time.Now().Add(drainTimeout); shared.clientCount.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(drainPollInterval)
	}
	s.updateHeat()
	bare := *shared.latest.Load() // Without what holds memory or runs by itself.
	bare.config.Traffic, bare.trafficPolicy, bare.mirrorPolicy = conf.Traffic{}, trafficPolicy{}, mirrorPolicy{}
	shared.latest.Store(&bare)
	s.onEveryLoop(shared.index, func(p *pool) {
		p.close()
		p.obey(&bare)
	})
}
