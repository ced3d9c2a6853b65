package eventloop

import (
	"slices"

	"golang.org/x/sys/unix"
)

// NestedLoop lets a handler that is stuck in OnInput keep the other connections
// alive. Their handlers run inside [NestedLoop.Serve]; timers and posted tasks wait.
type NestedLoop struct {
	loop    *Loop
	stuck   *Conn
	scratch []byte // the loop's own may hold the stuck connection's input
	// known is the watchers at the start. The poller may be about to report on their
	// descriptors, so those are not closed, and reused, until it has.
	known []watcher
	polls []unix.PollFd
}

// NewNestedLoop returns one that lasts until c's OnInput returns.
func (c *Conn) NewNestedLoop() *NestedLoop {
	return &NestedLoop{loop: c.loop, stuck: c, scratch: make([]byte, readBytes), known: slices.Clone(c.loop.watchers)}
}

// Serve accepts, reads and writes what is ready, without waiting. It takes time in
// proportion to the number of connections.
func (n *NestedLoop) Serve() {
	l := n.loop
	l.scratch, n.scratch = n.scratch, l.scratch
	defer func() { l.scratch, n.scratch = n.scratch, l.scratch }()

	l.driver.catchUp() // The poll would miss what has been read ahead.
	n.poll()
	for _, w := range n.known {
		if listener, ok := w.(*Listener); ok && listener.handshakes != nil {
			listener.collectHandshakes()
		}
	}
	isStuck := func(c *Conn) bool { return c == n.stuck }
	for _, c := range takeAllBut(&l.ready, isStuck) {
		c.queuedReady = false
		c.serve()
	}
	for _, c := range takeAllBut(&l.unflushed, isStuck) {
		c.queuedFlush = false
		c.flush()
	}
	earlier := len(l.unwatched)
	for _, c := range takeAllBut(&l.closed, n.isKnown) {
		c.release()
	}
	l.closeUnwatched(earlier)
}

func (n *NestedLoop) isKnown(c *Conn) bool { return c.fd < len(n.known) && n.known[c.fd] == c }

// poll asks the kernel directly, since gnet's poller cannot be entered twice. The
// poller will report the same events later, which does no harm.
func (n *NestedLoop) poll() {
	l := n.loop
	n.polls = n.polls[:0]
	for fd, w := range l.watchers {
		if w != nil && w != n.stuck && w != l.wakeup {
			n.polls = append(n.polls, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN | unix.POLLOUT})
		}
	}
	if _, err := unix.Poll(n.polls, 0); err != nil {
		return // A signal came; the next call sees the same events.
	}
	for _, polled := range n.polls {
		const trouble = unix.POLLHUP | unix.POLLERR
		if w := l.watchers[polled.Fd]; w != nil && polled.Revents != 0 {
			w.onEvent(readiness{
				readable: polled.Revents&(unix.POLLIN|trouble) != 0,
				writable: polled.Revents&unix.POLLOUT != 0,
			})
		}
	}
}

// takeAllBut empties a queue, apart from the connections that must stay in it.
func takeAllBut(queue *[]*Conn, stays func(*Conn) bool) (taken []*Conn) {
	*queue = slices.DeleteFunc(*queue, func(c *Conn) bool {
		if stays(c) {
			return false
		}
		taken = append(taken, c)
		return true
	})
	return taken
}

// Stopping reports whether [Loop.Stop] has been called, so that a stuck handler can
// give up.
func (l *Loop) Stopping() bool { return l.stopping.Load() }
