package commit

import (
	"errors"
	"slices"
	"time"

	"keyway/internal/base/budget"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// retryDelay passes between two attempts at what a shard owes a committed transaction.
const retryDelay = 20 * time.Millisecond

// batch is some transactions under one claim, and the task that runs them. It is that task's
// session too, since it outlives its clients if a shard keeps it waiting.
type batch struct {
	*Coordinator
	members []*Transaction
	task    *task.Task
	claim   *gate.Claim
	slot    *slot // nil until a record is written
	// state is that of its links, but while a command in another database is planned.
	state  link.State
	sender link.Sender
	// shards own the claimed keys.
	shards []*pool.Shard
	// full are those that keep the batch's records in their hash.
	full []*pool.Shard
	// waitingFor names the shards that keep a committed transaction unfinished.
	waitingFor []string
	stopped    bool
}

func (c *Coordinator) newBatch(state link.State, members []*Transaction) *batch {
	b := &batch{Coordinator: c, members: members, state: state, sender: link.Sender{Scripts: c.scripts}}
	// Evicting a batch costs it its large replies, and its transactions go on all the same.
	b.sender.Memory = c.memory.Open(func(evict func()) { c.pool.Loop.Post(evict) }, func(int) {})
	for _, x := range members {
		b.sender.Confirms, b.sender.Caching = b.sender.Confirms || x.confirms, x.caching
	}
	return b
}

func (b *batch) start(run func()) {
	b.batches[b], b.task = struct{}{}, &task.Task{Session: b}
	b.task.Start(func() {
		run()
		if b.claim != nil {
			b.claim.Release()
		}
		b.task.Release()
		b.Memory().Close()
		b.retire(b)
	})
}

// These make a batch a [task.Session].

func (b *batch) ID() int64               { return 0 }
func (b *batch) Pool() *pool.Pool        { return b.pool }
func (b *batch) State() link.State       { return b.state }
func (b *batch) Sender() *link.Sender    { return &b.sender }
func (b *batch) Memory() *budget.Account { return b.sender.Memory }
func (b *batch) Push([]byte)             {}
func (b *batch) Gone() bool              { return false }

// LinkTo takes the links of a client that tracks its reads, for as long as that client waits.
func (b *batch) LinkTo(s *pool.Shard) *link.Link {
	if len(b.members) == 1 && b.members[0].client != nil && b.state == b.members[0].state && !s.Retired {
		if l := b.members[0].client.LinkTo(s); l.Role == link.Tracking {
			return l
		}
	}
	return b.SharedLinkTo(s)
}

func (b *batch) SharedLinkTo(s *pool.Shard) *link.Link {
	if b.sender.Confirms {
		return s.Confirming(b.state)
	}
	return s.Shared(b.state)
}

// halted says why nothing more may be sent, if so.
func (b *batch) halted() error {
	switch {
	case b.stopped:
		return link.ErrStopping
	case b.claim != nil && !b.claim.Holds():
		return gate.ErrRevoked
	}
	return nil
}

// pause waits before another attempt, and reports whether that may be made.
func (b *batch) pause() bool {
	b.noteIfIdle()
	over := false
	timer := b.pool.Loop.NewTimer(func() { over = true; b.task.Wake() })
	timer.Reset(retryDelay)
	defer timer.Stop()
	return b.task.Await(func() bool { return over }) && b.halted() == nil
}

func (b *batch) run() {
	f := &b.footprint
	f.Reset(b.pool)
	for _, x := range b.members {
		x.addTo(f)
	}
	b.shards = slices.Clone(f.Shards())
	var err error
	if b.claim, err = b.gate.Claim(b.task, f.Keys()); err != nil {
		for _, x := range b.members {
			b.refuse(x, err)
		}
		return
	}
	if x := b.members[0]; x.Watch != nil && !x.Watch.Intact(b.task) {
		x.answer(outcome.Of(resp.AppendNullArray(nil, x.state.Protocol)))
		return
	}
	b.execute(slices.Clone(b.members))
	b.putSlotBack()
}

// execute goes on until every transaction is over, or the batch is halted. Only one that runs alone takes several steps.
func (b *batch) execute(pending []*Transaction) {
	for len(pending) > 0 {
		r := b.plan(pending)
		if halt := b.halted(); halt != nil {
			r.refusal = halt
		}
		if r.refusal == nil {
			b.prepare(r)
		}
		if halt := b.halted(); halt != nil {
			r.refusal = halt
		}
		switch {
		case r.refusal == nil && !r.failed():
			pending = b.apply(r, pending)
		case pending[0].done > 0:
			pending = b.retryStep(r, pending[0])
		default:
			pending = b.giveUp(r, pending)
		}
	}
}

// giveUp refuses the transactions that a failed first round has hit, and returns those that may try again.
func (b *batch) giveUp(r *round, pending []*Transaction) (again []*Transaction) {
	b.discardSlot()
	// A shard's refusal of a command does not say whose it is.
	if len(pending) > 1 && slices.ContainsFunc(r.parts, func(p *part) bool { return p.fault != nil && !p.isFull() && !isTransient(p.fault) }) {
		for _, x := range pending {
			b.execute([]*Transaction{x})
		}
		return nil
	}
	for _, x := range pending {
		if reason := b.obstacle(r, x); reason != nil {
			b.refuse(x, reason)
		} else {
			again = append(again, x)
		}
	}
	return again
}

// obstacle returns what a failed first round has found in a transaction's way. A full shard still takes what needs no memory.
func (b *batch) obstacle(r *round, x *Transaction) error {
	if r.refusal != nil {
		return r.refusal
	}
	for _, p := range r.parts {
		if p.fault != nil && len(r.members) == 1 && !p.canRetryFull() {
			return p.fault
		}
	}
	for i := range x.steps {
		for _, piece := range x.steps[i].pieces {
			if p := piece.part; p.fault != nil && (!p.canRetryFull() || needsMemory(x.steps[i].cmd.Spec)) {
				return p.fault
			}
		}
	}
	return nil
}

// retryStep follows a failed first round of a step that is not its transaction's first.
func (b *batch) retryStep(r *round, x *Transaction) (again []*Transaction) {
	cause := r.refusal
	b.waitingFor = nil
	for _, p := range r.parts {
		if p.fault != nil && !p.canRetryFull() {
			cause, b.waitingFor = errors.Join(cause, p.fault), append(b.waitingFor, p.shard.Name)
		}
	}
	if cause == nil {
		return []*Transaction{x}
	}
	b.fail(x, cause)
	// A lost intent that arrived late would overwrite the next.
	for x.owed && b.pause() {
		if !slices.ContainsFunc(r.parts, func(p *part) bool { return !b.killLostWrites(p.shard) }) {
			return []*Transaction{x}
		}
	}
	return nil
}

// fail answers that a transaction may have been applied.
func (b *batch) fail(x *Transaction, cause error) {
	if x.to != nil {
		b.pool.Stats.Transactions.InDoubt++
		x.answer(failure(cause))
	}
}
