package proxy

import (
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// request is a place in a client's queue of replies, in a link's, or in both.
// Requests are reused, so nothing may refer to one that has been completed.
type request struct {
	// In a client's queue.
	client   *client
	next     *request
	spec     *command.Spec // nil for what is not a command's reply
	muted    bool          // by CLIENT REPLY
	started  time.Duration
	done     bool
	hasTerms bool
	parked   []byte // the reply, while earlier ones are missing
	followUp *followUp
	terms    *replyTerms // valid if hasTerms

	// In a link's queue.
	nextOnLink *request
	// receiver takes the reply in the client's place.
	receiver receiver
	part     int   // tells a receiver's requests apart
	offset   int64 // of the first byte, in the link's stream
	size     int
	// writes says that a failure must tell whether it may have been applied.
	writes bool
	// confirms says that the reply waits until a replica has the write.
	confirms bool
	isMarker bool // see link.markScriptEnd
	framing  framing

	// The start of the encoded command, for the slow log.
	excerptSize uint8
	excerpt     [excerptBytes]byte
}

// receiver takes the replies to requests that the proxy makes for itself. A
// failure arrives as an error reply. reply is valid only during the call.
type receiver interface {
	receive(part int, reply []byte)
}

// ignore is the receiver of replies that nobody needs.
type ignore struct{}

func (ignore) receive(int, []byte) {}

// answerTo is a client's request as a receiver.
type answerTo request

func (r *answerTo) receive(_ int, reply []byte) { (*request)(r).complete(reply) }

func (w *worker) newRequest() *request {
	r := w.freeRequests
	if r == nil {
		r = new(request)
	} else {
		w.freeRequests, r.next = r.next, nil
		w.freeRequestCount--
	}
	r.started = w.loop.Elapsed()
	return r
}

func (w *worker) free(r *request) {
	if w.freeRequestCount == maxFreeRequests {
		return
	}
	if cap(r.parked) > maxKeptReplyBytes {
		r.parked = nil
	}
	r.client, r.spec, r.receiver = nil, nil, nil
	r.done, r.muted, r.confirms, r.isMarker, r.size, r.framing = false, false, false, false, 0, unframed
	r.next, w.freeRequests = w.freeRequests, r
	w.freeRequestCount++
}

// enqueue reserves the client's next reply.
func (c *client) enqueue() *request {
	r := c.pool.worker.newRequest()
	r.client = c
	if c.head == nil {
		c.head = r
	} else {
		c.tail.next = r
	}
	c.tail = r
	c.unanswered++
	return r
}

// enqueueReply sends the client something that answers no command, after the
// replies that it is owed.
func (c *client) enqueueReply(reply []byte) { c.enqueue().complete(reply) }

// push sends the client a message. It follows the replies that the client is
// owed, one of which it may be about, unless all that is owed lets it pass.
func (c *client) push(message []byte) {
	switch {
	case c.conn.Closed():
	case c.conn.Unsent()+c.parkedBytes > maxPushBytes:
		c.drop("more than 32 MB wait for it to read them while messages keep coming")
	case c.head == nil || c.head == c.tail && c.task != nil && c.task.yieldsToPushes:
		c.conn.Write(message)
		c.flush()
	default:
		c.enqueueReply(message)
	}
}

// complete gives the client's request its reply.
func (r *request) complete(reply []byte) {
	c := r.client
	if r.hasTerms {
		reply = r.applyTerms(reply)
	}
	if r.spec != nil {
		latency := c.now() - r.started
		c.pool.commands[r.spec.ID].countReply(len(reply), len(reply) > 0 && resp.IsError(reply), latency)
		if c.pool.slowLog.wants(latency) {
			c.pool.slowLog.add(r, latency)
		}
		if r.followUp != nil {
			r.finishFollowUp(reply, latency)
		} else if size := r.size + len(reply); size > c.pool.bigBytes {
			r.noteBig(size)
		}
	}
	if r.muted {
		reply = nil
	}
	if len(reply) > largeReplyBytes {
		c.window = max(windowBytes/len(reply), minWindow)
	} else if c.window < maxWindow {
		c.window++
	}

	if r == c.head {
		c.deliver(reply)
		return
	}
	r.done, r.parked = true, r.parked[:0]
	if !c.conn.Closed() {
		c.parkedBytes += len(reply)
		r.parked = append(r.parked, reply...)
		c.checkOutputLimit()
	}
}

// deliver writes the reply at the head of the queue and those parked behind it.
func (c *client) deliver(reply []byte) {
	w, closed := c.pool.worker, c.conn.Closed()
	for {
		if !closed {
			c.conn.Pass(reply)
		}
		r := c.head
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
		c.flush()
	case c.unflushedReplies >= batchReplies || c.conn.Unsent() >= batchBytes:
		c.flush()
	case !c.batching:
		w.startBatch(c)
	}
	if c.waiting == waitWindow && c.unanswered <= min(c.resumeAt, c.window/2) || c.waiting == waitBarrier && c.head == nil {
		c.resume()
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
