// Package pool knows where a pool's keys are: its topology, which shard owns a key, how to
// connect to that shard, and whether the key is held for a move. It knows nothing of clients.
//
// A [Shared] is what all event loops see of a pool. Each [Loop] has its own [Pool] and
// [Shard] values, which only that loop may touch.
package pool

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/shard/liveness"
	"keyway/internal/shard/tuning"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/stats"
	"keyway/router"
)

const (
	// ReservedPrefix starts the names of the keys and channels that the proxy makes up.
	ReservedPrefix = fence.ReservedPrefix
	// DefaultDatabases is assumed of shards that do not say how many they have.
	DefaultDatabases = 16
	// Forever is later than any time of a loop, and stands for a timeout of 0.
	Forever = 100 * 365 * 24 * time.Hour
	// LogInterval spaces out log lines about a fault that persists.
	LogInterval = 5 * time.Second
)

// FixByHashTag ends an error about keys that may not share a command.
const FixByHashTag = "give them the same hash tag, as in {user1}:a and {user1}:b"

// ErrKeysApart refuses a command whose keys may not share it.
const ErrKeysApart = resp.ServerError("CROSSSLOT Keys in request don't hash to the same slot: " + FixByHashTag)

// Process is what all pools of a proxy share.
type Process struct {
	// ID names the proxy's connections on the shards, unless it is empty.
	ID      string
	Started time.Time
	// Refresh, if set, brings a pool up to date with the stored state.
	Refresh func(ctx context.Context, pool string) error
	// Recognize, if set with Refresh, says why a server must not be used as a shard's primary.
	Recognize func(ctx context.Context, pool, shard string, server *resp.Client) error
	// Late, if set, is told on a loop of a replica in sync that keeps writes waiting.
	Late func(pool, shard string, replica conf.Address)
	// Background is the work off the loops, such as dials. It ends with Lifetime.
	Background sync.WaitGroup
	Lifetime   context.Context
	// Hosts knows which servers are busy.
	Hosts liveness.Hosts

	lastLinkID atomic.Int64
}

// Clock is the time that all loops share.
func (p *Process) Clock() time.Duration { return time.Since(p.Started) }

// Loop is one event loop, with its side of every pool.
type Loop struct {
	*eventloop.Loop
	Process *Process
	Pools   []*Pool // by index

	links link.Loop
}

// NewLoop returns a loop without pools.
func NewLoop(process *Process, driver eventloop.Driver) (*Loop, error) {
	loop, err := eventloop.New(driver)
	links := link.Loop{Loop: loop, Background: &process.Background, Lifetime: process.Lifetime, Secret: rand.Text(), Hosts: &process.Hosts}
	return &Loop{Loop: loop, Process: process, links: links}, err
}

// Clock is [Process.Clock] at the start of the loop's round, which a request can be younger than.
func (l *Loop) Clock() time.Duration { return l.Now().Sub(l.Process.Started) }

// Do runs work on the loop and waits for it. It returns false if the loop has stopped.
func (l *Loop) Do(work func()) bool {
	done := make(chan struct{})
	if !l.Post(func() { work(); close(done) }) {
		return false
	}
	<-done
	return true
}

// Add gives the loop its side of a pool.
func (l *Loop) Add(shared *Shared) *Pool {
	p := &Pool{Shared: shared, Loop: l, Config: shared.Settings()}
	l.Pools, shared.Sides = append(l.Pools, p), append(shared.Sides, p)
	p.Use(shared.Latest())
	return p
}

// Shared is the part of a pool that all loops see.
type Shared struct {
	Name    string
	Index   int // among the process's pools
	Process *Process
	Logger  *slog.Logger
	Sides   []*Pool // by loop
	// Removed is set once a reload has removed the pool.
	Removed atomic.Bool
	// Fence is the number up to which shards may be used.
	Fence atomic.Uint64
	// CopyDatabase is where any proxy may have put copies of hot keys, or 0.
	CopyDatabase atomic.Int64
	// CopiesStrayUntil is when, on the process's clock, those have expired that a SWAPDB may have taken to another.
	CopiesStrayUntil atomic.Int64
	// Untidy names the shards that may hold a move's copies or leftovers, or is nil. The list is replaced, never changed.
	Untidy atomic.Pointer[[]string]
	// Claimant is nil for a proxy that takes itself for the pool's only one.
	Claimant  atomic.Pointer[Claimant]
	IsCluster bool
	// Refreshes holds a request to ask a cluster for its layout: the address of the node that knows best, or none.
	Refreshes chan string
	// Tuner gives a server what CONFIG SET has set, before a link uses it.
	Tuner    *tuning.Tuner
	Baseline stats.Baseline

	lostWrites lostWrites
	settings   atomic.Pointer[conf.Pool]
	topology   atomic.Pointer[Topology]
	// neighbours is nil while there are none.
	neighbours atomic.Pointer[[]int]
	ejector    *ejector // nil unless auto_eject_hosts is on
}

// NewShared returns a pool that needs [Shared.Publish] before a loop can have it.
func NewShared(process *Process, config *conf.Pool, placement *router.Placement, logger *slog.Logger) *Shared {
	p := &Shared{Name: config.Name, Process: process, Logger: logger, IsCluster: config.IsCluster(), Refreshes: make(chan string, 1)}
	p.settings.Store(config)
	p.AddNeighbours(config.Neighbours)
	if config.Eject != nil {
		p.ejector = newEjector(*config.Eject, placement)
	}
	return p
}

// Settings returns the latest settings, which a loop may not have yet. They must not be changed.
func (p *Shared) Settings() *conf.Pool { return p.settings.Load() }

// SetSettings replaces them. Each loop takes them on with [Pool.Configure].
func (p *Shared) SetSettings(config *conf.Pool) { p.settings.Store(config) }

// Latest returns the newest topology, which a loop may not have yet.
func (p *Shared) Latest() *Topology { return p.topology.Load() }

// Publish replaces it. Each loop takes it on with [Pool.Use].
func (p *Shared) Publish(next *Topology) { p.topology.Store(next) }

// RequestRefresh has a cluster asked for its layout soon, first at an address unless that is empty.
func (p *Shared) RequestRefresh(address string) {
	select {
	case p.Refreshes <- address:
	default:
	}
}

// Pool is one loop's side of a pool.
type Pool struct {
	*Shared
	Loop      *Loop
	Config    *conf.Pool
	Topology  *Topology
	Placement *router.Placement
	Shards    []*Shard   // in the placement's order
	Stats     stats.Pool // the counters only
	Hold      *Hold      // nil unless one is on

	// lastHeldAt is when the latest hold began.
	lastHeldAt time.Duration
}

// Configure puts settings in force on this loop.
func (p *Pool) Configure(config *conf.Pool) {
	p.Config = config
	for _, s := range p.Shards {
		s.Configure(config)
	}
}

// Start begins what the pool does unasked.
func (p *Pool) Start() {
	if p.Config.ReadFrom != conf.ReadPrimary && p == p.Sides[0] {
		p.watchLag()
	}
	if p.Config.Preconnect {
		for _, s := range p.Shards {
			s.Shared(link.Default).Connect()
		}
	}
}

// Owner returns the shard that holds key, which a route may put in another pool.
func (p *Pool) Owner(key []byte) *Shard {
	if index := p.Placement.Shard(key); index >= 0 {
		return p.Shards[index]
	}
	return p.RoutedTo(key).Owner(key)
}

// Home returns the pool that holds key.
func (p *Pool) Home(key []byte) *Pool {
	for p.Placement.Shard(key) < 0 {
		p = p.RoutedTo(key)
	}
	return p
}

// RoutedTo returns the pool that a route sends key to: the latest of its name. The
// configuration has made sure that it exists and that routes form no cycle.
func (p *Pool) RoutedTo(key []byte) *Pool {
	name := p.Placement.Locate(key).Pool
	for _, other := range slices.Backward(p.Loop.Pools) {
		if other.Name == name {
			return other
		}
	}
	return nil
}

// Together reports whether two keys may share an atomic command.
func (p *Pool) Together(a, b []byte) bool {
	switch {
	case p.Placement.Shard(a) < 0 && p.Placement.Shard(b) < 0:
		target := p.RoutedTo(a)
		return target == p.RoutedTo(b) && target.Together(a, b)
	case p.IsCluster:
		return p.Placement.Locate(a).Partition == p.Placement.Locate(b).Partition
	}
	return p.Placement.Together(a, b)
}

// CommonOwner returns the shard of a command's keys, or nil if they may not share
// a command. One without keys is malformed or runs anywhere.
func (p *Pool) CommonOwner(cmd *call.Call) *Shard {
	keys := cmd.KeyIndexes()
	if len(keys) == 0 {
		return p.AnyShard()
	}
	first := cmd.Args[keys[0]]
	for _, index := range keys[1:] {
		if !p.Together(first, cmd.Args[index]) {
			return nil
		}
	}
	return p.Owner(first)
}

// AnyShard returns a shard to ask about the pool as a whole, one that is not known to be down if there is any.
func (p *Pool) AnyShard() *Shard {
	return p.Shards[max(0, slices.IndexFunc(p.Shards, func(s *Shard) bool { return !s.Down }))]
}

// HasNoStrays reports whether a key can be read on whichever shard has it.
func (p *Pool) HasNoStrays() bool { return p.Placement.Strategy() == router.Random || p.IsCluster }

// LogLimiter keeps a fault that persists to one line per [LogInterval].
type LogLimiter struct{ next time.Duration }

// Allow reports whether a line may be written now.
func (l *LogLimiter) Allow(loop *Loop) bool {
	if loop.Elapsed() < l.next {
		return false
	}
	l.next = loop.Elapsed() + LogInterval
	return true
}
