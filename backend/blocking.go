package backend

import (
	"container/list"
	"time"

	"keyway/backend/internal/commands"
	"keyway/internal/eventloop"
	"keyway/internal/redis/reply"
)

// A blocked command is simply run again when one of its keys has changed, and
// either answers or blocks once more. Waiters on a key are tried in the order in
// which they came, after the command, transaction or script that changed it and
// before any other request, so nobody can overtake them.

// wait is a blocked client's state.
type wait struct {
	commands.Wait
	places          map[dbKey]*list.Element
	timer           *eventloop.Timer
	retryTimer      *eventloop.Timer
	hasBlockedAgain bool // the command has blocked again on being retried
	// ran is how long the command has been at work, for the slow log.
	ran time.Duration
}

// waiting is all blocked clients.
type waiting struct {
	queues  map[dbKey]*waitQueue
	ready   []*waitQueue
	clients int
}

type waitQueue struct {
	key     dbKey
	waiters list.List // of *client
	// anyChangeWaiters counts the waiters that want to run again on any change.
	anyChangeWaiters int
	isReady          bool
}

func newWaiting() waiting { return waiting{queues: map[dbKey]*waitQueue{}} }

// MayBlock implements [commands.Client].
func (c *client) MayBlock() bool {
	return c.conn != nil && !c.IsReplaying && c.transaction.state != executing
}

// Block implements [commands.Client].
func (c *client) Block(on commands.Wait) {
	if on.TimedOut == nil {
		on.TimedOut = (*reply.Writer).NullArray
	}
	switch {
	case !c.MayBlock():
		on.TimedOut(&c.Reply)
		return
	case c.wait != nil:
		c.wait.hasBlockedAgain = true // It keeps its places and its deadline.
		c.scheduleRetry(on.RetryAfter)
		return
	}
	s := c.server
	c.wait = &wait{Wait: on, places: map[dbKey]*list.Element{}}
	c.wait.Keys = nil
	c.wait.Retry, _ = cloneArgs(on.Retry)
	for _, key := range on.Keys {
		s.waiting.join(c, dbKey{c.DB.Index(), string(key)})
	}
	if on.Timeout > 0 {
		c.wait.timer = s.clock.NewTimer(func() { c.unblock(nil) })
		c.wait.timer.Reset(on.Timeout + s.clock.Elapsed - s.loop.Elapsed())
	}
	c.scheduleRetry(on.RetryAfter)
	s.waiting.clients++
	c.conn.Pause()
}

// scheduleRetry has a blocked command run again after a delay, unless that is 0.
func (c *client) scheduleRetry(delay time.Duration) {
	if delay == 0 {
		return
	}
	if c.wait.retryTimer == nil {
		c.wait.retryTimer = c.server.clock.NewTimer(c.retryOnTime)
	}
	c.wait.retryTimer.Reset(delay)
}

func (c *client) retryOnTime() {
	const whileHeld = 100 * time.Millisecond
	switch s := c.server; {
	case c.conn.Closed():
	case s.pause.holds(c, c.Spec), s.storage.IsLoading():
		c.scheduleRetry(whileHeld)
	default:
		c.retry()
	}
}

func (w *waiting) join(c *client, key dbKey) {
	if c.wait.places[key] != nil {
		return
	}
	queue := w.queues[key]
	if queue == nil {
		queue = &waitQueue{key: key}
		w.queues[key] = queue
	}
	c.wait.places[key] = queue.waiters.PushBack(c)
	if c.wait.OrAnyChange {
		queue.anyChangeWaiters++
	}
}

// stopWaiting ends a wait, if there is one, without a reply.
func (c *client) stopWaiting() {
	if c.wait == nil {
		return
	}
	waiting := &c.server.waiting
	for key, place := range c.wait.places {
		queue := waiting.queues[key]
		queue.waiters.Remove(place)
		if c.wait.OrAnyChange {
			queue.anyChangeWaiters--
		}
		if queue.waiters.Len() == 0 {
			delete(waiting.queues, key)
		}
	}
	if c.wait.timer != nil {
		c.wait.timer.Stop()
	}
	if c.wait.retryTimer != nil {
		c.wait.retryTimer.Stop()
	}
	waiting.clients--
	delete(c.server.acknowledgements.waiters, c)
	c.wait, c.activeAt = nil, c.server.clock.Elapsed
	c.conn.Resume()
}

// unblock ends a wait with an error, or as a timeout does if err is nil.
func (c *client) unblock(err error) {
	current := c.server.current
	start := c.beginReply()
	if err != nil {
		c.Fail(err)
	} else {
		c.wait.TimedOut(&c.Reply)
	}
	c.logSlowWait()
	c.endReply(start)
	c.stopWaiting()
	c.server.current = current
}

// Wake implements [commands.Client].
func (c *client) Wake(key []byte) { c.server.waiting.markReady(dbKey{c.DB.Index(), string(key)}) }

func (w *waiting) markReady(key dbKey) {
	if queue := w.queues[key]; queue != nil && !queue.isReady {
		queue.isReady = true
		w.ready = append(w.ready, queue)
	}
}

// serveWaiters retries the commands that wait for keys that have changed.
func (s *Server) serveWaiters() {
	for len(s.waiting.ready) > 0 && !s.storage.IsLoading() { // A served BLMOVE makes another key ready.
		ready := s.waiting.ready
		s.waiting.ready = nil
		for _, queue := range ready {
			queue.isReady = false
			s.serveQueue(queue)
		}
	}
}

func (s *Server) serveQueue(queue *waitQueue) {
	db, key := s.keyspace.DB(queue.key.db), []byte(queue.key.key)
	for place := queue.waiters.Front(); place != nil; {
		c := place.Value.(*client)
		place = place.Next()
		entry := db.Peek(key)
		if entry == nil && queue.anyChangeWaiters == 0 {
			return
		}
		if !c.conn.Closed() && (c.wait.OrAnyChange || entry != nil && entry.Type() == c.wait.Type) {
			c.retry()
		}
	}
}

func (c *client) retry() {
	start := c.beginReply()
	c.wait.hasBlockedAgain = false
	if err := c.server.refusal(c.Spec.Flags); err != nil {
		c.reject(c.Spec, err)
	} else {
		c.call(c.Spec, c.wait.Retry)
	}
	c.endReply(start)
	if !c.wait.hasBlockedAgain {
		c.stopWaiting()
	}
}

// cloneArgs copies a request that must outlive its buffer, and returns its size.
func cloneArgs(args [][]byte) (clone [][]byte, size int) {
	for _, arg := range args {
		size += len(arg)
	}
	storage := make([]byte, 0, size)
	clone = make([][]byte, len(args))
	for i, arg := range args {
		storage = append(storage, arg...)
		clone[i] = storage[len(storage)-len(arg) : len(storage) : len(storage)]
	}
	const sliceBytes = 24
	return clone, size + len(args)*sliceBytes
}
