// Command keyway-backend is Keyway's Redis-compatible store.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"keyway/backend"
	"keyway/internal/base/version"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	err := newCommand().ExecuteContext(withLifeline(ctx))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "keyway-backend:", err)
		os.Exit(1)
	}
}

// launch is what the command line asks for.
type launch struct {
	file      string
	instances int
	// overrides are the settings given as flags, in order.
	overrides []backend.Setting
}

func newCommand() *cobra.Command {
	var l launch
	cmd := &cobra.Command{
		Use:   "keyway-backend [FILE]",
		Short: "A store that answers as Redis 7.2 does",
		Long: "A store that answers as Redis 7.2 does.\n\n" +
			"FILE is a redis.conf, or YAML if its name ends in .yaml or .yml. Flags override it.",
		Example:       "  keyway-backend --port 7101 --maxmemory 1gb --maxmemory-policy allkeys-lru\n  keyway-backend --port 7101 --instances 4",
		Version:       version.String(),
		Args:          cobra.MaximumNArgs(1),
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				if l.file != "" {
					return errors.New("give the settings file once, as FILE or with --config")
				}
				l.file = args[0]
			}
			return l.run(cmd.Context())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&l.file, "config", "c", "", "the settings `FILE`")
	flags.IntVar(&l.instances, "instances", 1, "run `N` stores as processes on consecutive ports, each with a folder under --dir")
	defaults := backend.DefaultConfig()
	for _, setting := range defaults.Settings() {
		flags.Func(setting.Name, setting.Help, func(value string) error {
			l.overrides = append(l.overrides, backend.Setting{Name: setting.Name, Value: value})
			return nil
		})
		flags.Lookup(setting.Name).DefValue = setting.Value
	}
	return cmd
}

func (l *launch) run(ctx context.Context) error {
	// The store applies its loglevel setting on top of this.
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelDebug}))
	config, err := l.config(logger)
	if err != nil {
		return err
	}
	if l.instances != 1 {
		return l.runInstances(ctx, config)
	}
	server, err := backend.New(config, logger)
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w; choose another with %s", err, flagFor(err, config))
	}
	if err != nil {
		return err
	}
	return server.Serve(ctx)
}

func (l *launch) config(logger *slog.Logger) (backend.Config, error) {
	config := backend.DefaultConfig()
	if err := config.Set("dir", "."); err != nil { // As Redis does, it saves in its working folder.
		return config, err
	}
	if l.file != "" {
		skipped, err := config.Load(l.file)
		if err != nil {
			return config, err
		}
		if len(skipped) > 0 {
			logger.Warn("ignoring unsupported directives", "file", l.file, "directives", skipped)
		}
	}
	for _, override := range l.overrides {
		if err := config.Set(override.Name, override.Value); err != nil {
			return config, fmt.Errorf("--%w", err)
		}
	}
	return config, nil
}

// flagFor names the flag that chose the address in a failure to listen.
func flagFor(err error, config backend.Config) string {
	failure, ok := errors.AsType[*net.OpError](err)
	switch {
	case ok && failure.Net == "unix":
		return "--unixsocket"
	case ok && strings.HasSuffix(failure.Addr.String(), ":"+valueOf(config, "tls-port")):
		return "--tls-port"
	case ok && !strings.HasSuffix(failure.Addr.String(), ":"+valueOf(config, "port")):
		return "--metrics-addr"
	}
	return "--port"
}

func valueOf(config backend.Config, name string) string {
	settings := config.Settings()
	return settings[slices.IndexFunc(settings, func(s backend.Setting) bool { return s.Name == name })].Value
}
