package shape

import "time"

// keptClaims bounds the room that a ticket or bill keeps for its next request.
const keptClaims = 256

// Ticket records that a client's next request has been charged. The zero value is unpaid.
type Ticket struct {
	paid   bool
	claims []claim
}

// Paid reports whether the ticket has been paid and not yet spent.
func (t *Ticket) Paid() bool { return t.paid }

// Spend readies the ticket for the next request, once this one has left the
// client's input. It adds to bill who pays for the reply.
func (t *Ticket) Spend(bill *Bill) {
	before := len(bill.claims)
	for _, c := range t.claims {
		if c.limiter.BytesPerSecond > 0 {
			bill.claims = append(bill.claims, c)
		}
	}
	if len(bill.claims) > before {
		bill.requests++
	}
	t.paid, t.claims = false, emptied(t.claims)
}

// Inherit empties a bill into a paid ticket. If the bill names any bucket, those
// pay for the ticket's reply instead of its own: EXEC's is that of the commands queued.
func (t *Ticket) Inherit(bill *Bill) {
	if len(bill.claims) == 0 {
		return
	}
	t.claims = emptied(t.claims)
	for _, c := range bill.claims {
		c.share, c.turn = c.share/float64(bill.requests), 0
		t.claims = append(t.claims, c)
	}
	*bill = Bill{}
}

// Bill names the buckets that pay for a reply, which is divided evenly among the
// requests that have any. The zero value names none. Reusing a bill reuses its memory.
type Bill struct {
	claims   []claim
	requests int
}

// Settle charges a reply's bytes and empties the bill.
func (b *Bill) Settle(bytes int, now time.Time) {
	for _, c := range b.claims {
		l := c.limiter
		at := now.Sub(l.started)
		l.buckets.take(c.subject, at).bytes.charge(c.share*float64(bytes)/float64(b.requests), l.BytesPerSecond, at)
	}
	b.claims, b.requests = emptied(b.claims), 0
}

// emptied lets go of the limiters, whose rules may be lifted.
func emptied(claims []claim) []claim {
	if cap(claims) > keptClaims {
		return nil
	}
	clear(claims)
	return claims[:0]
}
