package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/internal/base/budget"
	"keyway/internal/control"
	"keyway/internal/control/access"
	"keyway/internal/control/admin"
	"keyway/internal/control/backup"
	"keyway/internal/eventloop"
	"keyway/internal/process/handover"
	"keyway/proxy"
)

var errUnchangeable = errors.New("this proxy was not started by `keyway --config`, or is stopping")

// service is a proxy with all that runs beside it.
type service struct {
	config *conf.Config // As at the start.
	logger *slog.Logger
	// beside, if set, is started once every address is bound, and ends with the proxy.
	beside func(context.Context, *proxy.Server) error

	// The rest is unset for a proxy that is neither reloaded nor upgraded.
	load        func() (*conf.Config, error)
	level       slog.LevelVar
	signals     <-chan os.Signal
	predecessor *handover.Peer
	inherited   map[string]*os.File
}

// running is a service that has bound its addresses.
type running struct {
	*service
	server        *proxy.Server
	plane         *control.Plane
	backups       *backup.Jobs
	adminListener *net.TCPListener // Nil if that is off.
	guard         *access.Guard    // Likewise.
	handedOver    func()           // Nil without a predecessor.

	lifetime context.Context
	stop     context.CancelFunc
	// changing lets one reload or upgrade run at a time.
	changing sync.Mutex
}

// run serves until ctx ends and the clients have been drained.
func (s *service) run(ctx context.Context) (err error) {
	for _, warning := range s.config.Warnings {
		s.logger.Warn(warning)
	}
	if err := s.config.IODriver.Check(); err != nil { // Embedded shards would be the first to fail.
		return fmt.Errorf("io_driver: %w", err)
	}
	r := &running{service: s, backups: &backup.Jobs{SpoolDir: s.config.DataDir}}
	if s.config.Admin != "" {
		if r.adminListener, err = s.listenForAdmin(); err != nil {
			return explainListen(err, "--admin")
		}
		defer r.adminListener.Close()
	}
	lock := s.inherited[lockPrefix+s.config.DataDir]
	delete(s.inherited, lockPrefix+s.config.DataDir)
	if r.plane, err = control.Open(ctx, s.config, r.advertised(), lock, s.logger); err != nil && ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer r.plane.Close()
	if r.adminListener != nil { // The data folder is this process's by now.
		r.guard = access.NewGuard(s.config, r.advertised(), s.logger)
	}
	if s.predecessor != nil {
		if r.handedOver, err = r.plane.Succeed(s.inheritedAs(peerPrefix)); err != nil {
			return err
		}
	}
	options := r.plane.ProxyOptions()
	options.Inherited = s.inheritedAs(listenerPrefix)
	r.server, err = proxy.New(options)
	if failure, ok := errors.AsType[*proxy.ListenError](err); ok {
		return explainListen(failure, s.listenSetting())
	} else if err != nil {
		return err
	}
	for _, file := range s.inherited {
		file.Close()
	}
	return r.serve(ctx)
}

func (s *service) listenForAdmin() (*net.TCPListener, error) {
	var listener net.Listener
	var err error
	if file := s.inherited[adminPrefix+s.config.Admin]; file != nil {
		listener, err = net.FileListener(file)
	} else {
		listener, err = net.Listen("tcp", s.config.Admin)
	}
	tcp, _ := listener.(*net.TCPListener)
	return tcp, err
}

// advertised is where other proxies reach the admin server, which may listen on every interface.
func (r *running) advertised() string {
	if r.adminListener == nil || r.config.Advertise != "" {
		return r.config.Advertise
	}
	address := r.adminListener.Addr().(*net.TCPAddr)
	if host, err := os.Hostname(); err == nil && address.IP.IsUnspecified() {
		return net.JoinHostPort(host, strconv.Itoa(address.Port))
	}
	return address.String()
}

func (r *running) serve(ctx context.Context) error {
	// Go looks at its sockets only every 10 ms while busy loops have all its processors, and the peers' messages would wait for that.
	if eventloop.CalmRuntime(); len(r.config.Etcd.Endpoints) > 0 {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), r.config.Loops+1))
	}
	budget.LimitHeap()
	group, ctx := errgroup.WithContext(ctx)
	r.lifetime, r.stop = context.WithCancel(ctx)
	defer r.stop()
	// The admin server outlasts the drain, so that /readyz can tell of it.
	untilDrained, drained := context.WithCancel(context.WithoutCancel(ctx))
	serving, stopServing := context.WithCancel(untilDrained)
	defer stopServing()
	group.Go(func() error {
		defer drained()
		return r.server.Serve(serving)
	})
	r.plane.Start(r.server)
	for _, pool := range r.plane.Pools() {
		r.startBackups(pool)
	}
	if r.adminListener != nil {
		service := &admin.Service{
			Proxy: r.server, Control: r.plane, Backups: r.backups, Process: r, Pprof: r.config.Pprof,
			Stopping: r.lifetime.Done(), Guard: r.guard, Logger: r.logger,
		}
		group.Go(func() error { return service.Serve(untilDrained, r.adminListener) })
		scheme := "http://"
		if r.config.AdminTLS != nil {
			scheme = "https://"
		}
		r.logger.Info("serving the admin interface", "url", scheme+r.adminListener.Addr().String())
	}
	if r.beside != nil {
		group.Go(func() error { return r.beside(untilDrained, r.server) })
	}
	r.awaitJoined()
	if r.predecessor != nil {
		r.predecessor.Report(nil)
		r.changing.Lock() // Its clients arrive first.
		r.takeOver(r.lifetime)
		r.handedOver()
		r.changing.Unlock()
	} else {
		_, _ = daemon.SdNotify(false, daemon.SdNotifyReady) // Only systemd listens.
	}
	r.handleSignals(r.lifetime, r.signals)
	r.logger.Info("stopping once the commands received are answered")
	r.changing.Lock() // Stopping would shut the sockets that an upgrade is sharing.
	stopServing()
	r.changing.Unlock()
	return group.Wait()
}

// After joinTimeout a proxy counts as started anyway. Its commands then wait, and `keyway status` says what for.
const joinTimeout = 10 * time.Second

// awaitJoined keeps a predecessor's clients, and those that systemd starts next, from a proxy that would make them wait.
func (r *running) awaitJoined() {
	ctx, cancel := context.WithTimeout(r.lifetime, joinTimeout)
	defer cancel()
	for _, pool := range r.plane.Pools() {
		pool.AwaitJoined(ctx)
	}
}

// startBackups starts a pool's scheduled backups and owed rollbacks, and logs that it is ready.
func (r *running) startBackups(controlled *control.Pool) {
	go r.backups.Schedule(controlled.Lifetime(), controlled, r.logger)
	go r.backups.ResumeRollbacks(controlled.Lifetime(), controlled, r.logger)
	pool := controlled.Config()
	r.logger.Info("ready", "pool", pool.Name, "listen", r.server.Addr(pool.Name).String(),
		"strategy", pool.Routing.Strategy.String(), "shards", len(pool.Shards), "embedded", pool.Embedded, "io_driver", r.server.IODriver().String())
}

// refuse logs why a reload or an upgrade has failed, and returns that as an error.
func (r *running) refuse(consequence string, cause error) error {
	r.logger.Error(consequence, "error", cause)
	return fmt.Errorf("%s: %w", consequence, cause)
}

// listenSetting names what changes a pool's address.
func (s *service) listenSetting() string {
	switch {
	case s.config.File == "":
		return "--listen"
	case len(s.config.Pools) == 1 && s.beside == nil:
		return "--listen, or the pool's listen in " + s.config.File
	}
	return "the pool's listen in " + s.config.File
}

func explainListen(err error, setting string) error {
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; choose another address with %s", err, setting)
	}
	return fmt.Errorf("%w; the address is set by %s", err, setting)
}
