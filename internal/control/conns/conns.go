// Package conns opens and keeps the control plane's connections to servers, and examines
// and closes the servers' other connections.
package conns

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"

	"keyway/conf"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

const (
	// Timeout bounds the wait for a host, and for what can be done without.
	Timeout = 5 * time.Second
	// ReplyTimeout bounds a login or a question, and outlasts a client's slow command.
	ReplyTimeout = 15 * time.Second
	// ShortTimeout is for a server that may well be down.
	ShortTimeout = time.Second
	// NamePrefix starts the names of the control plane's connections. A job's go
	// on with a hash of the pool's name, and its term.
	NamePrefix = "keyway-task:"
)

// Dial returns a connection that has logged in and has a name, and no deadline.
func Dial(ctx context.Context, pool conf.Pool, address conf.Address, name string) (*resp.Client, error) {
	ctx, cancel := context.WithTimeout(ctx, ReplyTimeout)
	defer cancel()
	plain, err := (&net.Dialer{Timeout: Timeout}).DialContext(ctx, string(address.Network), address.Addr)
	if err != nil {
		return nil, err
	}
	client, err := login.ToShards(pool).Open(ctx, plain, address)
	if err != nil {
		return nil, err
	}
	err = Within(ctx, client, func() error {
		_, err := client.Do("CLIENT", "SETNAME", name)
		return err
	})
	if err != nil {
		client.Close()
		return nil, err
	}
	return client, nil
}

// Within ends use's waits on a connection when ctx does. The connection is of no
// more use after an error.
func Within(ctx context.Context, client *resp.Client, use func() error) error {
	if err := client.SetDeadline(time.Now().Add(ReplyTimeout)); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { client.Close() })
	err := use()
	if !stop() {
		return context.Cause(ctx)
	}
	return errors.Join(err, client.SetDeadline(time.Time{}))
}

// IsHangUp reports whether the server has closed the connection.
func IsHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
