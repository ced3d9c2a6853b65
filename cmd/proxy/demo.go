package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"keyway/conf"
	"keyway/internal/control/admin"
	"keyway/internal/control/demo"
	"keyway/proxy"
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch hot keys, a new shard and a skew being evened out, in the console",
		Long: "Watch hot keys, a new shard and a skew being evened out, in the console.\n\n" +
			"It serves embedded shards from a temporary folder under generated traffic, and stops by itself or on Ctrl-C.",
		Example: "  keyway demo\n  keyway demo --duration 10m --admin 127.0.0.1:8080",
		Args:    cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:7379", "`address` of the pool")
	console := cmd.Flags().String("admin", defaultAdmin, "`address` of the console")
	duration := cmd.Flags().Duration("duration", 3*time.Minute, "how long it runs")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		host, port, err := net.SplitHostPort(*console)
		switch {
		case err != nil || port == "0":
			return fmt.Errorf("--admin %q is not host:port with a port from 1 to 65535", *console)
		case *duration <= 0:
			return fmt.Errorf("--duration %v is not above zero", *duration)
		}
		dir, err := os.MkdirTemp("", "keyway-demo-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		config, err := demoConfig(dir, *listen, *console)
		if err != nil {
			return err
		}
		return runDemo(cmd.Context(), config, demo.Show{
			Admin:    admin.Client{Address: net.JoinHostPort(cmp.Or(host, "localhost"), port), Token: config.AdminToken},
			Password: config.Pools[0].Password, Duration: *duration, Out: cmd.OutOrStdout(),
		})
	}
	return cmd
}

// demoConfig sets flags, which outrank the environment: a KEYWAY_CONFIG or KEYWAY_DATA_DIR
// that is meant for a real pool must not bring the demo's writes there.
func demoConfig(dir, listen, console string) (*conf.Config, error) {
	file, flags := filepath.Join(dir, "demo.yaml"), pflag.NewFlagSet("demo", pflag.ContinueOnError)
	conf.AddFlags(flags)
	err := errors.Join(
		os.WriteFile(file, []byte(demo.Config), 0o600),
		flags.Parse([]string{"--config", file, "--data-dir", dir, "--listen", listen, "--admin", console, "--log-level", "warn"}),
	)
	if err != nil {
		return nil, err
	}
	config, err := conf.Load(flags)
	if err == nil {
		config.File = "" // Advice to edit it would mislead.
	}
	return config, err
}

func runDemo(ctx context.Context, config *conf.Config, show demo.Show) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// The show follows ctx, which ends before the proxy closes the show's connections.
	play := func(serving context.Context, server *proxy.Server) error {
		defer stop()
		defer context.AfterFunc(serving, stop)()
		show.Pool = server.Addr(config.Pools[0].Name)
		return show.Play(ctx)
	}
	return (&service{config: config, logger: newLogger(config), beside: play}).run(ctx)
}
