package commit

import (
	"slices"
	"time"

	"keyway/internal/base/budget"
	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/crossing"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/interpret"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// maxBytes of transactions may be without an answer on one loop. Then clients wait.
const maxBytes = 8 << 20

// Host is what a coordinator needs to know of the proxy around it.
type Host interface {
	// Planner returns nil for a command whose keys may not be apart.
	Planner(*command.Spec) Planner
	// Permit says why a script may not run a command for a user of some pool, or returns nil.
	Permit(pool, user string, cmd *call.Call) error
	// Publisher returns the shard that a message goes through, and Receivers how many get it.
	Publisher(*call.Call) *pool.Shard
	Receivers(*call.Call) int
	// ClientLabel names a client of some pool for an operator.
	ClientLabel(from *pool.Pool, id int64) string
}

// Coordinator runs one loop's transactions in one pool.
type Coordinator struct {
	pool    *pool.Pool
	gate    *gate.Gate
	memory  *budget.Budget
	scripts link.Scripts
	host    Host

	interpreter interpret.Interpreter
	// Crossings counts what has been committed.
	Crossings crossing.Table

	gathering
	batches map[*batch]struct{}
	// sizeBytes is that of the transactions without an answer.
	sizeBytes int
	stalled   link.Waiters
	slots     slots
	recovery  *batch // the latest attempt, or nil
	footprint gate.Footprint

	// OnIdle is called whenever [Coordinator.Idle] may have begun to hold.
	OnIdle func()
}

// New returns a coordinator.
func New(p *pool.Pool, g *gate.Gate, memory *budget.Budget, scripts link.Scripts, host Host) *Coordinator {
	c := &Coordinator{pool: p, gate: g, memory: memory, scripts: scripts, host: host, stalled: link.Waiters{}, batches: map[*batch]struct{}{}}
	c.timer, c.probing, c.ownersAside = p.Loop.NewTimer(c.stopGathering), map[*pool.Shard]bool{}, map[int64]bool{}
	c.slots.timer, c.slots.sweepTimer = p.Loop.NewTimer(c.clearIdleSlots), p.Loop.NewTimer(c.sweep)
	c.slots.storedSources, c.slots.sources = map[*storedSource]string{}, map[string]*storedSource{}
	c.slots.sourceTimer = p.Loop.NewTimer(func() { c.clearSources(slotLife) })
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
		if reach, _ := c.reachOf(each); reach == planned || reach == interpreted {
			return false
		}
	}
	return true
}

// Submit queues a transaction on the shared links. A client's transactions keep their order for each key.
func (c *Coordinator) Submit(client task.Session, x *Transaction, to link.Receiver) {
	x.from, x.state, x.owner, x.to = client.Pool(), client.State(), client.ID(), to
	x.database, x.confirms, x.caching = x.state.Database, client.Sender().Confirms, client.Sender().Caching
	x.submitted, x.size = c.pool.Loop.Elapsed(), x.sizeBytes()
	c.sizeBytes += x.size
	c.gate.CountBusy(1)
	if refusal := c.check(x); refusal != nil {
		c.refuse(x, refusal)
	} else {
		c.queue(x)
	}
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
	if x.size > MaxBytes {
		return errTooLarge
	}
	if x.from.Placement.RoutesToPools() {
		if _, mixed := Home(x.from, x.Cmd, x.watched()); mixed {
			return errPools
		}
	}
	if c.gate.HeldFor(nil) >= slowAfter {
		if refusal := c.gate.Refusal(c.footprintOf(x)); refusal != nil {
			return refusal
		}
	}
	return c.split(x)
}

// footprintOf is valid until the next call.
func (c *Coordinator) footprintOf(transactions ...*Transaction) *gate.Footprint {
	c.footprint.Reset(c.pool)
	for _, x := range transactions {
		x.addTo(&c.footprint)
	}
	return &c.footprint
}

// answer gives a transaction's client its reply, unless it has one. From then on the transaction keeps no other client waiting.
func (c *Coordinator) answer(x *Transaction, reply outcome.Reply) {
	to := x.to
	if to == nil {
		return
	}
	x.to, x.client = nil, nil
	c.gate.CountBusy(-1)
	if c.sizeBytes -= x.size; c.sizeBytes < maxBytes {
		c.stalled.ResumeAll()
	}
	to.Receive(0, reply)
}

// succeed answers with the results of all its steps.
func (c *Coordinator) succeed(x *Transaction) {
	for each := range x.Cmd.Commands() {
		if x.from.ReachesAnyKey(each) || each.Script != nil && !each.Script.IsPinnable {
			x.prefix.Add(nil)
		}
		for _, index := range each.KeyIndexes() {
			x.prefix.Add(each.Args[index])
		}
	}
	for _, key := range x.watched() {
		x.prefix.Add(key)
	}
	now := c.pool.Loop.Elapsed()
	c.Crossings.Note(x.Cmd, x.prefix, c.host.ClientLabel(x.from, x.owner), now-x.submitted, now)
	c.pool.Stats.Transactions.Committed++
	c.answer(x, x.result())
}

// refuse answers that nothing has been applied.
func (c *Coordinator) refuse(x *Transaction, reason error) {
	c.pool.Stats.Transactions.Refused++
	c.answer(x, x.refusal(reason))
}

// fail answers that a transaction may have been applied.
func (c *Coordinator) fail(x *Transaction, cause error) {
	if x.to != nil {
		c.pool.Stats.Transactions.InDoubt++
		c.answer(x, failure(cause))
	}
}

// retire forgets a batch that has ended.
func (c *Coordinator) retire(b *batch) {
	delete(c.batches, b)
	if c.leading == b {
		c.leading = nil
	}
	c.moveOn()
}

// moveOn follows a batch's end, or its beginning to wait for a shard.
func (c *Coordinator) moveOn() {
	if c.schedule(); c.Idle() {
		c.OnIdle()
	}
}

// Idle reports whether nothing is under way, but what waits for a shard that has failed.
func (c *Coordinator) Idle() bool {
	for b := range c.batches {
		if b.isActive() {
			return false
		}
	}
	return len(c.waiting)+len(c.aside) == 0
}

// Drained reports whether every transaction that was submitted by a time of the loop is over.
func (c *Coordinator) Drained(since time.Duration) bool {
	early := func(x *Transaction) bool { return x.submitted <= since }
	for b := range c.batches {
		if slices.ContainsFunc(b.members, early) {
			return false
		}
	}
	return !slices.ContainsFunc(c.waiting, early) && !slices.ContainsFunc(c.aside, early)
}

// Outdate has the transactions that were submitted by a time of the loop refused when their turn comes.
func (c *Coordinator) Outdate(since time.Duration) {
	all := slices.Concat(c.waiting, c.aside)
	for b := range c.batches {
		all = append(all, b.members...)
	}
	for _, x := range all {
		x.outdated = x.submitted <= since
	}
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
		b.halt = link.ErrStopping
		b.task.Stop()
	}
}
