// Package tlsconn makes TLS connections that can move to another transport.
//
// A [tls.Conn] is tied for life to the connection that it was made over, and its keys
// cannot be taken out. One made here begins on a blocking connection, for its handshake
// and first commands, and can then go on over an event loop's socket.
package tlsconn

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"sync/atomic"
)

// Conn is a TLS connection whose handshake is done.
type Conn struct {
	*tls.Conn
	carrier carrier
	isSpent atomic.Bool // closed or moved
}

// carrier is what crypto/tls takes for its connection.
type carrier struct {
	net.Conn
	transport io.ReadWriter
}

func (c *carrier) Read(p []byte) (int, error)  { return c.transport.Read(p) }
func (c *carrier) Write(p []byte) (int, error) { return c.transport.Write(p) }

// Dial connects to a server, and returns a [*Conn], or a plain connection if config is
// nil. Unless config names the server, its certificate must name the address's host.
func Dial(ctx context.Context, network, address string, config *tls.Config) (net.Conn, error) {
	plain, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return Secure(ctx, plain, address, config)
}

// Secure is the rest of [Dial], for a connection that has been made. It closes plain if that fails.
func Secure(ctx context.Context, plain net.Conn, address string, config *tls.Config) (net.Conn, error) {
	if config == nil {
		return plain, nil
	}
	if host, _, err := net.SplitHostPort(address); err == nil && config.ServerName == "" {
		config = config.Clone()
		config.ServerName = host
	}
	conn, err := handshake(ctx, plain, tls.Client, config)
	if err != nil {
		return nil, fmt.Errorf("TLS handshake with %s: %w", address, err)
	}
	return conn, nil
}

// Accept takes the server's part in a handshake. It closes plain if that fails.
func Accept(ctx context.Context, plain net.Conn, config *tls.Config) (*Conn, error) {
	return handshake(ctx, plain, tls.Server, config)
}

func handshake(ctx context.Context, plain net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*Conn, error) {
	c := &Conn{carrier: carrier{plain, plain}}
	c.Conn = side(&c.carrier, config)
	if err := c.HandshakeContext(ctx); err != nil {
		plain.Close()
		return nil, err
	}
	return c, nil
}

// Close may be called from any goroutine, and leaves a connection that has moved alone.
func (c *Conn) Close() error {
	if c.isSpent.Swap(true) {
		return net.ErrClosed
	}
	return c.Conn.Close()
}

// MoveTo has records read from and written to transport from now on. It returns the
// session, with whatever that has read ahead, and the connection that it has left, which
// is the caller's to close. No read or write may be in progress.
func (c *Conn) MoveTo(transport io.ReadWriter) (session *tls.Conn, left net.Conn, err error) {
	if c.isSpent.Swap(true) {
		return nil, nil, net.ErrClosed
	}
	c.carrier.transport = transport
	return c.Conn, c.carrier.Conn, nil
}
