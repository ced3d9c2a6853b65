package backend

import (
	"container/list"
	"math"
	"time"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/number"
	"keyway/internal/eventloop"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

// A blocked command is simply run again when one of its keys has changed, and
// either answers or blocks once more. Waiters on a key are tried in the order in
// which they came, after the command, transaction or script that changed it and
// before any other request, so nobody can overtake them.

// blockOn says what a command waits for.
type blockOn struct {
	// keys are awaited until one holds a value of type valueType.
	keys      [][]byte
	valueType keyspace.Type
	// orAnyChange also runs the command again if a key goes or changes type.
	orAnyChange bool
	// timeout is 0 for none.
	timeout time.Duration
	// retry is the request to run again, normally the same one.
	retry [][]byte
	// timedOut writes the reply if nothing came. The default is a null array.
	timedOut func(*reply.Writer)
	// isUninterruptible is for a wait that only its own outcome may end.
	isUninterruptible bool
}

// wait is a blocked client's state.
type wait struct {
	blockOn
	places  map[dbKey]*list.Element
	timer   *eventloop.Timer
	renewed bool // the command has blocked again on being retried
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
	// watchful counts the waiters that want to hear of any change.
	watchful int
	isReady  bool
}

func newWaiting() waiting { return waiting{queues: map[dbKey]*waitQueue{}} }

// mayBlock is false inside transactions and scripts, where a blocking command
// answers at once.
func (c *client) mayBlock() bool {
	return c.conn != nil && !c.isReplaying && c.transaction.state != executing
}

// block is the last act of a handler that has nothing to answer yet. If the
// client may not block, it writes the reply for a timeout.
func (c *client) block(on blockOn) {
	if on.timedOut == nil {
		on.timedOut = (*reply.Writer).NullArray
	}
	switch {
	case !c.mayBlock():
		on.timedOut(&c.reply)
		return
	case c.wait != nil:
		c.wait.renewed = true // It keeps its places and its deadline.
		return
	}
	s := c.server
	c.wait = &wait{blockOn: on, places: map[dbKey]*list.Element{}}
	c.wait.keys = nil
	c.wait.retry, _ = cloneArgs(on.retry)
	for _, key := range on.keys {
		s.waiting.join(c, dbKey{c.db.Index(), string(key)})
	}
	if on.timeout > 0 {
		c.wait.timer = s.newTimer(func() { c.unblock(nil) })
		c.wait.timer.Reset(on.timeout + s.clock.elapsed - s.loop.Elapsed())
	}
	s.waiting.clients++
	c.conn.Pause()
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
	if c.wait.orAnyChange {
		queue.watchful++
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
		if c.wait.orAnyChange {
			queue.watchful--
		}
		if queue.waiters.Len() == 0 {
			delete(waiting.queues, key)
		}
	}
	if c.wait.timer != nil {
		c.wait.timer.Stop()
	}
	waiting.clients--
	delete(c.server.acknowledgements.waiters, c)
	c.wait, c.activeAt = nil, c.server.clock.elapsed
	c.conn.Resume()
}

// unblock ends a wait with an error, or as a timeout does if err is nil.
func (c *client) unblock(err error) {
	current := c.server.current
	start := c.beginReply()
	if err != nil {
		c.fail(err)
	} else {
		c.wait.timedOut(&c.reply)
	}
	c.endReply(start)
	c.stopWaiting()
	c.server.current = current
}

func (w *waiting) markReady(key dbKey) {
	if queue := w.queues[key]; queue != nil && !queue.isReady {
		queue.isReady = true
		w.ready = append(w.ready, queue)
	}
}

// serveWaiters retries the commands that wait for keys that have changed.
func (s *Server) serveWaiters() {
	for len(s.waiting.ready) > 0 && s.loading == nil { // A served BLMOVE makes another key ready.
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
		if entry == nil && queue.watchful == 0 {
			return
		}
		if !c.conn.Closed() && (c.wait.orAnyChange || entry != nil && entry.Type() == c.wait.valueType) {
			c.retry()
		}
	}
}

func (c *client) retry() {
	start := c.beginReply()
	c.wait.renewed = false
	if err := c.server.refusal(c.spec.Flags); err != nil {
		c.reject(c.spec, err)
	} else {
		c.call(c.spec, c.wait.retry)
	}
	c.endReply(start)
	if !c.wait.renewed {
		c.stopWaiting()
	}
}

const (
	errTimeoutNotFloat   = resp.ServerError("ERR timeout is not a float or out of range")
	errTimeoutNotInteger = resp.ServerError("ERR timeout is not an integer or out of range")
	errTimeoutNegative   = resp.ServerError("ERR timeout is negative")
	errTimeoutTooLong    = resp.ServerError("ERR timeout is out of range")
)

func (c *client) parseTimeoutSeconds(arg []byte) (time.Duration, error) {
	seconds, ok := number.ParseExtended(arg)
	if !ok {
		return 0, errTimeoutNotFloat
	}
	return c.timeoutOf(seconds.CeilMillis())
}

func (c *client) parseTimeoutMillis(arg []byte) (time.Duration, error) {
	millis, ok := resp.ParseInt(arg)
	if !ok {
		return 0, errTimeoutNotInteger
	}
	return c.timeoutOf(millis)
}

func (c *client) timeoutOf(millis int64) (time.Duration, error) {
	const centuryMillis = 100 * 365 * 24 * 3600 * 1000 // well inside a Duration
	switch {
	case millis < 0:
		return 0, errTimeoutNegative
	case millis > math.MaxInt64-c.server.keyspace.NowMillis:
		return 0, errTimeoutTooLong
	}
	return time.Duration(min(millis, centuryMillis)) * time.Millisecond, nil
}
