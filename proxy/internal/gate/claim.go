package gate

import (
	"errors"
	"fmt"
	"strings"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/task"
)

// ErrRevoked ends a claim whose proxy the others have taken for dead.
var ErrRevoked = errors.New("this proxy has been out of touch with the pool's other proxies")

// Claim is one of a loop's own.
type Claim struct {
	gate           *Gate
	task           *task.Task
	ticket         claim.Ticket
	granted, ended bool
	keys           *claim.Keys
	// widenings are the further claims of a script, which end with this one.
	widenings []*Claim
	// Killed says that somebody has asked for the script's end.
	Killed bool
	// unsettled are the hub's as it granted the claim. A key in doubt is always either claimed for a dead
	// proxy or on such a shard, but may pass from the second to the first before the loop hears of the grant.
	unsettled []string
	// Proxy is the name under which it was made.
	Proxy string
}

// Claim waits until a task has some keys to itself.
func (g *Gate) Claim(t *task.Task, keys *claim.Keys) (*Claim, error) {
	if g.closed && keys.Scope != claim.Recovery {
		return nil, ErrRevoked
	}
	return g.await(t, keys, func(n *claim.Node) claim.Ticket { return n.Claim(keys) })
}

func (g *Gate) await(t *task.Task, keys *claim.Keys, ask func(*claim.Node) claim.Ticket) (*Claim, error) {
	c, loop := &Claim{gate: g, task: t, keys: keys}, g.pool.Loop
	g.hub.step(g, func(n *claim.Node) {
		c.ticket, c.Proxy = ask(n), n.Self()
		g.hub.holders[c.ticket] = c
	})
	g.claims[c.ticket] = c
	began, running := loop.Elapsed(), true
	var busy error
	for running && !c.granted && !c.ended && busy == nil && loop.Elapsed()-began < MaxWait {
		if running = t.AwaitFor(overdueCheckInterval, func() bool { return c.granted || c.ended }); !c.granted && !keys.Widens {
			busy = g.busy(keys.Rivals)
		}
	}
	counts := &g.pool.Stats.Transactions
	counts.Claims, counts.ClaimWait = counts.Claims+1, counts.ClaimWait+loop.Elapsed()-began

	var err error
	switch {
	case c.ended:
		err = ErrRevoked
	case !running:
		err = link.ErrStopping
	case busy != nil:
		err = busy
	case !c.granted:
		err = c.whyOverdue()
	default:
		return c, nil
	}
	c.Release()
	return nil, err
}

func (c *Claim) whyOverdue() error {
	var peers []string
	c.gate.hub.step(c.gate, func(n *claim.Node) { peers = n.Awaited(c.ticket) })
	if len(peers) == 0 {
		return fmt.Errorf("other commands have kept them for %v", MaxWait)
	}
	return fmt.Errorf("proxy %s has not given them up for %v", strings.Join(peers, ", "), MaxWait)
}

// Holds reports whether the claim is still the task's. Nothing may be sent for it once it is not.
func (c *Claim) Holds() bool { return !c.ended }

// HasUnsettled reports whether [Claim.Unsettled] may refuse anything.
func (c *Claim) HasUnsettled() bool { return len(c.unsettled) > 0 }

// Unsettled is the refusal of a footprint on a shard where a dead proxy may have left a part, or nil.
func (c *Claim) Unsettled(f *Footprint) error { return f.refusalOn(c.unsettled) }

// Narrow keeps only some of the keys.
func (c *Claim) Narrow(keys *claim.Keys) {
	c.keys = keys
	c.gate.hub.step(c.gate, func(n *claim.Node) { n.Narrow(c.ticket, keys) })
}

// Release ends the claim. Doing so twice is harmless.
func (c *Claim) Release() { c.end((*claim.Node).Release) }

// Abandon takes the claim from its holder and leaves it in force, since the transaction may be half done.
// It ends like a dead proxy's, with the recovery.
func (c *Claim) Abandon() { c.end(func(*claim.Node, claim.Ticket) {}) }

func (c *Claim) end(step func(*claim.Node, claim.Ticket)) {
	if c.ended {
		return
	}
	for _, widening := range c.widenings {
		widening.end(step)
	}
	g := c.gate
	c.ended = true
	delete(g.claims, c.ticket)
	g.hub.step(g, func(n *claim.Node) {
		step(n, c.ticket)
		delete(g.hub.holders, c.ticket)
	})
}
