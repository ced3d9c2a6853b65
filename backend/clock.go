package backend

import (
	"time"

	"keyway/internal/eventloop"
)

// clock is read once for each command: the end of one is the start of the next.
type clock struct {
	start   time.Time
	elapsed time.Duration // since start, monotonic
	origin  time.Duration // the Unix time at which elapsed was 0, by the latest wall clock
}

// syncClock takes the loop's time. Every callback from the loop starts with it.
func (s *Server) syncClock() {
	s.clock.elapsed = s.loop.Elapsed()
	s.clock.origin = time.Duration(s.loop.Now().UnixNano()) - s.clock.elapsed
	s.keyspace.NowMillis = s.clock.unix().Milliseconds()
}

// read advances the clock, and returns the time since its start.
func (c *clock) read() time.Duration {
	c.elapsed = time.Since(c.start)
	return c.elapsed
}

func (c *clock) unix() time.Duration { return c.origin + c.elapsed }

// newTimer returns a timer whose function runs with the clock in sync, and whose
// changes to keys wake their waiters.
func (s *Server) newTimer(fire func()) *eventloop.Timer {
	return s.loop.NewTimer(func() {
		s.syncClock()
		fire()
		s.serveWaiters()
	})
}

// post is [Server.newTimer] for a task from another goroutine.
func (s *Server) post(task func()) {
	s.loop.Post(func() {
		s.syncClock()
		task()
		s.serveWaiters()
	})
}
