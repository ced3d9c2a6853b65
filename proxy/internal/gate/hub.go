// Package gate carries out the rules of package claim on a proxy's event loops.
//
// A pool has one [Hub] in each process, which holds its [claim.Node], and a [Gate] on each loop,
// which holds that loop's [claim.Queue]. A gate keeps commands on claimed keys waiting, drains
// before it agrees, and gets claims for its loop's transactions. With no claim about, a command
// pays for one look at [Loop.Busy].
package gate

import (
	"sync"
	"sync/atomic"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/task"
)

// Hub joins a pool's gates to each other, and to the pool's other proxies.
type Hub struct {
	obstacle atomic.Pointer[error]

	mutex   sync.Mutex // also for the gates' inboxes
	node    *claim.Node
	gates   []*Gate
	holders map[claim.Ticket]*Claim
	shares  map[claim.Ticket]*Share
	send    func(peer string, m claim.Message)
	// unsettled is what the gates take on with their next messages.
	unsettled []string
}

// NewHub returns the hub of a pool that cannot claim, for a reason, until [Hub.SetObstacle] lifts that.
func NewHub(self string, loops int, obstacle error) *Hub {
	h := &Hub{node: claim.NewNode(self, loops), holders: map[claim.Ticket]*Claim{}, shares: map[claim.Ticket]*Share{}}
	h.SetObstacle(obstacle)
	return h
}

// Obstacle says why the pool cannot make claims, or is nil. It respects its peers' in either case.
func (h *Hub) Obstacle() error { return *h.obstacle.Load() }

// SetObstacle changes that.
func (h *Hub) SetObstacle(obstacle error) { h.obstacle.Store(&obstacle) }

// SendWith says how messages reach peers. send is called under the hub's lock, so it may not block.
func (h *Hub) SendWith(send func(peer string, m claim.Message)) {
	h.Step(func(*claim.Node) { h.send = send })
}

// Step lends the node, and then delivers what it has to say. Any goroutine may call it.
func (h *Hub) Step(step func(*claim.Node)) { h.step(nil, step) }

// step is told which gate's loop it runs on, since that one need not be woken.
func (h *Hub) step(on *Gate, step func(*claim.Node)) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	step(h.node)
	for _, out := range h.node.Outbox() {
		switch {
		case out.Peer != "":
			h.send(out.Peer, out.Message)
		case h.shares[out.Ticket] != nil:
			h.shares[out.Ticket].take(out.Kind)
		case out.Kind == claim.Grant:
			if holder := h.holders[out.Ticket]; holder != nil {
				holder.unsettled = h.unsettled
				holder.gate.deliver(out.Message, on)
			}
		case out.Kind == claim.Kill:
			if holder := h.holders[out.Ticket]; holder != nil {
				holder.gate.deliver(out.Message, on)
			}
		default:
			for _, g := range h.gates {
				g.deliver(out.Message, on)
			}
		}
	}
}

func (g *Gate) deliver(m claim.Message, on *Gate) {
	if g.inbox = append(g.inbox, m); g == on {
		g.stir()
	} else if len(g.inbox) == 1 {
		g.pool.Loop.Post(g.stir)
	}
}

// Excuse does without the agreement of dead proxies. Where they are not fenced yet, they could
// still write in the middle of a transaction, so those shards are unsettled from now on.
func (h *Hub) Excuse(dead, unfenced []string) {
	h.Step(func(n *claim.Node) {
		for _, name := range dead {
			n.Excuse(name)
		}
		h.unsettled = ledger.Unsettled(unfenced, nil, h.unsettled)
	})
}

// Settle ends dead proxies' claims but for the keys that each has left in doubt, and names the shards whose
// commands are refused, because they may hold a part of those proxies' transactions. A gate takes on both at
// once, since a key may pass from one to the other. It returns once all have.
func (h *Hub) Settle(t *task.Task, inDoubt map[string]*claim.Keys, unsettled []string) {
	var gates []*Gate
	h.Step(func(n *claim.Node) {
		for proxy, keys := range inDoubt {
			n.Drop(proxy, keys)
		}
		h.unsettled, gates = unsettled, h.gates
	})
	missing, home := len(gates), t.Pool().Loop
	done := func() { missing--; t.Wake() }
	for _, g := range gates {
		if !g.pool.Loop.Post(func() { g.catchUp(); home.Post(done) }) {
			missing--
		}
	}
	t.Await(func() bool { return missing == 0 })
}

// Recovering reports whether a dead proxy may have left a transaction unfinished.
func (h *Hub) Recovering() (recovering bool) {
	h.Step(func(n *claim.Node) { recovering = len(h.unsettled) > 0 || n.HasOrphans() })
	return recovering
}
