package commit

import (
	"errors"
	"time"

	"keyway/internal/base/budget"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// retryDelay passes between two attempts at what a shard owes a committed transaction.
const retryDelay = 20 * time.Millisecond

var (
	errRemoved          = errors.New("the pool has been removed")
	errStepWaits        = errors.New("a part of the transaction waits for a shard")
	errBehindUnfinished = errors.New("an earlier transaction waits for a shard")
)

// batch is some transactions under one claim, and the task that runs them. It is that task's
// session too, since it outlives its clients if a shard keeps it waiting.
type batch struct {
	*Coordinator
	members []*Transaction
	task    *task.Task
	keys    *claim.Keys // that it has asked for
	claim   *gate.Claim
	planned *round // before the claim was granted, or nil
	slot    *slot  // nil until a record is written
	// state is that of its links, but while a command in another database is planned.
	state  link.State
	sender link.Sender
	// shards own the claimed keys.
	shards []*pool.Shard
	// full are those that keep the batch's records in their hash.
	full []*pool.Shard
	// waitingFor names the shards that keep a committed transaction unfinished.
	waitingFor []string
	// narrowedTo is the number of parts whose keys are all that is still claimed, or 0.
	narrowedTo int
	// halt, once set, is why nothing more may be sent.
	halt error
	// private is set for a recovery, which has links of its own and waits for no shard.
	private privateLinks
}

func (c *Coordinator) newBatch(state link.State, members []*Transaction) *batch {
	b := &batch{Coordinator: c, members: members, state: state, sender: link.Sender{Scripts: c.scripts}}
	b.openAccount()
	for _, x := range members {
		b.sender.Confirms, b.sender.Caching = b.sender.Confirms || x.confirms, x.caching
	}
	return b
}

// openAccount gives the batch its share of the clients' memory. An eviction costs it the large replies
// of one attempt, and its transactions go on all the same.
func (b *batch) openAccount() {
	b.sender.Memory = b.memory.Open(func(evict func()) { b.pool.Loop.Post(evict) }, func(int) {})
}

func (b *batch) closeAccount() {
	b.task.Release()
	b.Memory().Close()
}

func (b *batch) outliveEviction() {
	if b.Memory().Evicted() {
		b.closeAccount()
		b.openAccount()
	}
}

func (b *batch) start(run func()) {
	b.batches[b], b.task = struct{}{}, &task.Task{Session: b}
	b.task.Start(func() {
		run()
		if b.claim != nil && len(b.members) > 0 && b.halted() != nil {
			b.claim.Abandon()
		} else if b.claim != nil {
			b.claim.Release()
		}
		b.closeAccount()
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
	if len(b.members) == 1 && b.members[0].client != nil && !b.members[0].KeepsWatch && b.state == b.members[0].state && !s.Retired {
		if l := b.members[0].client.LinkTo(s); l.Role == link.Tracking {
			return l
		}
	}
	return b.SharedLinkTo(s)
}

func (b *batch) SharedLinkTo(s *pool.Shard) *link.Link {
	if b.private != nil {
		return b.private.to(s, b.state)
	}
	if b.sender.Confirms {
		return s.Confirming(b.state)
	}
	return s.Shared(b.state)
}

// halted says why nothing more may be sent, if so.
func (b *batch) halted() error {
	switch {
	case b.halt != nil:
		return b.halt
	case b.pool.Removed.Load() && b.pool.Shards[0].Retired:
		return errRemoved
	case b.claim != nil && !b.claim.Holds():
		return gate.ErrRevoked
	}
	return nil
}

// isActive is false for a batch that waits for a shard which has failed.
func (b *batch) isActive() bool { return len(b.waitingFor) == 0 && b != b.slots.sweeper }

// pause waits before another attempt, and reports whether that may be made.
func (b *batch) pause() bool {
	if b.private != nil {
		return false
	}
	// No client waits that long: neither for later steps, nor to run one by one after this.
	for _, x := range b.members {
		if x.done > 0 {
			b.fail(x, errStepWaits)
		} else if x.to != nil {
			b.refuse(x, errBehindUnfinished)
		}
	}
	b.outliveEviction()
	b.moveOn()
	return b.task.Sleep(retryDelay) && b.halted() == nil
}
