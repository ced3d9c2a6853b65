package proxy

import (
	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pubsub"
)

// What a client makes the proxy hold is counted in its account, by whoever holds it:
//
//	its connection    unconsumed input, and output that the kernel has not taken
//	this package      parked replies, large commands under way, the session, the parts of a fan-out
//	a link            a large reply as it comes in
//	a task            the replies that it works on
//	its subscriber    the subscriptions, and messages that wait for a confirmation
//
// A message for several subscribers is counted once, in the loop's common account.

const (
	// What a parked reply and an argument cost to keep, roughly, beyond their bytes.
	parkedOverheadBytes   = 256
	argumentOverheadBytes = 64
)

// openAccount returns the account of a new client.
func openAccount(c *client) *budget.Account {
	w := c.worker
	return w.server.memory.Open(func(evict func()) { w.loop.Post(evict) }, func(heldBytes int) {
		c.pool.Stats.Evictions++
		c.pool.Logger.Warn("disconnected a client: all clients together hold more than max_client_memory",
			"client", c.conn.RemoteAddr(), "id", c.id, "held_bytes", heldBytes, "max_client_memory", w.server.memory.Limit())
		c.quit()
		c.conn.Close()
		releaseParked(c)
	})
}

// Memory makes a client a [task.Session].
func (s *session) Memory() *budget.Account { return s.sender.Memory }

// countSession follows the commands that may have made the session larger or smaller.
func (s *session) countSession() {
	size := len(s.name) + len(s.libraryName) + len(s.libraryVersion)
	if s.transaction != nil {
		size += s.transaction.HeldBytes()
	}
	if s.watch != nil {
		size += s.watch.HeldBytes()
	}
	if s.tracker != nil {
		for _, prefix := range s.tracker.Options.Prefixes {
			size += len(prefix)
		}
	}
	s.Memory().AddLater(size - s.sessionBytes)
	s.sessionBytes = size
}

// countLargeCommand follows its dispatch. Until it is answered, a link or a task keeps a copy.
func countLargeCommand(c *client, size, arguments int) {
	if c.head == nil || c.tail.done {
		return
	}
	if c.task != nil {
		size += arguments * argumentOverheadBytes
	}
	c.tail.heldBytes += size
	c.Memory().AddLater(size)
}

// park keeps a reply until those before it have been written.
func (r *request) park(reply []byte) {
	c := r.client
	if r.done, r.parked = true, r.parked[:0]; c.conn.Closed() {
		return
	}
	if c.Memory().Resize(&r.heldBytes, len(reply)+parkedOverheadBytes); !c.conn.Closed() {
		c.parkedBytes += len(reply)
		r.parked = append(r.parked, reply...)
		c.checkOutputLimit()
	}
}

// releaseParked is for a closed client, whose earlier replies may take long to come.
func releaseParked(c *client) {
	for r := c.head; r != nil; r = r.next {
		if r.done {
			r.parked = nil
			c.Memory().Resize(&r.heldBytes, 0)
		}
	}
	c.parkedBytes = 0
	c.subscriber.DropBacklog()
}

// Push sends the client a message. It follows the replies that the client is
// owed, one of which it may be about, unless all that is owed lets it pass.
func (c *client) Push(message []byte) { c.push(message, nil) }

// PushIfSubscribed is Push for a message that only a subscriber can be sent.
func (c *client) PushIfSubscribed(message []byte) { c.subscriber.PushIfSubscribed(message) }

// PushShared is Push for a message that others get too.
func (c *client) PushShared(message *eventloop.Shared) { c.push(message.Bytes(), message) }

func (c *client) push(message []byte, shared *eventloop.Shared) {
	c.pool.Stats.PushedBytes += uint64(len(message))
	// It may pass a task's replies, and confirmations, among which the subscriber has placed it. It may
	// not pass an earlier message, which would be the last in the queue.
	passes := c.head == nil || c.tail.Spec != nil && (c.modes&modeChanging != 0 || c.task != nil && c.task.YieldsToPushes)
	switch {
	case c.conn.Closed():
	case c.conn.Unsent()+c.parkedBytes > pubsub.MaxUnreadBytes:
		c.drop("more than 32 MB wait for it to read them while messages keep coming")
	case !passes:
		c.enqueue().complete(outcome.Of(message))
	case shared != nil:
		c.conn.WriteShared(shared)
		c.flush()
	default:
		c.conn.Write(message)
		c.flush()
	}
}

// Disconnect closes a client that has missed a message, which is how Redis tells it so.
func (c *client) Disconnect() {
	if !c.conn.Closed() {
		c.pool.Stats.MissedMessages++
	}
	c.quit()
	c.conn.Close()
}
