package proxy

import (
	"fmt"
	"slices"

	"keyway/internal/redis/cluster"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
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
	failure outcome.Reply // the first error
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
	shard *pool.Shard
	link  *link.Link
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
func (c *client) fanOut(cmd *call.Call) verdict {
	operands, step := cmd.Args[1:], cmd.Spec.KeyStep
	if len(operands)%step != 0 {
		return c.refuse(cmd, command.WrongArity(cmd.Spec))
	}
	if len(operands) == step {
		return c.forward(c.pool.Owner(operands[0]), cmd)
	}

	w := c.worker
	f := w.freeFanOuts.Get()
	f.plan(c, operands, step, call.MayWrite(cmd.Spec))
	if len(f.parts) == 1 {
		owner := f.parts[0].shard
		w.freeFanOut(f)
		return c.forward(owner, cmd)
	}
	if l := f.congestedLink(); l != nil {
		w.freeFanOut(f)
		return c.waitIn(l.Stalled())
	}
	if s := f.cutOffShard(); s != nil && call.MayWrite(cmd.Spec) { // Better than applying it in part.
		w.freeFanOut(f)
		s.Stats.BreakerRefusals++
		return c.answer(cmd, outcome.Unavailable(s.Name, link.ErrBreakerOpen, outcome.NotApplied))
	}
	requests, start := f.begin(c, cmd, step), 0
	for i := range f.parts {
		part := &f.parts[i]
		part.link.SendEncoded(&c.sender, f, i, cmd.Spec, requests[start:part.end])
		start = part.end
	}
	return taken
}

func (f *fanOut) congestedLink() *link.Link {
	for i := range f.parts {
		if l := f.parts[i].link; l.Congested() {
			return l
		}
	}
	return nil
}

func (f *fanOut) cutOffShard() *pool.Shard {
	for i := range f.parts {
		if part := &f.parts[i]; part.link.CutOff() {
			return part.shard
		}
	}
	return nil
}

// plan assigns each key to its shard's part, and sums each part's size in end.
func (f *fanOut) plan(c *client, operands [][]byte, step int, writes bool) {
	for i := 0; i < len(operands); i += step {
		s := c.pool.Owner(operands[i])
		// A shard remembers its part from the last fan-out, which saves a search.
		if s.InCluster {
			s.Part = f.partInSlot(c, s, operands[i], writes)
		} else if s.Part >= len(f.parts) || f.parts[s.Part].shard != s {
			s.Part = len(f.parts)
			f.parts = append(f.parts, fanOutPart{shard: s, link: c.LinkTo(s)})
		}
		part := &f.parts[s.Part]
		part.keys++
		size := call.EncodedSize(operands[i : i+step])
		part.end += size
		f.keys = append(f.keys, fanOutKey{int32(s.Part), int32(size)})
	}
}

// partInSlot returns the part for a key's slot, since a node takes keys of only one
// in a command. Like a shard, a slot remembers its part from the last fan-out.
func (f *fanOut) partInSlot(c *client, s *pool.Shard, key []byte, writes bool) int {
	home := c.worker.frontends[s.Pool.Index]
	if home.slotParts == nil {
		home.slotParts = new([cluster.SlotCount]int32)
	}
	slot := s.Pool.Placement.Locate(key).Partition
	index := int(home.slotParts[slot])
	if index < len(f.parts) && f.parts[index].slot == slot && f.parts[index].shard == s {
		c.keyOrder.Add(f.parts[index].firstKey, writes)
		c.keyOrder.Add(key, writes)
		return index
	}
	home.slotParts[slot] = int32(len(f.parts))
	f.parts = append(f.parts, fanOutPart{shard: s, link: c.LinkTo(s), slot: slot, firstKey: key})
	return len(f.parts) - 1
}

// begin accepts the command and lays the parts' requests out side by side, copying
// each operand once in its encoded form.
func (f *fanOut) begin(c *client, cmd *call.Call, step int) (requests []byte) {
	w := c.worker
	f.request, f.merge, f.writes, f.missing = c.accept(cmd), cmd.Spec.Merge, call.MayWrite(cmd.Spec), len(f.parts)
	c.pool.Stats.Fragments += uint64(len(f.parts))
	if c.mayDegrade(cmd) {
		f.prepareMisses(c, cmd)
	}
	_, source := resp.Header(cmd.Encoded)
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

func (f *fanOut) Receive(index int, reply outcome.Reply) {
	part := &f.parts[index]
	if part.cacheKeys == part.keys && degrades(part.shard, reply) {
		reply = outcome.Of(appendMiss(nil, &call.Call{Spec: f.request.Spec}, part.keys, f.protocol))
	}
	switch kind := resp.Kind(reply.Raw[0]); {
	case reply.IsError():
		f.failWith(reply)
	case f.merge == command.MergeOK && kind == resp.KindSimple:
		f.applied = true
	case f.merge == command.MergeSum && kind == resp.KindInt:
		count, _ := resp.Header(reply.Raw)
		f.sum += count
		f.applied = true
	case f.merge == command.MergeArray && kind == resp.KindArray && f.keepElements(part, reply.Raw):
	default:
		f.failWith(outcome.Failed(fmt.Sprintf("ERR shard %s sent an unexpected reply: %.64q", part.shard.Name, reply.Raw), outcome.MaybeApplied))
	}
	if f.missing--; f.missing == 0 {
		w := f.request.client.worker
		switch {
		case f.failure.Raw == nil:
			w.merged = f.appendMerged(w.merged[:0])
			f.request.complete(outcome.Of(w.merged))
		case f.writes && f.applied:
			f.request.complete(f.failure.With(outcome.PartlyApplied))
		default:
			f.request.complete(f.failure)
		}
		w.freeFanOut(f)
		w.trimScratch()
	}
}

func (f *fanOut) keepElements(part *fanOutPart, reply []byte) (complete bool) {
	count, elements := resp.Header(reply)
	if part.elements = elements; f.missing > 1 { // The last reply is merged where it lies.
		memory := f.request.client.Memory()
		if memory.Resize(&f.request.heldBytes, f.request.heldBytes+len(elements)); memory.Evicted() {
			return false
		}
		start := len(f.replies)
		f.replies = append(f.replies, elements...)
		part.elements = f.replies[start:]
	}
	return count == part.keys
}

func (f *fanOut) failWith(reply outcome.Reply) {
	f.applied = f.applied || reply.Failure.MayHaveApplied()
	if f.failure.Raw == nil {
		f.failure = reply.Clone()
	}
}

func (f *fanOut) appendMerged(dst []byte) []byte {
	switch f.merge {
	case command.MergeOK:
		return append(dst, outcome.OK.Raw...)
	case command.MergeSum:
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

func (w *worker) freeFanOut(f *fanOut) {
	if cap(f.replies) <= maxKeptFanOutBytes && cap(f.keys) <= maxKeptScratchElements {
		clear(f.parts)
		*f = fanOut{parts: f.parts[:0], keys: f.keys[:0], replies: f.replies[:0]}
		w.freeFanOuts.Put(f, maxFreeFanOuts)
	}
}
