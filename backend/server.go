package backend

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"net"
	"os"
	"time"

	"keyway/backend/internal/heap"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/internal/eventloop"
)

// Server is one store.
type Server struct {
	settings      settings.Settings
	savedSettings settings.Settings // as at the start, or the latest CONFIG REWRITE
	logger        *slog.Logger
	logLevel      slog.LevelVar
	loop          *eventloop.Loop
	listeners     []*eventloop.Listener
	runID         string
	clock         clock

	keyspace *keyspace.Keyspace
	handlers []handler // by command.ID; nil for a command that the store lacks

	clients      map[int64]*client
	lastClientID int64
	current      *client  // whose request is being served, if any
	args         [][]byte // storage for the current request
	isMemoryFull bool     // eviction could not make room for it

	propagation propagation

	waiting  waiting
	watchers map[dbKey][]*client
	pubSub   pubSub
	tracking tracking
	monitors []*client
	pause    pause
	scripts  *scripts
	slowLog  slowLog
	spikes   map[string]spikes // by event
	stats    stats
	upkeep   upkeep

	pacer           heap.Pacer
	metricsListener net.Listener // or nil
}

// dbKey names a key across databases.
type dbKey struct {
	db  int
	key string
}

// New binds the store's addresses. [Server.Serve] must follow, to release them.
func New(config Config, logger *slog.Logger) (*Server, error) {
	if config.settings.Databases == 0 {
		return nil, errors.New("the Config must come from DefaultConfig")
	}
	s := &Server{
		settings:      config.settings,
		savedSettings: config.settings,
		spikes:        map[string]spikes{},
		runID:         newRunID(),
		handlers:      handlerTable(),
		clients:       map[int64]*client{},
		watchers:      map[dbKey][]*client{},
		waiting:       newWaiting(),
		pubSub:        newPubSub(),
		tracking:      newTracking(),
		stats:         newStats(),
	}
	s.logger = slog.New(leveledHandler{logger.Handler(), &s.logLevel})
	s.keyspace = keyspace.New(int(s.settings.Databases), observer{s})
	s.scripts = newScripts(s)
	s.applySettings()

	const ownerOnly = 0o700
	if err := os.MkdirAll(s.settings.Dir, ownerOnly); err != nil {
		return nil, err
	}
	err := s.listen()
	if err == nil {
		s.loop, err = eventloop.New()
	}
	if err != nil {
		s.closeListeners()
		return nil, err
	}
	s.clock.start = s.loop.Now().Add(-s.loop.Elapsed())
	return s, nil
}

func newRunID() string {
	var id [20]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// Addr returns the first TCP address, or the Unix socket if there is none.
func (s *Server) Addr() net.Addr { return s.listeners[0].Addr() }

// Serve runs the store until ctx ends or a client sends SHUTDOWN, and then
// returns nil. It may be called once.
func (s *Server) Serve(ctx context.Context) error {
	acceptErr := s.startAccepting()
	if acceptErr != nil {
		s.loop.Stop()
	}
	defer s.closeListeners()
	defer context.AfterFunc(ctx, s.loop.Stop)()
	defer s.serveMetrics()()
	if s.settings.TuneRuntime {
		defer s.pacer.Start()()
		eventloop.CalmRuntime()
	}
	s.loop.SetEager(true)
	s.loop.OnRoundEnd(s.endRound)
	s.startUpkeep()
	return errors.Join(acceptErr, s.loop.Run())
}

func (s *Server) endRound() {
	s.broadcastInvalidations()
	s.pacer.Report(s.usedMemoryBytes())
}

// applySettings passes changed settings on to the parts that keep a copy.
func (s *Server) applySettings() {
	s.keyspace.Eviction = s.settings.Eviction
	s.logLevel.Set(slogLevel(s.settings.LogLevel))
	s.slowLog.trim(s.settings.MaxSlowLogEntries)
}

// clock is read once for each command: the end of one is the start of the next.
type clock struct {
	start   time.Time
	elapsed time.Duration // since start, monotonic
	origin  time.Duration // the Unix time at which elapsed was 0, by the latest wall clock
}

// syncClock takes the loop's time. Every callback from the loop starts with it.
func (s *Server) syncClock() {
	s.clock.elapsed = s.loop.Elapsed()
	s.clock.origin = time.Duration(s.loop.Now().UnixNano()) - s.clock.elapsed
	s.keyspace.NowMillis = s.clock.unix().Milliseconds()
}

// read advances the clock, and returns the time since its start.
func (c *clock) read() time.Duration {
	c.elapsed = time.Since(c.start)
	return c.elapsed
}

func (c *clock) unix() time.Duration { return c.origin + c.elapsed }

// newTimer returns a timer whose function runs with the clock in sync, and whose
// changes to keys wake their waiters.
func (s *Server) newTimer(fire func()) *eventloop.Timer {
	return s.loop.NewTimer(func() {
		s.syncClock()
		fire()
		s.serveWaiters()
	})
}
