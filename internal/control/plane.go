// Package control changes a pool under traffic. Every proxy runs the same parts:
//
//	agent       applies the pool's record to the proxy: hold, drain, confirm, switch, release
//	supervisor  on the elected proxy, claims a job that has no living owner
//	task        does a job's work; for a move, by the steps of package move
//	warden      watches a primary; takes the shard's helm to replace it, by the rules of package failover
//
// They talk only through the record and the members' confirmations, in package state.
// Safety rests on two numbers, never on a timer: the fence shuts out a proxy that has
// missed a hold, and the term shuts out a controller that has been replaced.
package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/embedded"
	"keyway/internal/sentinel"
	"keyway/internal/version"
	"keyway/proxy"
)

// Plane is one proxy's part in controlling its pools.
type Plane struct {
	config   *conf.Config
	logger   *slog.Logger
	store    *state.Store // Nil under a twemproxy file.
	embedded *embedded.Shards
	proxy    *proxy.Server
	pools    []*Pool
	// id names this run of the proxy. It starts with fleet, as do those of its peers.
	id, fleet string

	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Open reads or seeds every pool's record, and starts the embedded shards. admin is
// where other proxies reach this one's admin server.
func Open(ctx context.Context, config *conf.Config, admin string, logger *slog.Logger) (*Plane, error) {
	p := &Plane{config: config, logger: logger, embedded: embedded.New(config.DataDir, logger)}
	p.lifetime, p.stop = context.WithCancel(context.Background())
	if err := p.open(ctx, admin); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Plane) open(ctx context.Context, admin string) (err error) {
	if !p.config.Twemproxy {
		if p.store, err = state.Open(p.config, p.logger); err != nil {
			return err
		}
		p.id, p.fleet = newIdentity(p.config.Etcd)
	}
	for _, config := range p.config.Pools {
		pool := &Pool{plane: p, logger: p.logger.With("pool", config.Name), syncs: make(chan chan error), sightings: map[string]sighting{}}
		pool.written.Store(&config)
		pool.counters.NewPrimaries = map[state.EventKind]uint64{}
		if config.Failover.BySentinels() {
			pool.sentinels = sentinel.New(config.Failover, pool.logger)
		}
		self := state.Member{ID: p.id, Admin: admin, Version: version.String()}
		if p.store == nil {
			pool.stateless = errNoState
		} else if config.IsCluster() {
			pool.stateless = ErrCluster
		}
		if pool.stateless != nil {
			pool.state, err = state.InMemory(config, self)
		} else {
			pool.state, err = p.store.Join(ctx, config, self)
		}
		if err != nil {
			return err
		}
		p.pools = append(p.pools, pool)
	}
	for _, pool := range p.pools {
		if err := pool.prepare(ctx); err != nil {
			return err
		}
	}
	return p.embedded.AwaitReady(ctx)
}

func newIdentity(etcd conf.Etcd) (id, fleet string) {
	const randomLetters = 10
	id = strings.ToLower(rand.Text()[:randomLetters])
	if len(etcd.Endpoints) == 0 {
		return id, id
	}
	fleet = fmt.Sprintf("%08x-", crc32.ChecksumIEEE([]byte(etcd.Prefix)))
	return fleet + id, fleet
}

// ID names this proxy among the members of its pools.
func (p *Plane) ID() string { return p.id }

// Shared reports whether the state is kept in etcd.
func (p *Plane) Shared() bool { return len(p.config.Etcd.Endpoints) > 0 }

// ProxyOptions describes the proxy to pass to [Plane.Start].
func (p *Plane) ProxyOptions() proxy.Options {
	options := proxy.Options{Loops: p.config.Loops, Logger: p.logger, ID: p.id, Refresh: p.refresh}
	for _, pool := range p.pools {
		served := pool.served.Load()
		options.Pools = append(options.Pools, proxy.Pool{Config: served.config, Placement: served.record.Placement, Fence: startingFence(served.record)})
	}
	return options
}

// startingFence is one short while the record holds keys, since the proxy does not yet.
func startingFence(record state.Record) uint64 {
	if holds(record) {
		return record.Fence - 1
	}
	return record.Fence
}

func (p *Plane) refresh(ctx context.Context, name string) error {
	pool, err := p.Pool(name)
	if err != nil {
		return err
	}
	return pool.Sync(ctx)
}

// Start keeps the proxy in step with the records until [Plane.Close].
func (p *Plane) Start(server *proxy.Server) {
	p.proxy = server
	for _, pool := range p.pools {
		if pool.stateless != nil {
			continue
		}
		p.running.Go(func() { pool.followSwitches(p.lifetime) })
		p.running.Go(func() { (&agent{Pool: pool, proxy: server}).run(p.lifetime) })
		p.running.Go(func() { pool.supervise(p.lifetime) })
		if pool.sentinels != nil {
			p.running.Go(func() { pool.sentinels.Run(p.lifetime) })
		} else if pool.settings().Failover.ByKeyway() {
			p.running.Go(func() { pool.guardShards(p.lifetime) })
		}
		if !p.Shared() && !pool.settings().Embedded {
			p.running.Go(func() { pool.showPresence(p.lifetime) })
		}
	}
}

// Close leaves any job for the next controller, leaves the fleet, and ends the embedded shards.
func (p *Plane) Close() {
	p.stop()
	for _, pool := range p.pools {
		pool.launching.Lock()
		pool.closed = true
		pool.launching.Unlock()
	}
	p.running.Wait()
	p.embedded.Stop()
	if p.store != nil {
		p.store.Close()
	}
}

// Pools are in the config's order.
func (p *Plane) Pools() []*Pool { return slices.Clone(p.pools) }

// Pool finds the pool with a name, which may be left out if there is only one.
func (p *Plane) Pool(name string) (*Pool, error) {
	var names []string
	for _, pool := range p.pools {
		names = append(names, pool.settings().Name)
	}
	switch index := slices.Index(names, name); {
	case index >= 0:
		return p.pools[index], nil
	case name != "":
		return nil, fmt.Errorf("there is no pool %q; the pools are %s", name, strings.Join(names, ", "))
	case len(names) > 1:
		return nil, fmt.Errorf("choose one of the pools with --pool: %s", strings.Join(names, ", "))
	}
	return p.pools[0], nil
}
