package commit

import (
	"slices"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/scripts"
)

// reading is what some shards hold of some slots.
type reading struct {
	// slots has each one's record by shard, and inHash the shards that keep it there.
	slots  map[string]map[string]ledger.Record
	inHash map[string][]*pool.Shard
	// unread names the shards that have not answered, and faults says why.
	unread []string
	faults []error
}

func newReading() *reading {
	return &reading{slots: map[string]map[string]ledger.Record{}, inHash: map[string][]*pool.Shard{}}
}

func (r *reading) add(s *pool.Shard, code []byte, inHash bool) error {
	record, err := ledger.Decode(code)
	if err != nil {
		return err
	}
	if r.slots[record.Slot] == nil {
		r.slots[record.Slot] = map[string]ledger.Record{}
	}
	if record.After(r.slots[record.Slot][s.Name]) {
		r.slots[record.Slot][s.Name] = record
	}
	if inHash {
		r.inHash[record.Slot] = append(r.inHash[record.Slot], s)
	}
	return nil
}

// take adds a shard's replies to the questions of [ledger.Questions].
func (r *reading) take(s *pool.Shard, libraries, hash resp.Value) error {
	for _, library := range libraries.Elements {
		code, _ := library.Field("library_code")
		if err := r.add(s, code.Text, false); err != nil {
			return err
		}
	}
	for _, code := range hash.Elements {
		if err := r.add(s, code.Text, true); err != nil {
			return err
		}
	}
	return nil
}

// read asks some shards for the records of the slots that match a pattern. A write follows the questions
// on their connection, so that what they show is as safe as an acknowledged write.
func (b *batch) read(shards []*pool.Shard, slots string) *reading {
	r, links, connections := newReading(), make([]*link.Link, len(shards)), make([]int, len(shards))
	saved := b.state
	b.state = link.Default
	for i, s := range shards {
		links[i] = b.SharedLinkTo(s)
		connections[i] = links[i].Connection()
		for _, words := range ledger.Questions(b.pool.Config.Database, slots) {
			b.task.SendOn(links[i], words...)
		}
		b.task.Forward(links[i], asWrite(resp.AppendCommand(nil, "PUBLISH", fence.QuietChannel, "")))
	}
	b.state = saved
	replies := b.task.Collect()
	for i, s := range shards {
		own := replies[3*i:][:3]
		var err error
		// Where the hash may not be read, it cannot have been written.
		if failed, found := own[:2].FirstError(); found && (!own[0].Succeeded() || !resp.IsDenial(own[1].Err())) {
			err = errorOf(failed)
		} else if own[2].Failure != nil {
			err = own[2].Failure
		} else if links[i].Connection() != connections[i] {
			err = link.ErrClosed
		} else {
			err = r.take(s, own[0].Value, own[1].Value)
		}
		if err != nil {
			r.unread, r.faults = append(r.unread, s.Name), append(r.faults, err)
		}
	}
	return r
}

// killLostWrites reports whether no write that this proxy has given up on can still arrive at a shard.
func (b *batch) killLostWrites(s *pool.Shard) bool {
	for attempts := 2; attempts > 0 && s.HasLostWrites() && !s.Retired; attempts-- {
		done := false
		s.KillLostWrites(func() { done = true; b.task.Wake() })
		b.task.Await(func() bool { return done })
	}
	return !s.HasLostWrites() || s.Retired
}

// finish follows a second round that some shards have failed. It returns once they have their parts, or the batch is halted.
func (b *batch) finish(r *round) bool {
	b.slot.spoiled = true
	owing := slices.DeleteFunc(slices.Clone(r.parts), func(p *part) bool { return p.fault == nil })
	committed := slices.ContainsFunc(r.parts, func(p *part) bool { return p.writes && p.fault == nil })
	for first := true; first && b.halted() == nil || b.pause(); first = false {
		b.noteOwing(owing, committed && r.rest == nil)
		var reachable []*pool.Shard
		for _, p := range owing {
			if b.killLostWrites(p.shard) && !p.shard.Retired {
				reachable = append(reachable, p.shard)
			}
		}
		if b.halted() != nil {
			break
		}
		found := b.read(reachable, b.slot.latest.Slot)
		var again []*part
		for _, p := range owing {
			if found.slots[b.slot.latest.Slot][p.shard.Name].IsIntent(b.slot.latest.Serial) && !slices.Contains(found.unread, p.shard.Name) {
				again = append(again, p)
			} else if p.shard.Retired || slices.Contains(reachable, p.shard) && !slices.Contains(found.unread, p.shard.Name) {
				p.fault = nil
			}
		}
		if b.halted() != nil {
			break
		}
		b.applyParts(again, b.slot.latest.Mark())
		before := len(owing)
		if owing = slices.DeleteFunc(owing, func(p *part) bool { return p.fault == nil }); len(owing) == 0 {
			b.waitingFor = nil
			b.pool.Stats.Transactions.Completed++
			return true
		}
		committed = committed || len(owing) < before
	}
	return false
}

// noteOwing shows which shards are waited for. Once one has applied its part, only the others' keys need the claim.
func (b *batch) noteOwing(owing []*part, narrow bool) {
	if len(owing) == len(b.waitingFor) {
		return
	}
	b.waitingFor = nil
	var encoded [][]byte
	for _, p := range owing {
		b.waitingFor, encoded = append(b.waitingFor, p.shard.Name), append(encoded, p.encoded)
	}
	// Transactions that are run one by one have yet to use the other keys.
	if narrow && len(b.members) > 0 && !slices.ContainsFunc(b.members, func(x *Transaction) bool { return x.to != nil }) {
		b.claim.Narrow(b.keysOf(encoded))
	}
}

// applyIntents applies the parts that some shards hold, and returns those shards that still do.
func (b *batch) applyIntents(records map[string]ledger.Record, shards []string, mark ledger.Record) (failed []string) {
	var parts []*part
	for _, s := range b.shardsNamed(shards) {
		p := &part{shard: s}
		for _, each := range decodeCommands(records[s.Name].Part) {
			p.add(0, each)
		}
		scripts.ProvideFunctions(b.task, call.Transaction(p.calls()...), s)
		parts = append(parts, p)
	}
	if b.halted() != nil {
		return shards
	}
	b.applyParts(parts, mark)
	for _, p := range parts {
		if p.fault != nil {
			failed = append(failed, p.shard.Name)
		}
	}
	return failed
}

func (c *Coordinator) shardsNamed(names []string) []*pool.Shard {
	return slices.DeleteFunc(slices.Clone(c.pool.Shards), func(s *pool.Shard) bool { return !slices.Contains(names, s.Name) })
}
