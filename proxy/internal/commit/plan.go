package commit

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

var errModuleInSteps = errors.New("it has a module's command after one that depends on its earlier writes")

// readGroup changes its streams, though Redis declares that it only reads them.
var readGroup = command.Named("xreadgroup")

// reach says how a command of a transaction gets to the shards.
type reach uint8

const (
	oneShard reach = iota
	byKey          // split into one command for each shard
	everyShard
	planned     // by a [Planner]
	interpreted // a script that the proxy evaluates
	selects
	unreachable
)

// step is one command of a transaction.
type step struct {
	cmd   *call.Call
	reach reach
	owner *pool.Shard // for oneShard, unless it has no key
	// source is the script that the command calls by its digest, if the proxy knows it.
	source string

	// pieces are where its results will be. For a reply with an element for each key, order names each key's piece.
	pieces []piece
	order  []int32
	plan   func([]outcome.Reply) outcome.Reply
	reply  outcome.Reply
	// uncounted are the results that DBSIZE subtracts.
	uncounted []piece
}

func (c *Coordinator) reachOf(cmd *call.Call) (reach, *pool.Shard) {
	spec, p := cmd.Spec, c.pool
	switch {
	case cmd.Script != nil:
		return interpreted, nil
	case spec == call.Select:
		return selects, nil
	case spec.SingleKey():
		return oneShard, p.Owner(cmd.Args[1])
	case spec.Route == command.RouteFanOut:
		return byKey, nil
	case call.Has(spec, call.CoversKeyspace):
		return everyShard, nil
	case cmd.InPlace:
		return planned, nil
	case len(cmd.KeyIndexes()) == 0:
		return oneShard, nil
	case !p.ReachesAnyKey(cmd) && p.CommonOwner(cmd) != nil:
		return oneShard, p.CommonOwner(cmd)
	case c.host.Planner(spec) == nil:
		return unreachable, nil
	}
	if home, _ := Home(p, cmd, nil); home == nil {
		return oneShard, p.Owner(cmd.Args[cmd.KeyIndexes()[0]])
	}
	return planned, nil
}

// split makes a transaction's steps, or says why one of its commands cannot run.
func (c *Coordinator) split(x *Transaction) error {
	x.steps = make([]step, 0, max(len(x.Cmd.Queued), 1))
	for each := range x.Cmd.Commands() {
		var source string
		if call.Has(each.Spec, call.Scripting) && each.Script == nil { // This also learns the scripts that later commands may call.
			source = c.scripts.Prepare(each)
		}
		if each.AtProxy {
			continue
		}
		reach, owner := c.reachOf(each)
		if reach == unreachable {
			return fmt.Errorf("those of its %.100s must stay together: %s", each.Args[0], pool.FixByHashTag)
		}
		x.steps = append(x.steps, step{cmd: each, reach: reach, owner: owner, source: source})
	}
	return nil
}

// round is what some transactions do with one record on each shard.
type round struct {
	members  []*Transaction
	topology *pool.Topology // as planning began
	parts    []*part
	byShard  []*part // by index
	// refusal is what planning has found in the way.
	refusal error
	// until is the step before which a transaction that runs alone stops, and database the one that it is then in.
	until, database int
	// recorded says that the shards get intents. One transaction that writes on one shard needs none, unless that is full.
	recorded   bool
	rest, redo []byte

	pieces []piece // where the steps' are cut from
}

func (r *round) failed() bool {
	return slices.ContainsFunc(r.parts, func(p *part) bool { return p.fault != nil })
}

func (b *batch) partFor(r *round, s *pool.Shard) *part {
	if s.Index >= len(r.byShard) || r.byShard[s.Index] != nil && r.byShard[s.Index].shard != s { // A move has changed the indexes.
		r.byShard = make([]*part, max(len(b.pool.Shards), s.Index+1))
	}
	if r.byShard[s.Index] == nil {
		index := slices.IndexFunc(r.parts, func(p *part) bool { return p.shard == s })
		if index < 0 {
			index, r.parts = len(r.parts), append(r.parts, &part{shard: s, database: b.state.Database})
		}
		r.byShard[s.Index] = r.parts[index]
	}
	return r.byShard[s.Index]
}

// plan gives each shard its part of the transactions' next steps.
func (b *batch) plan(pending []*Transaction) *round {
	r := &round{members: pending, topology: b.pool.Topology}
	for _, x := range pending {
		r.until, r.database = x.done, x.database
		var written writtenKeys
		for ; r.until < len(x.steps) && r.refusal == nil; r.until++ {
			s := &x.steps[r.until]
			if s.reach == planned && written.reachedBy(b.pool, s.cmd, x.steps[x.done:r.until]) {
				break
			}
			first := len(r.pieces)
			b.planStep(r, x, s)
			s.pieces = r.pieces[first:len(r.pieces):len(r.pieces)]
		}
	}
	if x := pending[0]; r.refusal == nil && len(pending) == 1 {
		b.planRest(r, x)
	}
	writers := 0
	for _, p := range r.parts {
		if p.closeCommand(); p.writes {
			writers++
		}
	}
	r.recorded = writers > 1 || writers == 1 && (len(pending) > 1 || len(b.full) > 0 || r.rest != nil || r.redo != nil)
	return r
}

func (b *batch) planStep(r *round, x *Transaction, s *step) {
	add := func(shard *pool.Shard, cmd *call.Call) {
		r.pieces = append(r.pieces, b.partFor(r, shard).add(r.database, cmd))
	}
	switch s.reply = (outcome.Reply{}); s.reach {
	case oneShard:
		if owner := b.ownerOf(s); s.source != "" && b.partFor(r, owner).noteScript(s.cmd.Args[1]) {
			add(owner, s.cmd)
		} else {
			add(owner, s.withSource())
		}
	case byKey:
		b.planByKey(r, s)
	case everyShard:
		s.uncounted = nil
		for _, shard := range b.pool.Shards {
			switch s.cmd.Spec {
			case countKeys:
				add(shard, call.New(b.pool.CountKeys(r.database)...))
			case randomKey:
				add(shard, call.New(b.pool.CountKeys(r.database)...))
				add(shard, call.New(b.pool.DrawKey(r.database)...))
			default:
				add(shard, s.cmd)
			}
			if b.isFull(shard) {
				s.allowForRecords(b.partFor(r, shard))
			}
		}
	case selects:
		if s.reply = outcome.OK; x.selects(s) >= 0 { // Otherwise the proxy's own SELECT gives the error.
			r.database = x.selects(s)
		}
	case planned:
		linkState := b.state
		b.state.Database = r.database
		plan := b.host.Planner(s.cmd.Spec)(b.task, s.cmd)
		b.state, s.plan = linkState, plan.Reply
		if plan.Refusal != nil && x.done > 0 && !isTransient(plan.Refusal) { // It is too late to refuse the whole.
			s.reply = outcome.Error(plan.Refusal)
		} else if r.refusal = plan.Refusal; r.refusal == nil {
			for _, write := range plan.Writes {
				add(write.Shard, write.Call)
			}
		}
	}
}

// ownerOf sends a command without keys where the batch goes anyway.
func (b *batch) ownerOf(s *step) *pool.Shard {
	if s.owner != nil {
		return s.owner
	}
	return b.shards[max(0, slices.IndexFunc(b.shards, func(s *pool.Shard) bool { return !s.Down }))]
}

// selects returns the database that a SELECT names, or -1 if there is none such.
func (x *Transaction) selects(s *step) int {
	if number, ok := resp.ParseInt(s.cmd.Args[1]); ok && number >= 0 && number < int64(x.Databases) {
		return int(number)
	}
	return -1
}

// withSource spells out a script that is called by its digest, since whoever recovers the step may not know it.
func (s *step) withSource() *call.Call {
	if s.source == "" {
		return s.cmd
	}
	words := s.cmd.Words()
	words[0], words[1] = "EVAL"+s.cmd.Spec.Title()[len("EVALSHA"):], s.source
	return call.New(words...)
}

// planByKey splits MGET, MSET, DEL and their like.
func (b *batch) planByKey(r *round, s *step) {
	spec, operands, first := s.cmd.Spec, s.cmd.Args[1:], len(r.pieces)
	if len(operands)%spec.KeyStep != 0 {
		s.reply = outcome.Error(command.WrongArity(spec))
		return
	}
	for s.order = s.order[:0]; len(operands) > 0; operands = operands[spec.KeyStep:] {
		p := b.partFor(r, b.pool.Owner(operands[0]))
		if p.open.step != s || p.open.isFull() {
			r.pieces = append(r.pieces, p.openFor(r.database, s))
			p.open.piece = len(r.pieces) - 1 - first
		}
		if p.open.add(operands[:spec.KeyStep]); spec.Merge == command.MergeArray {
			s.order = append(s.order, int32(p.open.piece))
		}
	}
}

// planRest has the records promise the steps that cannot be planned yet. Every shard of the
// transaction then gets each record, so that none keeps an earlier step's promise.
func (b *batch) planRest(r *round, x *Transaction) {
	rest := x.steps[r.until:]
	writesLater := slices.ContainsFunc(rest, func(s step) bool { return call.MayWrite(s.cmd.Spec) })
	switch {
	case x.owed:
		r.redo = b.encodeSteps(x, x.database, x.steps[x.done:])
	case !writesLater:
		return
	case slices.ContainsFunc(rest, func(s step) bool { return s.cmd.Spec.ID == command.Other }):
		r.refusal = errModuleInSteps
	case x.recordBytes(b.pool)*len(b.shards) > MaxBytes:
		r.refusal = errTooLarge
	}
	if writesLater && r.refusal == nil {
		r.rest = b.encodeSteps(x, r.database, rest)
	}
	for _, s := range b.shards {
		b.partFor(r, s).writes = true
	}
}

// recordBytes is how much of a transaction the records on one shard repeat, over all its steps.
func (x *Transaction) recordBytes(p *pool.Pool) (total int) {
	remaining, start, written := x.sizeBytes(), 0, writtenKeys{}
	for i := range x.steps {
		remaining += len(x.steps[i].source)
	}
	for i, s := range x.steps {
		if s.reach == planned && written.reachedBy(p, s.cmd, x.steps[start:i]) {
			total, start, written = total+remaining, i, writtenKeys{}
		}
		remaining -= len(s.cmd.Encoded) + len(s.source)
	}
	return total
}

func (b *batch) encodeSteps(x *Transaction, database int, steps []step) []byte {
	encoded := resp.AppendCommand(nil, "SELECT", strconv.Itoa(database))
	for i := range steps {
		if s := &steps[i]; s.reach != selects || x.selects(s) >= 0 {
			encoded = append(encoded, s.withSource().Encoded...)
		}
	}
	return encoded
}

// writtenKeys are those of a growing list of steps, in any database.
type writtenKeys struct {
	seen int
	keys map[string]struct{}
	// unknown means that a step may write keys that it does not name.
	unknown bool
}

// reachedBy reports whether a command may read what the steps write.
func (w *writtenKeys) reachedBy(p *pool.Pool, cmd *call.Call, steps []step) bool {
	for ; w.seen < len(steps); w.seen++ {
		earlier := steps[w.seen].cmd
		if !call.MayWrite(earlier.Spec) {
			continue
		}
		if w.keys == nil {
			w.keys = map[string]struct{}{}
		}
		w.unknown = w.unknown || call.IsOpaque(earlier.Spec) || call.Has(earlier.Spec, call.CoversKeyspace)
		for index, access := range earlier.Spec.Keys(earlier.Args) {
			if access.Writes() || earlier.Spec == readGroup {
				w.keys[string(earlier.Args[index])] = struct{}{}
			}
		}
	}
	for _, key := range cmd.Keys() {
		if _, written := w.keys[string(key)]; written {
			return true
		}
	}
	return w.unknown || len(w.keys) > 0 && p.ReachesAnyKey(cmd)
}
