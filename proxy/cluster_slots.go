package proxy

import (
	"bytes"
	"hash/maphash"
	"slices"

	"keyway/internal/cluster"
	"keyway/internal/command"
)

// keySetBits is few enough to clear often. Keys that share a bit only cost a wait.
const keySetBits = 2048

type keySet [keySetBits / 64]uint64

// keyOrder holds the keys of a client's unanswered commands that name several in
// one slot of a cluster. While the slot migrates, a node may refuse such a command
// and run the next on one of its keys, so that one waits at the barrier.
type keyOrder struct {
	seed          maphash.Seed
	read, written keySet
	used          bool
}

func (o *keyOrder) place(key []byte) (word int, bit uint64) {
	index := maphash.Bytes(o.seed, key) % keySetBits
	return int(index / 64), 1 << (index % 64)
}

// orderKey adds a key to the client's keyOrder.
func (c *client) orderKey(key []byte, writes bool) {
	if c.keyOrder == nil {
		c.keyOrder = &keyOrder{seed: maphash.MakeSeed()}
	}
	o := c.keyOrder
	set := &o.read
	if writes {
		set = &o.written
	}
	word, bit := o.place(key)
	set[word], o.used = set[word]|bit, true
}

// keepsKeyOrder reports whether the command may go on. If not, it waits at the barrier.
func (c *client) keepsKeyOrder(cmd call) bool {
	o := c.keyOrder
	if o != nil && o.used && c.head == nil {
		*o = keyOrder{seed: o.seed}
	}
	ordered := o != nil && o.used
	if !ordered && cmd.spec.SingleKey() {
		return true
	}
	writes, follows, several := false, false, false
	var first []byte
	c.eachKey(cmd, func(spec *command.Spec, key []byte) {
		if first == nil {
			first = key
		}
		writes, several = writes || mayWrite(spec), several || !bytes.Equal(key, first)
		if ordered {
			word, bit := o.place(key)
			follows = follows || o.written[word]&bit != 0 || mayWrite(spec) && o.read[word]&bit != 0
		}
	})
	if follows {
		return c.barrier()
	}
	// A fan-out orders the keys that turn out to share a slot.
	if several && cmd.spec.Route != command.RouteFanOut && c.pool.home(first).cluster != nil {
		c.eachKey(cmd, func(_ *command.Spec, key []byte) { c.orderKey(key, writes) })
	}
	return true
}

// eachKey visits a command's keys, or for EXEC the transaction's.
func (c *client) eachKey(cmd call, visit func(*command.Spec, []byte)) {
	if cmd.spec.Name == "exec" && c.transaction != nil {
		for _, queued := range c.transaction.queued {
			c.eachKey(queued.call, visit)
		}
	}
	for _, index := range c.keyIndexes(cmd) {
		visit(cmd.spec, cmd.args[index])
	}
}

// partInSlot returns the part for a key's slot, since a node takes keys of only one
// in a command. Like a shard, a slot remembers its part from the last fan-out.
func (f *fanOut) partInSlot(c *client, s *shard, key []byte, writes bool) int {
	p := s.pool
	if p.slotParts == nil {
		p.slotParts = new([cluster.SlotCount]int32)
	}
	slot := p.placement.Locate(key).Partition
	index := int(p.slotParts[slot])
	if index < len(f.parts) && f.parts[index].slot == slot && f.parts[index].link.shard == s {
		c.orderKey(f.parts[index].firstKey, writes)
		c.orderKey(key, writes)
		return index
	}
	p.slotParts[slot] = int32(len(f.parts))
	f.parts = append(f.parts, fanOutPart{link: c.linkTo(s), slot: slot, firstKey: key})
	return len(f.parts) - 1
}

// followSlots moves on what was bound to the owners that slots had in previous.
func (p *pool) followSlots(previous *topology) {
	for _, side := range p.worker.pools { // Another pool may route keys here.
		for _, c := range side.clients {
			c.barred = c.head != nil
		}
	}
	if previous.placement == p.placement {
		return
	}
	moved := func(key string) bool {
		was, is := previous.placement.Shard([]byte(key)), p.placement.Shard([]byte(key))
		return is >= 0 && previous.shards[was].Name != p.shards[is].name
	}
	for name := range p.hub.subscribers[kindShardChannel] {
		if moved(name) {
			p.hub.linkTo(p.owner([]byte(name))).tell("ssubscribe", name)
		}
	}
	for t := range p.worker.tasks {
		if t.blocked != nil && t.blocked.signals != nil && slices.ContainsFunc(t.operands(t.cmd), func(o operand) bool { return moved(o.key) }) {
			t.blocked.signals.wake()
		}
	}
}
