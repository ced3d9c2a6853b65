package proxy

import (
	"bytes"
	"slices"
	"strconv"

	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	maxFreeFanOuts = 1024
	// maxKeptFanOutBytes bounds the buffers that a fan-out keeps for reuse.
	maxKeptFanOutBytes = 32 << 10
)

// fanOut is a command split into one request per shard involved, or per slot of a
// cluster, until the replies are merged. It fails if any part does.
type fanOut struct {
	request *request
	merge   command.Merge
	writes  bool
	parts   []fanOutPart
	keys    []fanOutKey // in the command's order
	missing int         // parts without a reply

	replies []byte // every part's elements, in the order of arrival
	sum     int
	failure []byte // the first error
	// applied means that some part of a write may have taken effect.
	applied bool
	// protocol is set if some parts may degrade to misses.
	protocol resp.Protocol
}

type fanOutKey struct {
	part int32
	size int32 // of its operands, encoded
}

type fanOutPart struct {
	link *link
	// cacheKeys are those of its keys that may read as missing.
	keys, cacheKeys int
	// next and end bound the part's request in a buffer, as it is built.
	next, end int
	// elements are those of its reply that have not been merged yet.
	elements []byte
	// In a cluster, the part is for one slot. firstKey is valid during dispatch.
	slot     int
	firstKey []byte
}

// fanOut dispatches MGET, MSET, DEL and their like.
func (c *client) fanOut(cmd call) verdict {
	operands, step := cmd.args[1:], cmd.spec.KeyStep
	if len(operands)%step != 0 {
		return c.refuse(cmd, command.WrongArity(cmd.spec).Error())
	}
	if len(operands) == step {
		return c.forward(c.pool.owner(operands[0]), cmd)
	}

	w := c.pool.worker
	f := w.newFanOut()
	f.plan(c, operands, step, mayWrite(cmd.spec))
	if len(f.parts) == 1 {
		owner := f.parts[0].link.shard
		w.freeFanOut(f)
		return c.forward(owner, cmd)
	}
	if l := f.congestedLink(); l != nil {
		w.freeFanOut(f)
		return l.stall(c)
	}
	if s := f.cutOffShard(); s != nil && mayWrite(cmd.spec) { // Better than applying it in part.
		w.freeFanOut(f)
		s.stats.BreakerRefusals++
		return c.answer(cmd, shardFailure(s, errBreakerOpen, true, false))
	}
	requests, start := f.begin(c, cmd, step), 0
	for i := range f.parts {
		part := &f.parts[i]
		if c.tracker != nil && part.firstKey != nil { // Several parts may share the link.
			c.tracker.announceCaching(part.link)
		}
		part.link.ask(f, i, f.writes, requests[start:part.end])
		c.confirmLast(part.link)
		start = part.end
	}
	return taken
}

func (f *fanOut) congestedLink() *link {
	for i := range f.parts {
		if l := f.parts[i].link; l.congested() {
			return l
		}
	}
	return nil
}

func (f *fanOut) cutOffShard() *shard {
	for i := range f.parts {
		if l := f.parts[i].link; l.cutOff() {
			return l.shard
		}
	}
	return nil
}

// plan assigns each key to its shard's part, and sums each part's size in end.
func (f *fanOut) plan(c *client, operands [][]byte, step int, writes bool) {
	for i := 0; i < len(operands); i += step {
		s := c.pool.owner(operands[i])
		// A shard remembers its part from the last fan-out, which saves a search.
		if s.pool.cluster != nil {
			s.part = f.partInSlot(c, s, operands[i], writes)
		} else if s.part >= len(f.parts) || f.parts[s.part].link.shard != s {
			s.part = len(f.parts)
			f.parts = append(f.parts, fanOutPart{link: c.linkTo(s)})
		}
		part := &f.parts[s.part]
		part.keys++
		size := encodedSize(operands[i : i+step])
		part.end += size
		f.keys = append(f.keys, fanOutKey{int32(s.part), int32(size)})
	}
}

// encodedSize is the number of bytes that args take in a canonical request.
func encodedSize(args [][]byte) (size int) {
	for _, arg := range args {
		size += len("$0\r\n\r\n") + len(arg)
		for length := len(arg); length >= 10; length /= 10 {
			size++
		}
	}
	return size
}

// begin accepts the command and lays the parts' requests out side by side, copying
// each operand once in its encoded form.
func (f *fanOut) begin(c *client, cmd call, step int) (requests []byte) {
	w := c.pool.worker
	f.request, f.merge, f.writes, f.missing = c.accept(cmd), cmd.spec.Merge, mayWrite(cmd.spec), len(f.parts)
	c.pool.stats.Fragments += uint64(len(f.parts))
	if c.mayDegrade(cmd) {
		f.prepareMisses(c, cmd)
	}
	_, source := resp.Header(cmd.encoded)
	name, source := resp.Next(source)

	requests = w.split[:0]
	for i := range f.parts {
		part := &f.parts[i]
		requests = append(resp.AppendArrayHeader(requests, 1+part.keys*step), name...)
		part.next = len(requests)
		requests = slices.Grow(requests, part.end)[:part.next+part.end]
		part.end = len(requests)
	}
	for _, key := range f.keys {
		part := &f.parts[key.part]
		part.next += copy(requests[part.next:], source[:key.size])
		source = source[key.size:]
	}
	w.split = requests
	return requests
}

func (f *fanOut) receive(index int, reply []byte) {
	part := &f.parts[index]
	if part.cacheKeys == part.keys && part.link.shard.degrades(reply) {
		reply = f.missOf(part)
	}
	switch kind := resp.Kind(reply[0]); {
	case resp.IsError(reply):
		f.failWith(reply)
	case f.merge == command.MergeOK && kind == resp.KindSimple:
		f.applied = true
	case f.merge == command.MergeSum && kind == resp.KindInt:
		count, _ := resp.Header(reply)
		f.sum += count
		f.applied = true
	case f.merge == command.MergeArray && kind == resp.KindArray && f.keepElements(part, reply):
	default:
		f.failWith(resp.AppendError(nil, "ERR shard "+part.link.shard.name+" sent an unexpected reply: "+
			strconv.Quote(string(reply[:min(len(reply), 64)]))+outcomeMaybeApplied))
	}
	if f.missing--; f.missing == 0 {
		w := f.request.client.pool.worker
		w.merged = f.appendMerged(w.merged[:0])
		f.request.complete(w.merged)
		w.freeFanOut(f)
		w.trimScratch()
	}
}

func (f *fanOut) keepElements(part *fanOutPart, reply []byte) (complete bool) {
	count, elements := resp.Header(reply)
	if part.elements = elements; f.missing > 1 { // The last reply is merged where it lies.
		start := len(f.replies)
		f.replies = append(f.replies, elements...)
		part.elements = f.replies[start:]
	}
	return count == part.keys
}

func (f *fanOut) failWith(reply []byte) {
	f.applied = f.applied || mayHaveApplied(reply)
	if f.failure == nil {
		f.failure = bytes.Clone(reply)
	}
}

func (f *fanOut) appendMerged(dst []byte) []byte {
	switch {
	case f.failure != nil && f.writes && f.applied:
		return append(dst, withOutcome(f.failure, outcomePartlyApplied)...)
	case f.failure != nil:
		return append(dst, f.failure...)
	case f.merge == command.MergeOK:
		return append(dst, replyOK...)
	case f.merge == command.MergeSum:
		return resp.AppendInt(dst, int64(f.sum))
	}
	dst = resp.AppendArrayHeader(dst, len(f.keys))
	for _, key := range f.keys {
		part := &f.parts[key.part]
		var element []byte
		element, part.elements = resp.Next(part.elements)
		dst = append(dst, element...)
	}
	return dst
}

func (w *worker) newFanOut() *fanOut { return reuse(&w.freeFanOuts) }

func (w *worker) freeFanOut(f *fanOut) {
	if len(w.freeFanOuts) < maxFreeFanOuts && cap(f.replies) <= maxKeptFanOutBytes && cap(f.keys) <= maxKeptScratchElements {
		clear(f.parts)
		*f = fanOut{parts: f.parts[:0], keys: f.keys[:0], replies: f.replies[:0]}
		w.freeFanOuts = append(w.freeFanOuts, f)
	}
}
