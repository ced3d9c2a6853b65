package claim

// A share lets a proxy answer the reads of a hot key from copies. While a peer knows of one, it sends no plain write to that key.
// It asks the holder to end the share instead, with a Kill, and the holder's node does so at once.
//
// A share is no rival of any claim, and the holder's own loops are not told of it. They see their own writes and all claims anyway.

// Share asks for a share, whose keys must be Shared and ReadOnly. A Grant with the ticket follows, unless it ends first.
// However it ends, a Kill with the ticket comes before any peer is told.
func (n *Node) Share(keys *Keys) Ticket { return n.add(keys, nil) }

// HasShares reports whether a peer may be serving from copies.
func (n *Node) HasShares(name string) bool {
	p := n.peers[name]
	return p != nil && find(p.claims, func(c *peerClaim) bool { return c.Keys.Shared }) != nil
}

// Shares are all that have been added and not removed. The caller must not change the list.
func (q *Queue[T]) Shares() []*Place[T] { return q.shares }

// addShare puts a share behind the commands that wait already, or a proxy that keeps asking could starve them.
func (q *Queue[T]) addShare(p *Place[T]) {
	for turn := range q.turns {
		switch {
		case !p.Keys.conflicts(turn.Keys):
		case !p.Granted:
			p.waitFor(turn)
		case turn.state == queued:
			turn.waitFor(p)
		}
	}
	q.shares, q.due = append(q.shares, p), append(q.due, p)
}
