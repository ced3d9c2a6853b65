package control

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"keyway/conf"
	"keyway/internal/control/balancer"
	"keyway/internal/control/claimant"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
	"keyway/internal/shard/sentinel"
	"keyway/router"
)

// Pool is the control of one pool. It is safe for concurrent use.
type Pool struct {
	plane   *Plane
	written atomic.Pointer[conf.Pool] // Its shards may be out of date.
	logger  *slog.Logger
	state   *state.Pool
	// stateless says why the pool can have no job, if it keeps no record.
	stateless error
	sentinels *sentinel.Follower // Nil unless they manage the shards.

	lifetime context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup
	ran      bool

	Switches   Switches
	supervisor supervisor
	labels     labels
	tuner      *tuner
	neighbours neighbours
	roles      *roles.Driver
	balancer   *balancer.Balancer
	claimant   *claimant.Claimant // Nil if it is stateless.

	served atomic.Pointer[layout]
	// syncs asks the agent to answer once it has applied the newest view.
	syncs chan chan error

	// trying is held while a dry run has an embedded shard of its own, whose folder a move would use too.
	trying sync.Mutex

	counting sync.Mutex
	counters Counters

	silences silences
}

// layout is a record with its shards' addresses worked out. It is immutable.
type layout struct {
	record state.Record
	// written are the settings that it was worked out under.
	written *conf.Pool
	// config has the placement's shards and routing.
	config conf.Pool
	// shards also has those outside the placement.
	shards map[string]conf.Shard
	// replaced is closed once another is served.
	replaced chan struct{}
}

// newLayout starts and stops embedded shards to suit a record.
func (p *Pool) newLayout(ctx context.Context, record state.Record) (*layout, error) {
	names := record.Shards()
	sockets, err := p.plane.embedded.Keep(p.settings(), slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		return !p.settings().Embedded || record.Addresses[name] != ""
	}))
	if err != nil {
		return nil, err
	}
	written := p.written.Load()
	l := &layout{record: record, written: written, config: *written, shards: make(map[string]conf.Shard, len(names)), replaced: make(chan struct{})}
	if p.sentinels != nil {
		if l.shards, err = p.sentinels.Find(ctx, names); err != nil {
			return nil, fmt.Errorf("pool %q: %w", p.Name(), err)
		}
		names = nil
	}
	for _, name := range names {
		shard, err := record.Shard(name)
		if err != nil {
			return nil, err
		}
		if socket, embedded := sockets[name]; embedded {
			shard.Primary = socket
		}
		if written.Ack().Mode == conf.AckInSync {
			shard.InSync = record.Groups[name].Awaited()
		}
		l.shards[name] = shard
	}
	for _, shard := range p.settings().Shards {
		if p.settings().Failover.Off && l.shards[shard.Name].Primary == shard.Primary { // Only the config knows its replicas.
			l.shards[shard.Name] = shard
		}
	}
	l.config.Routing, l.config.Shards = record.Placement.Spec(), nil
	for _, name := range record.Placement.Shards() {
		l.config.Shards = append(l.config.Shards, l.shards[name])
	}
	return l, nil
}

func (p *Pool) prepare(ctx context.Context) error {
	if p.settings().IsCluster() {
		p.served.Store(&layout{config: p.settings()})
		return nil
	}
	first, err := p.newLayout(ctx, p.View().Record)
	p.served.Store(first)
	return err
}

func (p *Pool) run() {
	p.running.Go(func() { p.tuner.run(p.lifetime) })
	if p.ran = true; p.stateless != nil {
		return
	}
	membership, _ := p.plane.proxy.Membership(p.Name()) // The proxy serves the pool by now.
	p.running.Go(p.claimant.Attach(p.lifetime, membership))
	parts := []func(context.Context){p.Switches.follow, (&agent{Pool: p, proxy: p.plane.proxy}).run, p.supervisor.run, p.labels.maintain, p.balancer.Run}
	if p.plane.Shared() {
		parts = append(parts, p.Switches.storeLimitsLate)
	}
	if p.sentinels != nil {
		parts = append(parts, p.sentinels.Run)
	} else if p.settings().Failover.ByKeyway() {
		parts = append(parts, p.roles.Monitor, p.roles.DropLate)
	}
	for _, part := range parts {
		p.running.Go(func() { part(p.lifetime) })
	}
}

func (p *Pool) close() {
	p.stop()
	p.supervisor.launching.Lock()
	p.supervisor.closed = true
	p.supervisor.launching.Unlock()
	p.running.Wait()
	p.labels.links.Close()
	p.tuner.links.Close()
	if p.state.Leave(); !p.ran {
		p.state.Retract()
	}
}

func (p *Pool) settings() conf.Pool { return *p.written.Load() }

// Lifetime ends when the pool is no longer served.
func (p *Pool) Lifetime() context.Context { return p.lifetime }

// Name is the pool's.
func (p *Pool) Name() string { return p.written.Load().Name }

// Config returns the pool's settings, with the shards and routing that are being served.
func (p *Pool) Config() conf.Pool {
	config, _ := p.Served()
	return config
}

// Placement returns the placement that is being served.
func (p *Pool) Placement() *router.Placement {
	_, record := p.Served()
	return record.Placement
}

// Served returns [Pool.Config] and the record that it follows from.
func (p *Pool) Served() (conf.Pool, state.Record) {
	served := p.served.Load()
	config, record := p.withNeighbours(served.config), served.record
	// Only the proxy knows a cluster's, and may change them between two questions.
	for server := p.plane.proxy; config.IsCluster() && record.Placement != server.Placement(p.Name()); {
		record.Placement = server.Placement(p.Name())
		config.Routing, config.Shards = record.Placement.Spec(), server.Shards(p.Name())
	}
	return config, record
}

// View returns the pool's state as last seen.
func (p *Pool) View() state.View {
	view, _ := p.state.View()
	return view
}

// Members lists the proxies that serve the pool, the elected one first.
func (p *Pool) Members() []state.Member { return p.View().Members }

// IsPeer is [state.Pool.IsPeer].
func (p *Pool) IsPeer(key string) bool { return p.state.IsPeer(key) }

// Leads reports whether this proxy is the elected one, as far as it can tell.
func (p *Pool) Leads() bool { return p.leadsIn(p.View()) }

func (p *Pool) leadsIn(view state.View) bool {
	return view.Outage == nil && len(view.Members) > 0 && view.Members[0].ID == p.plane.id
}

// Sync returns once this proxy has applied the newest stored record.
func (p *Pool) Sync(ctx context.Context) error {
	if p.stateless != nil {
		return nil
	}
	if _, err := p.state.Read(ctx); err != nil {
		return err
	}
	return p.applyView(ctx)
}

// applyView returns once this proxy has applied the newest record that it has seen.
func (p *Pool) applyView(ctx context.Context) error {
	answer := make(chan error, 1)
	select {
	case p.syncs <- answer:
		return <-answer
	case <-ctx.Done():
		return ctx.Err()
	case <-p.lifetime.Done():
		return errStopping
	}
}
