package set

import (
	"slices"
	"unsafe"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/container/intset"
	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/rdb"
)

// Type implements [keyspace.Value].
func (*Set) Type() keyspace.Type { return "set" }

// Encoding implements [keyspace.Value].
func (s *Set) Encoding() string {
	switch {
	case s.table != nil:
		return "hashtable"
	case s.packed != nil:
		return "listpack"
	}
	return "intset"
}

// MemoryBytes implements [keyspace.Value].
func (s *Set) MemoryBytes() int {
	if s.table != nil {
		return int(unsafe.Sizeof(*s)) + s.table.MemoryBytes()
	}
	return int(unsafe.Sizeof(*s)) + cap(s.packed) + s.integers.MemoryBytes()
}

// Empty implements [keyspace.Value].
func (s *Set) Empty() bool { return s.Len() == 0 }

// Clone implements [keyspace.Value].
func (s *Set) Clone() keyspace.Value {
	if s.table != nil {
		return &Set{table: s.table.Clone()}
	}
	return &Set{integers: s.integers.Clone(), packed: slices.Clone(s.packed)}
}

// FirstForm implements [keyspace.Collection].
func (*Set) FirstForm() keyspace.Form { return keyspace.SetIntset }

// Pack implements [keyspace.Collection].
func (s *Set) Pack() (keyspace.Form, []byte) {
	switch {
	case s.table != nil:
		return keyspace.Boxed, nil
	case s.packed != nil:
		return keyspace.SetListpack, s.packed
	}
	return keyspace.SetIntset, s.integers.Bytes()
}

// View implements [keyspace.Collection].
func (s *Set) View(form keyspace.Form, bytes []byte) {
	if form == keyspace.SetListpack {
		*s = Set{packed: bytes}
	} else {
		*s = Set{integers: intset.Over(bytes)}
	}
}

// Detach implements [keyspace.Collection].
func (s *Set) Detach() { s.integers, s.packed = s.integers.Clone(), slices.Clone(s.packed) }

// Dump implements [keyspace.Value].
func (s *Set) Dump(w *rdb.Writer) rdb.Type {
	switch {
	case s.packed != nil:
		w.String(s.packed)
		return rdb.TypeSetListpack
	case s.table == nil:
		integers := make([]int64, s.Len())
		for rank := range integers {
			integers[rank] = s.integers.At(rank)
		}
		w.Intset(integers)
		return rdb.TypeSetIntset
	}
	return s.dumpMembers(w)
}

// DumpPortably is Dump without the type that Redis 7.0 lacks.
func (s *Set) DumpPortably(w *rdb.Writer) rdb.Type {
	if s.packed != nil {
		return s.dumpMembers(w)
	}
	return s.Dump(w)
}

func (s *Set) dumpMembers(w *rdb.Writer) rdb.Type {
	w.Length(uint64(s.Len()))
	for member := range s.All() {
		w.String(member)
	}
	return rdb.TypeSet
}

// Freeze implements [keyspace.Freezer].
func (s *Set) Freeze() (rdb.Type, keyspace.Frozen) {
	if s.table == nil {
		return 0, nil
	}
	return rdb.TypeSet, s.table.Freeze(func(w *rdb.Writer, pair *dict.Pair) { w.String(pair.Key()) })
}

// Restore reads a set in any of its RDB types.
func Restore(r *rdb.Reader, valueType rdb.Type, limits Limits) *Set {
	s := new(Set)
	if valueType == rdb.TypeSetListpack {
		s.pack() // Passing through an intset would reorder its leading integers.
	}
	r.Elements(valueType, func(member []byte) {
		if !s.Add(member, limits) {
			r.Fail()
		}
	})
	return s
}
