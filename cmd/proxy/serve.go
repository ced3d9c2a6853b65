package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/internal/admin"
	"keyway/internal/backup"
	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/embedded"
	"keyway/internal/eventloop"
	"keyway/proxy"
)

func newServeCommand() *cobra.Command {
	var testConf bool
	cmd := &cobra.Command{
		Use:   "keyway",
		Short: "A sharding proxy for Redis",
		Long: "A sharding proxy for Redis.\n\n" +
			"Without a config file it serves 127.0.0.1:7379 from four embedded shards.",
		Example: "  keyway\n  keyway --config keyway.yaml\n  keyway --config nutcracker.yml --test-conf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := conf.Load(cmd.Flags())
			if err != nil {
				return err
			}
			for _, pool := range config.Pools {
				if err := embedded.Check(pool); err != nil {
					return fmt.Errorf("%s: pool %q: %w", config.File, pool.Name, err)
				}
			}
			if testConf {
				return checkOnly(cmd, config)
			}
			return (&service{config: config, logger: newLogger(config)}).run(cmd.Context())
		},
	}
	conf.AddFlags(cmd.Flags())
	cmd.Flags().BoolVarP(&testConf, "test-conf", "t", false, "check the configuration and exit")
	return cmd
}

// checkOnly changes nothing, and so may run beside the proxy that it checks for.
func checkOnly(cmd *cobra.Command, config *conf.Config) error {
	for _, pool := range config.Pools {
		if _, err := state.ReadStored(cmd.Context(), config, pool, newLogger(config)); err != nil {
			return err
		}
	}
	for _, warning := range config.Warnings {
		cmd.PrintErrln("warning:", warning)
	}
	fmt.Fprintln(cmd.OutOrStdout(), "the configuration is ok")
	return nil
}

func newLogger(config *conf.Config) *slog.Logger {
	options := &slog.HandlerOptions{Level: config.LogLevel}
	if config.LogJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

// service is a proxy with all that runs beside it.
type service struct {
	config *conf.Config
	logger *slog.Logger
	// beside, if set, is started once every address is bound, and ends with the proxy.
	beside func(context.Context, *proxy.Server) error
}

// run serves until ctx ends and the clients have been drained.
func (s *service) run(ctx context.Context) error {
	for _, warning := range s.config.Warnings {
		s.logger.Warn(warning)
	}
	var adminListener net.Listener
	if s.config.Admin != "" {
		listener, err := net.Listen("tcp", s.config.Admin)
		if err != nil {
			return explainListen(err, "--admin")
		}
		defer listener.Close()
		adminListener = listener
	}

	plane, err := control.Open(ctx, s.config, s.advertised(adminListener), s.logger)
	if err != nil && ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer plane.Close()
	server, err := proxy.New(plane.ProxyOptions())
	if failure, ok := errors.AsType[*proxy.ListenError](err); ok {
		return explainListen(failure, s.listenSetting())
	} else if err != nil {
		return err
	}
	return s.serve(ctx, server, plane, adminListener)
}

// advertised is where other proxies reach the admin server, which may listen on every interface.
func (s *service) advertised(adminListener net.Listener) string {
	if adminListener == nil || s.config.Advertise != "" {
		return s.config.Advertise
	}
	address := adminListener.Addr().(*net.TCPAddr)
	if host, err := os.Hostname(); err == nil && address.IP.IsUnspecified() {
		return net.JoinHostPort(host, strconv.Itoa(address.Port))
	}
	return address.String()
}

func (s *service) serve(ctx context.Context, server *proxy.Server, plane *control.Plane, adminListener net.Listener) error {
	eventloop.CalmRuntime()
	group, ctx := errgroup.WithContext(ctx)
	// The admin server outlasts the drain, so that /readyz can tell of it.
	untilDrained, drained := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error {
		defer drained()
		return server.Serve(ctx)
	})
	plane.Start(server)
	backups := &backup.Jobs{SpoolDir: s.config.DataDir}
	for _, pool := range plane.Pools() {
		group.Go(func() error {
			backups.Schedule(ctx, pool, s.logger)
			return nil
		})
	}
	if adminListener != nil {
		service := &admin.Service{Proxy: server, Control: plane, Backups: backups, Pprof: s.config.Pprof, Stopping: ctx.Done(), Token: func() string { return s.config.AdminToken }}
		group.Go(func() error { return service.Serve(untilDrained, adminListener) })
		s.logger.Info("serving the admin interface", "url", "http://"+adminListener.Addr().String())
	}
	if s.beside != nil {
		group.Go(func() error { return s.beside(untilDrained, server) })
	}
	for _, controlled := range plane.Pools() {
		pool := controlled.Config()
		s.logger.Info("ready", "pool", pool.Name, "listen", server.Addr(pool.Name).String(),
			"strategy", pool.Routing.Strategy.String(), "shards", len(pool.Shards), "embedded", pool.Embedded)
	}
	<-ctx.Done()
	s.logger.Info("stopping once the commands received are answered")
	return group.Wait()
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
