package backend

import (
	"slices"

	"keyway/backend/internal/types/stream"
)

// What a stream's commands do depends on the clock and on where its nodes end, so
// they are propagated as their outcomes.

// exactTrim restates a trim, which may have been approximate, as the length it left.
func exactTrim(s *stream.Stream) [][]byte {
	return [][]byte{[]byte("MAXLEN"), []byte("="), decimal(s.Len())}
}

func (c *client) propagateAdd(key []byte, s *stream.Stream, request *xAddRequest) {
	var trim [][]byte
	if request.trim.hasThreshold {
		trim = exactTrim(s)
	}
	c.propagateAs("XADD", slices.Concat([][]byte{key}, trim, [][]byte{s.LastID.AppendTo(nil)}, request.pairs)...)
}

func (c *client) propagateDelivery(d *groupDraft, delivery *stream.Delivery) {
	if c.propagates() {
		c.propagateAs("XCLAIM", d.key, []byte(d.group.Name), []byte(delivery.Owner().Name), []byte("0"), delivery.ID.AppendTo(nil),
			[]byte("TIME"), decimal(delivery.AtMillis), []byte("RETRYCOUNT"), decimal(delivery.Count), []byte("FORCE"), []byte("JUSTID"))
	}
}

func (c *client) propagatePosition(d *groupDraft) {
	if c.propagates() {
		c.propagateAs("XGROUP", []byte("SETID"), d.key, []byte(d.group.Name), d.group.LastID.AppendTo(nil), []byte("ENTRIESREAD"), decimal(d.group.Read))
	}
}
