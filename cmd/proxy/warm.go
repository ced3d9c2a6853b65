package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/control/warm"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

const (
	warmDialTimeout = 5 * time.Second
	warmDrawEvery   = 1024 // replies
)

func newWarmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "warm FILE",
		Short: "Preload a file of commands, in RESP or one a line",
		Long: "Preload a file of commands, in RESP or one a line.\n\n" +
			"The whole file is checked first. It then goes through the pool like any client's commands,\n" +
			"so TTL jitter applies. The pool's password is taken from KEYWAY_PASSWORD.",
		Example: "  keyway warm products.txt",
		Args:    takes(1, 1),
	}
	t := newTarget(cmd)
	address := cmd.Flags().String("address", "", "the pool's `address` (default: the one that the proxy reports)")
	user := cmd.Flags().String("user", "", "`name` to log in as (default: the default user)")
	secure := newTLSFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		contents, err := warm.Check(withoutBOM(file))
		if err == nil {
			_, err = file.Seek(0, io.SeekStart)
		}
		if err != nil {
			return fmt.Errorf("%s: %w; nothing was sent", args[0], err)
		}
		credentials := login.Credentials{User: *user, Password: os.Getenv("KEYWAY_PASSWORD")}
		if credentials.TLS, err = secure.config(); err != nil {
			return err
		}
		server, err := dialPool(cmd.Context(), t, *address, credentials)
		if err != nil {
			return err
		}
		defer server.Close()
		defer context.AfterFunc(cmd.Context(), func() { server.Close() })()
		if err := contents.Try(server); err != nil {
			return fmt.Errorf("%s: %w; nothing was sent", args[0], err)
		}

		display := newProgressDisplay(cmd.ErrOrStderr(), t.json)
		result, err := warm.Load(cmd.Context(), withoutBOM(file), server, func(done warm.Result) {
			if done.Commands%warmDrawEvery == 0 {
				display.draw("loading", state.Progress{Keys: done.Commands, TotalKeys: contents.Commands, Bytes: done.Bytes})
			}
		})
		display.close()
		if err == nil && result.Errors > 0 {
			err = fmt.Errorf("%d of the commands failed", result.Errors)
		}
		return cmp.Or(show(cmd, t, result, printWarming), err)
	}
	return cmd
}

func withoutBOM(file io.Reader) io.Reader {
	return transform.NewReader(file, unicode.BOMOverride(transform.Nop))
}

func dialPool(ctx context.Context, t *target, text string, credentials login.Credentials) (*resp.Client, error) {
	if text == "" {
		status, err := t.client.Status(ctx, t.pool)
		if err != nil {
			return nil, err
		}
		if len(status.Pools) > 1 {
			return nil, errors.New("choose one of the pools with --pool")
		}
		text = status.Pools[0].Listen
		if host, port, err := net.SplitHostPort(text); err == nil && net.ParseIP(host).IsUnspecified() {
			host, _, _ = net.SplitHostPort(t.client.Address)
			text = net.JoinHostPort(host, port)
		}
	}
	address, err := conf.ParseAddress(text)
	if err != nil {
		return nil, fmt.Errorf("--address: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, warmDialTimeout)
	defer cancel()
	server, err := credentials.Dial(ctx, address)
	if err == nil {
		if _, err = server.Do("HELLO"); err != nil { // Unlike PING, it is open to every user.
			server.Close()
		}
	}
	if refusal, answered := errors.AsType[resp.ServerError](err); answered {
		return nil, fmt.Errorf("%s answered %q; its password, if any, is taken from KEYWAY_PASSWORD", text, string(refusal))
	} else if err != nil {
		return nil, fmt.Errorf("%w; give the pool's address with --address, and --tls if it has TLS", err)
	}
	return server, server.SetDeadline(time.Time{})
}

func printWarming(w io.Writer, result warm.Result) {
	fmt.Fprintf(w, "%d commands answered, %s, %d errors\n", result.Commands, resp.HumanBytes(result.Bytes), result.Errors)
	for _, example := range result.Examples {
		fmt.Fprintln(w, plain(example))
	}
}
