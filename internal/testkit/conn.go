package testkit

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"keyway/internal/redis/resp"
)

// Conn is a client connection that fails its test on any I/O error. Its Try
// methods return the error instead, for goroutines other than the test's own.
// Replies are compared as bytes, since decoded values hide $-1 against *-1.
// It always has a deadline, [Patience] after its latest command or reply.
type Conn struct {
	*resp.Client
	t testing.TB
}

// Dial connects to a TCP address, or to a Unix socket if address is a path.
func Dial(t testing.TB, address string) *Conn {
	t.Helper()
	network := "tcp"
	if strings.HasPrefix(address, "/") {
		network = "unix"
	}
	return dial(t, network, address, nil)
}

func dial(t testing.TB, network, address string, config *tls.Config) *Conn {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	client, err := resp.DialTLS(ctx, network, address, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return &Conn{Client: client, t: t}
}

func (c *Conn) renewDeadline() {
	_ = c.SetDeadline(time.Now().Add(Patience)) // The next read or write reports a closed connection.
}

// Do sends a command and returns its reply, which may be an error.
func (c *Conn) Do(args ...string) resp.Value {
	c.t.Helper()
	c.Send(args...)
	return c.Receive()
}

// Send writes a command without waiting for its reply.
func (c *Conn) Send(args ...string) {
	c.t.Helper()
	c.SendRaw(string(resp.AppendCommand(nil, args...)))
}

// Write writes within [Patience].
func (c *Conn) Write(data []byte) (int, error) {
	c.renewDeadline()
	return c.Conn.Write(data)
}

// SendRaw writes bytes as they are.
func (c *Conn) SendRaw(data string) {
	c.t.Helper()
	if _, err := io.WriteString(c, data); err != nil {
		c.t.Fatalf("sending %.100q: %v", data, err)
	}
}

// Receive returns the next reply or push message.
func (c *Conn) Receive() resp.Value {
	c.t.Helper()
	reply, err := c.TryReceive()
	if err != nil {
		c.t.Fatalf("receiving a reply: %v", err)
	}
	return reply
}

// TryDo is [resp.Client.Do] within [Patience].
func (c *Conn) TryDo(args ...string) (resp.Value, error) {
	c.renewDeadline()
	return c.Client.Do(args...)
}

// TryReceive is [resp.Client.Receive] within [Patience].
func (c *Conn) TryReceive() (resp.Value, error) {
	c.renewDeadline()
	return c.Client.Receive()
}

// Expect sends a command and checks the bytes of its reply.
func (c *Conn) Expect(want string, args ...string) {
	c.t.Helper()
	if got := string(c.Do(args...).Raw); got != want {
		c.t.Fatalf("%.200q: got %.300q, want %.300q", args, got, want)
	}
}

// ExpectError sends a command and checks that its reply is an error that holds
// every one of the fragments.
func (c *Conn) ExpectError(args []string, fragments ...string) {
	c.t.Helper()
	reply := c.Do(args...)
	for _, fragment := range append(fragments, "") {
		if reply.Err() == nil || !strings.Contains(reply.String(), fragment) {
			c.t.Fatalf("%.200q: got %.300q, want an error with %q", args, reply.Raw, fragment)
		}
	}
}

// ExpectReplies checks the bytes of the next replies.
func (c *Conn) ExpectReplies(want ...string) {
	c.t.Helper()
	for i := range want {
		if got := string(c.Receive().Raw); got != want[i] {
			c.t.Fatalf("reply %d: got %.300q, want %.300q", i, got, want[i])
		}
	}
}

// ExpectClosed checks that the server closes the connection without another reply.
func (c *Conn) ExpectClosed() {
	c.t.Helper()
	if reply, err := c.TryReceive(); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		c.t.Fatalf("got %.300q and error %v, want the connection closed", reply.Raw, err)
	}
}

// CloseWrite shuts down the sending side, as `printf ... | nc` does.
func (c *Conn) CloseWrite() {
	c.t.Helper()
	if err := c.Conn.(interface{ CloseWrite() error }).CloseWrite(); err != nil {
		c.t.Fatal(err)
	}
}
