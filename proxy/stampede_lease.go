package proxy

import (
	"sync"
	"time"

	"keyway/hotkey"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

// leaseLooks is how often in a lease's term a waiter reads again by itself, in
// case the key has been set through another proxy.
const leaseLooks = 8

// leases are a pool's miss leases. All loops share them.
type leases struct {
	mutex sync.Mutex
	hotkey.Leases
}

func (p *pool) fillLease(id hotkey.ID) {
	p.leases.mutex.Lock()
	defer p.leases.mutex.Unlock()
	p.leases.Fill(id, p.worker.server.clock())
}

// routeGuarded is route for a pool that guards the database behind some keys.
func (c *client) routeGuarded(cmd call) verdict {
	var lease *leasedRead
	if cmd.spec.Name == "get" && c.watch == nil {
		if term := hotkey.GuardFor(c.pool.config.Guards, cmd.args[1]).MissLease; term > 0 {
			lease = &leasedRead{id: hotkey.ID{Name: hotkey.Name(cmd.args[1]), Database: c.lane.database}, term: term}
		}
	}
	// A leased read may be repeated, so only those of other keys may follow it.
	if len(c.leasedReads) > 0 && (lease == nil || c.leasedReads[lease.id.Name] != nil) {
		return c.wait(waitBarrier)
	}
	c.noteFills(cmd)
	return c.routeByHeat(c.pool.jitter(cmd), lease)
}

func (c *client) noteFills(cmd call) {
	if cmd.spec.Name == "exec" && c.transaction != nil {
		for _, queued := range c.transaction.queued {
			c.noteFills(queued.call)
		}
	}
	if !mayWrite(cmd.spec) {
		return
	}
	effects := &c.pool.worker.effects
	for index, use := range cmd.spec.Keys(cmd.args) {
		if key := cmd.args[index]; use.Writes() && hotkey.GuardFor(c.pool.config.Guards, key).MissLease > 0 {
			effects.filled = append(effects.filled, hotkey.ID{Name: hotkey.Name(key), Database: c.lane.database})
		}
	}
}

// leasedRead is a GET that is told of a missing key only if it is the first to
// be, or has waited a whole term.
type leasedRead struct {
	id      hotkey.ID
	term    time.Duration
	request *request

	sentAt   time.Duration
	deadline time.Duration // zero until it has missed
	timer    *eventloop.Timer
}

// receiverFor returns what takes the reply to r: the lease, if there is one.
func (l *leasedRead) receiverFor(r *request) receiver {
	if l == nil {
		return (*answerTo)(r)
	}
	c := r.client
	if c.leasedReads == nil {
		c.leasedReads = map[hotkey.Name]*leasedRead{}
	}
	// Earlier than any look at a hot key's gate, so that a later fill counts as overtaking.
	l.request, l.sentAt, c.leasedReads[l.id.Name] = r, c.pool.worker.clock(), l
	return l
}

func (l *leasedRead) receive(_ int, reply []byte) {
	c := l.request.client
	now := c.pool.worker.server.clock()
	switch {
	case !isNull(reply):
		if l.deadline > 0 && !resp.IsError(reply) {
			c.pool.fillLease(l.id)
		}
	case c.gone, l.deadline > 0 && now >= l.deadline:
	default:
		if l.deadline == 0 {
			l.deadline = now + l.term
		}
		if l.missed(now) != hotkey.Answer {
			return
		}
	}
	delete(c.leasedReads, l.id.Name)
	l.request.complete(reply)
}

func (l *leasedRead) missed(now time.Duration) hotkey.Miss {
	c := l.request.client
	p, loop := c.pool, c.pool.worker.loop
	wake := func() {
		loop.Post(func() {
			if l.timer.Armed() {
				l.reread()
			}
		})
	}
	p.leases.mutex.Lock()
	miss := p.leases.Missed(l.id, hotkey.Reader{Client: c.id, SentAt: l.sentAt, Wake: wake}, now, l.term)
	p.leases.mutex.Unlock()
	if miss == hotkey.Answer {
		return miss
	}
	if l.timer == nil {
		l.timer = loop.NewTimer(l.reread)
		p.stats.HotKeys.LeaseWaits++
	}
	if miss == hotkey.Reread {
		l.reread()
	} else {
		l.timer.Reset(min(l.term/leaseLooks, l.deadline-now))
	}
	return miss
}

func (l *leasedRead) reread() {
	c, key := l.request.client, []byte(l.id.Name)
	l.timer.Stop()
	l.sentAt = c.pool.worker.server.clock()
	if hold := c.pool.home(key).hold; c.gone || hold != nil && hold.moving(key) {
		l.receive(0, resp.AppendNull(nil, c.lane.protocol)) // The last miss stands.
		return
	}
	c.linkTo(c.pool.owner(key)).ask(l, 0, false, resp.AppendCommand(nil, "GET", string(key)))
}
