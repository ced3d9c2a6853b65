package hash

import (
	"slices"
	"unsafe"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/container/room"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/rdb"
)

// Type implements [keyspace.Value].
func (*Hash) Type() keyspace.Type { return "hash" }

// Encoding implements [keyspace.Value].
func (h *Hash) Encoding() string {
	if h.table != nil {
		return "hashtable"
	}
	return "listpack"
}

// MemoryBytes implements [keyspace.Value].
func (h *Hash) MemoryBytes() int {
	if h.table != nil {
		return int(unsafe.Sizeof(*h)) + h.table.MemoryBytes()
	}
	return int(unsafe.Sizeof(*h)) + cap(h.packed)
}

// Empty implements [keyspace.Value].
func (h *Hash) Empty() bool { return h.Len() == 0 }

// Clone implements [keyspace.Value].
func (h *Hash) Clone() keyspace.Value {
	if h.table != nil {
		return &Hash{table: h.table.Clone()}
	}
	return &Hash{packed: slices.Clone(h.packed)}
}

// FirstForm implements [keyspace.Collection].
func (*Hash) FirstForm() keyspace.Form { return keyspace.HashListpack }

// Pack implements [keyspace.Collection].
func (h *Hash) Pack() (keyspace.Form, []byte) {
	if h.table != nil {
		return keyspace.Boxed, nil
	}
	return keyspace.HashListpack, h.packed
}

// View implements [keyspace.Collection].
func (h *Hash) View(_ keyspace.Form, bytes []byte) {
	if len(bytes) == 0 {
		bytes = room.Listpack(bytes)
	}
	*h = Hash{packed: bytes}
}

// Detach implements [keyspace.Collection].
func (h *Hash) Detach() { h.packed = slices.Clone(h.packed) }

// Dump implements [keyspace.Value].
func (h *Hash) Dump(w *rdb.Writer) rdb.Type {
	if h.table == nil {
		w.String(h.packed)
		return rdb.TypeHashListpack
	}
	w.Length(uint64(h.Len()))
	for field, value := range h.All() {
		w.String(field)
		w.String(value)
	}
	return rdb.TypeHash
}

// Freeze implements [keyspace.Freezer].
func (h *Hash) Freeze() (rdb.Type, keyspace.Frozen) {
	if h.table == nil {
		return 0, nil
	}
	return rdb.TypeHash, h.table.Freeze(func(w *rdb.Writer, pair *dict.Pair) {
		w.String(pair.Key())
		w.String(pair.Value())
	})
}

// Restore reads a hash in any of its RDB types.
func Restore(r *rdb.Reader, valueType rdb.Type, limits settings.Packing) keyspace.Value {
	f := Fields{plain: new(Hash), limits: limits}
	r.Fields(valueType, func(field, value []byte, deadlineMillis int64) {
		if !f.plain.Set(field, value, limits) {
			r.Fail()
		} else if deadlineMillis != rdb.Unset {
			f.SetDeadline(field, min(max(keyspace.Deadline(deadlineMillis), 1), MaxDeadline))
		}
	})
	return f.Value()
}
