package commit

import (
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
)

// Dead are proxies that will write no more.
type Dead struct {
	Proxies []string
	// Unfenced names the shards that they could not be shut out of yet. Those are neither read nor written.
	Unfenced []string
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

// Recover finishes the transactions of dead proxies, as far as the shards allow, and then frees the keys that
// they had claimed, but for those still in doubt. They must have been excused. done is called on the loop.
//
// Every proxy does this for itself, one at a time, so none needs to be told how far another has come.
func (c *Coordinator) Recover(dead Dead, done func(Recovery, error)) {
	b := c.newBatch(link.Default, nil)
	b.sender.Confirms = c.pool.Config.WriteAck.Any()
	b.start(func() {
		var err error
		if b.claim, err = c.gate.Claim(b.task, claim.Index(claim.Keys{Scope: claim.Recovery})); err != nil {
			done(Recovery{}, err)
			return
		}
		done(b.recover(dead))
	})
}

func (b *batch) recover(dead Dead) (result Recovery, err error) {
	fenced := slices.DeleteFunc(b.pool.Placement.Shards(), func(name string) bool { return slices.Contains(dead.Unfenced, name) })
	shards := b.shardsNamed(fenced)
	for _, s := range slices.Clone(shards) {
		if !b.killLostWrites(s) { // An earlier attempt's part may still arrive.
			shards = slices.DeleteFunc(shards, func(other *pool.Shard) bool { return other == s })
		}
	}
	found := b.read(shards, "*")
	for _, s := range b.pool.Shards {
		if !slices.Contains(shards, s) {
			found.unread = append(found.unread, s.Name)
		}
	}
	// One shard's part is named on the others, but two that are away may share a transaction of their own.
	if result.Faults = found.faults; len(found.unread) > 1 {
		result.Unsettled = slices.Clone(found.unread)
	}
	inDoubt := map[string][][]byte{}
	for _, name := range slices.Sorted(maps.Keys(found.slots)) {
		d := ledger.Decide(found.slots[name], found.unread)
		author := d.Latest.Proxy
		if !slices.Contains(dead.Proxies, author) {
			b.gate.Hub().Step(func(n *claim.Node) {
				if !n.Knows(author) && !slices.Contains(result.Strangers, author) {
					result.Strangers = append(result.Strangers, author)
				}
			})
			continue
		}
		if b.halted() != nil {
			break
		}
		if waiting, commands := b.settle(found, d, &result); len(waiting) > 0 {
			result.Unfinished, inDoubt[author] = append(result.Unfinished, Unfinished{author, waiting}), append(inDoubt[author], commands...)
			result.Unsettled = append(result.Unsettled, d.Waiting...)
		}
	}
	if err := b.halted(); err != nil {
		return result, err
	}
	slices.Sort(result.Unsettled)
	result.Unsettled = slices.Compact(result.Unsettled)
	b.task.OnEveryLoop(func(side *pool.Pool) { b.gate.Hub().On(side).SetUnsettled(result.Unsettled) })
	for _, proxy := range dead.Proxies {
		var kept *claim.Keys
		if commands := inDoubt[proxy]; commands != nil {
			kept = b.keysOf(commands)
		}
		b.gate.Hub().Step(func(n *claim.Node) { n.Drop(proxy, kept) })
	}
	return result, nil
}

// settle carries out a decision. It returns the shards that must be waited for, and the commands whose keys stay in doubt meanwhile.
func (b *batch) settle(found *reading, d ledger.Decision, result *Recovery) (waiting []string, inDoubt [][]byte) {
	records := found.slots[d.Latest.Slot]
	b.slot = &slot{latest: d.Latest, shards: b.shardsNamed(slices.Collect(maps.Keys(records))), usedHash: len(found.inHash[d.Latest.Slot]) > 0}
	b.state, b.full = link.State{Protocol: resp.RESP2, Database: d.Latest.Database}, found.inHash[d.Latest.Slot]
	failed := b.applyIntents(records, d.Apply, d.Latest.Mark())
	if waiting = slices.Concat(d.Waiting, failed); len(waiting) > 0 {
		for _, shard := range slices.Concat(d.InDoubt, failed) {
			inDoubt = append(inDoubt, records[shard].Part)
		}
		return waiting, append(inDoubt, d.Remaining)
	}
	if d.Remaining != nil {
		x := &Transaction{Cmd: call.Transaction(decodeCommands(d.Remaining)...), Databases: math.MaxInt, from: b.pool, state: b.state, owed: true, done: 1}
		if err := b.split(x); err != nil {
			result.Faults = append(result.Faults, fmt.Errorf("the rest of a transaction cannot run: %w", err))
			return d.Latest.Shards, [][]byte{d.Remaining}
		}
		x.database, b.shards = x.selects(&x.steps[0]), b.shardsNamed(d.Latest.Shards)
		b.execute([]*Transaction{x})
	}
	switch {
	case b.halted() != nil:
		return nil, nil
	case len(d.Apply) > 0 || d.Remaining != nil:
		result.Completed++
		b.pool.Stats.Transactions.Recovered++
	case !d.Latest.Applied:
		result.Abandoned++
	}
	b.clear(b.slot)
	return nil, nil
}

// keysOf returns the keys of some encoded commands. Any argument of a module's may be one.
func (b *batch) keysOf(encoded [][]byte) *claim.Keys {
	var f gate.Footprint
	f.Reset(b.pool)
	for _, each := range decodeCommands(slices.Concat(encoded...)) {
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
