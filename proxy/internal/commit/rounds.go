package commit

import (
	"bytes"
	"cmp"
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
			takers = append(takers, func(reply outcome.Reply) { p.take(reply) })
		case r.recorded:
			if take := b.rehearse(l, p); take != nil && r.redo == nil {
				takers = append(takers, take)
			} else if take != nil { // It is too late to refuse the whole.
				takers = append(takers, func(outcome.Reply) {})
			}
			intent.Part, p.full, p.link, p.connection = p.encoded, b.isFull(p.shard), l, l.Connection()
			buffer := borrowBuffer()
			b.task.Forward(l, b.recordCall(p.shard, intent, buffer))
			returnBuffer(buffer) // A link keeps the bytes only of a transaction's commands.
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
			b.noteFull(p.shard)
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
func (b *batch) apply(r *round) (unfinished []*Transaction) {
	pending, writers := r.members, slices.DeleteFunc(slices.Clone(r.parts), func(p *part) bool { return !p.writes })
	if b.waitingFor = nil; r.recorded {
		b.sender.Pinned = true
		b.applyParts(writers, b.slot.latest.Mark())
		b.sender.Pinned = false
	} else if len(writers) > 0 && !b.applyAlone(writers[0]) {
		return b.giveUp(r)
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
			b.fail(x, cmp.Or(b.halted(), errStepWaits))
		}
		return nil
	}
	return unfinished
}

// applyAlone sends the only part that writes, and reports whether it may have been applied.
func (b *batch) applyAlone(p *part) bool {
	p.take(b.task.Exchange(b.LinkTo(p.shard), call.Transaction(p.calls()...)))
	lost, _ := errors.AsType[*outcome.Failure](p.fault)
	if p.canRetryFull() {
		b.noteFull(p.shard)
	} else if lost.MayHaveApplied() && b.halted() == nil {
		b.killLostWrites(p.shard) // It rests on what was read under the claim.
	}
	return p.fault == nil || lost.MayHaveApplied()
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
		b.succeed(x)
	}
}

// applyParts sends each shard its part with the mark. A shard that refuses the MULTI, as a full one does, gets a script.
func (b *batch) applyParts(parts []*part, mark ledger.Record) {
	var shared *call.Call
	for _, p := range parts {
		if shared == nil || b.isFull(p.shard) || call.Has(shared.Spec, call.Scripting) {
			shared = b.recordCall(p.shard, mark, new(bytes.Buffer))
		}
		b.task.Forward(b.LinkTo(p.shard), call.Transaction(append(p.calls(), shared)...))
	}
	var unmarked []*part
	for i, reply := range b.task.CollectRaw() {
		p := parts[i]
		switch marked := p.take(reply); {
		case p.fault != nil:
		case len(marked) == 0: // What stands in for a reply that did not fit proves nothing.
			p.fault, p.results = p.tooShort(), nil
		case resp.IsError(marked):
			unmarked = append(unmarked, p)
		}
	}
	if b.halted() == nil {
		b.applyByScript(parts, mark)
	}
	if b.halted() == nil {
		b.markByScript(unmarked, mark)
	}
}

var plainWrite = &command.Spec{ID: command.Other, Flags: command.Write}

// asWrite has a link send a command of the proxy's own as it would a SET: alone, and confirmed by the replicas.
func asWrite(encoded []byte) *call.Call { return &call.Call{Spec: plainWrite, Encoded: encoded} }

// recordCall puts a record on a shard, and lies in the buffer. Once a slot has used a shard's hash it stays with it, so that the hash is never the older.
func (b *batch) recordCall(s *pool.Shard, record ledger.Record, buffer *bytes.Buffer) *call.Call {
	if b.slot.noteUse(s); b.isFull(s) {
		return b.scriptCall(s, record, new(part))
	}
	const load = "*4\r\n$8\r\nFUNCTION\r\n$4\r\nLOAD\r\n$7\r\nREPLACE\r\n"
	scratch := borrowBuffer()
	defer returnBuffer(scratch)
	code := record.Encode(scratch, b.pool.Config.Database)
	buffer.Grow(len(load) + call.EncodedSize([][]byte{code}))
	return asWrite(resp.AppendBulk(append(buffer.AvailableBuffer(), load...), code))
}
