package control

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"keyway/conf"
	"keyway/internal/control/agreement"
	"keyway/internal/control/state"
	"keyway/proxy"
)

// Reload serves by another config from now on, or changes nothing and says why. It
// returns the pools that are new. One call may run at a time.
func (p *Plane) Reload(ctx context.Context, config *conf.Config) (added []*Pool, err error) {
	defer func() {
		if err != nil {
			for _, pool := range added {
				pool.discard()
			}
			added = nil
		}
	}()
	if err := config.CheckReload(p.config); err != nil {
		return nil, err
	}
	var next []*Pool
	var options []proxy.Pool
	for _, settings := range config.Pools {
		pool, _ := p.Pool(settings.Name)
		if pool != nil {
			err = pool.checkReload(ctx, settings, config.Pools)
		} else if pool, err = p.openPool(ctx, settings, config.Pools); err == nil {
			added = append(added, pool)
		}
		if err != nil {
			return added, err
		}
		next, options = append(next, pool), append(options, pool.proxyPool(settings))
	}
	removed := slices.DeleteFunc(p.Pools(), func(pool *Pool) bool { return slices.Contains(next, pool) })
	for _, pool := range removed {
		if err := refuseIfBusy(pool.View().Record); err != nil {
			return added, fmt.Errorf("removing pool %q: %w", pool.Name(), err)
		}
	}
	if err := errors.Join(checkRoutes(next), p.embedded.AwaitReady(ctx)); err != nil {
		return added, err
	}

	// The new pools are known first, since their links may at once ask for their records.
	p.pools.Store(new(slices.Concat(p.Pools(), added)))
	if err := p.proxy.Reload(options); err != nil {
		p.pools.Store(new(slices.DeleteFunc(p.Pools(), func(pool *Pool) bool { return slices.Contains(added, pool) })))
		return added, err
	}
	p.pools.Store(&next)
	p.peers.Reload(config)
	for i, pool := range next {
		if slices.Contains(added, pool) {
			pool.run()
		} else if err := pool.revise(ctx, config.Pools[i]); err != nil {
			pool.logger.Error("the new settings are in force, but not the config's changes to the shards", "error", err)
		}
	}
	for _, pool := range removed {
		pool.discard()
	}
	return added, nil
}

func (p *Pool) checkReload(ctx context.Context, settings conf.Pool, all []conf.Pool) error {
	err := settings.CheckReload(p.settings())
	if err == nil && p.stateless == nil {
		err = p.plane.store.Check(p.state, settings)
	}
	if err == nil && p.stateless == nil {
		err = p.labels.describe(settings, all).Verify(ctx, p.View().Record)
	}
	if err != nil {
		return fmt.Errorf("pool %q: %w", p.Name(), err)
	}
	return nil
}

// checkRoutes covers the stored routes, which after a move need not be the config's.
func checkRoutes(pools []*Pool) error {
	for _, pool := range pools {
		for _, route := range pool.served.Load().config.Routing.Routes {
			if route.Pool != "" && !slices.ContainsFunc(pools, func(other *Pool) bool { return other.Name() == route.Pool }) {
				return fmt.Errorf("pool %q routes %q to pool %q, which the config lacks", pool.Name(), route.Prefix, route.Pool)
			}
		}
	}
	return nil
}

// revise brings the pool's control under settings that the proxy has taken on.
func (p *Pool) revise(ctx context.Context, settings conf.Pool) (err error) {
	p.neighbours.add(p.settings().Neighbours...)
	p.written.Store(&settings)
	p.state.Announce(func(self *state.Member) { self.Settings = agreement.Shown(settings) })
	if p.stateless != nil {
		err = p.prepare(ctx)
	} else {
		err = errors.Join(p.plane.store.Amend(ctx, p.state, settings), p.applyView(ctx))
	}
	return errors.Join(err, p.Switches.apply())
}

// discard ends a pool that is not served. Its stored state and its shards' data stay.
func (p *Pool) discard() {
	p.close()
	p.plane.embedded.Release(p.Name())
}

// HandOver readies the stored state for a successor, and returns the data folder's
// lock, which is nil if there is none. This proxy stores nothing more unless it calls resume.
func (p *Plane) HandOver() (lock *os.File, resume func(), err error) {
	if slices.ContainsFunc(p.Pools(), func(pool *Pool) bool { return pool.settings().Embedded }) {
		return nil, nil, errors.New("embedded shards end with their proxy, so this one needs a restart")
	}
	if p.store == nil {
		return nil, func() {}, nil
	}
	lock, resume = p.store.Suspend()
	for _, pool := range p.Pools() {
		if record := pool.View().Record; record.Job != nil && record.Job.Owner == p.id {
			resume()
			return nil, nil, fmt.Errorf("pool %q: %w", pool.Name(), refuseIfBusy(record))
		}
	}
	return lock, resume, nil
}
