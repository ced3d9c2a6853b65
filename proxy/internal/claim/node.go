package claim

import (
	"maps"
	"slices"
)

// Kind says what a [Message] is.
type Kind uint8

// The kinds.
const (
	// Request, Narrow and Release go from a claimant to its peers, and from any node to its loops.
	Request Kind = iota + 1
	Narrow
	Release
	// Agree answers a peer's Request.
	Agree
	// Sync is the first message on a connection. It lists all of the sender's claims, and so makes up for lost messages.
	Sync
	// Grant tells the loop that asked for a claim that it has it.
	Grant
	// Kill asks the holder of a claim to end its script, or its share. It goes to that peer, and from there to the loop with the ticket.
	Kill
)

// Message is what nodes tell each other, and their loops.
type Message struct {
	Kind Kind
	// Claim has only its stamp for Agree, Release and Kill, and only the sender's clock for Sync.
	Claim
	Claims []Claim // for Sync
	Ticket Ticket  // for Grant and Kill
}

// Ticket names one of a node's own claims, whose stamp may change.
type Ticket uint64

// Outgoing is a message to send: to a peer, or else to every loop, but one with a ticket only to its own.
// Messages must arrive in order. Those to a peer without a connection are dropped.
type Outgoing struct {
	Peer string
	Message
}

// Node is one proxy's part in a pool's claims. Each method is a step, whose messages are taken with [Node.Outbox].
type Node struct {
	self       string
	loops      int
	clock      uint64
	lastTicket Ticket
	own        []*ownClaim // oldest first
	peers      map[string]*peer
	outbox     []Outgoing
}

type ownClaim struct {
	// The stamp is the zero value while the claim is put off.
	Claim
	ticket Ticket
	// base is the claim that it widens, or nil.
	base *ownClaim
	// loops and peers have yet to agree.
	loops int
	peers []string
}

func (c *ownClaim) isPutOff() bool { return c.Clock == 0 }

type peer struct {
	claims []*peerClaim
	// synced means that its claims have been known at some time.
	synced, silent, excused bool
}

type peerClaim struct {
	Claim
	loops  int // that have yet to agree
	agreed bool
}

// NewNode returns the node of a proxy, whose name no other has had or will have.
func NewNode(self string, loops int) *Node {
	return &Node{self: self, loops: loops, peers: map[string]*peer{}}
}

// Restart ends every claim and forgets every peer. The node goes on under a new name.
func (n *Node) Restart(self string) {
	for _, p := range n.peers {
		n.remove(p, func(Claim) bool { return true })
	}
	clear(n.peers)
	for len(n.own) > 0 {
		n.Release(n.own[0].ticket)
	}
	n.self = self
}

// Self is the proxy's name.
func (n *Node) Self() string { return n.self }

// HasClaims reports whether the node has any of its own, granted or not. Shares do not count.
func (n *Node) HasClaims() bool {
	return slices.ContainsFunc(n.own, func(c *ownClaim) bool { return !c.Keys.Shared })
}

// Outbox returns the messages since the last call. They are valid until the next step.
func (n *Node) Outbox() []Outgoing {
	taken := n.outbox
	n.outbox = n.outbox[:0]
	return taken
}

func (n *Node) send(peer string, m Message) { n.outbox = append(n.outbox, Outgoing{peer, m}) }

func (n *Node) tellLoops(kind Kind, claim Claim) { n.send("", Message{Kind: kind, Claim: claim}) }

func (n *Node) tellAll(kind Kind, c *ownClaim) {
	claim := c.Claim
	if kind == Release {
		claim = Claim{Stamp: c.Stamp}
	}
	if !c.Keys.Shared {
		n.tellLoops(kind, claim)
	}
	for name, p := range n.peers {
		if !p.excused {
			n.send(name, Message{Kind: kind, Claim: claim})
		}
	}
}

// Claim asks for keys. A Grant with the ticket follows, unless it is released first.
func (n *Node) Claim(keys *Keys) Ticket { return n.add(keys, nil) }

func (n *Node) add(keys *Keys, base *ownClaim) Ticket {
	n.lastTicket++
	c := &ownClaim{Claim: Claim{Keys: keys}, ticket: n.lastTicket, base: base}
	if n.own = append(n.own, c); !n.missesPeer() {
		n.request(c)
	}
	return c.ticket
}

func (n *Node) request(c *ownClaim) {
	n.clock++
	c.Stamp, c.loops, c.peers = Stamp{n.clock, n.self}, n.loops, nil
	for name, p := range n.peers {
		if !p.excused || p.holdsUp(c) {
			c.peers = append(c.peers, name)
		}
	}
	if n.tellAll(Request, c); c.Keys.Shared {
		c.loops = 0
		n.grantIfAgreed(c)
	}
}

// holdsUp is for an excused peer. Whoever finishes its script must not wait for its claims.
func (p *peer) holdsUp(own *ownClaim) bool {
	return !own.Keys.Recovers && slices.ContainsFunc(p.claims, func(c *peerClaim) bool { return c.Keys.Rivals(own.Keys) })
}

func (n *Node) byTicket(ticket Ticket) *ownClaim {
	return find(n.own, func(c *ownClaim) bool { return c.ticket == ticket })
}

func (n *Node) byStamp(stamp Stamp) *ownClaim {
	return find(n.own, func(c *ownClaim) bool { return c.Stamp == stamp })
}

func (p *peer) byStamp(stamp Stamp) *peerClaim {
	return find(p.claims, func(c *peerClaim) bool { return c.Stamp == stamp })
}

func find[T any](list []*T, matches func(*T) bool) *T {
	if index := slices.IndexFunc(list, matches); index >= 0 {
		return list[index]
	}
	return nil
}

// Agreed says that one loop has a claim in force and has drained.
func (n *Node) Agreed(stamp Stamp) {
	if c := n.byStamp(stamp); c != nil {
		c.loops--
		n.grantIfAgreed(c)
	} else if p := n.peers[stamp.Proxy]; p != nil {
		if c := p.byStamp(stamp); c != nil {
			c.loops--
			n.agreeIfAgreed(c)
		}
	}
}

func (n *Node) grantIfAgreed(c *ownClaim) {
	if c.loops == 0 && len(c.peers) == 0 && !c.Granted && !c.isPutOff() && !n.withholds(c) {
		c.Granted = true
		n.send("", Message{Kind: Grant, Ticket: c.ticket})
	}
}

func (n *Node) agreeIfAgreed(c *peerClaim) {
	if c.loops == 0 && !c.Granted && !c.agreed && (!c.Keys.Widens || !n.usesRival(c.Keys, nil)) {
		c.agreed = true
		n.send(c.Proxy, Message{Kind: Agree, Claim: Claim{Stamp: c.Stamp}})
	}
}

func (n *Node) stopAwaiting(c *ownClaim, name string) {
	c.peers = slices.DeleteFunc(c.peers, func(other string) bool { return other == name })
	n.grantIfAgreed(c)
}

// Narrow keeps only some of a granted claim's keys.
func (n *Node) Narrow(ticket Ticket, keys *Keys) {
	if c := n.byTicket(ticket); c != nil && c.Granted {
		c.Keys = keys
		n.tellAll(Narrow, c)
		n.reconsider()
	}
}

// Release ends a claim, granted or not.
func (n *Node) Release(ticket Ticket) {
	c := n.byTicket(ticket)
	if c == nil {
		return
	}
	if c.Keys.Shared {
		n.send("", Message{Kind: Kill, Ticket: ticket})
	}
	if n.own = slices.DeleteFunc(n.own, func(other *ownClaim) bool { return other == c }); !c.isPutOff() {
		n.tellAll(Release, c)
		n.reconsider()
	}
}

// Awaited names the peers that keep a claim from being granted.
func (n *Node) Awaited(ticket Ticket) (peers []string) {
	c := n.byTicket(ticket)
	for _, name := range slices.Sorted(maps.Keys(n.peers)) {
		if p := n.peers[name]; c != nil && (c.isPutOff() && p.isMissed() || !c.isPutOff() && slices.Contains(c.peers, name)) {
			peers = append(peers, name)
		}
	}
	return peers
}
