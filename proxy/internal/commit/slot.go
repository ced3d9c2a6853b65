package commit

import (
	"crypto/rand"
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// slotLife is how long a slot's marks stay on the shards unused. While it is in use, each intent replaces the last mark for nothing.
const slotLife = time.Second

// slot is the name under which one batch after another keeps its records. Only a slot whose
// last transaction has gone through in order is used again.
type slot struct {
	latest ledger.Record
	// shards may have a record of it.
	shards   []*pool.Shard
	usedHash bool
	// spoiled means that a write of it has failed, and may yet arrive.
	spoiled bool
	idleAt  time.Duration
}

func (s *slot) noteUse(shard *pool.Shard) {
	if !slices.Contains(s.shards, shard) {
		s.shards = append(s.shards, shard)
	}
}

// slots are a loop's idle ones, the longest idle first.
type slots struct {
	idle  []*slot
	timer *eventloop.Timer
}

// nextRecord returns a round's intent, without a part.
func (b *batch) nextRecord(r *round) ledger.Record {
	if idle := b.slots.idle; b.slot == nil && len(idle) > 0 && idle[len(idle)-1].latest.Proxy == b.claim.Proxy {
		b.slot, b.slots.idle = idle[len(idle)-1], idle[:len(idle)-1]
	} else if b.slot == nil {
		b.slot = &slot{latest: ledger.Record{Proxy: b.claim.Proxy, Slot: rand.Text()}}
	}
	latest := &b.slot.latest
	latest.Serial++
	latest.Applied, latest.Database, latest.Rest, latest.Redo, latest.Shards = false, b.state.Database, r.rest, r.redo, nil
	for _, p := range r.parts {
		if p.writes {
			latest.Shards = append(latest.Shards, p.shard.Name)
		}
	}
	return *latest
}

// putSlotBack follows a batch whose transactions are all over. A record in the hash is a key, so it goes while the claim holds.
func (b *batch) putSlotBack() {
	switch s := b.slot; {
	case s == nil || b.halted() != nil:
	case s.usedHash || s.spoiled:
		b.clear(s)
	default:
		s.latest.Rest, s.latest.Redo = nil, nil
		if s.idleAt, b.slots.idle = b.pool.Loop.Elapsed(), append(b.slots.idle, s); !b.slots.timer.Armed() {
			b.slots.timer.Reset(slotLife)
		}
	}
}

// discardSlot follows a first round that is given up. Its intents mean nothing without a mark, so nobody waits for them to go.
func (b *batch) discardSlot() {
	if s := b.slot; s != nil {
		b.slot = nil
		b.clearLater(s)
	}
}

func (c *Coordinator) clearIdleSlots() {
	for len(c.slots.idle) > 0 {
		s := c.slots.idle[0]
		if left := s.idleAt + slotLife - c.pool.Loop.Elapsed(); left > 0 {
			c.slots.timer.Reset(left)
			return
		}
		c.slots.idle = c.slots.idle[1:]
		c.clearLater(s)
	}
}

// ClearSlots takes the idle slots' marks off the shards now, as before a stop.
func (c *Coordinator) ClearSlots() {
	idle := c.slots.idle
	c.slots.idle = nil
	for _, s := range idle {
		c.clearLater(s)
	}
}

func (c *Coordinator) clearLater(s *slot) {
	b := c.newBatch(link.Default, nil)
	b.start(func() { b.clear(s) })
}

// clear deletes a slot's records, the hash's last: an intent in a library may have its mark there.
// What a shard that does not answer keeps is harmless, and goes with the next recovery.
func (b *batch) clear(s *slot) {
	b.state = link.Default
	shards := slices.DeleteFunc(slices.Clone(s.shards), func(shard *pool.Shard) bool { return shard.Retired || shard.Down })
	remove := asWrite(resp.AppendCommand(nil, "FUNCTION", "DELETE", ledger.Library(b.pool.Config.Database, s.latest.Slot)))
	for _, shard := range shards {
		b.task.Forward(b.SharedLinkTo(shard), remove)
	}
	replies := b.task.CollectRaw()
	if !s.usedHash || b.stopped || slices.ContainsFunc(replies, func(reply outcome.Reply) bool { return reply.Failure != nil }) {
		return
	}
	for _, shard := range shards {
		b.task.SendOn(b.SharedLinkTo(shard), "HDEL", ledger.Key, s.latest.Slot)
	}
	b.task.CollectRaw()
}
