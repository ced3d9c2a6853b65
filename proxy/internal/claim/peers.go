package claim

import "slices"

// Expect makes a proxy a peer, without whose agreement nothing is granted from now on. It is silent until its Sync arrives.
func (n *Node) Expect(name string) {
	if n.peers[name] == nil {
		n.peers[name] = new(peer)
		n.SetSilent(name, true)
	}
}

// Connect says that a peer has a new connection, and that nothing more will come from an earlier one.
func (n *Node) Connect(name string) {
	if n.Expect(name); n.peers[name].excused {
		return
	}
	sync := Message{Kind: Sync, Claim: Claim{Stamp: Stamp{n.clock, n.self}}}
	for _, c := range n.own {
		if !c.isPutOff() {
			sync.Claims = append(sync.Claims, c.Claim)
		}
	}
	n.send(name, sync)
}

// Knows reports whether a proxy is this one, or a peer that has not been excused.
func (n *Node) Knows(name string) bool {
	p := n.peers[name]
	return name == n.self || p != nil && !p.excused
}

// Synced reports whether every peer knows this node and has told it of its claims. A proxy may serve only from then on.
func (n *Node) Synced() bool {
	for _, p := range n.peers {
		if !p.synced && !p.excused {
			return false
		}
	}
	return true
}

// HasOrphans reports whether an excused peer has claims in force.
func (n *Node) HasOrphans() bool {
	for _, p := range n.peers {
		if p.excused && len(p.claims) > 0 {
			return true
		}
	}
	return false
}

// Receive takes a peer's message.
func (n *Node) Receive(name string, m Message) {
	p := n.peers[name]
	if p == nil || p.excused {
		return
	}
	switch n.clock = max(n.clock, m.Clock); m.Kind {
	case Request:
		n.admit(p, m.Claim)
	case Narrow:
		if c := p.byStamp(m.Stamp); c != nil {
			c.Claim = m.Claim
			n.tellLoops(Narrow, c.Claim)
		}
	case Release:
		n.remove(p, func(c Claim) bool { return c.Stamp == m.Stamp })
	case Agree:
		if c := n.byStamp(m.Stamp); c != nil {
			n.stopAwaiting(c, name)
		}
	case Kill:
		n.Kill(m.Stamp)
	case Sync:
		n.sync(p, m.Claims)
		n.SetSilent(name, false)
	}
}

func (n *Node) admit(p *peer, claim Claim) {
	p.claims = append(p.claims, &peerClaim{Claim: claim, loops: n.loops})
	n.tellLoops(Request, claim)
}

func (n *Node) remove(p *peer, ended func(Claim) bool) {
	p.claims = slices.DeleteFunc(p.claims, func(c *peerClaim) bool {
		if !ended(c.Claim) {
			return false
		}
		n.tellLoops(Release, Claim{Stamp: c.Stamp})
		return true
	})
	n.reconsider()
}

func (n *Node) sync(p *peer, claims []Claim) {
	p.synced = true
	n.remove(p, func(known Claim) bool {
		return !slices.ContainsFunc(claims, func(c Claim) bool { return c.Stamp == known.Stamp })
	})
	for _, claim := range claims {
		if known := p.byStamp(claim.Stamp); known == nil {
			n.admit(p, claim)
		} else if known.Claim = claim; claim.Granted {
			n.tellLoops(Narrow, claim)
		} else {
			known.agreed = false // That message may have been lost.
			n.agreeIfAgreed(known)
		}
	}
}

// SetSilent says whether a peer seems unable to answer. While one does, claims that have not been granted are
// put off, since they would only hold up the commands on their keys. Nothing is unsafe if this is wrong.
func (n *Node) SetSilent(name string, silent bool) {
	if p := n.peers[name]; p != nil {
		p.silent = silent || !p.synced
		n.review()
	}
}

func (p *peer) isMissed() bool { return p.silent && !p.excused }

func (n *Node) missesPeer() bool {
	for _, p := range n.peers {
		if p.isMissed() {
			return true
		}
	}
	return false
}

// review puts off, or asks again for, the claims that have not been granted. They keep their order.
func (n *Node) review() {
	missing := n.missesPeer()
	for _, c := range n.own {
		if c.isPutOff() && !missing {
			n.request(c)
		} else if !c.isPutOff() && !c.Granted && missing {
			n.tellAll(Release, c)
			c.Stamp = Stamp{}
		}
	}
}

// Excuse says that a peer has been shut out of the shards and serves no copy any more, so its agreement is no longer needed.
// Its claims on keys stay in force until [Node.Drop], since its transactions may be half done.
func (n *Node) Excuse(name string) {
	p := n.peers[name]
	if p == nil {
		p = new(peer)
		n.peers[name] = p
	}
	p.excused = true
	n.remove(p, func(c Claim) bool { return c.Keys.Scope == Recovery || c.Keys.Shared })
	n.standIn(name, p)
}

// Drop ends an excused peer's claims, but for the keys of what is still unfinished. If that is nil, the peer is forgotten.
func (n *Node) Drop(name string, unfinished *Keys) {
	n.Excuse(name)
	p, kept := n.peers[name], Stamp{}
	if unfinished != nil { // Later than any claim that the peer has made.
		n.clock++
		kept = Stamp{n.clock, name}
		n.admit(p, Claim{kept, unfinished, true})
	} else {
		delete(n.peers, name)
	}
	n.remove(p, func(c Claim) bool { return c.Stamp != kept })
	n.standIn(name, p)
}

// standIn agrees in an excused peer's place to all that its claims leave free.
func (n *Node) standIn(name string, p *peer) {
	for _, c := range n.own {
		if !p.holdsUp(c) {
			n.stopAwaiting(c, name)
		} else if !slices.Contains(c.peers, name) {
			c.peers = append(c.peers, name)
		}
	}
	n.review()
}
