package link

import (
	"keyway/internal/base/budget"
	"keyway/internal/redis/resp"
)

// A reply that has been skipped is replaced with one of these. Neither denies that its command ran.
var (
	skippedReply   = []byte("-ERR the reply does not fit in max_client_memory\r\n")
	skippedResults = append([]byte("*1\r\n"), skippedReply...)
)

// largeReply is one that takes several reads. A short command can ask for any amount, so its sender
// pays for it as it comes. Once the sender is evicted the rest is skipped, and the link goes on.
type largeReply struct {
	payer *budget.Account // or nil
	bytes int

	skipping bool
	// skipBytes are known to belong to the reply, and end it if skipEnds is set.
	skipBytes int
	skipEnds  bool
}

// awaitRest is given the unfinished reply at the end of the input, and consumes it if it is to be skipped.
func (c *connection) awaitRest(start []byte) (consumed int) {
	size := c.framer.Awaited()
	if resp.Kind(start[0]) != resp.KindBulk { // Its size is unknown, so the buffer doubles.
		size = max(size, 2*len(start))
	}
	if payer := c.link.payerOf(start); payer != nil && size >= budget.StepBytes {
		if c.large.payer = payer; !payer.Evicted() {
			payer.Resize(&c.large.bytes, size)
		}
		if payer.Evicted() {
			c.large.skipping = true
			c.large.skipBytes, c.large.skipEnds = c.framer.Skip(len(start))
			return c.skip(start)
		}
	}
	c.conn.Expect(c.framer.Awaited())
	return 0
}

// payerOf returns the account of the client whose result begins with start, if it is one.
func (l *Link) payerOf(start []byte) *budget.Account {
	u := l.head
	if u == nil || l.Role == Subscribing || resp.Kind(start[0]) == resp.KindPush || u.frame != nil && u.frame.steps[0] != stepResult {
		return nil
	}
	return u.From.Memory
}

// skip consumes input up to the end of the reply, and then answers its unit.
func (c *connection) skip(input []byte) (consumed int) {
	r := &c.large
	for {
		step := min(r.skipBytes, len(input)-consumed)
		if consumed, r.skipBytes = consumed+step, r.skipBytes-step; r.skipBytes > 0 {
			return consumed
		}
		if r.skipEnds {
			break
		}
		size, err := c.framer.Frame(input[consumed:])
		if err != nil {
			c.link.breakDown(err)
			return consumed
		}
		if r.skipBytes, r.skipEnds = size, true; size == 0 {
			if r.skipBytes, r.skipEnds = c.framer.Skip(len(input) - consumed); r.skipBytes == 0 {
				return consumed
			}
		}
	}
	r.skipping = false
	c.link.onReply(skippedFor(c.link.head))
	return consumed
}

func skippedFor(u *Unit) []byte {
	if u.frame != nil && u.frame.transaction != nil {
		return skippedResults
	}
	return skippedReply
}

// charge counts a reply that the link keeps until [Link.Hand], and returns what to keep.
func (u *Unit) charge(reply []byte) []byte {
	payer := u.From.Memory
	if payer == nil {
		return reply
	}
	if payer.Resize(&u.heldBytes, len(reply)); payer.Evicted() && len(reply) >= budget.StepBytes {
		payer.Resize(&u.heldBytes, 0)
		return skippedFor(u)
	}
	return reply
}

// refund takes the reply off its account. While it is unfinished, awaitRest puts it on again.
func (r *largeReply) refund() {
	if r.payer != nil {
		r.payer.Resize(&r.bytes, 0)
		r.payer = nil
	}
}
