package claim_test

import (
	"encoding/binary"
	"maps"
	"slices"
	"strconv"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/ledger"
)

// A command in a record is a transaction's id, the number of a step, and the keys to write.
const commandBytes = 4

func encode(x *transaction, step int, keys keySet) []byte {
	return append(binary.BigEndian.AppendUint16(nil, uint16(x.id)), byte(step), byte(keys))
}

func encodeFrom(x *transaction, first int) (commands []byte) {
	for step := first; step < len(x.steps); step++ {
		commands = append(commands, encode(x, step, x.steps[step])...)
	}
	return commands
}

func (w *world) decode(command []byte) (x *transaction, step int, keys keySet) {
	return w.history.transactions[binary.BigEndian.Uint16(command)], int(command[2]), keySet(command[3])
}

type slot struct {
	latest ledger.Record
	shards []string
}

// batch models that of package commit.
type batch struct {
	*links
	process *process
	slot    *slot
	// narrow is nil in a recovery.
	narrow func(keySet)
}

func never() bool { return false }

func (l *loop) transact(p *process, steps []keySet) {
	w := l.world
	h := l.claim(p, union(steps).claim(false), never)
	if x := w.history.newTransaction(steps); !w.refuses(union(steps), h.unsettled) {
		b := &batch{links: &l.links, process: p, slot: l.idleSlot, narrow: func(keys keySet) { l.narrow(h, keys) }}
		if l.idleSlot = nil; b.slot == nil {
			b.slot = &slot{latest: ledger.Record{Proxy: l.name, Slot: strconv.Itoa(x.id)}}
		}
		if x.refused = !b.execute(x, 0); x.refused || w.IntN(3) == 0 {
			w.spawn(l.proxy, func(p *process) { (&batch{links: b.links, process: p, slot: b.slot}).clear() })
		} else {
			l.idleSlot = b.slot
		}
	}
	l.release(h)
}

// execute runs a transaction from a step on, and reports whether it has come to the end.
func (b *batch) execute(x *transaction, step int) bool {
	for ; step < len(x.steps); step++ {
		intents, failed := b.prepare(x, step)
		for ; failed != nil; intents, failed = b.prepare(x, step) {
			if step == 0 || !b.pause(failed) {
				return false
			}
		}
		for owing := b.applyParts(intents, b.slot.latest.Shards); owing != nil; {
			if b.narrow != nil && len(owing) < len(intents) && step == len(x.steps)-1 {
				var keys keySet
				for _, name := range owing {
					keys |= x.steps[step] & keysOn(shardIndex(name))
				}
				b.narrow(keys)
			}
			if !b.pause(owing) {
				return false
			}
			found, unread := b.read(owing)
			again := slices.DeleteFunc(owing, func(name string) bool { return !found[b.slot.latest.Slot][name].IsIntent(b.slot.latest.Serial) })
			owing = append(unread, b.applyParts(intents, again)...)
		}
	}
	return true
}

// pause waits for some shards, and ends the writes that may still reach them. A recovery does not wait.
func (b *batch) pause(shards []string) bool {
	if b.recovers {
		return false
	}
	b.process.until(func() bool {
		return slices.ContainsFunc(shards, func(name string) bool {
			s := &b.world.shards[shardIndex(name)]
			return s.away == 0 && !slices.Contains(s.fenced, b.proxy)
		})
	})
	b.killLostWrites(shards)
	return true
}

// prepare reads a step's keys, and gives each shard its intent.
func (b *batch) prepare(x *transaction, step int) (intents map[string]ledger.Record, failed []string) {
	w, keys := b.world, x.steps[step]
	if failed := b.round(b.process, shardNames(keys), false, func(index int, _ *shard) {
		for key := range (keys & keysOn(index)).all() {
			x.read[key] = w.history.touch(w, key, x)
		}
	}); failed != nil {
		return nil, failed
	}
	latest := &b.slot.latest
	latest.Serial++
	if latest.Applied, latest.Shards, latest.Rest, latest.Redo = false, shardNames(union(x.steps)), encodeFrom(x, step+1), nil; step > 0 {
		latest.Redo = encodeFrom(x, step)
	}
	intents = map[string]ledger.Record{}
	for _, name := range latest.Shards {
		intent := *latest
		intent.Part = encode(x, step, keys&keysOn(shardIndex(name)))
		if intents[name] = intent; !slices.Contains(b.slot.shards, name) {
			b.slot.shards = append(b.slot.shards, name)
		}
	}
	return intents, b.round(b.process, latest.Shards, true, func(index int, s *shard) { s.store(intents[shardName(index)]) })
}

func (b *batch) applyParts(intents map[string]ledger.Record, shards []string) (failed []string) {
	w := b.world
	return b.round(b.process, shards, true, func(index int, s *shard) {
		intent := intents[shardName(index)]
		x, step, keys := w.decode(intent.Part)
		if w.history.apply(w, x, step, keys); w.without != noMark {
			s.store(intent.Mark())
		}
		w.strikeInCommit(b.proxy)
	})
}

// read returns each slot's records by shard.
func (b *batch) read(shards []string) (found map[string]map[string]ledger.Record, unread []string) {
	found = map[string]map[string]ledger.Record{}
	unread = b.round(b.process, shards, false, func(index int, s *shard) {
		for name, record := range s.records {
			if found[name] == nil {
				found[name] = map[string]ledger.Record{}
			}
			found[name][shardName(index)] = record
		}
	})
	return found, unread
}

func (b *batch) clear() {
	name := b.slot.latest.Slot
	b.round(b.process, b.slot.shards, true, func(_ int, s *shard) { delete(s.records, name) })
}

// keepRecovering makes an attempt at the start, after each death, and for as long as the last has left something.
func (p *proxy) keepRecovering(process *process) {
	w := p.world
	for {
		dead, due := slices.Clone(w.dead), w.now+w.IntN(150)
		process.awaited = true
		finished := p.recoverFrom(process, dead)
		process.awaited = !finished
		process.until(func() bool {
			return !p.evicted && (len(w.dead) > len(dead) || !finished && w.hasCome(due))
		})
	}
}

func (p *proxy) recoverFrom(process *process, dead []*proxy) (finished bool) {
	w, l := p.world, p.loops[0]
	var fenced, unfenced []string
	for index := range shardCount {
		if slices.ContainsFunc(dead, func(d *proxy) bool { return !d.shutOutOf[index] }) {
			unfenced = append(unfenced, shardName(index))
		} else {
			fenced = append(fenced, shardName(index))
		}
	}
	p.step(func() {
		for _, d := range dead {
			p.node.Excuse(d.name)
		}
		p.setUnsettled(ledger.Unsettled(unfenced, nil, p.unsettled))
	})
	superseded := func() bool { return !p.evicted && len(w.dead) > len(dead) }
	h := l.claim(process, claim.Index(claim.Keys{Scope: claim.Recovery}), superseded)
	if superseded() {
		l.release(h)
		return false
	}
	for _, name := range fenced {
		if w.without != noRecoveryKill && !slices.Contains(w.shards[shardIndex(name)].fenced, p) {
			w.shards[shardIndex(name)].kill(func(c *conn) bool { return c.recovers })
		}
	}
	b := &batch{links: &links{proxy: p, recovers: true}, process: process}
	found, unread := b.read(fenced)
	unread = append(unread, unfenced...)
	inDoubt, waiting := map[string]keySet{}, []string(nil)
	for _, name := range slices.Sorted(maps.Keys(found)) {
		d := ledger.Decide(found[name], unread)
		if !slices.ContainsFunc(dead, func(p *proxy) bool { return p.name == d.Latest.Proxy }) {
			continue
		}
		if commands, over := b.settle(found[name], d); !over {
			keys := inDoubt[d.Latest.Proxy]
			for command := range slices.Chunk(commands, commandBytes) {
				_, _, written := w.decode(command)
				keys |= written
			}
			inDoubt[d.Latest.Proxy], waiting = keys, append(waiting, d.Waiting...)
		}
	}
	if !superseded() {
		p.step(func() {
			for _, d := range dead {
				if keys, left := inDoubt[d.name]; left {
					p.node.Drop(d.name, keys.claim(false))
				} else {
					p.node.Drop(d.name, nil)
				}
			}
			p.setUnsettled(ledger.Unsettled(unfenced, unread, waiting))
		})
		for _, each := range p.loops {
			each.catchUp()
		}
		p.open = true
	}
	l.release(h)
	return len(inDoubt)+len(p.unsettled) == 0
}

func (p *proxy) setUnsettled(shards []string) {
	p.unsettled = shards
	for _, l := range p.loops {
		l.stirred = true
	}
}

// settle carries out a decision. Unless the transaction is then over, it returns the commands whose keys stay in doubt.
func (b *batch) settle(records map[string]ledger.Record, d ledger.Decision) (inDoubt []byte, over bool) {
	b.slot, inDoubt = &slot{latest: d.Latest, shards: slices.Sorted(maps.Keys(records))}, slices.Concat(d.InDoubt, d.Remaining)
	failed := b.applyParts(records, d.Apply)
	for _, name := range failed {
		inDoubt = append(inDoubt, records[name].Part...)
	}
	if len(failed)+len(d.Waiting) > 0 {
		return inDoubt, false
	}
	if d.Remaining != nil {
		if x, step, _ := b.world.decode(d.Remaining); !b.execute(x, step) {
			return inDoubt, false
		}
	}
	if d.Remaining != nil || d.Apply != nil {
		b.world.history.recovered++
	}
	b.clear()
	return nil, true
}
