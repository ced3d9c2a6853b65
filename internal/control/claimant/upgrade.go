package claimant

import (
	"context"
	"net"
	"time"

	"keyway/internal/control/state"
)

// The two processes of an upgrade share their admin address, so the old one passes the new one a socket instead.
// That cannot break while both live.

// predecessorTimeout bounds the old process's answer to the new one.
const predecessorTimeout = 10 * time.Second

// upgrade is what a claimant knows of the other process.
type upgrade struct {
	// predecessor is its name, and socket leads to it until it has been greeted.
	predecessor string
	socket      net.Conn
	// older means that it is of a release without claims, and still has clients.
	older bool
	// successors counts those that are starting. They are on the shards before they can say who they are.
	successors int
}

// Expect makes a peer of the process that greets this one on a socket, and returns the name that it must be told.
func (c *Claimant) Expect(socket net.Conn) (name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.upgrade.successors++
	go func(ctx context.Context) {
		c.accept(ctx, socket, true)
		c.change(func() { c.upgrade.successors-- })
	}(c.ctx)
	return c.self.Name
}

// Succeed is the other side of [Claimant.Expect]. Call it before [Claimant.Attach].
func (c *Claimant) Succeed(name string, socket net.Conn) {
	c.change(func() { c.upgrade.predecessor, c.upgrade.socket, c.dead = name, socket, without(c.dead, name) })
}

// SetOlderPredecessor says whether a process of a release without claims is handing over to this one.
func (c *Claimant) SetOlderPredecessor(present bool) { c.change(func() { c.upgrade.older = present }) }

// awaitPredecessor keeps the first term from serving until the two are peers.
func (c *Claimant) awaitPredecessor() {
	if name := c.upgrade.predecessor; c.upgrade.socket != nil {
		c.contacts[name] = &contact{Claimant: state.Claimant{Name: name}, local: true}
	}
}

func (c *Claimant) greetPredecessor(t *term) {
	var u upgrade
	c.change(func() { u, c.upgrade.socket = c.upgrade, nil })
	if u.socket == nil {
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, predecessorTimeout)
	defer cancel()
	if err := c.greet(ctx, t, u.socket, u.predecessor, true); err != nil {
		c.pool.Logger.Warn("the former process does not answer", "error", err)
		c.change(func() { c.bury(u.predecessor) })
	}
}
