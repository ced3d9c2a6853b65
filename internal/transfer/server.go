package transfer

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/internal/login"
	"keyway/internal/resp"
)

const (
	dialTimeout = 5 * time.Second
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

// session is an authenticated connection.
type session struct {
	*resp.Client
	// detach keeps the end of connect's context from closing the connection.
	detach func() bool
}

// connect returns a session that ends with ctx.
func (s Server) connect(ctx context.Context) (*session, error) {
	conn, err := s.dial(ctx)
	if err != nil {
		return nil, fmt.Errorf("unreachable: %w", err)
	}
	c := &session{resp.NewClient(conn), context.AfterFunc(ctx, func() { conn.Close() })}
	credentials := login.Credentials{User: s.Username, Password: s.Password}
	if err := cmp.Or(c.SetDeadline(time.Now().Add(replyTimeout)), credentials.Authenticate(c.Client)); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *session) close() {
	c.detach()
	c.Close()
}

// pipeline returns a reply for each command. An error reply is a value.
func (c *session) pipeline(commands ...[]string) ([]resp.Value, error) {
	var requests []byte
	for _, args := range commands {
		requests = resp.AppendCommand(requests, args...)
	}
	if err := c.SetDeadline(time.Now().Add(replyTimeout)); err != nil {
		return nil, err
	}
	if _, err := c.Write(requests); err != nil {
		return nil, err
	}
	replies := make([]resp.Value, len(commands))
	for i := range replies {
		var err error
		if replies[i], err = c.Receive(); err != nil {
			return nil, err
		}
	}
	return replies, nil
}

func (c *session) do(args ...string) (resp.Value, error) {
	replies, err := c.pipeline(args)
	if err == nil {
		err = replies[0].Err()
	}
	if err != nil {
		return resp.Value{}, fmt.Errorf("%s: %w", args[0], err)
	}
	return replies[0], nil
}

// info holds the fields of a reply to INFO.
type info map[string]string

func (c *session) info(sections ...string) (info, error) {
	reply, err := c.do(append([]string{"INFO"}, sections...)...)
	return infoIn(reply), err
}

func infoIn(reply resp.Value) info { return resp.InfoFields(reply.String()) }

// number returns 0 for a missing field.
func (i info) number(name string) int64 {
	number, _ := strconv.ParseInt(i[name], 10, 64)
	return number
}

// databases lists those of the wanted databases that hold keys.
func (i info) databases(wanted []int) (found []int) {
	for name := range i {
		digits, isDatabase := strings.CutPrefix(name, "db")
		if database, err := strconv.Atoi(digits); isDatabase && err == nil && includes(wanted, database) {
			found = append(found, database)
		}
	}
	slices.Sort(found)
	return found
}

// count reads one figure from a line such as "db0:keys=4,expires=1".
func (i info) count(database int, figure string) (count int64) {
	for pair := range strings.SplitSeq(i["db"+strconv.Itoa(database)], ",") {
		if digits, found := strings.CutPrefix(pair, figure+"="); found {
			count, _ = strconv.ParseInt(digits, 10, 64)
		}
	}
	return count
}

func (i info) total(databases []int, figure string) (total int64) {
	for _, database := range i.databases(databases) {
		total += i.count(database, figure)
	}
	return total
}

// causeOr prefers the reason that ctx ended to the I/O error that this provoked.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
