package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/process/embedded"
	"keyway/internal/process/handover"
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
			load := func() (*conf.Config, error) { return loadConfig(cmd.Flags()) }
			if testConf {
				return checkOnly(cmd, load)
			}
			return serve(cmd.Context(), load)
		},
	}
	conf.AddFlags(cmd.Flags())
	cmd.Flags().BoolVarP(&testConf, "test-conf", "t", false, "check the configuration and exit")
	return cmd
}

func loadConfig(flags *pflag.FlagSet) (*conf.Config, error) {
	config, err := conf.Load(flags)
	if err != nil {
		return nil, err
	}
	for _, pool := range config.Pools {
		if err := embedded.Check(pool); err != nil {
			return nil, fmt.Errorf("%s: pool %q: %w", config.File, pool.Name, err)
		}
	}
	return config, nil
}

func serve(ctx context.Context, load func() (*conf.Config, error)) (err error) {
	s := &service{load: load, signals: catchSignals()}
	if s.predecessor, s.inherited, err = handover.Inherit(); err != nil {
		return err
	}
	if s.config, err = load(); err == nil {
		s.level.Set(s.config.LogLevel)
		s.logger = newLoggerAt(&s.level, s.config.LogJSON)
		err = s.run(ctx)
	}
	if err != nil && s.predecessor != nil {
		s.predecessor.Report(err)
	}
	return err
}

// checkOnly changes nothing, and so may run beside the proxy that it checks for.
func checkOnly(cmd *cobra.Command, load func() (*conf.Config, error)) error {
	config, err := load()
	if err != nil {
		return err
	}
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

func newLogger(config *conf.Config) *slog.Logger { return newLoggerAt(config.LogLevel, config.LogJSON) }

func newLoggerAt(level slog.Leveler, asJSON bool) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if asJSON {
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}
