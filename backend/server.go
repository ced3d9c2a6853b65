package backend

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"sync/atomic"
	"time"

	"keyway/backend/internal/clock"
	"keyway/backend/internal/effects"
	"keyway/backend/internal/heap"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/persist"
	"keyway/backend/internal/persist/folder"
	"keyway/backend/internal/replicate"
	"keyway/backend/internal/replicate/history"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types"
	"keyway/internal/base/certs"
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
	clock         clock.Clock

	tls         tlsConfigs
	listenerTLS certs.Holder // tls.clients, for the goroutines of handshakes
	// nextHandshakeWarning is when a failed handshake may be logged again.
	nextHandshakeWarning time.Duration

	keyspace *keyspace.Keyspace
	handlers []handler // by command.ID; nil for a command that the store lacks

	clients      map[int64]*client
	clientMemory clientMemory
	lastClientID int64
	current      *client  // whose request is being served, if any
	args         [][]byte // storage for the current request
	isMemoryFull bool     // eviction could not make room for it

	effects          effects.Recorder
	storage          *persist.Storage
	replication      *replicate.Node
	acknowledgements acknowledgements

	isStopRequested atomic.Bool
	isStopping      bool // no more commands are served
	exitErr         error

	waiting     waiting
	watchers    map[dbKey][]*client
	pubSub      pubSub
	tracking    trackingTable
	monitors    []*client
	pause       pause
	scripts     *scripts
	slowLog     slowLog
	spikes      map[string]spikes // by event
	stats       stats
	maintenance maintenance

	pacer           heap.Pacer
	metricsListener net.Listener // or nil
}

// ErrFolderInUse is wrapped by the error of [New] if another store has locked the folder.
var ErrFolderInUse = folder.ErrInUse

// New binds the store's addresses, and locks its folder if it keeps files there.
// [Server.Serve] must follow, to release them.
func New(config Config, logger *slog.Logger) (*Server, error) {
	if config.settings.Databases == 0 {
		return nil, errors.New("the Config must come from DefaultConfig")
	}
	if !config.maySave {
		config.settings.Storage.SaveRules = nil
	}
	s := &Server{
		settings:         config.settings,
		savedSettings:    config.settings,
		spikes:           map[string]spikes{},
		runID:            history.NewID(),
		clients:          map[int64]*client{},
		clientMemory:     newClientMemory(),
		watchers:         map[dbKey][]*client{},
		waiting:          newWaiting(),
		pubSub:           newPubSub(),
		tracking:         newTrackingTable(),
		stats:            newStats(),
		acknowledgements: acknowledgements{waiters: map[*client]func() bool{}},
	}
	s.logger = slog.New(leveledHandler{logger.Handler(), &s.logLevel})
	s.keyspace = keyspace.New(int(s.settings.Databases), observer{s}, types.Blank)
	s.effects.Emit, s.handlers = s.propagate, s.handlerTable()
	s.scripts = newScripts(s)
	s.applySettings()

	configs, err := readTLS(&s.settings.TLS)
	if err != nil {
		return nil, err
	}
	s.useTLS(configs)
	if err := os.MkdirAll(s.settings.Dir, folder.DirMode); err != nil {
		return nil, err
	}
	err = s.listen()
	if err == nil {
		s.storage, err = s.openStorage()
	}
	if err == nil {
		if s.loop, err = eventloop.New(s.settings.IODriver); err != nil {
			s.storage.Close()
		}
	}
	if err != nil {
		s.closeListeners()
		return nil, err
	}
	s.clock = clock.New(s.loop, s.keyspace, s.serveWaiters)
	s.replication = replicate.New(replicate.Options{
		Settings: &s.settings, Keyspace: s.keyspace, Storage: s.storage, Loop: s.loop, Clock: &s.clock, Logger: s.logger, Host: replicationHost{s},
	})
	return s, nil
}

// Addr returns the first TCP address, a plain one before one for TLS, or else the Unix socket.
func (s *Server) Addr() net.Addr { return s.listeners[0].Addr() }

// Serve loads the store's files, and runs it until ctx ends or a client sends SHUTDOWN.
// It returns an error if the files are damaged, or the data could not be saved at the
// end. It may be called once.
func (s *Server) Serve(ctx context.Context) error {
	defer s.closeListeners()
	defer context.AfterFunc(ctx, s.requestStop)()
	defer s.serveMetrics()()
	if s.settings.TuneRuntime {
		defer s.pacer.Start()()
		eventloop.CalmRuntime()
	}
	defer s.storage.Close()
	defer s.replication.Close()
	s.clock.Sync()
	s.loop.OnRoundEnd(s.endRound)
	s.startMaintenance()
	s.chooseTargets()
	s.storage.Recover(s.recovered)
	if !s.isStopping {
		if err := s.startAccepting(); err != nil {
			s.halt(err)
		}
	}
	loopErr := s.loop.Run()
	return errors.Join(s.exitErr, loopErr)
}

// endRound comes before the round's replies are sent.
func (s *Server) endRound() {
	s.storage.Commit()
	s.serveAcknowledgements()
	s.replication.Feed()
	s.broadcastInvalidations()
	s.storage.PaceCollector()
	s.pacer.Throttle()
}

// applySettings passes changed settings on to the parts that keep a copy.
func (s *Server) applySettings() {
	s.keyspace.Eviction = s.settings.Eviction
	s.clientMemory.SetLimit(s.settings.ClientMemory.Bytes(s.settings.MaxMemoryBytes))
	s.logLevel.Set(slogLevel(s.settings.LogLevel))
	s.slowLog.trim(s.settings.MaxSlowLogEntries)
}
