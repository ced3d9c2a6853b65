// Package control changes a pool under traffic. Every proxy runs the same parts:
//
//	agent       applies the pool's record to the proxy: hold, drain, confirm, switch, release
//	supervisor  on the elected proxy, claims a job that has no living owner
//	task        does a job's work; for a move, by the steps of package move
//	claimant    in package claimant: keeps the proxy among those that make claims, and recovers the dead
//	balancer    in package balancer: on the elected proxy, plans moves by the rules of package balance
//	monitor     in package roles: watches a primary, and replaces it by the rules of package failover
//
// They talk only through the record and the members' confirmations, in package state.
// Safety rests on two numbers, never on a timer: the fence shuts out a proxy that has
// missed a hold, and the term shuts out a controller that has been replaced.
//
// A move is asked for in move_propose.go and driven by move.go, through the other move_ files and
// cutover.go. Every other operation has a file of its name, and jobs.go starts and ends them all.
package control

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"keyway/conf"
	"keyway/internal/base/version"
	"keyway/internal/control/access"
	"keyway/internal/control/agreement"
	"keyway/internal/control/rescue"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
	"keyway/internal/process/embedded"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/sentinel"
	"keyway/proxy"
)

// Plane is one proxy's part in controlling its pools.
type Plane struct {
	config   *conf.Config // As at the start.
	logger   *slog.Logger
	store    *state.Store // Nil under a twemproxy file.
	embedded *embedded.Shards
	proxy    *proxy.Server
	pools    atomic.Pointer[[]*Pool]
	// id names this run of the proxy. It starts with fleet, as do those of its peers.
	id, fleet string
	admin     string
	peers     *access.Peers
	// claimants counts the names that this proxy has had in its pools' claims.
	claimants atomic.Uint64
}

// Open reads or seeds every pool's record, and starts the embedded shards. admin is
// where other proxies reach this one's admin server. lock is nil, or a predecessor's
// from [Plane.HandOver].
func Open(ctx context.Context, config *conf.Config, admin string, lock *os.File, logger *slog.Logger) (*Plane, error) {
	p := newPlane(config, admin, logger)
	if err := p.open(ctx, lock); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func newPlane(config *conf.Config, admin string, logger *slog.Logger) *Plane {
	p := &Plane{config: config, logger: logger, embedded: embedded.New(config.DataDir, config.IODriver, logger), admin: admin, peers: access.NewPeers(config)}
	p.pools.Store(new([]*Pool))
	return p
}

func (p *Plane) openStore(lock *os.File) (err error) {
	if !p.config.Twemproxy {
		p.id, p.fleet = newProxyID(p.config.Etcd)
		p.store, err = state.Open(p.config, lock, p.logger)
	}
	return err
}

func (p *Plane) open(ctx context.Context, lock *os.File) error {
	if err := p.openStore(lock); err != nil {
		return err
	}
	if p.store != nil && p.Shared() {
		if err := p.peers.KeepKey(p.config.DataDir); err != nil {
			p.logger.Warn("cannot store this proxy's key, so the others will not know it after a restart while etcd is away", "error", err)
		}
	}
	if err := p.refuseUnclearNames(ctx, p.config.Pools); err != nil {
		return err
	}
	for _, config := range p.config.Pools {
		pool, err := p.openPool(ctx, config, p.config.Pools)
		if err != nil {
			return err
		}
		p.pools.Store(new(append(p.Pools(), pool)))
	}
	return errors.Join(checkRoutes(p.Pools()), p.embedded.AwaitReady(ctx))
}

func (p *Plane) newPool(config conf.Pool) *Pool {
	pool := &Pool{plane: p, logger: p.logger.With("pool", config.Name), syncs: make(chan chan error)}
	pool.written.Store(&config)
	pool.counters.NewPrimaries = map[state.EventKind]uint64{}
	if config.Failover.BySentinels() {
		pool.sentinels = sentinel.New(pool.settings, pool.logger)
	}
	if p.store == nil {
		pool.stateless = errNoState
	} else if config.IsCluster() {
		pool.stateless = ErrCluster
	}
	pool.Switches.pool, pool.supervisor.pool, pool.labels.pool = pool, pool, pool
	pool.tuner = newTuner(pool)
	pool.labels.links.Dial, pool.labels.checked = pool.labels.dial, make(chan struct{})
	return pool
}

// openPool is given all the config's pools too, since they may share servers.
func (p *Plane) openPool(ctx context.Context, config conf.Pool, all []conf.Pool) (pool *Pool, err error) {
	pool = p.newPool(config)
	self := state.Member{ID: p.id, Admin: p.admin, AdminTLS: p.config.AdminTLS != nil, Key: p.peers.Key(), Version: version.String()}
	self.Settings = agreement.Shown(config)
	if pool.stateless != nil {
		pool.state, err = state.InMemory(config, self)
	} else if err = pool.settle(ctx, all); err != nil {
		err = fmt.Errorf("pool %q: %w", config.Name, err)
	} else {
		pool.state, err = p.store.Join(ctx, config, self)
	}
	if err != nil {
		pool.labels.links.Close()
		p.embedded.Release(config.Name)
		return nil, err
	}
	pool.labels.open()
	pool.tuner.apply()
	pool.roles = roles.New(roles.Pool{
		Settings: pool.settings, State: pool.state, Logger: pool.logger, ProxyID: p.id, Fleet: p.fleet, RefuseIfBehind: pool.labels.labeler.RefuseIfBehind,
		Rescued: rescue.FolderOf(p.config.DataDir, pool.Name()),
		Shared:  p.Shared(), CountPromotion: func(kind state.EventKind) { pool.count(func(c *Counters) { c.NewPrimaries[kind]++ }) },
	})
	pool.balancer = pool.newBalancer()
	pool.lifetime, pool.stop = context.WithCancel(context.Background())
	if err := pool.prepare(ctx); err != nil {
		pool.close()
		return nil, err
	}
	if pool.stateless == nil {
		pool.claimant = pool.newClaimant()
	}
	return pool, nil
}

func newProxyID(etcd conf.Etcd) (id, fleet string) {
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

// Peers reaches the admin servers of the other members.
func (p *Plane) Peers() *access.Peers { return p.peers }

// Shared reports whether the state is kept in etcd.
func (p *Plane) Shared() bool { return len(p.config.Etcd.Endpoints) > 0 }

// ProxyOptions describes the proxy to pass to [Plane.Start].
func (p *Plane) ProxyOptions() proxy.Options {
	options := proxy.Options{Loops: p.config.Loops, NoPacing: !p.config.Pacing, Logger: p.logger, ID: p.id, Refresh: p.refresh, Recognize: p.recognize, Late: p.noteLate}
	options.MaxClientBytes, options.IODriver = int64(p.config.MaxClientBytes), p.config.IODriver
	for _, pool := range p.Pools() {
		options.Pools = append(options.Pools, pool.proxyPool(pool.settings()))
	}
	return options
}

// proxyPool is the pool under some settings, with the shards and routing being served.
func (p *Pool) proxyPool(settings conf.Pool) proxy.Pool {
	served := p.served.Load()
	settings.Shards, settings.Routing = served.config.Shards, served.config.Routing
	options := proxy.Pool{Config: p.withNeighbours(settings), Placement: served.record.Placement, Fence: startingFence(served.record), Limits: p.Switches.limits()}
	if options.Tuner = p.tuner.Tuner; p.claimant != nil {
		options.Claimant = p.claimant.FirstName()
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
	if err := pool.Sync(ctx); err != nil || pool.claimant == nil {
		return err
	}
	return pool.claimant.CatchUp(ctx)
}

func (p *Plane) recognize(ctx context.Context, name, shard string, server *resp.Client) error {
	pool, err := p.Pool(name)
	if err != nil {
		return err
	}
	if err := pool.labels.recognize(ctx, shard, server); err != nil {
		return err
	}
	if pool.claimant != nil {
		if err := pool.claimant.Guard(ctx, pool.primaryOf(shard), server); err != nil {
			return err
		}
	}
	return pool.catchUpWithJoins(ctx, shard, server)
}

func (p *Plane) noteLate(name, shard string, replica conf.Address) {
	if pool, err := p.Pool(name); err == nil {
		pool.roles.NoteLate(state.Server{Name: shard, Address: replica.Addr})
	}
}

// Start keeps the proxy in step with the records until [Plane.Close].
func (p *Plane) Start(server *proxy.Server) {
	p.proxy = server
	for _, pool := range p.Pools() {
		pool.run()
	}
}

// Close leaves any job for the next controller, leaves the fleet, and ends the embedded shards.
func (p *Plane) Close() {
	var closing sync.WaitGroup
	for _, pool := range p.Pools() {
		closing.Go(pool.close)
	}
	closing.Wait()
	p.embedded.Stop()
	if p.store != nil {
		p.store.Close()
	}
}

// Pools are in the config's order.
func (p *Plane) Pools() []*Pool { return slices.Clone(*p.pools.Load()) }

// Pool finds the pool with a name, which may be left out if there is only one.
func (p *Plane) Pool(name string) (*Pool, error) {
	var names []string
	pools := p.Pools()
	for _, pool := range pools {
		if names = append(names, pool.Name()); pool.Name() == name || name == "" && len(pools) == 1 {
			return pool, nil
		}
	}
	if name != "" {
		return nil, fmt.Errorf("there is no pool %q; the pools are %s", name, strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("choose one of the pools with --pool: %s", strings.Join(names, ", "))
}
