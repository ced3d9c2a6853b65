package commit

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/scripts"
)

// Dead are proxies that will write no more.
type Dead struct {
	Proxies []string
	// Unfenced names the shards that they could not be shut out of yet. Those are neither read nor written.
	Unfenced []string
	// Unfit names the shards that deny what a transaction needs, and so hold no part of one.
	Unfit []string
}

// Recovery is what one attempt has found and left.
type Recovery struct {
	// Completed counts the transactions that were carried through, and Abandoned those that had not been committed.
	Completed, Abandoned int
	// Unfinished wait for a shard. The attempt must be repeated until there are none, and no Unsettled shard.
	Unfinished []Unfinished
	// Unsettled names the shards that may hold a part, and could not be read. Faults says why.
	Unsettled []string
	Faults    []error
	// Strangers have records on the shards, and are neither dead nor peers.
	Strangers []string
}

var errSuperseded = errors.New("a later attempt at recovery has begun")

// recovery is one attempt.
type recovery struct {
	*batch
	dead   Dead
	found  *reading
	result Recovery
}

// Recover does without the agreement of dead proxies, finishes their transactions as far as the shards allow, and then
// frees the keys that they had claimed, but for those still in doubt. done is called on the loop.
//
// Every proxy does this for itself, one at a time, so none needs to be told how far another has come.
func (c *Coordinator) Recover(dead Dead, done func(Recovery, error)) {
	if c.recovery != nil { // It does not know who has died since, or where they can still write.
		c.recovery.halt = errSuperseded
	}
	c.gate.Hub().Excuse(dead.Proxies, c.exposedTo(dead))
	b := c.newBatch(link.Default, nil)
	c.recovery, b.private, b.sender.Confirms = b, privateLinks{}, c.pool.Config.WriteAck.Any()
	b.start(func() {
		r := &recovery{batch: b, dead: dead}
		var err error
		if b.claim, err = c.gate.Claim(b.task, claim.Index(claim.Keys{Scope: claim.Recovery})); err == nil {
			err = r.run()
		}
		b.private.discard()
		done(r.result, err)
	})
}

// exposedTo names the shards on which the dead could still disturb a transaction, or finish one of their own.
func (c *Coordinator) exposedTo(dead Dead) []string {
	if len(dead.Proxies) == 0 || len(c.pool.Shards) == 1 || !c.pool.Config.CrossShardWrites {
		return nil
	}
	return dead.Unfenced
}

func (r *recovery) run() error {
	r.readShards()
	var undecided []string
	var sources []ledger.Record
	inDoubt := map[string][]byte{}
	for _, name := range slices.Sorted(maps.Keys(r.found.slots)) {
		d := ledger.Decide(r.found.slots[name], r.found.unread)
		if author := d.Latest.Proxy; !slices.Contains(r.dead.Proxies, author) {
			r.noteIfStranger(author)
		} else if d.Latest.Source != nil {
			sources = append(sources, d.Latest)
		} else if waiting, commands := r.settle(d); len(waiting) > 0 {
			r.result.Unfinished, inDoubt[author] = append(r.result.Unfinished, Unfinished{author, waiting}), append(inDoubt[author], commands...)
			undecided = append(undecided, d.Waiting...)
		}
	}
	claimedByRuns := r.finishRuns(sources)
	if err := r.halted(); err != nil {
		return err
	}
	if len(r.dead.Proxies) > 0 {
		r.result.Unsettled = ledger.Unsettled(r.exposedTo(r.dead), r.found.unread, undecided)
	}
	r.explainWaits()
	kept := map[string]*claim.Keys{}
	for _, proxy := range r.dead.Proxies {
		kept[proxy] = nil
	}
	for proxy, commands := range inDoubt {
		kept[proxy] = r.keysOf(commands)
	}
	for proxy, hashes := range claimedByRuns {
		kept[proxy] = withHashes(r.keysOf(inDoubt[proxy]), hashes)
	}
	r.gate.Hub().Settle(r.task, kept, r.result.Unsettled)
	return nil
}

// explainWaits gives a fault to every wait that another attempt may end, though no more shards have been fenced.
func (r *recovery) explainWaits() {
	awaited := slices.Clone(r.found.unread)
	for _, each := range r.result.Unfinished {
		awaited = append(awaited, each.Waiting...)
	}
	awaited = slices.DeleteFunc(awaited, func(name string) bool { return slices.Contains(r.dead.Unfenced, name) })
	if len(awaited) > 0 && len(r.result.Faults) == 0 {
		r.result.Faults = []error{fmt.Errorf("shard %q has not answered", awaited[0])}
	}
}

// readShards reads those on which nobody else can write a dead proxy's part any more.
func (r *recovery) readShards() {
	fit := slices.DeleteFunc(slices.Clone(r.pool.Shards), func(s *pool.Shard) bool { return slices.Contains(r.dead.Unfit, s.Name) })
	shards := slices.DeleteFunc(slices.Clone(fit), func(s *pool.Shard) bool { return slices.Contains(r.dead.Unfenced, s.Name) })
	if len(r.dead.Proxies) > 0 {
		shards = slices.DeleteFunc(r.endEarlierAttempts(shards), func(s *pool.Shard) bool { return !r.killLostWrites(s) })
	}
	r.found = r.read(shards, "*")
	r.result.Faults = append(r.result.Faults, r.found.faults...)
	r.found.unread = append(r.found.unread, namesOf(slices.DeleteFunc(fit, func(s *pool.Shard) bool { return slices.Contains(shards, s) }))...)
}

func (r *recovery) noteIfStranger(proxy string) {
	r.gate.Hub().Step(func(n *claim.Node) {
		if !n.Knows(proxy) && !slices.Contains(r.result.Strangers, proxy) {
			r.result.Strangers = append(r.result.Strangers, proxy)
		}
	})
}

// settle carries out a decision. It returns the shards that must be waited for, and the commands whose keys stay in doubt meanwhile.
func (r *recovery) settle(d ledger.Decision) (waiting []string, inDoubt []byte) {
	records, inHash := r.found.slots[d.Latest.Slot], r.found.inHash[d.Latest.Slot]
	r.slot = &slot{latest: d.Latest, shards: r.shardsNamed(slices.Collect(maps.Keys(records))), usedHash: len(inHash) > 0}
	r.state, r.full = link.State{Protocol: resp.RESP2, Database: d.Latest.Database}, inHash
	waiting, inDoubt = d.Waiting, slices.Concat(d.InDoubt, d.Remaining)
	for _, p := range r.applyIntents(records, d.Apply, d.Latest.Mark()) {
		waiting, inDoubt = append(waiting, p.shard.Name), append(inDoubt, p.encoded...)
		r.result.Faults = append(r.result.Faults, p.fault)
	}
	if len(waiting) == 0 && d.Remaining != nil && r.halted() == nil {
		waiting = r.resume(d)
	}
	switch {
	case len(waiting) > 0 || r.halted() != nil:
		return waiting, inDoubt
	case len(d.Apply) > 0 || d.Remaining != nil:
		r.result.Completed++
		r.pool.Stats.Transactions.Recovered++
	case !d.Latest.Applied:
		r.result.Abandoned++
	}
	r.clear(r.slot)
	return nil, nil
}

// applyIntents applies the parts that some shards hold, and returns those that have failed.
func (r *recovery) applyIntents(records map[string]ledger.Record, shards []string, mark ledger.Record) (failed []*part) {
	var parts []*part
	for _, s := range r.shardsNamed(shards) {
		p := &part{shard: s}
		for _, each := range decodeCommands(records[s.Name].Part) {
			p.add(0, each)
		}
		if parts = append(parts, p); r.halted() == nil {
			scripts.ProvideFunctions(r.task, call.Transaction(p.calls()...), s)
		}
	}
	if r.halted() == nil {
		r.applyParts(parts, mark)
	}
	return slices.DeleteFunc(parts, func(p *part) bool { return p.fault == nil })
}

// resume runs a transaction's remaining steps, and returns the shards that have kept it from ending.
func (r *recovery) resume(d ledger.Decision) (waiting []string) {
	x := &Transaction{Cmd: call.Transaction(decodeCommands(d.Remaining)...), Databases: math.MaxInt, from: r.pool, state: r.state, owed: true, done: 1}
	if err := r.split(x); err != nil {
		r.result.Faults = append(r.result.Faults, fmt.Errorf("the rest of a transaction cannot run: %w", err))
		return d.Latest.Shards
	}
	x.database, r.shards = x.selects(&x.steps[0]), r.shardsNamed(d.Latest.Shards)
	r.execute([]*Transaction{x})
	waiting, r.waitingFor = r.waitingFor, nil
	return waiting
}

func (r *recovery) shardsNamed(names []string) []*pool.Shard {
	return slices.DeleteFunc(slices.Clone(r.pool.Shards), func(s *pool.Shard) bool { return !slices.Contains(names, s.Name) })
}

// keysOf returns the keys of some encoded commands. Any argument of a module's may be one.
func (b *batch) keysOf(encoded []byte) *claim.Keys {
	var f gate.Footprint
	f.Reset(b.pool)
	for _, each := range decodeCommands(encoded) {
		if f.Add(b.pool, each); each.Spec.ID == command.Other {
			for _, arg := range each.Args[1:] {
				f.AddKey(b.pool, arg)
			}
		}
	}
	keys := *f.Keys()
	keys.ReadOnly = false
	return &keys
}
