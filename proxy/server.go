package proxy

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/resp"
	"keyway/router"
)

// Options configures a [Server].
type Options struct {
	// Loops is the number of event loops; 0 means one per CPU.
	Loops int
	// NoPacing has busy loops wake for every packet, instead of gathering them for up to 400 µs.
	NoPacing bool
	Pools    []Pool
	// Logger defaults to [slog.Default].
	Logger *slog.Logger
	// ID tells this proxy from others on the same shards, where it names its
	// connections. It has no slash or space. It defaults to a random one if hot keys
	// are counted, and otherwise to none.
	ID string
	// Refresh, if set, returns once a pool has been brought up to date with the
	// stored state, through [Server.Hold] and [Server.SetFence]. The proxy calls it,
	// off its loops, when it has reason to think that it has missed a move.
	Refresh func(ctx context.Context, pool string) error
	// Recognize, if set with Refresh, sees each new connection to a shard's primary
	// before it is used, and says why that server must not be.
	Recognize func(ctx context.Context, pool, shard string, server *resp.Client) error
	// Inherited are listening sockets by address, from another process's [Server.Listeners].
	// The caller closes them after [New].
	Inherited map[string]*os.File
}

// Pool is a pool's settings and the placement to serve it by. Every shard of
// the placement must be among the settings' shards. A pool that is a Redis Cluster
// has no placement here: [New] asks the cluster, and the server then follows it.
type Pool struct {
	Config    conf.Pool
	Placement *router.Placement
	// Fence is the first number for [Server.SetFence].
	Fence uint64
}

// Server is a proxy for one or more pools.
type Server struct {
	logger    *slog.Logger
	started   time.Time
	pools     atomic.Pointer[[]*poolShared] // by index; only ever appended to
	workers   []*worker
	handlers  handlerTable
	secret    string // random, and never shown to a client
	id        string
	refresh   func(ctx context.Context, pool string) error
	recognize func(ctx context.Context, pool, shard string, server *resp.Client) error

	// reloading lets one reload run at a time, and none once stopping is set.
	reloading sync.Mutex
	stopping  bool
	inherited map[string]*os.File // only during New

	keeper *keeper
	// heatMutex lets one update of the hot keys run at a time.
	heatMutex   sync.Mutex
	heatUpdated time.Time
	relieved    []*hotKey

	lastLinkID   atomic.Int64
	lastClientID atomic.Int64
	nextWorker   int // owned by the first worker, which accepts

	// background is the work off the loops, such as dials and surveys. It ends with lifetime.
	lifetime    context.Context
	endLifetime context.CancelFunc
	background  sync.WaitGroup
}

// ListenError says which pool's address could not be bound.
type ListenError struct {
	Pool string
	Err  error
}

func (e *ListenError) Error() string { return fmt.Sprintf("pool %q: %v", e.Pool, e.Err) }

func (e *ListenError) Unwrap() error { return e.Err }

// New binds every pool's address. Call [Server.Serve] next, even if only with a
// context that has ended: it is what releases them.
func New(options Options) (*Server, error) {
	s := &Server{logger: options.Logger, started: time.Now(), handlers: newHandlers(), secret: rand.Text()}
	s.pools.Store(new([]*poolShared))
	s.reloading.Lock() // Until Serve.
	s.id, s.refresh, s.recognize = options.ID, options.Refresh, options.Recognize
	if s.id == "" && slices.ContainsFunc(options.Pools, func(p Pool) bool { return p.Config.HotKeys.Mode != hotkey.Off }) {
		s.id = rand.Text()
	}
	if s.logger == nil {
		s.logger = slog.Default()
	}
	s.lifetime, s.endLifetime = context.WithCancel(context.Background())
	s.inherited = options.Inherited
	defer func() { s.inherited = nil }()
	if err := s.open(options); err != nil {
		for _, w := range s.workers {
			w.loop.Stop()
			err = errors.Join(err, w.loop.Run())
		}
		s.release()
		return nil, err
	}
	return s, nil
}

func (s *Server) open(options Options) error {
	for _, pool := range options.Pools {
		shared, err := s.openPool(pool)
		if err != nil {
			return err
		}
		shared.index = len(s.allPools())
		s.publish(shared)
	}
	loops := options.Loops
	if loops <= 0 {
		loops = runtime.GOMAXPROCS(0)
	}
	for range loops {
		w, err := newWorker(s)
		if err != nil {
			return err
		}
		w.paces = !options.NoPacing
		s.workers = append(s.workers, w)
	}
	s.keeper, s.heatUpdated = &keeper{worker: s.workers[0], tracking: []string{"CLIENT", "TRACKING", "ON"}}, s.started
	for _, p := range s.workers[0].pools {
		if err := p.listenOn(p.listener.Load()); err != nil {
			return err
		}
	}
	return nil
}

// Serve serves until ctx ends. It then stops accepting, answers the commands
// that it has already received, and returns nil.
func (s *Server) Serve(ctx context.Context) error {
	defer s.release()
	group, ctx := errgroup.WithContext(ctx)
	for _, shared := range s.allPools() {
		s.launch(shared)
	}
	for _, w := range s.workers {
		w.loop.Post(w.start)
		group.Go(w.serve)
	}
	group.Go(func() error {
		s.watchHeat(ctx)
		return nil
	})
	s.reloading.Unlock()
	returnMemoryUntil(ctx)
	s.reloading.Lock()
	s.stopping = true
	s.reloading.Unlock()

	// The first worker goes first: once it has stopped accepting, every accepted
	// client is queued on its worker ahead of the drain.
	first := s.workers[0]
	first.run(first.closeListeners)
	for _, w := range s.workers {
		w.loop.Post(w.drain)
	}
	return group.Wait()
}

func (s *Server) release() {
	s.endLifetime()
	s.background.Wait()
	for _, pool := range s.allPools() {
		pool.listener.Load().Close()
	}
}

// Addr returns the address that a pool listens on, or nil if there is no such pool.
func (s *Server) Addr(pool string) net.Addr {
	if shared, err := s.pool(pool); err == nil {
		return shared.listener.Load().Addr()
	}
	return nil
}

// Placement returns the placement that a pool is served by, or nil if there is
// no such pool.
func (s *Server) Placement(pool string) *router.Placement {
	if shared, err := s.pool(pool); err == nil {
		return shared.topology.Load().placement
	}
	return nil
}

// Shards returns the shards that a pool is served by, in its placement's order.
func (s *Server) Shards(pool string) []conf.Shard {
	if shared, err := s.pool(pool); err == nil {
		return slices.Clone(shared.topology.Load().shards)
	}
	return nil
}

// clock is the time that all loops share. A loop's own is that of its round's
// start, which a request can be younger than.
func (s *Server) clock() time.Duration { return time.Since(s.started) }

// allPools includes those that a reload has removed.
func (s *Server) allPools() []*poolShared { return *s.pools.Load() }

func (s *Server) servedPools() []*poolShared {
	return slices.DeleteFunc(slices.Clone(s.allPools()), func(p *poolShared) bool { return p.removed.Load() })
}

func (s *Server) pool(name string) (*poolShared, error) {
	for _, shared := range s.allPools() {
		if shared.name == name && !shared.removed.Load() {
			return shared, nil
		}
	}
	return nil, fmt.Errorf("there is no pool %q", name)
}

// onEveryLoop runs visit on one loop after another with that loop's side of a
// pool, and reports whether all of them still run.
func (s *Server) onEveryLoop(poolIndex int, visit func(*pool)) (running bool) {
	running = true
	for _, w := range s.workers {
		running = w.run(func() { visit(w.pools[poolIndex]) }) && running
	}
	return running
}
