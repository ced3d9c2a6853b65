package streamcmd

import (
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/types/stream"
)

// What a stream's commands do depends on the clock and on where its nodes end, so
// they are propagated as their outcomes.

// exactTrim restates a trim, which may have been approximate, as the length it left.
func exactTrim(s *stream.Stream) [][]byte {
	return [][]byte{[]byte("MAXLEN"), []byte("="), commands.Decimal(s.Len())}
}

func propagateAdd(c *commands.Context, key []byte, s *stream.Stream, request *xAddRequest) {
	var trim [][]byte
	if request.trim.hasThreshold {
		trim = exactTrim(s)
	}
	c.PropagateAs("XADD", slices.Concat([][]byte{key}, trim, [][]byte{s.LastID.AppendTo(nil)}, request.pairs)...)
}

func propagateDelivery(c *commands.Context, d *groupDraft, delivery *stream.Delivery) {
	if c.Propagates() {
		c.PropagateAs("XCLAIM", d.key, []byte(d.group.Name), []byte(delivery.Owner().Name), []byte("0"), delivery.ID.AppendTo(nil),
			[]byte("TIME"), commands.Decimal(delivery.AtMillis), []byte("RETRYCOUNT"), commands.Decimal(delivery.Count), []byte("FORCE"), []byte("JUSTID"))
	}
}

func propagatePosition(c *commands.Context, d *groupDraft) {
	if c.Propagates() {
		c.PropagateAs("XGROUP", []byte("SETID"), d.key, []byte(d.group.Name), d.group.LastID.AppendTo(nil), []byte("ENTRIESREAD"), commands.Decimal(d.group.Read))
	}
}
