package eventloop

import (
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/panjf2000/gnet/v2/pkg/socket"
	"golang.org/x/sys/unix"

	"keyway/internal/base/descriptors"
)

const (
	maxAcceptsPerRound = 128
	// acceptRetryDelay spaces out attempts while descriptors or memory are short.
	acceptRetryDelay = 50 * time.Millisecond
)

// ListenOptions tunes a listener. The zero value keeps the system's defaults.
type ListenOptions struct {
	// Backlog bounds the connections waiting to be accepted.
	Backlog int
	// KeepAlive is the idle time after which TCP probes the peer.
	KeepAlive time.Duration
	// Mode is the permissions of a Unix socket's file.
	Mode fs.FileMode

	// TLS, if set, has each connection finish a handshake before it counts as accepted.
	TLS *tls.Config
	// HandshakeTimeout bounds each handshake, by default to 10 seconds.
	HandshakeTimeout time.Duration
	// MaxHandshakes bounds those under way, by default to 256. Others wait in the backlog.
	MaxHandshakes int
	// HandshakeUse has a connection closed before its handshake if descriptors are too scarce for that use.
	HandshakeUse descriptors.Use
}

// Listener is a bound socket.
type Listener struct {
	address   net.Addr
	options   ListenOptions
	fd        int // -1 once closed
	inherited bool
	// handshakes is nil without TLS.
	handshakes *handshakes

	loop     *Loop
	accepted func(Socket)
	failed   func(error)
	retry    *Timer
}

// Listen binds a "tcp" or "unix" address. A socket file that a dead process left
// behind is replaced.
func Listen(network, address string, options ListenOptions) (*Listener, error) {
	if network == "unix" {
		removeStaleSocket(address)
	}
	bound, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	return listenOn(bound, options)
}

// listenOn closes bound.
func listenOn(bound net.Listener, options ListenOptions) (*Listener, error) {
	defer bound.Close()
	fd, err := duplicate(bound.(syscall.Conn))
	if err != nil {
		return nil, err
	}
	l := &Listener{address: bound.Addr(), options: options, fd: fd}
	if options.TLS != nil {
		l.handshakes = newHandshakes(options)
	}
	if file, ok := bound.(*net.UnixListener); ok {
		file.SetUnlinkOnClose(false)
		if options.Mode != 0 {
			err = os.Chmod(l.address.String(), options.Mode)
		}
	}
	if err == nil && options.Backlog > 0 {
		err = os.NewSyscallError("listen", unix.Listen(fd, options.Backlog))
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		conn.Close()
	} else if errors.Is(err, unix.ECONNREFUSED) {
		os.Remove(path)
	}
}

// Addr is the bound address.
func (l *Listener) Addr() net.Addr { return l.address }

// Accept has the loop call accepted with each new connection, and failed when
// the system refuses one; it then tries again shortly. failed is also given each
// [*HandshakeError]. The listener belongs to the loop from here on.
func (l *Loop) Accept(listener *Listener, accepted func(Socket), failed func(error)) error {
	if err := l.watch(listener.fd, listener); err != nil {
		return err
	}
	listener.loop, listener.accepted, listener.failed = l, accepted, failed
	listener.retry = l.NewTimer(func() { listener.onEvent(readiness{}) })
	return nil
}

func (l *Listener) onEvent(readiness) {
	if l.fd < 0 { // A handshake has ended after Leave.
		return
	}
	l.loop.readClock()
	for range maxAcceptsPerRound {
		if l.handshakes != nil && l.handshakes.areFull() {
			l.awaitRoom()
			return
		}
		fd, _, err := socket.Accept(l.fd)
		switch {
		case err == nil && l.handshakes != nil && !l.options.HandshakeUse.Allows(fd):
			_ = unix.Close(fd)
			l.failed(descriptors.ErrScarce)
		case err == nil:
			if l.tune(fd); l.handshakes != nil {
				l.startHandshake(Socket{fd: fd})
			} else {
				l.accepted(Socket{fd: fd})
			}
		case errors.Is(err, unix.EAGAIN):
			return
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.ECONNABORTED):
		default:
			l.failed(os.NewSyscallError("accept", err))
			l.retry.Reset(acceptRetryDelay)
			return
		}
	}
	l.retry.Reset(0)
}

// awaitRoom makes a place for a client that waits in the backlog, if there is one.
func (l *Listener) awaitRoom() {
	if waiting, _ := unix.Poll([]unix.PollFd{{Fd: int32(l.fd), Events: unix.POLLIN}}, 0); waiting > 0 {
		l.handshakes.crowdOut(l.loop.elapsed)
	}
	l.retry.Reset(acceptRetryDelay)
}

// tune ignores errors: they mean that the peer is gone, which the first read reports.
func (l *Listener) tune(fd int) {
	if _, isTCP := l.address.(*net.TCPAddr); !isTCP {
		return
	}
	_ = socket.SetNoDelay(fd, 1)
	if idleSeconds := int(l.options.KeepAlive.Seconds()); idleSeconds > 0 {
		const probes = 3
		_ = socket.SetKeepAlive(fd, true, idleSeconds, max(idleSeconds/probes, 1), probes)
	}
}

// Close stops listening, ends the handshakes under way, and removes a Unix socket's file.
func (l *Listener) Close() {
	if l.handshakes != nil {
		l.handshakes.abandon()
	}
	if l.fd < 0 {
		return
	}
	if file, ok := l.address.(*net.UnixAddr); ok && (!l.inherited || l.loop != nil) {
		os.Remove(file.Name)
	}
	if l.loop == nil {
		_ = unix.Close(l.fd)
	} else {
		l.retry.Stop()
		_ = unix.Shutdown(l.fd, unix.SHUT_RDWR) // On Linux this refuses connections at once.
		l.loop.unwatch(l.fd)
	}
	l.fd = -1
}
