package resp

import (
	"context"
	"crypto/tls"
	"net"
	"slices"

	"keyway/internal/base/tlsconn"
)

const clientReadBytes = 16 << 10

// Client is a blocking connection to a server, for control paths and tests.
// Bound its waits with the embedded connection's deadlines. One goroutine may
// send while another receives.
type Client struct {
	net.Conn
	received []byte
	framer   ReplyFramer
	// detach undoes CloseWith, and is nil without it.
	detach func() bool
}

// Dial connects to a server. The context's deadline, if any, becomes the
// connection's.
func Dial(ctx context.Context, network, address string) (*Client, error) {
	return DialTLS(ctx, network, address, nil)
}

// DialTLS is [Dial] with a TLS handshake, unless config is nil. Under TLS 1.3 a server's
// refusal of the client's certificate shows only at the first reply.
func DialTLS(ctx context.Context, network, address string, config *tls.Config) (*Client, error) {
	conn, err := tlsconn.Dial(ctx, network, address, config)
	if err != nil {
		return nil, err
	}
	deadline, _ := ctx.Deadline()
	if err := conn.SetDeadline(deadline); err != nil {
		conn.Close()
		return nil, err
	}
	return NewClient(conn), nil
}

// NewClient speaks the protocol over conn.
func NewClient(conn net.Conn) *Client { return &Client{Conn: conn} }

// CloseWith has the end of ctx close the connection.
func (c *Client) CloseWith(ctx context.Context) {
	c.detach = context.AfterFunc(ctx, func() { c.Conn.Close() })
}

// Close also releases what [Client.CloseWith] has registered.
func (c *Client) Close() error {
	c.Detach()
	return c.Conn.Close()
}

// Detach undoes [Client.CloseWith], if its context has not ended yet.
func (c *Client) Detach() {
	if c.detach != nil {
		c.detach()
	}
}

// Do sends a command and returns its reply. An error reply is returned both as
// the value and as a [ServerError].
func (c *Client) Do(args ...string) (Value, error) {
	if err := c.Send(args...); err != nil {
		return Value{}, err
	}
	reply, err := c.Receive()
	if err != nil {
		return reply, err
	}
	return reply, reply.Err()
}

// Pipeline sends commands in one write, and returns a reply for each, even with an
// error. An error reply is a value like any other.
func (c *Client) Pipeline(commands ...[]string) ([]Value, error) {
	var requests []byte
	for _, args := range commands {
		requests = AppendCommand(requests, args...)
	}
	_, err := c.Write(requests)
	replies := make([]Value, len(commands))
	for i := 0; err == nil && i < len(replies); i++ {
		replies[i], err = c.Receive()
	}
	return replies, err
}

// Send writes a command without waiting for its reply.
func (c *Client) Send(args ...string) error {
	_, err := c.Write(AppendCommand(nil, args...))
	return err
}

// Receive returns the next reply or push message, which stays valid for good.
// An error reply is a value like any other.
func (c *Client) Receive() (Value, error) {
	for {
		size, err := c.framer.Frame(c.received)
		if err != nil {
			return Value{}, err
		}
		if size > 0 {
			reply := c.received[:size:size]
			c.received = c.received[size:]
			return decodeFramed(reply, 0)
		}
		if len(c.received) == cap(c.received) {
			c.received = slices.Grow(c.received, max(clientReadBytes, len(c.received)))
		}
		n, err := c.Read(c.received[len(c.received):cap(c.received)])
		c.received = c.received[:len(c.received)+n]
		if n == 0 && err != nil {
			return Value{}, err
		}
	}
}
