package claim

import "slices"

// A script comes upon its keys one by one, and cannot give up those that it has written. In the usual order it could wait for ever:
//
//	S has a.   T asks for a and b, and waits for S.   S asks for b, and waits for T.
//
// So a widening claim comes into force on every loop at once. A loop cannot tell whether a rival that it has agreed to
// is granted, but the rival's own node can, and so that decides. If it has granted the rival, it agrees to the widening
// only after the release. If not, it withholds the grant for as long as the widening lasts. A granted claim waits for
// nothing unless it has the [RightToWiden], so there is still no deadlock.

// Widen asks for further keys for the holder of a granted claim. They must have Widens set, and are released by their own ticket.
func (n *Node) Widen(base Ticket, keys *Keys) Ticket {
	holder, marked := n.byTicket(base), *keys
	marked.Recovers = holder != nil && holder.Keys.Scope == Recovery
	return n.add(&marked, holder)
}

// usesRival reports whether the node has granted a rival of some keys, other than a base and its widenings.
func (n *Node) usesRival(keys *Keys, base *ownClaim) bool {
	return slices.ContainsFunc(n.own, func(c *ownClaim) bool {
		return c.Granted && (base == nil || c != base && c.base != base) && c.Keys.Rivals(keys)
	})
}

// withholds reports whether a claim to which all have agreed must wait all the same.
func (n *Node) withholds(c *ownClaim) bool {
	// Two widenings meet only after a proxy's death. The recovery's goes first, since the other may be waiting for it.
	precedes := func(other Claim) bool {
		first := other.Keys.Recovers
		if first == c.Keys.Recovers {
			first = other.compare(c.Stamp) < 0
		}
		return other.Keys.Widens && (c.base == nil || first) && other.Keys.Rivals(c.Keys)
	}
	for _, p := range n.peers {
		if !p.excused && slices.ContainsFunc(p.claims, func(other *peerClaim) bool { return precedes(other.Claim) }) {
			return true
		}
	}
	if c.base != nil {
		return n.usesRival(c.Keys, c.base)
	}
	return slices.ContainsFunc(n.own, func(other *ownClaim) bool { return precedes(other.Claim) })
}

// reconsider follows the end of a claim, which a widening may have waited for, or which may have been one.
func (n *Node) reconsider() {
	for _, c := range n.own {
		n.grantIfAgreed(c)
	}
	for _, p := range n.peers {
		for _, c := range p.claims {
			if !p.excused {
				n.agreeIfAgreed(c)
			}
		}
	}
}

// Kill asks the holder of a claim to end its script, or its share.
func (n *Node) Kill(stamp Stamp) {
	if c := n.byStamp(stamp); c != nil && c.Keys.Shared {
		n.Release(c.ticket)
	} else if c != nil {
		n.send("", Message{Kind: Kill, Ticket: c.ticket})
	} else if p := n.peers[stamp.Proxy]; p != nil && !p.excused {
		n.send(stamp.Proxy, Message{Kind: Kill, Claim: Claim{Stamp: stamp}})
	}
}
