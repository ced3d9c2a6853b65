package stream

import (
	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/rdb"
)

// Dump implements [keyspace.Value].
func (s *Stream) Dump(w *rdb.Writer) rdb.Type { return s.dumpAs(w, rdb.TypeStream3) }

// DumpPortably is Dump in the type of Redis 7.0, if that loses nothing.
func (s *Stream) DumpPortably(w *rdb.Writer) rdb.Type { return s.dumpAs(w, s.oldestType()) }

func (s *Stream) oldestType() rdb.Type {
	for g := range s.Groups() {
		for consumer := range g.Consumers() {
			if consumer.ActiveMillis != consumer.SeenMillis {
				return rdb.TypeStream3
			}
		}
	}
	return rdb.TypeStream2
}

func (s *Stream) dumpAs(w *rdb.Writer, valueType rdb.Type) rdb.Type {
	w.Length(uint64(s.nodes.Len()))
	for n := range s.nodes.Ascend(ID{}) {
		n.dump(w)
	}
	return s.dumpState(w, valueType)
}

// Freeze implements [keyspace.Freezer]. Each slice is one node; the groups, with
// their pending entries, are encoded at once.
func (s *Stream) Freeze() (rdb.Type, keyspace.Frozen) {
	nodes, next := make([]node, 0, s.nodes.Len()), 0
	for n := range s.nodes.Ascend(ID{}) {
		n.isShared, nodes = true, append(nodes, *n)
	}
	var state rdb.Writer
	return s.dumpState(&state, s.oldestType()), func(w *rdb.Writer) bool {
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
func (s *Stream) dumpState(w *rdb.Writer, valueType rdb.Type) rdb.Type {
	w.Length(uint64(s.length))
	dumpID(w, s.LastID)
	dumpID(w, s.firstID)
	dumpID(w, s.MaxDeletedID)
	w.Length(uint64(s.Added))
	w.Length(uint64(s.groups.Len()))
	for g := range s.Groups() {
		g.dump(w, valueType)
	}
	return valueType
}

func dumpID(w *rdb.Writer, id ID) {
	w.Length(id.Millis)
	w.Length(id.Sequence)
}

func (g *Group) dump(w *rdb.Writer, valueType rdb.Type) {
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
		if valueType == rdb.TypeStream3 {
			w.Uint64(uint64(consumer.ActiveMillis))
		}
		w.Length(uint64(consumer.Pending.Len()))
		for d := range consumer.Pending.From(ID{}) {
			w.Bytes = d.ID.appendBinary(w.Bytes)
		}
	}
}
