package main

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"keyway/internal/control"
	"keyway/internal/control/admin"
	"keyway/internal/control/backup"
)

// sourcePasswordVariable keeps a password out of the list of processes.
const sourcePasswordVariable = "KEYWAY_SOURCE_PASSWORD"

func newBackupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "backup DIR",
		Short:   "Save every shard's data, as of one moment, into a new folder on the proxy's machine",
		Example: "  keyway backup /var/backups/keyway/before-upgrade",
		Args:    takes(1, 1),
	}
	t := newTarget(cmd)
	var request admin.BackupRequest
	cmd.Flags().DurationVar(&request.HoldLimit, "hold-limit", control.DefaultCutoverLimit, "the longest that clients are held while the shards begin their snapshots")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Pool = t.pool
		if request.Dir, err = filepath.Abs(args[0]); err != nil {
			return err
		}
		return runJob(cmd, t, admin.BackupRoute, request)
	}
	return cmd
}

func addLoadFlags(cmd *cobra.Command) *admin.LoadRequest {
	request := new(admin.LoadRequest)
	cmd.Flags().BoolVar(&request.Replace, "replace", false, "first delete all of the pool's keys and functions")
	cmd.Flags().BoolVar(&request.Merge, "merge", false, "keep the pool's keys, except those of the same name")
	cmd.Flags().BoolVar(&request.AllowEviction, "allow-eviction", false, "go on even if the shards must evict keys")
	cmd.Flags().BoolVar(&request.NoRollback, "no-rollback", false, "with --replace, do not save the pool's data first: a failure then loses it")
	return request
}

func newRestoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "restore DIR",
		Short:   "Load a backup into a pool of any size and strategy",
		Example: "  keyway restore /var/backups/keyway/before-upgrade --replace",
		Args:    takes(1, 1),
	}
	t, request := newTarget(cmd), addLoadFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Pool = t.pool
		if request.Source, err = filepath.Abs(args[0]); err != nil {
			return err
		}
		return runJob(cmd, t, admin.RestoreRoute, *request)
	}
	return cmd
}

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import SOURCE",
		Short: "Load an RDB file, or copy a running Redis and follow its writes",
		Long: "Load an RDB file, or copy a running Redis and follow its writes.\n\n" +
			"SOURCE is a path on the proxy's machine, or redis://[[USER]:PASSWORD@]HOST[:PORT], or rediss:// for TLS.\n" +
			"The password may also be in " + sourcePasswordVariable + ".",
		Example: "  keyway import dump.rdb\n  keyway import redis://10.0.0.5:6379\n  keyway import --finish",
	}
	t, request := newTarget(cmd), addLoadFlags(cmd)
	cmd.Flags().BoolVar(&request.Once, "once", false, "end as soon as the server is copied, instead of following it")
	secure := newTLSFlags(cmd)
	finish := cmd.Flags().Bool("finish", false, "have the running import catch up and end")
	cmd.Flags().BoolVar(&request.Force, "force", false, "let clients write to the pool meanwhile; with --finish, end although the source is still written to")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var started admin.Started
		switch {
		case *finish && len(args) == 0:
			started, err = admin.FinishImportRoute.Call(cmd.Context(), t.client, admin.FinishImportRequest{Pool: t.pool, Force: request.Force})
		case *finish || len(args) != 1:
			err = errors.New("import takes either one SOURCE or --finish")
		default:
			request.Pool = t.pool
			if request.Source, err = importSource(args[0], secure); err == nil {
				started, err = admin.ImportRoute.Call(cmd.Context(), t.client, *request)
			}
		}
		if err != nil {
			return err
		}
		if backup.IsServer(request.Source) && !request.Once && !t.json {
			cmd.PrintErrln("once it is following, stop the source's writers and run `keyway import --finish`")
		}
		return followJob(cmd, t, started)
	}
	return cmd
}

// importSource completes a source with what only this process knows.
func importSource(source string, secure *tlsFlags) (string, error) {
	if !backup.IsServer(source) {
		return filepath.Abs(source)
	}
	server, err := backup.ParseURL(source)
	if err != nil {
		return "", err
	}
	written, _ := server.User.Password()
	if password := os.Getenv(sourcePasswordVariable); written == "" && password != "" {
		server.User = url.UserPassword(server.User.Username(), password)
	}
	err = secure.addTo(server)
	return server.String(), err
}
