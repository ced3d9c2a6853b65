// Package gate carries out the rules of package claim on a proxy's event loops.
//
// A pool has one [Hub] in each process, which holds its [claim.Node], and a [Gate] on each loop,
// which holds that loop's [claim.Queue]. A gate keeps commands on claimed keys waiting, drains
// before it agrees, and gets claims for its loop's transactions. With no claim about, a command
// pays for one look at [Loop.Busy].
package gate

import (
	"slices"
	"sync"
	"sync/atomic"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/pool"
)

// Hub joins a pool's gates to each other, and to the pool's other proxies.
type Hub struct {
	obstacle atomic.Pointer[error]

	mutex   sync.Mutex // also for the gates' inboxes
	node    *claim.Node
	gates   []*Gate
	holders map[claim.Ticket]*Gate
	send    func(peer string, m claim.Message)
}

// NewHub returns the hub of a pool that cannot claim, for a reason, until [Hub.SetObstacle] lifts that.
func NewHub(self string, loops int, obstacle error) *Hub {
	h := &Hub{node: claim.NewNode(self, loops), holders: map[claim.Ticket]*Gate{}}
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
		case out.Kind == claim.Grant:
			h.holders[out.Ticket].deliver(out.Message, on)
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

// On returns the gate of a loop's side of the pool.
func (h *Hub) On(side *pool.Pool) *Gate {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return h.gates[slices.IndexFunc(h.gates, func(g *Gate) bool { return g.pool == side })]
}
