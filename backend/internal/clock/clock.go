// Package clock is the store's time, and the timers and tasks that run by it.
package clock

import (
	"time"

	"keyway/backend/internal/keyspace"
	"keyway/internal/eventloop"
)

// Clock is read once for each command: the end of one is the start of the next.
type Clock struct {
	// Elapsed is the monotonic time since the start, as last read.
	Elapsed time.Duration

	start     time.Time
	origin    time.Duration // the Unix time at which Elapsed was 0, by the latest wall clock
	loop      *eventloop.Loop
	keyspace  *keyspace.Keyspace
	afterTask func()
}

// New returns a clock that also keeps the keyspace's time. afterTask follows each timer and task.
func New(loop *eventloop.Loop, space *keyspace.Keyspace, afterTask func()) Clock {
	return Clock{start: loop.Now().Add(-loop.Elapsed()), loop: loop, keyspace: space, afterTask: afterTask}
}

// Sync takes the loop's time. Every callback from the loop starts with it.
func (c *Clock) Sync() {
	c.Elapsed = c.loop.Elapsed()
	c.origin = time.Duration(c.loop.Now().UnixNano()) - c.Elapsed
	c.keyspace.NowMillis = c.Unix().Milliseconds()
}

// Read advances the clock, and returns the time since its start.
func (c *Clock) Read() time.Duration {
	c.Elapsed = time.Since(c.start)
	return c.Elapsed
}

// Unix returns the time since the Unix epoch, as last read.
func (c *Clock) Unix() time.Duration { return c.origin + c.Elapsed }

// NewTimer returns a timer whose function runs with the clock in sync.
func (c *Clock) NewTimer(fire func()) *eventloop.Timer { return c.loop.NewTimer(c.task(fire)) }

// Post is [Clock.NewTimer] for a task from another goroutine.
func (c *Clock) Post(run func()) { c.loop.Post(c.task(run)) }

func (c *Clock) task(run func()) func() {
	return func() {
		c.Sync()
		run()
		c.afterTask()
	}
}

// SliceBudget is how long background work may keep clients waiting. Work that
// is left continues as soon as they have had a turn.
const SliceBudget = 500 * time.Microsecond
