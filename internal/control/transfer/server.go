package transfer

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/login"
)

const (
	// dialTimeout allows for a login that waits behind a slow command.
	dialTimeout = 15 * time.Second
	// replyTimeout allows for a server that is serializing a huge key.
	replyTimeout = time.Minute
)

// Server says how to reach a source or a target.
type Server struct {
	// Name is for messages.
	Name string
	// Address is host:port, or the path of a Unix socket.
	Address            string
	Username, Password string
	// Dial, if set, makes every connection to the server. Its context bounds only
	// the connecting.
	Dial func(context.Context) (net.Conn, error)
}

func (s Server) String() string {
	if s.Name == "" || s.Name == s.Address {
		return s.Address
	}
	return s.Name + " (" + s.Address + ")"
}

func (s Server) dial(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	switch {
	case s.Dial != nil:
		return s.Dial(ctx)
	case strings.HasPrefix(s.Address, "/"):
		return new(net.Dialer).DialContext(ctx, "unix", s.Address)
	default:
		return new(net.Dialer).DialContext(ctx, "tcp", s.Address)
	}
}

// Connect returns a session that has logged in, and ends with ctx.
func (s Server) Connect(ctx context.Context) (resp.Session, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return resp.Session{}, fmt.Errorf("unreachable: %w", err)
	}
	c := resp.Session{Client: resp.NewClient(conn), Timeout: replyTimeout}
	c.CloseWith(ctx)
	credentials := login.Credentials{User: s.Username, Password: s.Password}
	if err := cmp.Or(c.SetDeadline(time.Now().Add(replyTimeout)), credentials.Authenticate(c.Client)); err != nil {
		c.Close()
		return resp.Session{}, err
	}
	return c, nil
}

// causeOr prefers the reason that ctx ended to the I/O error that this provoked.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
