package eventloop

import (
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// ErrHungUp is given to OnClose when the peer is gone in both directions.
var ErrHungUp = errors.New("connection closed by peer")

// Handler receives a connection's events, on the loop's goroutine.
type Handler interface {
	// OnInput is given all the bytes not yet consumed, and returns how many it
	// consumed. The rest is offered again when more arrives or after
	// [Conn.Resume]. input is valid only during the call.
	OnInput(input []byte) (consumed int)
	// OnDrain says that the output has all been written, after some of it had to
	// wait for the peer or [Conn.NotifyDrain] was called.
	OnDrain()
	// OnEOF says that the peer will send no more, though it may still be reading.
	// It comes once, even while paused; unconsumed input stays available.
	OnEOF()
	// OnClose is the last event. cause is nil if this side closed.
	OnClose(cause error)
}

// Conn is a stream socket on a loop. Once it is closed its methods do nothing.
// Under TLS, all input, output and counts are of plaintext.
type Conn struct {
	loop    *Loop
	handler Handler
	fd      int
	session *session // or nil, without TLS
	cause   error

	input  inputBuffer
	output outputBuffer
	charge charge
	// The driver has made the next read, or has failed at the next write.
	readAhead *operation
	sendErr   error

	readable     bool // the socket may hold bytes that no event will announce
	hungUp       bool // the end of the stream is in the socket
	broken       bool // the socket can no longer be written
	ended        bool // the end of the stream has been read
	paused       bool
	redeliver    bool
	blocked      bool // waiting for the socket to take more output
	wantsDrain   bool
	closing      bool // close once the output is written
	outlivesPeer bool
	endsOutput   bool // shut the sending side once the output is written
	isClosed     bool
	queuedReady  bool
	queuedFlush  bool
}

// Adopt puts a connected socket on the loop. It takes the socket over, even if
// it fails. No event is delivered before it returns.
func (l *Loop) Adopt(s Socket, handler Handler) (*Conn, error) {
	c := &Conn{loop: l, handler: handler, fd: s.fd, session: s.session}
	if err := l.watch(s.fd, c); err != nil {
		s.Close()
		return nil, err
	}
	if c.session != nil { // It may have read ahead.
		c.readable = true
		c.queueReady()
	}
	return c, nil
}

// FD is the descriptor's number, for CLIENT LIST.
func (c *Conn) FD() int { return c.fd }

// RemoteAddr asks the kernel for the peer's address. It is nil once the peer is gone.
func (c *Conn) RemoteAddr() net.Addr { return addressOf(c.fd, unix.Getpeername) }

// LocalAddr asks the kernel for this side's address. It is nil once closed.
func (c *Conn) LocalAddr() net.Addr { return addressOf(c.fd, unix.Getsockname) }

// OutlivePeer keeps the connection open after its peer has gone, until the input
// that came before is consumed. Output is then dropped, and counts as sent.
func (c *Conn) OutlivePeer() { c.outlivesPeer = true }

// Closed reports whether the connection is closed, or about to be.
func (c *Conn) Closed() bool { return c.isClosed || c.closing }

// Close drops unwritten output and closes the connection.
func (c *Conn) Close() { c.fail(nil) }

// CloseAfterFlush stops delivering input, and closes the connection once its
// output has been written.
func (c *Conn) CloseAfterFlush() {
	c.closing = true
	c.Resume()
	c.Flush()
}

// CloseWrite tells the peer, once the output has been written, that no more will
// come. Input goes on.
func (c *Conn) CloseWrite() {
	c.endsOutput = true
	c.Flush()
}

func (c *Conn) fail(cause error) {
	if c.isClosed {
		return
	}
	c.isClosed, c.cause = true, cause
	c.loop.closed = append(c.loop.closed, c)
	c.loop.wakeup.signal()
	c.output.dropSealed(&c.loop.buffers) // Others may need the memory before the round ends.
	c.recount()
}

func (c *Conn) release() {
	if c.session != nil {
		c.session.end(nil)
	}
	c.loop.unwatch(c.fd)
	c.fd = -1
	c.input.release(&c.loop.buffers)
	c.output.release(&c.loop.buffers)
	c.handler.OnClose(c.cause)
}

// readiness is what the poller reported for a descriptor.
type readiness struct {
	readable, writable bool
	hungUp             bool // the peer has stopped sending
	broken             bool // and receiving
}

func (c *Conn) onEvent(ready readiness) {
	if c.isClosed {
		return
	}
	if c.loop.answersAtOnce() {
		c.loop.wakeup.pending = true
		defer c.loop.wakeup.endRound()
	}
	c.loop.wakeup.signal()
	c.hungUp = c.hungUp || ready.hungUp
	c.broken = c.broken || ready.broken
	if ready.writable && c.blocked {
		c.queueFlush()
	}
	if ready.readable || ready.hungUp {
		c.readable = true
		c.serve()
		c.loop.pacer.count(c.loop.elapsed)
	}
}
