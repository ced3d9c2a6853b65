package commit

import (
	"cmp"
	"errors"
	"slices"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

var errOutdated = errors.New("keys have moved while it waited")

func (b *batch) run() {
	f := b.footprintOf(b.members...)
	b.shards, b.keys = slices.Clone(f.Shards()), f.Keys()
	if len(b.members) > 1 { // These read nothing, so they can be planned while the shards work for an earlier claim.
		b.planned = b.plan(b.members)
	}
	var err error
	b.claim, err = b.gate.Claim(b.task, b.keys)
	pending := slices.DeleteFunc(slices.Clone(b.members), func(x *Transaction) bool {
		refusal := err
		if x.outdated {
			refusal = errOutdated
		}
		if refusal == nil && b.claim.HasUnsettled() { // It may have waited for a dead proxy's claim.
			refusal = b.claim.Unsettled(b.footprintOf(x))
		}
		if refusal != nil {
			b.refuse(x, refusal)
		}
		return refusal != nil
	})
	if x := b.members[0]; len(pending) > 0 && x.Watch != nil && !x.Watch.Intact(b.task) {
		b.answer(x, outcome.Of(resp.AppendNullArray(nil, x.state.Protocol)))
		return
	}
	if len(pending) == 1 && hasScript(pending[0]) {
		b.interpret(pending[0])
		return
	}
	b.execute(pending)
	b.putSlotBack()
}

// execute goes on until every transaction is over, or the batch is halted. Only one that runs alone takes several steps.
func (b *batch) execute(pending []*Transaction) {
	for len(pending) > 0 {
		b.outliveEviction()
		r := b.planned
		if b.planned = nil; r == nil || r.topology != b.pool.Topology || len(r.members) != len(pending) {
			r = b.plan(pending)
		}
		if r.refusal == nil && b.halted() == nil {
			b.prepare(r)
		}
		r.refusal = cmp.Or(b.halted(), r.refusal)
		switch failed := r.refusal != nil || r.failed(); {
		case failed && pending[0].done > 0:
			pending = b.retryStep(r, pending[0])
		case failed:
			pending = b.giveUp(r)
		case b.pool.Topology != r.topology && r.hasRead():
			// It is planned again, since it may have read what a new primary lacks. Otherwise
			// the intents, which follow the reads, have shown that the replicas have that too.
		case slices.ContainsFunc(r.parts, (*part).hasReconnected):
			// An intent is known to lie only while its connection lasts. The proxy may have been frozen and
			// recovered since, and a shard that has restarted would let it in again to apply its part alone.
		default:
			pending = b.apply(r)
		}
	}
}

// hasRead reports whether the round's writes may depend on what a planner has read.
func (r *round) hasRead() bool {
	x := r.members[0]
	return len(r.members) == 1 && slices.ContainsFunc(x.steps[x.done:r.until], func(s step) bool { return s.reach == planned })
}

// giveUp refuses the transactions that a failed first round has hit, and returns those that may try again.
// There are fewer each time, or else one more shard is known to be full.
func (b *batch) giveUp(r *round) (again []*Transaction) {
	b.discardSlot()
	// A shard's refusal of a command does not say whose it is.
	if len(r.members) > 1 && slices.ContainsFunc(r.parts, func(p *part) bool { return p.fault != nil && !p.isFull() && !isTransient(p.fault) }) {
		for _, x := range r.members {
			if b.full = nil; x.to != nil { // Each finds out for itself whether a full shard takes it.
				b.execute([]*Transaction{x})
				b.putSlotBack()
			}
		}
		return nil
	}
	for _, x := range r.members {
		if reason := r.obstacle(x); reason != nil {
			b.refuse(x, reason)
		} else {
			again = append(again, x)
		}
	}
	return again
}

// obstacle returns what a failed first round has found in a transaction's way.
func (r *round) obstacle(x *Transaction) error {
	if r.refusal != nil {
		return r.refusal
	}
	alone := len(r.members) == 1
	for _, p := range r.parts {
		if p.fault == nil {
			continue
		}
		if alone && !p.canRetryFull() {
			return p.fault
		}
		for i := range x.steps {
			s := &x.steps[i]
			// A step that has yet to be planned may go to any shard.
			needsShard := alone && i >= r.until || slices.ContainsFunc(s.pieces, func(of piece) bool { return of.part == p })
			if needsShard && (!p.canRetryFull() || !s.suitsFullShard()) {
				return p.fault
			}
		}
	}
	return nil
}

// retryStep follows a failed first round of a step that is not its transaction's first.
func (b *batch) retryStep(r *round, x *Transaction) (again []*Transaction) {
	cause, failing := r.refusal, []*pool.Shard(nil)
	for _, p := range r.parts {
		if p.fault != nil && !p.canRetryFull() {
			cause, failing = errors.Join(cause, p.fault), append(failing, p.shard)
		}
	}
	if cause == nil {
		return []*Transaction{x}
	}
	if b.fail(x, cause); !x.owed {
		return nil
	}
	if failing == nil { // A planner does not say which of its reads has failed.
		failing = slices.DeleteFunc(slices.Clone(b.shards), func(s *pool.Shard) bool { return !s.Down && slices.ContainsFunc(b.shards, isDown) })
	}
	// A lost intent that arrived late would overwrite the next.
	for b.waitingFor = namesOf(failing); b.pause(); {
		if !slices.ContainsFunc(failing, func(s *pool.Shard) bool { return !b.killLostWrites(s) }) {
			return []*Transaction{x}
		}
	}
	return nil
}

func namesOf(shards []*pool.Shard) (names []string) {
	for _, s := range shards {
		names = append(names, s.Name)
	}
	return names
}
