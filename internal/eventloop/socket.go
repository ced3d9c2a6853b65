package eventloop

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/panjf2000/gnet/v2/pkg/socket"
	"golang.org/x/sys/unix"

	"keyway/internal/base/tlsconn"
)

// Socket is a connected, non-blocking socket that is on no loop yet. It may be
// passed between goroutines, and must be adopted or closed.
type Socket struct {
	fd      int
	session *session // or nil, without TLS
}

// Detach closes a TCP or Unix connection of the net package, or a [tlsconn.Conn] over
// one, and returns its socket, so that dialling and handshakes can block off the loop.
// What TLS has read ahead is the first input. Closing conn again does no harm.
func Detach(conn net.Conn) (Socket, error) {
	if secure, ok := conn.(*tlsconn.Conn); ok {
		return detachSecure(secure)
	}
	defer conn.Close()
	plain, ok := conn.(syscall.Conn)
	if !ok {
		return Socket{}, fmt.Errorf("a %T cannot move to an event loop", conn)
	}
	fd, err := duplicate(plain)
	return Socket{fd: fd}, err
}

func detachSecure(conn *tlsconn.Conn) (Socket, error) {
	s := &session{}
	state, plain, err := conn.MoveTo(&s.wire)
	if err != nil {
		return Socket{}, err
	}
	detached, err := Detach(plain)
	s.tls, s.wire.fd = state, detached.fd
	return Socket{detached.fd, s}, err
}

// FD is the descriptor's number.
func (s Socket) FD() int { return s.fd }

// RemoteAddr asks the kernel for the peer's address. It is nil once the peer is gone.
func (s Socket) RemoteAddr() net.Addr { return addressOf(s.fd, unix.Getpeername) }

func addressOf(fd int, query func(fd int) (unix.Sockaddr, error)) net.Addr {
	address, err := query(fd)
	if err != nil {
		return nil
	}
	return socket.SockaddrToTCPOrUnixAddr(address)
}

// Close closes a socket that will not be adopted.
func (s Socket) Close() { _ = unix.Close(s.fd) }

// Refuse sends a short farewell, as far as it fits, and closes the socket.
func (s Socket) Refuse(message string) {
	if s.session != nil {
		s.session.end([]byte(message))
	} else {
		_, _ = send(s.fd, []byte(message))
	}
	s.Close()
}

// duplicate returns a descriptor of our own for a socket of the net package.
func duplicate(conn syscall.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	controlErr := raw.Control(func(original uintptr) { fd, err = socket.Dup(int(original)) })
	return fd, errors.Join(controlErr, err)
}
