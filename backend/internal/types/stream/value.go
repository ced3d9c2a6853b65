package stream

import (
	"slices"
	"unsafe"

	"keyway/backend/internal/keyspace"
)

// Type is what TYPE calls a stream.
const Type keyspace.Type = "stream"

// Type implements [keyspace.Value].
func (*Stream) Type() keyspace.Type { return Type }

// Encoding implements [keyspace.Value].
func (*Stream) Encoding() string { return "stream" }

// MemoryBytes implements [keyspace.Value].
func (s *Stream) MemoryBytes() int { return int(unsafe.Sizeof(*s)) + s.innerBytes }

// Empty implements [keyspace.Value]. A stream outlives its entries.
func (*Stream) Empty() bool { return false }

// Clone implements [keyspace.Value].
func (s *Stream) Clone() keyspace.Value {
	clone := &Stream{LastID: s.LastID, MaxDeletedID: s.MaxDeletedID, Added: s.Added, firstID: s.firstID}
	for n := range s.nodes.Ascend(ID{}) {
		clone.addNode(&node{base: n.base, pack: slices.Clone(n.pack)})
	}
	for g := range s.Groups() {
		g.copyTo(clone.AddGroup(g.Name, g.Position))
	}
	return clone
}
