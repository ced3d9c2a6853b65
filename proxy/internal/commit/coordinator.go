package commit

import (
	"slices"
	"time"

	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	// Transactions gather while the last batch is under way, for so long at most, and up to a batch's size.
	maxGathering  = 2 * time.Millisecond
	maxBatchCount = 512
	maxBatchBytes = 256 << 10
	// maxBatches may be under way on one loop. With maxBytes in them and waiting, clients wait.
	maxBatches = 256
	maxBytes   = 8 << 20
	// slowAfter is the silence of a shard, or the age of a claim, from which those that need it go apart from the others.
	slowAfter = 50 * time.Millisecond
)

// Coordinator runs one loop's transactions in one pool.
type Coordinator struct {
	pool    *pool.Pool
	gate    *gate.Gate
	memory  *budget.Budget
	scripts link.Scripts
	planner func(*command.Spec) Planner

	waiting   []*Transaction
	sizeBytes int
	stalled   link.Waiters
	scheduled bool
	timer     *eventloop.Timer
	batches   map[*batch]struct{}
	leading   *batch // the one that others gather behind, or nil
	slots     slots
	footprint gate.Footprint

	// OnIdle is called whenever [Coordinator.Idle] may have begun to hold.
	OnIdle func()
}

// New returns a coordinator. planner returns nil for a command whose keys may not be apart.
func New(p *pool.Pool, g *gate.Gate, memory *budget.Budget, scripts link.Scripts, planner func(*command.Spec) Planner) *Coordinator {
	c := &Coordinator{pool: p, gate: g, memory: memory, scripts: scripts, planner: planner, stalled: link.Waiters{}, batches: map[*batch]struct{}{}}
	c.timer, c.slots.timer = p.Loop.NewTimer(c.stopGathering), p.Loop.NewTimer(c.clearIdleSlots)
	return c
}

// Stalled returns the set that a client must wait in before it submits, or nil.
func (c *Coordinator) Stalled() link.Waiters {
	if c.sizeBytes < maxBytes {
		return nil
	}
	return c.stalled
}

// Gathers reports whether a transaction can share a batch, and so may be passed to [Coordinator.Submit].
func (c *Coordinator) Gathers(cmd *call.Call) bool {
	for each := range cmd.Commands() {
		if reach, _ := c.reachOf(each); reach == planned {
			return false
		}
	}
	return true
}

// Submit queues a transaction on the shared links. A client's transactions keep their order for each key.
func (c *Coordinator) Submit(client task.Session, x *Transaction, to link.Receiver) {
	x.from, x.state, x.owner, x.to = client.Pool(), client.State(), client.ID(), to
	x.database, x.confirms, x.caching = x.state.Database, client.Sender().Confirms, client.Sender().Caching
	if refusal := c.check(x); refusal != nil {
		c.refuse(x, refusal)
		return
	}
	c.waiting, c.sizeBytes = append(c.waiting, x), c.sizeBytes+x.sizeBytes()
	c.gate.CountBusy(1)
	x.submitted = c.pool.Loop.Elapsed()
	c.schedule()
}

// Run is [Coordinator.Submit] for a client's task, and for any transaction. It returns the reply.
func (c *Coordinator) Run(t *task.Task, x *Transaction) (reply outcome.Reply) {
	t.Gate.Leave(t) // Or its own claim would wait for it.
	if x.Watch != nil || !c.Gathers(x.Cmd) || t.LinkTo(c.pool.Shards[0]).Role != link.Shared {
		x.client = t.Session
	}
	c.Submit(t.Session, x, link.ReceiverFunc(func(given outcome.Reply) {
		reply = given.Clone()
		t.Wake()
	}))
	if !t.Await(func() bool { return reply.Raw != nil }) {
		return failure(link.ErrStopping)
	}
	return reply
}

// check finds what stops a transaction without a shard's word.
func (c *Coordinator) check(x *Transaction) error {
	if x.sizeBytes() > MaxBytes {
		return errTooLarge
	}
	if x.from.Placement.RoutesToPools() {
		if _, mixed := Home(x.from, x.Cmd, x.watched()); mixed {
			return errPools
		}
	}
	if c.gate.HeldFor(nil) >= slowAfter {
		c.footprint.Reset(c.pool)
		x.addTo(&c.footprint)
		if refusal := c.gate.Refusal(&c.footprint); refusal != nil {
			return refusal
		}
	}
	return c.split(x)
}

func (c *Coordinator) refuse(x *Transaction, reason error) {
	c.pool.Stats.Transactions.Refused++
	x.answer(x.refusal(reason))
}

func (c *Coordinator) schedule() {
	if !c.scheduled && len(c.waiting) > 0 {
		c.scheduled = true
		c.gate.Soon(c.startBatches)
	}
}

func (c *Coordinator) stopGathering() {
	c.leading = nil
	c.schedule()
}

// startBatches starts them in the transactions' order, which is then that of their claims.
func (c *Coordinator) startBatches() {
	c.scheduled = false
	c.putSlowLast()
	for len(c.waiting) > 0 && len(c.batches) < maxBatches {
		count, full := c.nextBatch()
		if c.leading != nil && !full && count == len(c.waiting) {
			return
		}
		members := slices.Clone(c.waiting[:count])
		clear(c.waiting[:count])
		c.waiting = c.waiting[count:]
		b := c.newBatch(members[0].state, members)
		if members[0].client == nil {
			c.leading = b
			c.timer.Reset(maxGathering)
		}
		b.start(b.run)
	}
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
			c.waiting[count], count, size = x, count+1, size+x.sizeBytes()
		} else {
			others = append(others, x)
		}
	}
	copy(c.waiting[count:], others)
	return count, full
}

// putSlowLast keeps a silent shard or a lasting claim from delaying the transactions that do not need it.
func (c *Coordinator) putSlowLast() {
	isSlow := func(s *pool.Shard) bool { return s.Down || s.LongestWait() >= slowAfter }
	if len(c.waiting) < 2 || c.gate.HeldFor(nil) < slowAfter && !slices.ContainsFunc(c.pool.Shards, isSlow) {
		return
	}
	delayed, f := map[int64]bool{}, &c.footprint
	var slow []*Transaction
	c.waiting = slices.DeleteFunc(c.waiting, func(x *Transaction) bool {
		f.Reset(c.pool)
		x.addTo(f)
		if x.slow = delayed[x.owner] || c.gate.HeldFor(f) >= slowAfter || slices.ContainsFunc(f.Shards(), isSlow); x.slow {
			delayed[x.owner], slow = true, append(slow, x)
		}
		return x.slow
	})
	c.waiting = append(c.waiting, slow...)
}

// retire forgets a batch that has ended.
func (c *Coordinator) retire(b *batch) {
	delete(c.batches, b)
	for _, x := range b.members {
		c.sizeBytes -= x.sizeBytes()
		c.gate.CountBusy(-1)
	}
	if c.leading == b {
		c.leading = nil
	}
	if c.schedule(); c.sizeBytes < maxBytes {
		c.stalled.ResumeAll()
	}
	c.noteIfIdle()
}

func (c *Coordinator) noteIfIdle() {
	if c.Idle() {
		c.OnIdle()
	}
}

// Idle reports whether nothing is under way, but what waits for a shard that has failed.
func (c *Coordinator) Idle() bool {
	for b := range c.batches {
		if len(b.waitingFor) == 0 {
			return false
		}
	}
	return len(c.waiting) == 0
}

// Drained reports whether every transaction that was submitted by a time of the loop is over.
func (c *Coordinator) Drained(since time.Duration) bool {
	early := func(x *Transaction) bool { return x.submitted <= since }
	for b := range c.batches {
		if slices.ContainsFunc(b.members, early) {
			return false
		}
	}
	return !slices.ContainsFunc(c.waiting, early)
}

// Unfinished is a transaction that has been committed, or may have been, and waits for some shards.
type Unfinished struct {
	// Proxy began it.
	Proxy   string
	Waiting []string
}

// Unfinished lists the loop's own.
func (c *Coordinator) Unfinished() (list []Unfinished) {
	for b := range c.batches {
		if len(b.waitingFor) > 0 {
			list = append(list, Unfinished{b.claim.Proxy, slices.Clone(b.waitingFor)})
		}
	}
	return list
}

// Stop ends the batches once the loop has stopped. What they leave is recovered like a dead proxy's.
func (c *Coordinator) Stop() {
	for b := range c.batches {
		b.stopped = true
		b.task.Stop()
	}
}
