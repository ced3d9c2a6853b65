package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"

	"github.com/spf13/cobra"

	"keyway/conf"
	"keyway/internal/base/version"
	"keyway/internal/process/nutcracker"
	"keyway/proxy"
)

const (
	defaultConfFile = "conf/nutcracker.yml"
	// debianConfFile is where Debian's build of twemproxy looks instead.
	debianConfFile = "/etc/nutcracker/nutcracker.yml"
)

// nutcrackerFlags are twemproxy's.
type nutcrackerFlags struct {
	showVersion, testConf, daemonize, describeStats bool

	confFile, logFile, pidFile string
	statsAddr                  string
	statsPort                  uint16
	verbosity                  int
}

func newNutcrackerCommand() *cobra.Command {
	var f nutcrackerFlags
	cmd := &cobra.Command{
		Use:     "nutcracker",
		Short:   "Run with twemproxy's flags, signals and stats port",
		Long:    "Run with twemproxy's flags, signals and stats port. So does the program under the name nutcracker.",
		Example: "  keyway nutcracker -c /etc/nutcracker/nutcracker.yml -d -o keyway.log -p keyway.pid",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&f.showVersion, "version", "V", false, "print the version and exit")
	flags.BoolVarP(&f.testConf, "test-conf", "t", false, "check the configuration and exit")
	flags.BoolVarP(&f.daemonize, "daemonize", "d", false, "run in the background")
	flags.BoolVarP(&f.describeStats, "describe-stats", "D", false, "say what the stats mean and exit")
	flags.IntVarP(&f.verbosity, "verbose", "v", nutcracker.DefaultVerbosity, "how much to log, from 0 to 11")
	flags.StringVarP(&f.logFile, "output", "o", "", "the log `file` (default standard error)")
	flags.StringVarP(&f.confFile, "conf-file", "c", "", "the twemproxy `file` (default "+defaultConfFile+", else "+debianConfFile+")")
	flags.Uint16VarP(&f.statsPort, "stats-port", "s", 22222, "the stats `port`")
	flags.StringVarP(&f.statsAddr, "stats-addr", "a", "0.0.0.0", "the stats `address`")
	flags.UintP("stats-interval", "i", 30000, "ignored: the stats are always current")
	flags.StringVarP(&f.pidFile, "pid-file", "p", "", "the `file` to write the process id to")
	flags.UintP("mbuf-size", "m", 16384, "ignored: buffers size themselves")
	return cmd
}

func (f *nutcrackerFlags) run(cmd *cobra.Command) error {
	if f.showVersion || f.describeStats {
		cmd.PrintErrf("This is nutcracker-%s, as Keyway %s provides it\n", nutcracker.Version, version.String())
		if f.describeStats {
			nutcracker.Describe(cmd.ErrOrStderr())
		}
		return nil
	}
	if f.confFile == "" {
		f.confFile = defaultConfFile
		if _, err := os.Stat(f.confFile); err != nil {
			f.confFile = debianConfFile
		}
	}
	config, err := conf.LoadTwemproxy(f.confFile)
	switch {
	case err != nil:
		return err
	case f.testConf:
		for _, warning := range config.Warnings {
			cmd.PrintErrln("warning:", warning)
		}
		cmd.PrintErrf("nutcracker: configuration file '%s' syntax is ok\n", f.confFile)
		return nil
	case !f.daemonize:
		return f.serve(cmd.Context(), config, func() {})
	case !nutcracker.IsDaemon():
		return nutcracker.Daemonize()
	}
	var report sync.Once
	err = f.serve(cmd.Context(), config, func() { report.Do(func() { nutcracker.ReportToParent(nil) }) })
	report.Do(func() { nutcracker.ReportToParent(err) })
	return err
}

func (f *nutcrackerFlags) serve(ctx context.Context, config *conf.Config, ready func()) error {
	log, err := nutcracker.OpenLog(f.logFile, f.verbosity)
	if err != nil {
		return fmt.Errorf("--output: %w", err)
	}
	log.FollowSignals(ctx)
	listener, err := net.Listen("tcp", net.JoinHostPort(f.statsAddr, strconv.Itoa(int(f.statsPort))))
	if err != nil {
		return explainListen(err, "--stats-port and --stats-addr")
	}
	defer listener.Close()

	beside := func(ctx context.Context, server *proxy.Server) error {
		if f.pidFile != "" {
			if err := nutcracker.WritePidFile(f.pidFile); err != nil {
				return fmt.Errorf("--pid-file: %w", err)
			}
			defer os.Remove(f.pidFile)
		}
		ready()
		return nutcracker.ServeStats(ctx, listener, server)
	}
	return (&service{config: config, logger: log.Logger(), beside: beside}).run(ctx)
}
