// Package admin is the proxy's HTTP interface for operators and their tools, and
// the client that the subcommands reach it with.
package admin

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"keyway/internal/control"
	"keyway/internal/control/access"
	"keyway/internal/control/backup"
	"keyway/proxy"
)

const (
	headerTimeout = 10 * time.Second
	// shutdownTimeout lets the request that has stopped the proxy have its answer.
	shutdownTimeout = 2 * time.Second
	idleTimeout     = 2 * time.Minute
)

// Service describes a running proxy.
type Service struct {
	Proxy   *proxy.Server
	Control *control.Plane
	Backups *backup.Jobs
	Process Process
	Pprof   bool
	Guard   *access.Guard
	Logger  *slog.Logger
	// Stopping is closed once the proxy has begun to drain.
	Stopping <-chan struct{}
}

// Serve answers on listener until ctx ends. Closing listener sooner only stops new connections.
func (s *Service) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{Handler: s.handler(), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout}
	server.ErrorLog = slog.NewLogLogger(s.Logger.Handler(), slog.LevelWarn)
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := server.Serve(s.Guard.Secure(listener)); !errors.Is(err, net.ErrClosed) {
		return err
	}
	<-ctx.Done()
	closing, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	_ = server.Shutdown(closing) // Those still waiting are cut off next.
	server.Close()
	return nil
}

func (s *Service) handler() http.Handler {
	open, mux := http.NewServeMux(), http.NewServeMux()
	open.HandleFunc("GET /healthz", s.serveHealth)
	open.HandleFunc("GET /readyz", s.serveReadiness)
	for _, path := range []string{"/api/", metricsPath, "/debug/"} {
		open.Handle(path, s.authorize(mux))
	}
	s.consoleRoutes(open, mux)
	s.metricRoutes(mux)
	s.statusRoutes(mux)
	s.fleetRoutes(mux)
	s.jobRoutes(mux)
	s.moveRoutes(mux)
	s.balanceRoutes(mux)
	s.failoverRoutes(mux)
	s.processRoutes(mux)
	s.limitRoutes(mux)
	s.mirrorRoutes(mux)
	s.crossingRoutes(mux)
	s.backupRoutes(mux)
	s.hotKeyRoutes(mux)
	s.bigKeyRoutes(mux)
	mux.HandleFunc("GET "+control.PeersPath, s.servePeer)
	CheckRoute.handle(mux, s.check)
	ExportRoute.handle(mux, s.export)
	if s.Pprof {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
		mux.HandleFunc("GET /debug/pprof/symbol", pprof.Symbol)
	}
	return open
}

// serveHealth answers once every event loop has.
func (s *Service) serveHealth(w http.ResponseWriter, _ *http.Request) {
	s.Proxy.Stats()
	fmt.Fprintln(w, "ok")
}

// joinPatience is how long /readyz waits for a proxy that has just started.
const joinPatience = 2 * time.Second

// serveReadiness needs only one shard of each pool. Every proxy sees the same
// shards, so asking for all would take the whole fleet out over a single one.
func (s *Service) serveReadiness(w http.ResponseWriter, r *http.Request) {
	select {
	case <-s.Stopping:
		http.Error(w, "the proxy is stopping", http.StatusServiceUnavailable)
		return
	default:
	}
	joining, cancel := context.WithTimeout(r.Context(), joinPatience)
	defer cancel()
	for _, pool := range s.Control.Pools() {
		if !pool.AwaitJoined(joining) {
			http.Error(w, fmt.Sprintf("pool %q is not served yet; `keyway status` says why", pool.Name()), http.StatusServiceUnavailable)
			return
		}
		if !pool.AnyShardIsAlive(r.Context()) {
			http.Error(w, fmt.Sprintf("no shard of pool %q can be served; `keyway status` says why", pool.Name()), http.StatusServiceUnavailable)
			return
		}
	}
	fmt.Fprintln(w, "ok")
}
