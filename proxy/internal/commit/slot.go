package commit

import (
	"crypto/rand"
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
)

// slotLife is how long a slot's marks stay on the shards unused. While it is in use, each intent replaces the last mark for nothing.
const slotLife = time.Second

// maxLeftovers is how many records a loop remembers to delete once their shards are back. Any others are
// harmless, and go when the proxy has left and its transactions are recovered.
const maxLeftovers = 1024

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

// slots are those that no batch of a loop is using.
type slots struct {
	idle  []*slot // the longest idle first
	timer *eventloop.Timer

	// leftovers could not be deleted. The sweeper tries again.
	leftovers  []storedRecord
	sweepTimer *eventloop.Timer
	sweeper    *batch // or nil

	// storedSources are those of scripts, each with its text, and sources has the latest for a text.
	storedSources map[*storedSource]string
	sources       map[string]*storedSource
	sourceTimer   *eventloop.Timer
}

// storedRecord is a slot's on one shard.
type storedRecord struct {
	shard  *pool.Shard
	slot   string
	inHash bool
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
	s := b.slot
	switch b.slot = nil; {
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

// discardSlot follows a first round that is given up. Its intents mean nothing without a mark, so nobody
// waits for them to go, unless they are in the hash, which DBSIZE would count.
func (b *batch) discardSlot() {
	s := b.slot
	if b.slot = nil; s != nil && b.halted() == nil {
		if s.spoiled = true; s.usedHash {
			b.clear(s)
		} else {
			b.clearLater(s)
		}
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
	c.clearSources(0)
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

// clear deletes a slot's records. It leaves to the sweeper those on a shard that is down, or where an intent may yet arrive.
func (b *batch) clear(s *slot) {
	var now []storedRecord
	for _, shard := range s.shards {
		if record := (storedRecord{shard, s.latest.Slot, s.usedHash}); shard.Down || s.spoiled && shard.HasLostWrites() {
			b.leave(record)
		} else {
			now = append(now, record)
		}
	}
	b.deleteRecords(now)
}

func (c *Coordinator) leave(record storedRecord) {
	if len(c.slots.leftovers) < maxLeftovers {
		c.slots.leftovers = append(c.slots.leftovers, record)
	}
	if !c.slots.sweepTimer.Armed() {
		c.slots.sweepTimer.Reset(slotLife)
	}
}

func (c *Coordinator) sweep() {
	if c.slots.sweeper != nil {
		c.slots.sweepTimer.Reset(slotLife)
		return
	}
	b, records := c.newBatch(link.Default, nil), c.slots.leftovers
	c.slots.sweeper, c.slots.leftovers = b, nil
	b.start(func() {
		for _, shard := range c.pool.Shards {
			own := slices.DeleteFunc(slices.Clone(records), func(record storedRecord) bool { return record.shard != shard })
			if len(own) > 0 && b.killLostWrites(shard) {
				b.deleteRecords(own)
				continue
			}
			for _, record := range own {
				c.leave(record)
			}
		}
		c.slots.sweeper = nil
	})
}

// deleteRecords takes a record from the hash only once its library has gone: an intent in the one may have its mark in the other.
func (b *batch) deleteRecords(records []storedRecord) {
	if b.halted() != nil {
		return
	}
	saved := b.state
	b.state, records = link.Default, slices.DeleteFunc(records, func(record storedRecord) bool { return record.shard.Retired })
	defer func() { b.state = saved }()
	for _, record := range records {
		library := ledger.Library(b.pool.Config.Database, record.slot)
		b.task.Forward(b.SharedLinkTo(record.shard), asWrite(resp.AppendCommand(nil, "FUNCTION", "DELETE", library)))
	}
	var hashed []storedRecord
	for i, reply := range b.task.CollectRaw() {
		if record := records[i]; reply.Failure != nil || reply.IsError() && !reply.HasCode("ERR ") { // ERR is for a library that is not there.
			b.leave(record)
		} else if record.inHash && b.halted() == nil {
			hashed = append(hashed, record)
			b.task.SendOn(b.SharedLinkTo(record.shard), "HDEL", ledger.Key, record.slot)
		}
	}
	for i, reply := range b.task.CollectRaw() {
		if reply.IsError() && !resp.IsDenial(errorOf(reply)) {
			b.leave(hashed[i])
		}
	}
}
