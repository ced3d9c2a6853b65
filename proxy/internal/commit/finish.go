package commit

import (
	"slices"

	"keyway/proxy/internal/pool"
)

// finish follows a second round that some shards have failed. It returns once they have their parts, or the batch may not go on.
func (b *batch) finish(r *round) bool {
	b.slot.spoiled = true
	for mayTry := b.noteOwing(r); mayTry; mayTry = b.noteOwing(r) && b.pause() {
		if b.retryParts(r); !r.failed() && b.halted() == nil {
			b.waitingFor = nil
			b.pool.Stats.Transactions.Completed++
			return true
		}
	}
	return false
}

// retryParts finds out what has become of the parts with a fault, and applies those whose intent still lies.
func (b *batch) retryParts(r *round) {
	var owing []*part
	var reachable []*pool.Shard
	for _, p := range r.parts {
		if p.shard.Retired {
			p.fault = nil
		} else if p.fault != nil && b.killLostWrites(p.shard) {
			owing, reachable = append(owing, p), append(reachable, p.shard)
		}
	}
	if b.halted() != nil {
		return
	}
	latest := b.slot.latest
	found := b.read(reachable, latest.Slot)
	var again []*part
	for _, p := range owing {
		switch {
		case slices.Contains(found.unread, p.shard.Name):
		case found.slots[latest.Slot][p.shard.Name].IsIntent(latest.Serial):
			again = append(again, p)
		default:
			p.fault = nil
		}
	}
	if b.halted() == nil {
		b.applyParts(again, latest.Mark())
	}
}

// noteOwing shows which shards are waited for, and reports whether the batch may go on.
// Once one shard has applied its part, only the others' keys need the claim.
func (b *batch) noteOwing(r *round) bool {
	var owed [][]byte
	b.waitingFor = nil
	for _, p := range r.parts {
		if p.fault != nil {
			b.waitingFor, owed = append(b.waitingFor, p.shard.Name), append(owed, p.encoded)
		}
	}
	if b.halted() != nil {
		return false
	}
	committed := slices.ContainsFunc(r.parts, func(p *part) bool { return p.writes && p.fault == nil })
	// Later steps, and transactions that run one by one, have yet to use the other keys.
	last := r.rest == nil && len(b.members) > 0 && !slices.ContainsFunc(b.members, func(x *Transaction) bool { return x.to != nil })
	if committed && last && len(owed) != b.narrowedTo {
		b.narrowedTo = len(owed)
		b.claim.Narrow(b.keysOf(slices.Concat(owed...)))
	}
	return true
}

// killLostWrites reports whether no write that this proxy has given up on can still arrive at a shard.
func (b *batch) killLostWrites(s *pool.Shard) bool {
	for attempts := 2; attempts > 0 && s.HasLostWrites() && !s.Retired && b.halted() == nil; attempts-- {
		done := false
		s.KillLostWrites(func() { done = true; b.task.Wake() })
		b.task.Await(func() bool { return done })
	}
	return !s.HasLostWrites() || s.Retired
}
