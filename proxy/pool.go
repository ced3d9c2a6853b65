package proxy

import (
	"crypto/rand"
	"crypto/sha1"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/cluster"
	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/router"
)

// poolShared is the part of a pool that all loops see.
type poolShared struct {
	name     string
	index    int
	sides    []*pool // by loop
	latest   atomic.Pointer[policy]
	logger   *slog.Logger
	listener atomic.Pointer[eventloop.Listener]
	// stop ends what the pool does unasked, once a reload has removed it.
	stop        func()
	removed     atomic.Bool
	topology    atomic.Pointer[topology]
	changing    sync.Mutex // the topology
	clientCount atomic.Int64
	holding     atomic.Bool
	fence       atomic.Uint64
	ejector     *ejector   // nil unless auto_eject_hosts is on
	cluster     *discovery // nil unless the pool is a Redis Cluster

	// What makes the pool one server to its clients.
	runID     string
	databases atomic.Int64 // 0 until a shard has said
	audience  audience
	scripts   scriptCache
	slowLog   slowLog
	monitors  monitors

	heat   *heat
	leases leases
	trafficShared
}

func (s *Server) openPool(options Pool) (*poolShared, error) {
	config := options.Config
	shared := &poolShared{name: config.Name, logger: s.logger.With("pool", config.Name), heat: newHeat(config.HotKeys)}
	first, err := newPolicy(config, nil)
	if err != nil {
		return nil, fmt.Errorf("pool %q: %w", config.Name, err)
	}
	shared.latest.Store(first)
	topology, err := shared.firstTopology(s.lifetime, options.Placement)
	if err != nil {
		return nil, fmt.Errorf("pool %q: %w", config.Name, err)
	}
	shared.runID = fmt.Sprintf("%x", sha1.Sum([]byte(rand.Text())))
	shared.slowLog.SetDefaults()
	shared.topology.Store(topology)
	shared.fence.Store(options.Fence)
	if config.Eject != nil {
		shared.ejector = newEjector(*config.Eject, options.Placement)
	}
	listener, err := s.listen(shared, config)
	shared.listener.Store(listener)
	return shared, err
}

// pool is one loop's side of a pool.
type pool struct {
	*poolShared
	*policy
	worker *worker

	served    *topology
	placement *router.Placement
	shards    []*shard          // in the placement's order
	clients   map[int64]*client // by id
	hold      *poolHold         // nil unless a hold is on
	// lastHeldAt is when the latest hold began.
	lastHeldAt time.Duration
	hub        *hub
	trackers   int                       // clients with CLIENT TRACKING on
	modules    map[string]*moduleCommand // by name
	// slotParts is shard.part for each slot of a cluster. It is made on first use.
	slotParts *[cluster.SlotCount]int32

	sampler     hotkey.Sampler
	bigBytes    int
	cachedBytes int

	stats    PoolStats // the counters only
	commands []Traffic // by command ID

	// unfinished holds the blocking commands that go with their clients to another process.
	unfinished map[*client][]byte

	acceptLog logLimiter
	trafficState
	mirrorState
}

func newPool(w *worker, shared *poolShared) *pool {
	p := &pool{
		poolShared: shared, policy: shared.latest.Load(), worker: w,
		clients:  map[int64]*client{},
		modules:  map[string]*moduleCommand{},
		commands: make([]Traffic, command.Count()),
	}
	p.sampler, p.bigBytes = hotkey.NewSampler(mathrand.NewPCG(mathrand.Uint64(), 0)), shared.heat.settings.BigBytes
	p.hub = newHub(p)
	p.use(shared.topology.Load())
	return p
}

func (p *pool) start() {
	if p.config.ReadFrom != conf.ReadPrimary && p == p.sides[0] {
		p.watchLag()
	}
	if p.config.Preconnect {
		for _, s := range p.shards {
			s.sharedLink(defaultLane).connect()
		}
	}
}

// ending reports whether the proxy is stopping, or a reload has removed the pool.
func (p *pool) ending() bool { return p.worker.draining || p.removed.Load() }

func (p *pool) drain() {
	resumeAll(p.delayed)
	for _, c := range p.clients {
		c.finishUp(interruptedByStop)
	}
}

func (p *pool) close() {
	for _, c := range p.clients {
		c.conn.Close()
	}
	for _, s := range p.shards {
		s.retire()
	}
}

// owner returns the shard that holds key, which a route may put in another pool.
func (p *pool) owner(key []byte) *shard {
	if index := p.placement.Shard(key); index >= 0 {
		return p.shards[index]
	}
	return p.routedPool(key).owner(key)
}

// home returns the pool that holds key.
func (p *pool) home(key []byte) *pool {
	for p.placement.Shard(key) < 0 {
		p = p.routedPool(key)
	}
	return p
}

// routedPool returns the pool that a route sends key to. The configuration has
// made sure that it exists and that routes form no cycle.
func (p *pool) routedPool(key []byte) *pool {
	return p.worker.pool(p.placement.Locate(key).Pool)
}

// together reports whether two keys may share an atomic command.
func (p *pool) together(a, b []byte) bool {
	switch {
	case p.placement.Shard(a) < 0 && p.placement.Shard(b) < 0:
		target := p.routedPool(a)
		return target == p.routedPool(b) && target.together(a, b)
	case p.cluster != nil:
		return p.placement.Locate(a).Partition == p.placement.Locate(b).Partition
	}
	return p.placement.Together(a, b)
}

// anyShard returns a shard to ask about the pool as a whole, one that is not
// known to be down if there is any.
func (p *pool) anyShard() *shard {
	return p.shards[max(0, slices.IndexFunc(p.shards, func(s *shard) bool { return !s.down }))]
}

// logLimiter keeps a fault that persists to one line per logInterval.
type logLimiter struct{ next time.Duration }

func (l *logLimiter) allow(loop *eventloop.Loop) bool {
	if loop.Elapsed() < l.next {
		return false
	}
	l.next = loop.Elapsed() + logInterval
	return true
}
