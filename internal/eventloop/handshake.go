package eventloop

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"keyway/internal/base/tlsconn"
)

const (
	defaultHandshakeTimeout = 10 * time.Second
	defaultMaxHandshakes    = 256
	// crowdedHandshakeTimeout applies while others wait for a place, so that peers that
	// connect and stay silent cannot keep them out.
	crowdedHandshakeTimeout = time.Second
)

var errCrowdedOut = errors.New("it was too slow while other clients waited")

// HandshakeError is a client's failure to set up TLS. The listener is unharmed.
type HandshakeError struct {
	Peer net.Addr // or nil, if it was gone at once
	Err  error
}

func (e *HandshakeError) Error() string {
	return fmt.Sprintf("TLS handshake with %v: %v", e.Peer, e.Err)
}

func (e *HandshakeError) Unwrap() error { return e.Err }

// handshakes are a listener's connections between accept and TLS. Each has a goroutine,
// since crypto/tls cannot suspend a handshake, and its arithmetic would hold up the loop.
type handshakes struct {
	config   *tls.Config
	timeout  time.Duration
	running  []*handshake    // oldest first
	finished chan *handshake // has room for as many as may run
}

type handshake struct {
	startedAt time.Duration
	cancel    context.CancelCauseFunc
	peer      net.Addr

	socket Socket
	err    error
}

func newHandshakes(options ListenOptions) *handshakes {
	return &handshakes{
		config: options.TLS, timeout: cmp.Or(options.HandshakeTimeout, defaultHandshakeTimeout),
		finished: make(chan *handshake, cmp.Or(options.MaxHandshakes, defaultMaxHandshakes)),
	}
}

func (h *handshakes) areFull() bool { return len(h.running) == cap(h.finished) }

// crowdOut gives up the handshakes that have had their time.
func (h *handshakes) crowdOut(now time.Duration) {
	for _, slow := range h.running {
		if now-slow.startedAt >= crowdedHandshakeTimeout {
			slow.cancel(errCrowdedOut)
		}
	}
}

func (l *Listener) startHandshake(plain Socket) {
	h := l.handshakes
	ctx, cancel := context.WithCancelCause(context.Background())
	started := &handshake{startedAt: l.loop.elapsed, cancel: cancel, peer: plain.RemoteAddr()}
	h.running = append(h.running, started)
	go func() {
		started.socket, started.err = h.secure(ctx, plain)
		h.finished <- started
		l.loop.Post(l.collectHandshakes) // If the loop has stopped, Close collects.
	}()
}

func (h *handshakes) secure(ctx context.Context, plain Socket) (Socket, error) {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	conn, err := tlsconn.Accept(ctx, fileConn{os.NewFile(uintptr(plain.fd), "socket")}, h.config)
	if err != nil {
		return Socket{}, cmp.Or(context.Cause(ctx), err)
	}
	return Detach(conn)
}

// collectHandshakes passes on what the finished ones have come to.
func (l *Listener) collectHandshakes() {
	h := l.handshakes
	for len(h.finished) > 0 {
		if h.areFull() {
			l.retry.Reset(0)
		}
		switch done := h.takeFinished(); {
		case done.err == nil:
			l.accepted(done.socket)
		case !errors.Is(done.err, io.EOF): // That is a probe of the port.
			l.failed(&HandshakeError{done.peer, done.err})
		}
	}
}

func (h *handshakes) takeFinished() *handshake {
	done := <-h.finished
	done.cancel(nil)
	h.running = slices.DeleteFunc(h.running, func(other *handshake) bool { return other == done })
	return done
}

func (h *handshakes) abandon() {
	for _, running := range h.running {
		running.cancel(nil)
	}
	for len(h.running) > 0 {
		if done := h.takeFinished(); done.err == nil {
			done.socket.Close()
		}
	}
}

// fileConn lets a goroutine wait on a socket. [net.FileConn] would replace the
// listener's keep-alive settings with its own.
type fileConn struct{ *os.File }

func (fileConn) LocalAddr() net.Addr  { return nil }
func (fileConn) RemoteAddr() net.Addr { return nil }
