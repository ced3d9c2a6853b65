package proxy

import (
	"cmp"
	"crypto/rand"
	"crypto/sha1"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/redis/cluster"
	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
	"keyway/internal/shape"
	"keyway/internal/shard/tuning"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/hot"
	"keyway/proxy/internal/introspect"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/mirror"
	"keyway/proxy/internal/pause"
	"keyway/proxy/internal/peers"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/rediscluster"
	"keyway/proxy/internal/scripts"
	"keyway/proxy/internal/slowlog"
	"keyway/proxy/internal/stampede"
	"keyway/proxy/internal/stats"
	"keyway/proxy/internal/task"
)

// frontendShared is the part of a pool's frontend that all loops see.
type frontendShared struct {
	*pool.Shared
	sides    []*frontend // by loop
	latest   atomic.Pointer[policy]
	listener atomic.Pointer[eventloop.Listener]
	// stop ends what the pool does unasked, once a reload has removed it.
	stop        func()
	changing    sync.Mutex // the topology
	holding     atomic.Bool
	clientCount atomic.Int64
	addresses   addressCounts
	// imposedLimits are those of [Server.SetLimits], which holds imposing.
	imposedLimits atomic.Pointer[shape.Limits]
	imposing      sync.Mutex

	// What makes the pool one server to its clients.
	runID     string
	databases atomic.Int64 // 0 until a shard has said
	audience  pubsub.Audience
	scripts   scripts.Cache
	slowLog   slowlog.Log
	monitors  introspect.Monitors
	heat      *hot.Heat
	claims    *gate.Hub
	peers     *peers.Mesh
	leases    stampede.Leases
	pause     pause.State
}

func (s *Server) openFrontend(options Pool) (*frontendShared, error) {
	shared, err := s.newFrontendShared(options)
	if err != nil {
		return nil, fmt.Errorf("pool %q: %w", options.Config.Name, err)
	}
	listener, err := s.listen(shared, options.Config)
	shared.listener.Store(listener)
	return shared, err
}

func (s *Server) newFrontendShared(options Pool) (*frontendShared, error) {
	first, err := newPolicy(options.Config, nil)
	if err != nil {
		return nil, err
	}
	shared := &frontendShared{runID: fmt.Sprintf("%x", sha1.Sum([]byte(rand.Text())))}
	shared.Shared = pool.NewShared(&s.process, &first.config, options.Placement, s.logger.With("pool", first.config.Name))
	shared.claims = gate.NewHub(cmp.Or(options.Claimant, s.process.ID), s.loops, nil)
	if shared.peers = peers.New(shared.claims, &shared.audience); options.Claimant != "" {
		shared.Claimant.Store(pool.NewClaimant(options.Claimant))
	}
	shared.setPolicy(first)
	shared.slowLog.SetDefaults()
	shared.Tuner = cmp.Or(options.Tuner, tuning.New(shared.Logger, nil))
	shared.Tuner.Follow(shared.slowLog.Configure)
	shared.Fence.Store(options.Fence)
	limits, err := shape.NewLimits(options.Limits, nil, time.Now())
	if err != nil {
		return nil, err
	}
	shared.imposedLimits.Store(limits)
	if shared.heat, err = s.hot.NewHeat(shared.Shared, shared.claims); err != nil {
		return nil, err
	}
	var topology *pool.Topology
	if shared.IsCluster {
		shared.databases.Store(1)
		topology, err = rediscluster.Discover(s.process.Lifetime, shared.Shared)
	} else {
		topology, err = pool.NewTopology(options.Placement, first.config.Shards)
	}
	shared.Publish(topology)
	return shared, err
}

func (f *frontendShared) setPolicy(next *policy) {
	f.latest.Store(next)
	f.SetSettings(&next.config)
}

// frontend is one loop's clients of a pool, and what its features keep for them.
type frontend struct {
	*frontendShared
	*policy
	worker *worker
	pool   *pool.Pool

	clients     map[int64]*client // by id
	commands    []stats.Traffic   // by command ID
	errors      info.Errors
	rates       rates
	hot         *hot.Pool
	hub         *pubsub.Hub
	gate        *gate.Gate
	coordinator *commit.Coordinator
	modules     modules
	// slotParts is Shard.Part for each slot of a cluster. It is made on first use.
	slotParts *[cluster.SlotCount]int32
	// unfinished holds the blocking commands that go with their clients to another process.
	unfinished map[*client][]byte
	acceptLog  pool.LogLimiter

	// holdTimer makes a hold overdue, and heldTasks were under way when it began.
	holdTimer *eventloop.Timer
	heldTasks []*task.Task

	// limits are those in force, until limitsTimer ends the first of them.
	limits      *shape.Limits
	limitsTimer *eventloop.Timer
	// delayed holds the clients that wait for their turn under a limit.
	delayed   link.Waiters
	idleTimer *eventloop.Timer

	// paused holds the clients that wait for the end of CLIENT PAUSE.
	paused     link.Waiters
	pauseTimer *eventloop.Timer

	feed   *mirror.Feed // nil without a mirror
	copier mirror.Copier
}

func newFrontend(w *worker, shared *frontendShared) *frontend {
	f := &frontend{
		frontendShared: shared, policy: shared.latest.Load(), worker: w, pool: w.loop.Add(shared.Shared),
		clients: map[int64]*client{}, commands: make([]stats.Traffic, command.Count()),
		modules: modules{}, unfinished: map[*client][]byte{}, delayed: link.Waiters{},
	}
	f.hot, f.hub = w.hot.Add(f.pool, shared.heat), pubsub.NewHub(f.pool, &shared.audience, w.messages, w.server.loops)
	if f.gate = w.gates.Add(f.pool, shared.claims); shared.Claimant.Load() != nil {
		f.gate.Close()
	}
	f.coordinator = commit.New(f.pool, f.gate, w.server.memory, &shared.scripts, (*coordinatorHost)(f))
	f.gate.OnPoolReleased = f.forgetFunctions
	f.coordinator.OnIdle = w.stopIfDrained
	f.holdTimer, f.limitsTimer, f.idleTimer = w.loop.NewTimer(f.expireHold), w.loop.NewTimer(f.applyLimits), w.loop.NewTimer(f.closeIdleClients)
	f.startSampling()
	f.paused, f.pauseTimer = link.Waiters{}, w.loop.NewTimer(f.resumePaused)
	return f
}

// ending reports whether the proxy is stopping, or a reload has removed the pool.
func (f *frontend) ending() bool { return f.worker.draining || f.Removed.Load() }

func (f *frontend) drain() {
	f.delayed.ResumeAll()
	f.resumePaused()
	for _, c := range f.clients {
		c.finishUp(task.ByStop)
	}
}

func (f *frontend) close() {
	for _, c := range f.clients {
		c.conn.Close()
	}
	f.gate.Open()
	for _, s := range f.pool.Shards {
		s.Retire()
	}
}

// policy is a pool's settings, and what has been compiled from them. It is immutable.
type policy struct {
	config conf.Pool
	securityPolicy
	trafficPolicy
	nextFeed *mirror.Feed // nil without a mirror
}

// newPolicy changes nothing, so that a reload can still be refused. previous is nil at the start.
func newPolicy(config conf.Pool, previous *policy) (*policy, error) {
	next := &policy{config: config}
	var errs [3]error
	next.securityPolicy, errs[0] = newSecurityPolicy(config, previous)
	next.trafficPolicy, errs[1] = newTrafficPolicy(config, previous)
	next.nextFeed, errs[2] = feedFor(config, previous)
	return next, cmp.Or(errs[:]...)
}

// obey puts a policy in force on this loop.
func (f *frontend) obey(next *policy) {
	f.policy = next
	f.pool.Configure(&next.config)
	f.applySecurity()
	f.applyTraffic()
	f.applyMirror()
}
