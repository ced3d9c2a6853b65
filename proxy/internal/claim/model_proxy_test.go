package claim_test

import (
	"slices"
	"strconv"

	"keyway/proxy/internal/claim"
)

// proxy models a gate.Hub, and the connections to its peers.
type proxy struct {
	world *world
	name  string
	node  *claim.Node
	loops []*loop
	// outboxes hold what is on its way to each peer that has a connection.
	outboxes map[string]*[]claim.Message
	holders  map[claim.Ticket]*holder

	open      bool
	unsettled []string

	thawsAt          int
	crashed, evicted bool
	shutOutOf        [shardCount]bool
}

type holder struct {
	loop    *loop
	ticket  claim.Ticket
	keys    *claim.Keys
	granted bool
	// unsettled are the proxy's at the time of the grant.
	unsettled []string
}

func (p *proxy) runs() bool { return !p.crashed && p.world.hasCome(p.thawsAt) }

func (w *world) join() {
	p := &proxy{world: w, name: "p" + strconv.Itoa(len(w.proxies)), outboxes: map[string]*[]claim.Message{}, holders: map[claim.Ticket]*holder{}}
	for range 1 + w.IntN(2) {
		l := &loop{links: links{proxy: p}}
		p.loops = append(p.loops, l)
		w.spawn(p, l.run)
		l.client(l.work)
		l.client(l.work)
	}
	p.node = claim.NewNode(p.name, len(p.loops))
	for _, other := range w.proxies {
		if !slices.Contains(w.dead, other) {
			p.step(func() { p.node.Expect(other.name) })
			w.connect(p, other)
		}
	}
	w.proxies = append(w.proxies, p)
	w.spawn(p, p.keepRecovering)
}

// step delivers what the node has to say after a change.
func (p *proxy) step(change func()) {
	change()
	for _, out := range p.node.Outbox() {
		switch outbox := p.outboxes[out.Peer]; {
		case outbox != nil:
			*outbox = append(*outbox, out.Message)
		case out.Peer != "":
		case out.Kind == claim.Grant:
			h := p.holders[out.Ticket]
			h.unsettled = p.unsettled
			h.loop.deliver(out.Message)
		default:
			for _, l := range p.loops {
				l.deliver(out.Message)
			}
		}
	}
}

func (w *world) connect(a, b *proxy) {
	w.later(60, func() {
		if a.evicted || b.evicted {
			return
		}
		w.carry(a, b)
		w.carry(b, a)
	})
}

// carry is one direction of a connection.
func (w *world) carry(from, to *proxy) {
	outbox := new([]claim.Message)
	from.outboxes[to.name] = outbox
	from.step(func() { from.node.Connect(to.name) })
	w.spawn(to, func(p *process) {
		for {
			p.until(func() bool { return len(*outbox) > 0 || from.outboxes[to.name] != outbox })
			if from.outboxes[to.name] != outbox {
				return
			}
			m := (*outbox)[0]
			*outbox = (*outbox)[1:]
			to.step(func() { to.node.Receive(from.name, m) })
		}
	})
}

// disconnect loses what is on its way.
func (w *world) disconnect(a, b *proxy) {
	if a.outboxes[b.name] != nil {
		delete(a.outboxes, b.name)
		delete(b.outboxes, a.name)
		w.connect(a, b)
	}
}

// loop models a gate.Gate.
type loop struct {
	links
	inbox     []claim.Message
	stirred   bool
	queue     claim.Queue[struct{}]
	unsettled []string
	idleSlot  *slot
}

type place = claim.Place[struct{}]

func (l *loop) deliver(m claim.Message) { l.inbox, l.stirred = append(l.inbox, m), true }

func (l *loop) run(p *process) {
	for {
		p.until(func() bool { return l.stirred })
		l.catchUp()
	}
}

func (l *loop) catchUp() {
	mail := l.inbox
	l.inbox, l.stirred, l.unsettled = nil, false, l.proxy.unsettled
	for _, m := range mail {
		switch m.Kind {
		case claim.Request:
			l.queue.Add(m.Claim)
		case claim.Narrow:
			l.queue.Narrow(l.queue.Find(m.Stamp), m.Keys)
		case claim.Release:
			l.queue.Remove(l.queue.Find(m.Stamp))
		case claim.Grant:
			if h := l.holders[m.Ticket]; h != nil {
				l.checkExclusion(h)
				h.granted = true
			}
		}
	}
	for next := l.queue.Next(); next != nil; next = l.queue.Next() {
		if !next.IsTurn() {
			l.drain(next)
		}
	}
}

func (l *loop) checkExclusion(granted *holder) {
	for _, p := range l.world.proxies {
		for _, other := range p.holders {
			if other.granted && !p.evicted && !l.evicted && other.keys.Rivals(granted.keys) {
				l.world.failf("exclusion: %s and %s hold rival claims", l.name, p.name)
			}
		}
	}
}

func (l *loop) drain(c *place) {
	var underWay []*request
	var shards []string
	for index, conn := range l.conns {
		if !c.Keys.Reaches(shardName(index)) {
			continue
		}
		if shards = append(shards, shardName(index)); conn != nil && l.world.without != noDrain {
			underWay = append(underWay, conn.queue...)
		}
	}
	l.world.spawn(l.proxy, func(p *process) {
		if p.until(func() bool { return !slices.ContainsFunc(underWay, isPending) }); !c.InForce() {
			return
		}
		if !c.Keys.ReadOnly && l.world.without != noKill {
			l.killLostWrites(shards)
		}
		l.step(func() { l.node.Agreed(c.Stamp) })
	})
}

// claim returns once it is granted, or the process gives up.
func (l *loop) claim(p *process, keys *claim.Keys, givesUp func() bool) *holder {
	h := &holder{loop: l, keys: keys}
	l.step(func() { h.ticket = l.node.Claim(keys); l.holders[h.ticket] = h })
	if p.until(func() bool { return h.granted || givesUp() }); l.world.without == noGrantView {
		h.unsettled = l.unsettled
	}
	return h
}

func (l *loop) release(h *holder) {
	l.step(func() { l.node.Release(h.ticket) })
	delete(l.holders, h.ticket)
}

func (l *loop) narrow(h *holder, keys keySet) {
	h.keys = keys.claim(false)
	l.step(func() { l.node.Narrow(h.ticket, h.keys) })
}

func (w *world) refuses(keys keySet, unsettled []string) bool {
	return w.without != noUnsettled && slices.ContainsFunc(shardNames(keys), func(name string) bool { return slices.Contains(unsettled, name) })
}

// command is a plain one: a write of one key, or a read of any.
func (l *loop) command(p *process, keys keySet, writes bool) {
	wanted := keys.claim(!writes)
	blocked := func() bool {
		return slices.ContainsFunc(l.queue.Claims(), func(c *place) bool { return c.InForce() && c.Keys.Rivals(wanted) })
	}
	for blocked() {
		if l.world.without == noTurns {
			p.until(func() bool { return !blocked() })
			break
		}
		turn := l.queue.Wait(wanted)
		l.stirred = true
		p.until(turn.InForce)
		l.queue.Remove(turn)
		l.stirred = true
	}
	if !l.world.refuses(keys, l.unsettled) {
		l.access(p, keys, writes)
	}
}

func (l *loop) access(p *process, keys keySet, writes bool) {
	var seen [keyCount]int
	w := l.world
	failed := l.round(p, shardNames(keys), writes, func(index int, _ *shard) {
		for key := range (keys & keysOn(index)).all() {
			if seen[key] = w.history.touch(w, key, nil); writes {
				w.history.writes[key]++
			}
		}
	})
	if failed == nil && !writes {
		w.history.checkRead(w, keys, seen)
	}
}

func (l *loop) client(body func(*process)) {
	l.world.spawn(l.proxy, func(p *process) {
		p.until(func() bool { return l.open })
		body(p)
	}).awaited = true
}

// work is a client that goes on until the faults are over.
func (l *loop) work(p *process) {
	w := l.world
	oneKey := func() keySet { return 1 << w.IntN(keyCount) }
	someKeys := func() (keys keySet) {
		for range 3 {
			keys |= oneKey()
		}
		return keys
	}
	for ; w.now < chaosSteps; p.until(always) {
		switch w.IntN(12) {
		case 0, 1, 2:
			l.command(p, oneKey(), true)
		case 3, 4, 5:
			l.command(p, someKeys(), false)
		case 6:
			keys, deadline := someKeys(), w.now+w.IntN(200)
			h := l.claim(p, keys.claim(true), func() bool { return w.now > deadline })
			if h.granted && !w.refuses(keys, h.unsettled) {
				l.access(p, keys, false)
			}
			l.release(h)
		case 7, 8:
			// Only a command whose keys are on several shards begins a new step.
			key := w.IntN(keyCount)
			l.transact(p, []keySet{oneKey(), 1<<key | 1<<((key+1)%keyCount), oneKey()}[w.IntN(2):])
		default:
			l.transact(p, []keySet{someKeys()})
		}
	}
}
