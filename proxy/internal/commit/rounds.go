package commit

import (
	"errors"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/scripts"
)

var errResultLost = errors.New("a shard ran its part outside MULTI, which hides a reply")

// prepare is the first round. It changes no key, and leaves a fault with each part that cannot go on.
// A part that only reads is done here, since the claim keeps what it has seen true.
func (b *batch) prepare(r *round) {
	var intent ledger.Record
	if r.recorded {
		intent = b.nextRecord(r)
	}
	for _, p := range r.parts {
		if slices.ContainsFunc(p.commands, func(c encodedCommand) bool { return call.Has(c.spec, call.CallsFunction) }) && b.halted() == nil {
			scripts.ProvideFunctions(b.task, call.Transaction(p.calls()...), p.shard)
		}
	}
	if b.halted() != nil {
		return
	}
	var takers []func(outcome.Reply)
	for _, p := range r.parts {
		switch l := b.LinkTo(p.shard); {
		case !p.writes:
			b.task.Forward(l, call.Transaction(p.calls()...))
			takers = append(takers, p.take)
		case r.recorded:
			if take := b.rehearse(l, p); take != nil && r.redo == nil {
				takers = append(takers, take)
			} else if take != nil { // It is too late to refuse the whole.
				takers = append(takers, func(outcome.Reply) {})
			}
			intent.Part, p.full = p.encoded, b.isFull(p.shard)
			b.task.Forward(l, b.recordCall(p.shard, intent))
			takers = append(takers, func(reply outcome.Reply) {
				if err := errorOf(reply); p.fault == nil {
					p.fault = err
				}
			})
		}
	}
	for i, reply := range b.task.CollectRaw() {
		takers[i](reply)
	}
	for _, p := range r.parts {
		if p.canRetryFull() {
			b.full = append(b.full, p.shard)
		}
	}
}

// rehearse has a shard queue and discard those of a part's commands that this connection has not been
// seen to accept. One that it does not know, or denies, must not first be refused after the commit.
func (b *batch) rehearse(l *link.Link, p *part) (take func(outcome.Reply)) {
	var untried []*call.Call
	start := 0
	for _, c := range p.commands {
		isTried := func(other *call.Call) bool { return other.Spec == c.spec }
		if !l.Learned.Accepts(c.spec) && !slices.ContainsFunc(untried, isTried) {
			untried = append(untried, call.Decode(c.spec, p.encoded[start:c.end]))
		}
		start = c.end
	}
	if untried == nil {
		return nil
	}
	b.task.Forward(l, call.Rehearsal(untried...))
	return func(reply outcome.Reply) {
		if p.fault = errorOf(reply); p.isFull() { // The intent shows that.
			p.fault = nil
		} else if p.fault == nil {
			for _, each := range untried {
				l.Learned.NoteAccepted(each.Spec)
			}
		}
	}
}

// apply is the second round. It answers the transactions that are over, and returns the others.
func (b *batch) apply(r *round, pending []*Transaction) (unfinished []*Transaction) {
	writers := slices.DeleteFunc(slices.Clone(r.parts), func(p *part) bool { return !p.writes })
	if r.recorded {
		b.applyParts(writers, b.slot.latest.Mark())
	} else if len(writers) > 0 {
		writers[0].take(b.task.Exchange(b.LinkTo(writers[0].shard), call.Transaction(writers[0].calls()...)))
		if x, p := pending[0], writers[0]; p.fault != nil && !mayHaveApplied(p.fault) && x.done == 0 {
			b.refuse(x, p.fault)
			return nil
		}
	}
	for _, x := range pending {
		until := len(x.steps)
		if len(pending) == 1 {
			until = r.until
		}
		b.conclude(x, until)
		if x.done, x.database, x.owed = until, r.database, r.rest != nil; until < len(x.steps) && (x.to != nil || x.owed) {
			unfinished = append(unfinished, x)
		}
	}
	if r.recorded && r.failed() && !b.finish(r) {
		b.slot = nil // Its records are for whoever recovers.
		for _, x := range unfinished {
			b.fail(x, b.halted())
		}
		return nil
	}
	return unfinished
}

func mayHaveApplied(err error) bool {
	lost, _ := errors.AsType[*outcome.Failure](err)
	return lost.MayHaveApplied()
}

// conclude takes the results of a transaction's steps up to one, and answers if that is the last, or a result is missing.
func (b *batch) conclude(x *Transaction, until int) {
	for i := x.done; i < until; i++ {
		if p := x.steps[i].merge(x.state.Protocol); p != nil && p.fault != nil {
			b.fail(x, p.fault)
		} else if p != nil {
			b.fail(x, errResultLost)
		}
		x.steps[i].pieces = nil
	}
	if until == len(x.steps) && x.to != nil {
		b.pool.Stats.Transactions.Committed++
		x.answer(x.result())
	}
}

// applyParts sends each shard its part with the mark. A shard that refuses the MULTI, as a full one does, gets a script.
func (b *batch) applyParts(parts []*part, mark ledger.Record) {
	var shared *call.Call
	for _, p := range parts {
		if shared == nil || b.isFull(p.shard) || call.Has(shared.Spec, call.Scripting) {
			shared = b.recordCall(p.shard, mark)
		}
		b.task.Forward(b.LinkTo(p.shard), call.Transaction(append(p.calls(), shared)...))
	}
	for i, reply := range b.task.CollectRaw() {
		parts[i].take(reply)
	}
	if b.halted() != nil {
		return
	}
	var refused []*part
	for _, p := range parts {
		if resp.IsRefusal(p.fault) && p.isScriptable() {
			b.full, refused = append(b.full, p.shard), append(refused, p)
			b.task.Forward(b.LinkTo(p.shard), b.scriptCall(p.shard, mark, p))
		}
	}
	for i, reply := range b.task.CollectRaw() {
		refused[i].take(reply)
		refused[i].dropInexact(b.state.Protocol)
	}
}

var plainWrite = &command.Spec{ID: command.Other, Flags: command.Write}

// asWrite has a link send a command of the proxy's own as it would a SET: alone, and confirmed by the replicas.
func asWrite(encoded []byte) *call.Call { return &call.Call{Spec: plainWrite, Encoded: encoded} }

// recordCall puts a record on a shard. Once a slot has used a shard's hash it stays with it, so that the hash is never the older.
func (b *batch) recordCall(s *pool.Shard, record ledger.Record) *call.Call {
	if b.slot.noteUse(s); b.isFull(s) {
		return b.scriptCall(s, record, new(part))
	}
	return asWrite(encodeLoad(record.Encode(b.pool.Config.Database)))
}

func (b *batch) isFull(s *pool.Shard) bool { return slices.Contains(b.full, s) }
