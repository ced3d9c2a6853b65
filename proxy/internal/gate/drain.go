package gate

import (
	"errors"
	"slices"
	"time"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/task"
)

// backlogGrace is how long a claim waits for a connection to a shard that has been down for long.
const backlogGrace = 100 * time.Millisecond

var errBacklogRefused = errors.New("this proxy cannot reach it, and a transaction across shards waits for this command")

// drain is what must end before a loop agrees to a claim.
type drain struct {
	links []*link.Link
	tasks []*task.Task
	// kills counts the shards on which lost writes are being ended, once killing is set.
	killing bool
	kills   int
}

// enforce notes what is under way on a claim's keys. Links do not know their commands' keys, so all that is on them counts.
func (g *Gate) enforce(p *place) {
	e := &p.Value
	if e.since, g.draining = g.pool.Loop.Elapsed(), append(g.draining, p); p.Keys.Scope == claim.Recovery {
		return
	}
	if !g.backlogTimer.Armed() {
		g.backlogTimer.Reset(backlogGrace)
	}
	if !p.Keys.Shared {
		g.loop.watcher.Claimed(p.Keys)
	}
	for _, s := range g.pool.Shards {
		if !p.Keys.Reaches(s.Name) {
			continue
		}
		for l := range s.Busy() {
			if l.Replica == nil {
				e.links = append(e.links, l)
			}
		}
	}
	for _, tasks := range []map[*task.Task]struct{}{g.loop.passed, g.loop.resting} {
		for t := range tasks {
			if g.loop.awaits(p.Keys, t) && g.footprintOf(t.Pool(), t.Cmd).Meets(p.Keys) {
				e.tasks = append(e.tasks, t)
			}
		}
	}
}

func (l *Loop) awaits(keys *claim.Keys, t *task.Task) bool {
	_, passed := l.passed[t]
	_, rests := l.resting[t]
	return passed || rests && keys.Shared
}

func (g *Gate) agreeIfDrained(p *place) (done bool) {
	if !p.InForce() {
		return true
	}
	e := &p.Value
	e.links = slices.DeleteFunc(e.links, func(l *link.Link) bool { return l.HasAnswered(e.since) })
	e.tasks = slices.DeleteFunc(e.tasks, func(t *task.Task) bool { return !g.loop.awaits(p.Keys, t) })
	if len(e.links)+len(e.tasks) > 0 {
		return false
	}
	if !e.killing {
		g.killLostWrites(p)
	}
	if e.kills > 0 {
		return false
	}
	g.hub.step(g, func(n *claim.Node) { n.Agreed(p.Stamp) })
	return true
}

// refuseBacklogs keeps a proxy that alone cannot reach a shard from delaying each of the others' claims by its timeout.
func (g *Gate) refuseBacklogs() {
	now := g.pool.Loop.Elapsed()
	for _, s := range g.pool.Shards {
		waitsForIt := func(p *place) bool {
			return p.InForce() && p.Keys.Scope != claim.Recovery && !p.Keys.Shared && now-p.Value.since >= backlogGrace && p.Keys.Reaches(s.Name)
		}
		if s.Down && slices.ContainsFunc(g.draining, waitsForIt) {
			s.RefuseBacklog(backlogGrace, errBacklogRefused)
		}
	}
	if len(g.draining) > 0 {
		g.backlogTimer.Reset(backlogGrace / 4)
	}
}

// killLostWrites keeps a write that has timed out from arriving between a transaction's reads and its writes, or behind a copy.
// It tries once: a shard that does not answer will fail the transaction too.
func (g *Gate) killLostWrites(p *place) {
	e := &p.Value
	e.killing = true
	for _, s := range g.pool.Shards {
		if (!p.Keys.ReadOnly || p.Keys.Shared) && p.Keys.Reaches(s.Name) && s.HasLostWrites() {
			e.kills++
			s.KillLostWrites(func() { e.kills-- })
		}
	}
}
