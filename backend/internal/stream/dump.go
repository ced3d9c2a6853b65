package stream

import (
	"keyway/backend/internal/keyspace"
	"keyway/internal/rdb"
)

// Dump implements [keyspace.Value].
func (s *Stream) Dump(w *rdb.Writer) rdb.Type {
	w.Length(uint64(s.nodes.Len()))
	for n := range s.nodes.Ascend(ID{}) {
		n.dump(w)
	}
	return s.dumpState(w)
}

// Freeze implements [keyspace.Freezer]. Each slice is one node; the groups, with
// their pending entries, are encoded at once.
func (s *Stream) Freeze() (rdb.Type, keyspace.Frozen) {
	nodes, next := make([]node, 0, s.nodes.Len()), 0
	for n := range s.nodes.Ascend(ID{}) {
		n.isShared, nodes = true, append(nodes, *n)
	}
	var state rdb.Writer
	return s.dumpState(&state), func(w *rdb.Writer) bool {
		if next == 0 {
			w.Length(uint64(len(nodes)))
		}
		if next == len(nodes) {
			w.Raw(state.Bytes)
			return false
		}
		nodes[next].dump(w)
		nodes[next] = node{}
		next++
		return true
	}
}

func (n *node) dump(w *rdb.Writer) {
	w.String(n.base.appendBinary(nil))
	w.String(n.pack)
}

// dumpState writes what follows the nodes.
func (s *Stream) dumpState(w *rdb.Writer) rdb.Type {
	w.Length(uint64(s.length))
	dumpID(w, s.LastID)
	dumpID(w, s.firstID)
	dumpID(w, s.MaxDeletedID)
	w.Length(uint64(s.Added))
	w.Length(uint64(s.groups.Len()))
	for g := range s.Groups() {
		g.dump(w)
	}
	return rdb.TypeStream3
}

func dumpID(w *rdb.Writer, id ID) {
	w.Length(id.Millis)
	w.Length(id.Sequence)
}

func (g *Group) dump(w *rdb.Writer) {
	w.String([]byte(g.Name))
	dumpID(w, g.LastID)
	w.Length(uint64(g.Read))
	w.Length(uint64(g.Pending.Len()))
	for d := range g.Pending.From(ID{}) {
		w.Bytes = d.ID.appendBinary(w.Bytes)
		w.Uint64(uint64(d.AtMillis))
		w.Length(uint64(d.Count))
	}
	w.Length(uint64(g.consumers.Len()))
	for consumer := range g.Consumers() {
		w.String([]byte(consumer.Name))
		w.Uint64(uint64(consumer.SeenMillis))
		w.Uint64(uint64(consumer.ActiveMillis))
		w.Length(uint64(consumer.Pending.Len()))
		for d := range consumer.Pending.From(ID{}) {
			w.Bytes = d.ID.appendBinary(w.Bytes)
		}
	}
}
