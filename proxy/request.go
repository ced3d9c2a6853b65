package proxy

import (
	"bytes"
	"time"

	"keyway/internal/base/prefetch"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shape"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/hot"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/mirror"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/slowlog"
)

// excerptBytes is how much of every request is kept in case it turns out slow.
const excerptBytes = 96

// request is a place in a client's queue of replies, and for a command that is forwarded, in a link's queue
// too. Its Spec is nil for what is not a command's reply. Requests are reused, so nothing may refer to one
// that has been completed.
type request struct {
	link.Unit
	client *client
	next   *request
	// parked is the reply, while earlier ones are missing. A short one takes the place of the excerpt.
	parked []byte
	// heldBytes is its part of the client's account: a large command, and then a parked reply.
	heldBytes int
	followUp  *followUp
	muted     bool // by CLIENT REPLY
	done      bool

	excerptSize uint8
	excerpt     [excerptBytes]byte
}

// followUp is all that a few requests need done as they are completed, before their reply is released.
type followUp struct {
	effects
	samples hot.Samples
	bill    shape.Bill
	// miss replaces a failure of cachedOn, unless that is nil.
	miss     []byte
	cachedOn *pool.Shard
	// copied is set if the command is meant for the mirror too.
	copied *mirror.Request
}

// enqueue reserves the client's next reply.
func (c *client) enqueue() *request {
	w := c.worker
	r := w.freeRequests
	if r == nil {
		r = new(request)
		r.To, r.parked = r, r.excerpt[:0]
	} else {
		w.freeRequests, r.next = r.next, nil
		w.freeRequestCount--
		prefetch.Ahead(w.freeRequests)
	}
	r.client, r.Started = c, w.loop.Elapsed()
	if c.head == nil {
		c.head = r
	} else {
		c.tail.next = r
	}
	c.tail = r
	c.unanswered++
	return r
}

func (w *worker) free(r *request) {
	if w.freeRequestCount == maxFreeRequests {
		return
	}
	if cap(r.parked) > maxKeptReplyBytes {
		r.parked = r.excerpt[:0]
	}
	r.client, r.From, r.Spec, r.Size, r.done, r.muted = nil, nil, nil, 0, false, false
	r.next, w.freeRequests = w.freeRequests, r
	w.freeRequestCount++
}

// Receive is complete for a link.
func (r *request) Receive(_ int, reply outcome.Reply) { r.complete(reply) }

// complete gives the client's request its reply.
func (r *request) complete(reply outcome.Reply) {
	c, raw := r.client, reply.Raw
	if r.Spec != nil {
		f, latency, sampled := c.front, c.worker.loop.Elapsed()-r.Started, false
		if r.followUp != nil {
			raw, sampled = r.finishFollowUp(reply, latency)
		}
		failed := len(raw) > 0 && resp.IsError(raw)
		if f.commands[r.Spec.ID].CountReply(len(raw), failed, latency); failed {
			f.errors.Count(raw[1:])
		}
		if uint64(latency/time.Microsecond) >= uint64(f.slowLog.SlowerThanMicroseconds.Load()) {
			r.logSlow(latency)
		}
		if size := r.Size + len(raw); f.hot.IsBig(size) && !sampled && r.Spec.SingleKey() && !c.isGuest() {
			f.hot.NoteBig(r.excerpt[:r.excerptSize], c.state.Database, size)
		}
	}
	switch {
	case r.muted:
		raw = nil
	case reply.Failure != nil && c.id == feedClientID:
		raw = mirror.Unavailable
	}
	if len(raw) > largeReplyBytes {
		c.window = max(windowBytes/len(raw), minWindow)
	} else if c.window < maxWindow {
		c.window++
	}

	if r == c.head {
		c.deliver(raw)
	} else {
		r.park(raw)
	}
}

func (r *request) follow() *followUp {
	if r.followUp == nil {
		r.followUp = r.client.worker.freeFollowUps.Get()
	}
	return r.followUp
}

// finishFollowUp returns the reply that the client gets.
func (r *request) finishFollowUp(reply outcome.Reply, latency time.Duration) (raw []byte, sampled bool) {
	u, f, w := r.followUp, r.client.front, r.client.worker
	if raw = reply.Raw; u.cachedOn != nil && degrades(u.cachedOn, reply) {
		raw = bytes.Clone(u.miss)
	}
	u.bill.Settle(len(raw), w.loop.Now())
	hot.EndWrites(u.written)
	if u.copied != nil {
		f.copier.Settle(u.copied, raw)
	}
	for _, id := range u.filled {
		f.leases.Fill(id, f.Process.Clock())
	}
	sampled = f.hot.Finish(&u.samples, r.Spec, raw, latency)
	u.reset()
	if u.cachedOn, u.copied, r.followUp = nil, nil, nil; cap(u.miss) <= maxKeptReplyBytes {
		w.freeFollowUps.Put(u, maxFreeRequests)
	}
	return raw, sampled
}

func (r *request) logSlow(latency time.Duration) {
	if call.WaitsByDesign(r.Spec) {
		latency = 0 // As in Redis, waiting is not being slow.
	}
	if c := r.client; !r.Spec.Flags.Has(command.SkipSlowlog) && latency.Microseconds() >= c.front.slowLog.SlowerThanMicroseconds.Load() {
		entry := slowlog.Entry{Time: c.worker.loop.Now(), Duration: latency, ClientAddress: c.address(), ClientName: c.name}
		c.front.slowLog.Add(entry, r.Spec, r.excerpt[:r.excerptSize])
	}
}

// deliver writes the reply at the head of the queue and those parked behind it.
func (c *client) deliver(reply []byte) {
	w, closed := c.worker, c.conn.Closed()
	for {
		r := c.head
		if r.heldBytes > 0 {
			c.Memory().Resize(&r.heldBytes, 0)
		}
		if !closed {
			c.conn.Pass(reply)
		}
		c.head = r.next
		w.free(r)
		c.unanswered--
		c.unflushedReplies++
		if c.head == nil || !c.head.done {
			break
		}
		reply = c.head.parked
		c.parkedBytes -= len(reply)
	}

	switch {
	case c.head == nil:
		c.barred = false
		if c.flush(); c.gone {
			c.Memory().Close()
		}
	case c.unflushedReplies >= batchReplies || c.conn.Unsent() >= batchBytes:
		c.flush()
	case !c.batching:
		w.startBatch(c)
	}
	if c.waiting == waitWindow && c.unanswered <= min(c.resumeAt, c.window/2) || c.waiting == waitBarrier && c.head == nil {
		c.Resume()
	}
	c.closeIfFinished()
}

func (c *client) flush() {
	c.unflushedReplies = 0
	c.conn.Flush()
	c.checkOutputLimit()
}

func (c *client) checkOutputLimit() {
	if c.conn.Unsent()+c.parkedBytes > maxOutputBytes {
		c.drop("more than 1 GB of replies wait for it to read them")
	}
}

// startBatch bounds how long the client's replies wait for those that follow.
// One write per batch is much cheaper than one per shard.
func (w *worker) startBatch(c *client) {
	c.batching = true
	w.batching = append(w.batching, c)
	if !w.batchTimer.Armed() {
		w.batchTimer.Reset(batchDelay)
	}
}

func (w *worker) flushBatches() {
	for _, c := range w.batching {
		c.batching = false
		if c.unflushedReplies > 0 {
			c.flush()
		}
	}
	clear(w.batching)
	w.batching = w.batching[:0]
}
