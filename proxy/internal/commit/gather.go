package commit

import (
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// Transactions gather while the last batch is under way, for so long at most, and up to a batch's size.
	maxGathering = 2 * time.Millisecond
	// maxRivalGathering is added if they would only wait for that batch's claim.
	maxRivalGathering = 20 * time.Millisecond
	maxBatchCount     = 512
	maxBatchBytes     = 256 << 10
	// maxBatches may be under way on one loop.
	maxBatches = 256
	// slowAfter is the silence of a shard, or the age of a claim, from which those that need it go apart from the others.
	slowAfter = 50 * time.Millisecond
)

// gathering is the transactions that are in no batch yet.
type gathering struct {
	waiting   []*Transaction
	scheduled bool
	timer     *eventloop.Timer
	leading   *batch // the one that others gather behind, or nil
	prolonged bool   // by maxRivalGathering

	// aside are those that need a shard which is down, and the later ones of their clients. They claim
	// nothing until it has answered a probe, since their other keys would wait for it too.
	aside       []*Transaction
	ownersAside map[int64]bool
	probing     map[*pool.Shard]bool
}

func isDown(s *pool.Shard) bool { return s.Down }

func (c *Coordinator) queue(x *Transaction) {
	if slices.ContainsFunc(c.pool.Shards, isDown) {
		for _, s := range c.footprintOf(x).Shards() {
			if s.Down {
				c.ownersAside[x.owner] = true
				c.probe(s)
			}
		}
	}
	if c.ownersAside[x.owner] {
		c.aside = append(c.aside, x)
	} else {
		c.waiting = append(c.waiting, x)
		c.schedule()
	}
}

func (c *Coordinator) probe(s *pool.Shard) {
	if c.probing[s] {
		return
	}
	c.probing[s] = true
	s.Shared(link.Default).Ask(func(reply outcome.Reply) {
		delete(c.probing, s)
		clear(c.ownersAside)
		aside := c.aside
		c.aside = nil
		for _, x := range aside {
			if s.Down && reply.IsError() && slices.Contains(c.footprintOf(x).Shards(), s) {
				c.refuse(x, errorOf(reply.Clone()))
			} else {
				c.queue(x)
			}
		}
		c.moveOn()
	}, "PING")
}

func (c *Coordinator) schedule() {
	if !c.scheduled && len(c.waiting) > 0 {
		c.scheduled = true
		c.gate.Soon(c.startBatches)
	}
}

func (c *Coordinator) stopGathering() {
	if c.leading != nil && !c.prolonged && c.footprintOf(c.waiting...).Meets(c.leading.keys) {
		c.prolonged = true
		c.timer.Reset(maxRivalGathering)
		return
	}
	c.leading = nil
	c.schedule()
}

// startBatches starts them in the transactions' order, which is then that of their claims.
func (c *Coordinator) startBatches() {
	c.scheduled = false
	c.putSlowLast()
	for len(c.waiting) > 0 && c.hasRoom() {
		count, full := c.nextBatch()
		if c.leading != nil && !full && count == len(c.waiting) {
			return
		}
		members := slices.Clone(c.waiting[:count])
		clear(c.waiting[:count])
		c.waiting = c.waiting[count:]
		b := c.newBatch(members[0].state, members)
		if members[0].client == nil {
			c.leading, c.prolonged = b, false
			c.timer.Reset(maxGathering)
		}
		b.start(b.run)
	}
}

// hasRoom leaves out the batches that wait for a shard, so that they hold up no others.
func (c *Coordinator) hasRoom() bool {
	count := len(c.batches)
	if count >= maxBatches {
		for b := range c.batches {
			if !b.isActive() {
				count--
			}
		}
	}
	return count < maxBatches
}

// nextBatch moves the first transaction's companions up behind it, and counts them all.
func (c *Coordinator) nextBatch() (count int, full bool) {
	first, size := c.waiting[0], 0
	if first.client != nil {
		return 1, true
	}
	var others []*Transaction
	for _, x := range c.waiting {
		if full = count == maxBatchCount || size >= maxBatchBytes; full || x.slow != first.slow {
			break
		}
		// One that runs alone, or in another state, is no earlier transaction of the same client.
		if x.client == nil && x.state == first.state {
			c.waiting[count], count, size = x, count+1, size+x.size
		} else {
			others = append(others, x)
		}
	}
	copy(c.waiting[count:], others)
	return count, full
}

// putSlowLast keeps a silent shard or a lasting claim from delaying the transactions that do not need it.
func (c *Coordinator) putSlowLast() {
	isSlow := func(s *pool.Shard) bool { return s.LongestWait() >= slowAfter }
	if len(c.waiting) < 2 || c.gate.HeldFor(nil) < slowAfter && !slices.ContainsFunc(c.pool.Shards, isSlow) {
		return
	}
	delayed := map[int64]bool{}
	var slow []*Transaction
	c.waiting = slices.DeleteFunc(c.waiting, func(x *Transaction) bool {
		f := c.footprintOf(x)
		if x.slow = delayed[x.owner] || c.gate.HeldFor(f) >= slowAfter || slices.ContainsFunc(f.Shards(), isSlow); x.slow {
			delayed[x.owner], slow = true, append(slow, x)
		}
		return x.slow
	})
	c.waiting = append(c.waiting, slow...)
}
