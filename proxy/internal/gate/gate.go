package gate

import (
	"maps"
	"slices"
	"time"

	"keyway/internal/eventloop"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// Watcher is told of the claims on a loop, as they come into force and as they end.
type Watcher interface {
	Claimed(*claim.Keys)
	Released(*claim.Keys)
}

// Loop is one event loop's gates.
type Loop struct {
	gates []*Gate // by pool index
	// busy counts the claims, transactions and closed gates that a command must look at.
	busy int
	// stirred says that some gate has work for the end of the round.
	stirred bool
	// passed are the tasks that may still send commands without coming by again.
	passed map[*task.Task]struct{}
	// resting are those that wait on a shard. Only shares wait for them.
	resting map[*task.Task]struct{}
	watcher Watcher
	scratch Footprint
}

// NewLoop returns a loop's gates, of which there are none yet.
func NewLoop(loop *pool.Loop, watcher Watcher) *Loop {
	l := &Loop{passed: map[*task.Task]struct{}{}, resting: map[*task.Task]struct{}{}, watcher: watcher}
	loop.OnRoundEnd(func() {
		if l.stirred {
			l.endRound()
		}
	})
	return l
}

// Busy reports whether commands must go through [Loop.Check].
func (l *Loop) Busy() bool { return l.busy > 0 }

func (l *Loop) endRound() {
	for l.stirred {
		l.stirred = false
		for _, g := range l.gates {
			g.work()
		}
	}
	l.stirred = slices.ContainsFunc(l.gates, func(g *Gate) bool { return len(g.draining) > 0 })
}

// Gate is one loop's side of a pool's claims.
type Gate struct {
	hub  *Hub
	loop *Loop
	pool *pool.Pool

	inbox, spare []claim.Message
	queue        claim.Queue[entry]
	draining     []*place
	backlogTimer *eventloop.Timer
	soon         []func()
	claims       map[claim.Ticket]*Claim
	// shared counts the peers' shares of each key.
	shared map[claim.Hash]int

	turns        map[*Turn]struct{}
	overdueTimer *eventloop.Timer
	closed       bool
	closedAt     time.Duration
	// unsettled are the shards that may hold a part of a dead proxy's transaction.
	unsettled []string

	// OnPoolReleased is called as a claim on the whole pool ends, unless that is a script's.
	OnPoolReleased func()
}

type place = claim.Place[entry]

// entry is what a gate keeps with a place in its queue.
type entry struct {
	turn *Turn // nil for a claim
	// since is when the claim came into force. What it must drain was under way then.
	since time.Duration
	// A share's end was first asked for at recalledAt, unless that is 0, and may be again from recallAfter on.
	recalledAt, recallAfter time.Duration
	drain
}

// Add gives the loop the gate of its next pool.
func (l *Loop) Add(p *pool.Pool, hub *Hub) *Gate {
	g := &Gate{hub: hub, loop: l, pool: p, claims: map[claim.Ticket]*Claim{}, shared: map[claim.Hash]int{}, turns: map[*Turn]struct{}{}}
	g.overdueTimer, l.gates = p.Loop.NewTimer(g.wakeOverdue), append(l.gates, g)
	g.backlogTimer = p.Loop.NewTimer(g.refuseBacklogs)
	hub.step(g, func(*claim.Node) { hub.gates = append(hub.gates, g) })
	return g
}

// Hub returns the pool's.
func (g *Gate) Hub() *Hub { return g.hub }

func (g *Gate) stir() { g.loop.stirred = true }

// Soon runs work at the end of the round, before its output is written.
func (g *Gate) Soon(work func()) {
	g.soon = append(g.soon, work)
	g.stir()
}

// CountBusy adds to the reasons for which [Loop.Busy] holds, or takes from them.
func (g *Gate) CountBusy(change int) { g.loop.busy += change }

func (g *Gate) work() {
	soon := g.soon
	g.soon = nil
	for _, work := range soon {
		work()
	}
	var mail []claim.Message
	g.hub.step(g, func(*claim.Node) {
		g.loop.busy += len(g.hub.unsettled) - len(g.unsettled)
		mail, g.inbox, g.unsettled = g.inbox, g.spare, g.hub.unsettled
	})
	for _, m := range mail {
		g.receive(m)
	}
	for p := g.queue.Next(); p != nil; p = g.queue.Next() {
		if p.IsTurn() {
			p.Value.turn.wake()
		} else {
			g.enforce(p)
		}
	}
	for _, m := range mail { // Only now, since a holder goes on at once, and must find the later claims in force.
		if m.Kind == claim.Grant {
			g.grant(m.Ticket)
		}
	}
	clear(mail)
	g.spare = mail[:0]
	g.draining = slices.DeleteFunc(g.draining, g.agreeIfDrained)
}

// catchUp is work out of turn. The end of the round goes on with what is left to drain.
func (g *Gate) catchUp() {
	g.work()
	g.stir()
}

func (g *Gate) receive(m claim.Message) {
	switch m.Kind {
	case claim.Request:
		g.queue.Add(m.Claim)
		if g.loop.busy++; m.Keys.Shared {
			g.countShare(m.Keys, 1)
		}
	case claim.Narrow:
		p := g.queue.Find(m.Stamp)
		if g.noteRelease(p); p.Keys.Script != m.Keys.Script { // A script has its own limit, and is not stuck.
			p.Value.since = g.pool.Loop.Elapsed()
		}
		g.queue.Narrow(p, m.Keys)
		p.Granted = true
	case claim.Release:
		p := g.queue.Find(m.Stamp)
		g.noteRelease(p)
		g.queue.Remove(p)
		if g.loop.busy--; p.Keys.Shared {
			g.countShare(p.Keys, -1)
		}
	case claim.Kill:
		if c := g.claims[m.Ticket]; c != nil {
			c.Killed = true
		}
	}
}

func (g *Gate) grant(ticket claim.Ticket) {
	if c := g.claims[ticket]; c != nil {
		c.granted = true
		c.task.Wake()
	}
}

func (g *Gate) noteRelease(p *place) {
	if !p.InForce() || p.Keys.Shared {
		return
	}
	if g.loop.watcher.Released(p.Keys); p.Keys.Scope == claim.WholePool && p.Keys.Script == claim.NoScript {
		g.OnPoolReleased()
	}
}

// Close keeps every command on keys waiting, and takes the loop's claims from their holders.
// It is for a proxy that does not know what the others have claimed. The claims stay in force
// for the loops that are still open, until [claim.Node.Restart].
func (g *Gate) Close() {
	if !g.closed {
		g.closed, g.closedAt = true, g.pool.Loop.Elapsed()
		g.loop.busy++
	}
	claims := slices.Collect(maps.Values(g.claims))
	for _, c := range claims {
		c.Abandon()
	}
	for _, c := range claims { // Only now, or a script that has lost one would widen another.
		c.task.Wake()
	}
}

// Open undoes [Gate.Close].
func (g *Gate) Open() {
	if g.closed {
		g.catchUp() // The claims that it has been told of come first.
		g.closed = false
		g.loop.busy--
		g.wakeAll()
	}
}
