// Package liveness tells a server that is busy from a host that is gone. Both are silent, but
// a busy server's kernel still completes connections and acknowledges what it is sent.
//
// A busy server accepts nothing, so each new connection stays in its listen backlog, and once
// that is full the host looks gone. So the evidence comes from connections that exist anyway,
// and one that does not complete counts only if none of those says otherwise.
//
// A frozen process looks busy, and so does a lost host behind a relay. Only time tells them apart.
package liveness

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"keyway/conf"
	"keyway/internal/base/descriptors"
	"keyway/internal/base/parallel"
)

// fullBacklogDelay passes between attempts on a Unix socket, which turns them away while its backlog is full.
const fullBacklogDelay = 50 * time.Millisecond

// Hosts knows which of a process's connections wait for a server whose host is there. It is
// safe for concurrent use.
type Hosts struct {
	mutex   sync.Mutex
	waiting map[conf.Address]int
}

// IsBusy reports whether some connection waits for the server at an address.
func (h *Hosts) IsBusy(address conf.Address) bool {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.waiting[address] > 0
}

func (h *Hosts) count(address conf.Address, change int) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.waiting == nil {
		h.waiting = map[conf.Address]int{}
	}
	if h.waiting[address] += change; h.waiting[address] == 0 {
		delete(h.waiting, address)
	}
}

// Watch has the kernel probe a silent connection's host, so that [Acknowledges] stays up to date.
// The server counts as busy until end is called. FD must be negative once the socket is closed.
func (h *Hosts) Watch(address conf.Address, socket interface{ FD() int }) (end func()) {
	setProbing(socket.FD(), true)
	h.count(address, 1)
	return func() {
		h.count(address, -1)
		setProbing(socket.FD(), false)
	}
}

// Await is [Guard], and counts the server as busy meanwhile.
func (h *Hosts) Await(address conf.Address, conn net.Conn, handshake func() error) error {
	h.count(address, 1)
	defer h.count(address, -1)
	return Guard(conn, handshake)
}

// Guard runs a handshake that may wait long for its server. If the host goes away
// meanwhile, the kernel ends the connection within seconds.
func Guard(conn net.Conn, handshake func() error) error {
	control(conn, func(fd int) { setGuard(fd, true) })
	defer control(conn, func(fd int) { setGuard(fd, false) })
	return handshake()
}

// Connect tries until ctx ends, for as long as a full backlog could be the reason for failing.
// It starts over after each limit, because the kernel repeats an attempt ever more rarely.
func Connect(ctx context.Context, address conf.Address, limit time.Duration) (net.Conn, error) {
	dialer := net.Dialer{Timeout: limit, ControlContext: descriptors.Control}
	for {
		conn, err := dialer.DialContext(ctx, string(address.Network), address.Addr)
		if failure, is := errors.AsType[net.Error](err); !is || !failure.Timeout() && !errors.Is(err, syscall.EAGAIN) {
			return conn, err
		}
		if !parallel.Sleep(ctx, fullBacklogDelay) {
			return nil, err
		}
	}
}

// Delivered reports whether the peer's kernel is known to have all that was written to a TCP connection.
func Delivered(conn net.Conn) (delivered bool) {
	control(conn, func(fd int) { delivered = isDelivered(fd) })
	return delivered
}

// control does nothing with a connection that is closed.
func control(conn net.Conn, use func(fd int)) {
	if socket, ok := conn.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { use(int(fd)) })
		}
	}
}
