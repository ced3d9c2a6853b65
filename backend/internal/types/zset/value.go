package zset

import (
	"slices"
	"unsafe"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/container/room"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/rdb"
)

// Type is the type of a [Set].
const Type keyspace.Type = "zset"

// Type implements [keyspace.Value].
func (*Set) Type() keyspace.Type { return Type }

// Encoding implements [keyspace.Value]. The large form goes by the name of
// Redis's, which is the one that tools know.
func (s *Set) Encoding() string {
	if s.large != nil {
		return "skiplist"
	}
	return "listpack"
}

// MemoryBytes implements [keyspace.Value].
func (s *Set) MemoryBytes() int {
	if s.large != nil {
		return int(unsafe.Sizeof(*s)) + s.large.members.MemoryBytes() + s.large.order.MemoryBytes()
	}
	return int(unsafe.Sizeof(*s)) + cap(s.packed.pack)
}

// Empty implements [keyspace.Value].
func (s *Set) Empty() bool { return s.Len() == 0 }

// Clone implements [keyspace.Value].
func (s *Set) Clone() keyspace.Value {
	clone := *s
	if s.large != nil {
		clone.unpack()
	} else {
		clone.packed.pack = slices.Clone(s.packed.pack)
	}
	return &clone
}

// FirstForm implements [keyspace.Collection].
func (*Set) FirstForm() keyspace.Form { return keyspace.SortedSetListpack }

// Pack implements [keyspace.Collection].
func (s *Set) Pack() (keyspace.Form, []byte) {
	if s.large != nil {
		return keyspace.Boxed, nil
	}
	return keyspace.SortedSetListpack, s.packed.pack
}

// View implements [keyspace.Collection].
func (s *Set) View(_ keyspace.Form, bytes []byte) {
	if len(bytes) == 0 {
		bytes = room.Listpack(bytes)
	}
	*s = Set{packed: packed{bytes}}
}

// Detach implements [keyspace.Collection].
func (s *Set) Detach() { s.packed.pack = slices.Clone(s.packed.pack) }

// Dump implements [keyspace.Value].
func (s *Set) Dump(w *rdb.Writer) rdb.Type {
	if s.large == nil {
		w.String(s.packed.pack)
		return rdb.TypeSortedSetListpack
	}
	w.Length(uint64(s.Len()))
	// Highest first, which Redis loads fastest.
	for member, score := range s.Range(Span{0, s.Len()}, Descending) {
		w.String(member)
		w.Double(score)
	}
	return rdb.TypeSortedSet
}

// Freeze implements [keyspace.Freezer].
func (s *Set) Freeze() (rdb.Type, keyspace.Frozen) {
	if s.large == nil {
		return 0, nil
	}
	return rdb.TypeSortedSet, s.large.members.Freeze(func(w *rdb.Writer, pair *dict.Pair) {
		w.String(pair.Key())
		w.Double(scoreOf(pair))
	})
}

// Restore reads a sorted set in any of its RDB types.
func Restore(r *rdb.Reader, valueType rdb.Type, limits settings.Packing) *Set {
	s := new(Set)
	r.Scored(valueType, func(member []byte, score float64) {
		if !s.Put(member, score, limits) {
			r.Fail()
		}
	})
	return s
}
