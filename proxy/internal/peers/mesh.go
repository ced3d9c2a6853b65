// Package peers carries a pool's claims and counts of subscribers between proxies, over one lasting connection for each pair.
// Whoever knows the pool's proxies opens the connections, and decides that one is dead.
//
// Three rules keep the claims right when a connection fails.
//
//   - All that is known of a peer changes under the hub's lock, where a frame counts only if its
//     connection is still the peer's. So nothing from an earlier connection follows a Sync.
//   - A peer that has once been connected is waited for until it says goodbye or is excused. Silence
//     only puts claims off.
//   - A proxy that stops, or is shut out, falls silent before it gives up its claims. A release would
//     tell the others that a transaction is over which is half done.
package peers

import (
	"errors"
	"net"
	"time"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/pubsub"
)

// Silence is counted in ticks, so that a proxy which was frozen itself does not blame its peers.
const (
	tickInterval = 100 * time.Millisecond
	silentTicks  = 4
	// After brokenTicks a new connection is worth a try.
	brokenTicks    = 25
	goodbyeTimeout = 500 * time.Millisecond
)

// ErrLeft refuses a connection to or from a proxy that no longer serves the pool.
var ErrLeft = errors.New("the proxy has left the pool")

// Peer is a proxy that has been connected at some time.
type Peer struct {
	Connected bool
	// Synced means that its claims have been known at some time, and Left that it has said goodbye.
	Synced, Left bool
	// Silence is how long it has not been heard, or 0 for no longer than is usual.
	Silence time.Duration
}

type peer struct {
	conn         *conn        // nil while there is none
	audience     *pubsub.Peer // nil like conn
	synced, left bool
	quietTicks   int
}

// Mesh is a proxy's connections in one pool. It is safe for concurrent use.
type Mesh struct {
	hub      *gate.Hub
	audience *pubsub.Audience
	changed  chan struct{}

	// The rest is under the hub's lock.
	peers   map[string]*peer
	ticking bool
	// stopped means that the node sends nothing more, and abandoned that it had claims at the time.
	stopped, abandoned bool
}

// New returns the mesh through which a hub and an audience send.
func New(hub *gate.Hub, audience *pubsub.Audience) *Mesh {
	m := &Mesh{hub: hub, audience: audience, changed: make(chan struct{}, 1), peers: map[string]*peer{}}
	hub.SendWith(m.send)
	return m
}

func (m *Mesh) send(name string, message claim.Message) {
	if p := m.peers[name]; p != nil && p.conn != nil && !m.stopped {
		p.conn.send(message)
	}
}

// Changed is ready when [Mesh.Peers] may have a new answer. It is for one receiver.
func (m *Mesh) Changed() <-chan struct{} { return m.changed }

// Peers lists them by name, and reports whether this proxy still takes part.
func (m *Mesh) Peers() (peers map[string]Peer, serving bool) {
	peers = map[string]Peer{}
	m.hub.Step(func(*claim.Node) {
		for name, p := range m.peers {
			state := Peer{Connected: p.conn != nil, Synced: p.synced, Left: p.left}
			if p.quietTicks >= silentTicks {
				state.Silence = time.Duration(p.quietTicks) * tickInterval
			}
			peers[name] = state
		}
		serving = !m.stopped
	})
	return peers, serving
}

// Attach makes a proxy a peer, or gives it a new connection. The mesh owns the socket unless there is an error.
func (m *Mesh) Attach(name string, socket net.Conn) (err error) {
	m.hub.Step(func(n *claim.Node) {
		p := m.peers[name]
		switch {
		case m.stopped || p != nil && p.left:
			err = ErrLeft
			return
		case p == nil:
			p = new(peer)
			m.peers[name] = p
		}
		p.disconnect()
		p.conn = newConn(socket)
		n.Connect(name)
		p.audience = m.audience.Connect(p.conn.report)
		go m.listen(name, n.Self(), p, p.conn)
		if !m.ticking {
			m.ticking = true
			go m.keepTime()
		}
	})
	signal(m.changed)
	return err
}

func (p *peer) disconnect() {
	if p.conn != nil {
		p.conn.close()
		p.audience.Close()
		p.conn, p.audience = nil, nil
	}
}

func (m *Mesh) listen(name, self string, p *peer, c *conn) {
	// Whatever ends the connection, the cure is a new one.
	_ = c.read(name, self, func(frames []frame) {
		m.hub.Step(func(n *claim.Node) {
			for i := 0; i < len(frames) && p.conn == c; i++ {
				m.receive(n, name, p, frames[i])
			}
		})
	})
	m.hub.Step(func(n *claim.Node) {
		if p.conn == c {
			m.lose(n, name, p)
		}
	})
}

func (m *Mesh) receive(n *claim.Node, name string, p *peer, f frame) {
	if p.quietTicks >= silentTicks && f.kind != syncClaims { // A Sync says so itself, once it has been taken in.
		n.SetSilent(name, false)
		signal(m.changed)
	}
	p.quietTicks = 0
	switch f.kind {
	case request, narrow, release, agree, kill:
		n.Receive(name, f.message)
	case syncClaims:
		n.Receive(name, f.message)
		p.synced = true
		signal(m.changed)
	case report:
		p.audience.Take(f.counts)
		p.conn.confirm()
	case confirm:
		p.audience.Confirmed()
	case goodbye:
		p.disconnect()
		p.left = true
		n.Drop(name, nil)
		signal(m.changed)
	}
}

func (m *Mesh) lose(n *claim.Node, name string, p *peer) {
	p.disconnect()
	n.SetSilent(name, true)
	signal(m.changed)
}

// keepTime runs for as long as there are peers.
func (m *Mesh) keepTime() {
	for ticking := true; ticking; {
		time.Sleep(tickInterval)
		m.hub.Step(func(n *claim.Node) {
			for name, p := range m.peers {
				m.tick(n, name, p)
			}
			m.ticking = len(m.peers) > 0 && !m.stopped
			ticking = m.ticking
		})
	}
}

func (m *Mesh) tick(n *claim.Node, name string, p *peer) {
	if p.conn != nil {
		p.conn.beat()
	}
	switch p.quietTicks++; {
	case p.quietTicks%brokenTicks == 0:
		m.lose(n, name, p)
	case p.quietTicks >= silentTicks:
		n.SetSilent(name, true)
		signal(m.changed)
	}
}

// Remove hangs up on a peer that has left or is taken for dead. A dead one's claims stay, and it is still waited for.
func (m *Mesh) Remove(name string) {
	m.hub.Step(func(n *claim.Node) {
		if p := m.peers[name]; p != nil {
			m.lose(n, name, p)
			delete(m.peers, name)
		}
	})
}

// RemoveAll is [Mesh.Remove] for every peer.
func (m *Mesh) RemoveAll() {
	m.hub.Step(func(n *claim.Node) {
		for name, p := range m.peers {
			m.lose(n, name, p)
		}
		clear(m.peers)
	})
}

// Stop keeps from the peers all that the node says from now on. It must come before transactions are cut short.
func (m *Mesh) Stop() {
	m.hub.Step(func(n *claim.Node) {
		if !m.stopped {
			m.stopped, m.abandoned = true, n.HasClaims()
		}
	})
}

// Leave follows the proxy's last command in the pool, and reports whether that has left nothing to recover.
// Only then does it say goodbye, and otherwise the peers take it for dead. It may be called again.
func (m *Mesh) Leave() (clean bool) {
	m.Stop()
	var conns []*conn
	m.hub.Step(func(*claim.Node) {
		for _, p := range m.peers {
			if p.conn != nil && !m.abandoned {
				p.conn.sayGoodbye()
				conns = append(conns, p.conn)
			}
		}
		clean = !m.abandoned
	})
	// A peer hangs up once it has read that. Closing first could reset the connection, and lose it.
	deadline := time.Now().Add(goodbyeTimeout)
	for _, c := range conns {
		select {
		case <-c.ended:
		case <-time.After(time.Until(deadline)):
		}
	}
	m.RemoveAll()
	return clean
}
