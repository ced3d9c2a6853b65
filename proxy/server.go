package proxy

import (
	"cmp"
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
	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/tuning"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/hot"
	"keyway/proxy/internal/pool"
	"keyway/router"
)

// Options configures a [Server].
type Options struct {
	// Loops is the number of event loops; 0 means one per CPU.
	Loops int
	// NoPacing has busy loops wake for every packet, instead of gathering them for up to 400 µs.
	NoPacing bool
	// IODriver is how the loops read and write. [New] fails if it is one that the kernel forbids.
	IODriver eventloop.Driver
	// MaxClientBytes bounds the memory that all clients hold together; 0 means [budget.DefaultLimit].
	MaxClientBytes int64
	Pools          []Pool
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
	// Late, if set, is called on a loop, again and again, while writes wait for a replica that
	// is in sync. It must not block. They are answered once [Server.SetShards] leaves that replica out.
	Late func(pool, shard string, replica conf.Address)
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
	// Limits are the first for [Server.SetLimits].
	Limits []conf.Limit
	// Claimant is the proxy's first name in the pool's claims, and keeps the pool from serving until
	// [Membership.Open]. Without one, the proxy takes itself for the only one that has ever served the pool.
	Claimant string
	// Tuner has what CONFIG SET has set. Without one, that is remembered until the proxy stops.
	Tuner *tuning.Tuner
}

// Server is a proxy for one or more pools.
type Server struct {
	logger    *slog.Logger
	process   pool.Process
	frontends atomic.Pointer[[]*frontendShared] // by index; only ever appended to
	loops     int
	workers   []*worker
	// drained counts the workers that are ready to stop.
	drained  atomic.Int64
	handlers handlerTable
	hot      *hot.Manager
	lines    blocking.Lines
	memory   *budget.Budget // of all clients
	// endLifetime ends the process's work off the loops.
	endLifetime context.CancelFunc

	// reloading lets one reload run at a time, and none once stopping is set.
	reloading sync.Mutex
	stopping  bool
	inherited map[string]*os.File // only during New

	lastClientID atomic.Int64
	nextWorker   int // owned by the first worker, which accepts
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
	s := &Server{logger: options.Logger, handlers: newHandlers(), hot: hot.NewManager()}
	s.memory = budget.New(cmp.Or(options.MaxClientBytes, budget.DefaultLimit()))
	s.frontends.Store(new([]*frontendShared))
	s.reloading.Lock() // Until Serve.
	s.process.ID, s.process.Started = options.ID, time.Now()
	s.process.Refresh, s.process.Recognize, s.process.Late = options.Refresh, options.Recognize, options.Late
	if s.process.ID == "" && slices.ContainsFunc(options.Pools, func(p Pool) bool { return p.Config.HotKeys.Mode != hotkey.Off }) {
		s.process.ID = rand.Text()
	}
	if s.logger == nil {
		s.logger = slog.Default()
	}
	s.process.Lifetime, s.endLifetime = context.WithCancel(context.Background())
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
	if s.loops = options.Loops; s.loops <= 0 {
		s.loops = runtime.GOMAXPROCS(0)
	}
	for _, pool := range options.Pools {
		shared, err := s.openFrontend(pool)
		if err != nil {
			return err
		}
		shared.Index = len(s.allFrontends())
		s.publish(shared)
	}
	for range s.loops {
		w, err := newWorker(s, options.IODriver)
		if err != nil {
			return err
		}
		w.paces = !options.NoPacing
		s.workers = append(s.workers, w)
	}
	for _, f := range s.workers[0].frontends {
		if err := f.listenOn(f.listener.Load()); err != nil {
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
	for _, shared := range s.allFrontends() {
		s.launch(shared)
	}
	for _, w := range s.workers {
		w.loop.Post(w.start)
		group.Go(w.serve)
	}
	group.Go(func() error {
		s.hot.Run(ctx)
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
	first.loop.Do(first.closeListeners)
	for _, w := range s.workers {
		w.loop.Post(w.drain)
	}
	return group.Wait()
}

func (s *Server) release() {
	var leaving sync.WaitGroup
	for _, pool := range s.allFrontends() {
		leaving.Go(func() { pool.peers.Leave() })
	}
	leaving.Wait()
	s.endLifetime()
	s.process.Background.Wait()
	for _, pool := range s.allFrontends() {
		pool.listener.Load().Close()
	}
}

// Addr returns the address that a pool listens on, or nil if there is no such pool.
func (s *Server) Addr(pool string) net.Addr {
	if shared, err := s.frontend(pool); err == nil {
		return shared.listener.Load().Addr()
	}
	return nil
}

// IODriver is the one in use. It is the poller if any loop has had to do without io_uring.
func (s *Server) IODriver() eventloop.Driver {
	if slices.ContainsFunc(s.workers, func(w *worker) bool { return w.loop.Driver() == eventloop.Poller }) {
		return eventloop.Poller
	}
	return eventloop.IOUring
}

// IsBusy reports whether a link is waiting for a server whose host is known to be there.
func (s *Server) IsBusy(server conf.Address) bool { return s.process.Hosts.IsBusy(server) }

// Placement returns the placement that a pool is served by, or nil if there is
// no such pool.
func (s *Server) Placement(pool string) *router.Placement {
	if shared, err := s.frontend(pool); err == nil {
		return shared.Latest().Placement
	}
	return nil
}

// Shards returns the shards that a pool is served by, in its placement's order.
func (s *Server) Shards(pool string) []conf.Shard {
	if shared, err := s.frontend(pool); err == nil {
		return slices.Clone(shared.Latest().Shards)
	}
	return nil
}

// allFrontends includes those that a reload has removed.
func (s *Server) allFrontends() []*frontendShared { return *s.frontends.Load() }

func (s *Server) served() []*frontendShared {
	return slices.DeleteFunc(slices.Clone(s.allFrontends()), func(f *frontendShared) bool { return f.Removed.Load() })
}

func (s *Server) frontend(name string) (*frontendShared, error) {
	for _, shared := range s.allFrontends() {
		if shared.Name == name && !shared.Removed.Load() {
			return shared, nil
		}
	}
	return nil, fmt.Errorf("there is no pool %q", name)
}

// onEveryLoop runs visit on one loop after another with that loop's side, and reports whether all of them still run.
func (f *frontendShared) onEveryLoop(visit func(*frontend)) (running bool) {
	running = true
	for _, side := range f.sides {
		running = side.worker.loop.Do(func() { visit(side) }) && running
	}
	return running
}
