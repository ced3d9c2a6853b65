// Package hash is the value of the hash type: a listpack of fields and values
// while it is small, and a dict from then on. Commands reach it through [Fields],
// which adds deadlines for single fields.
package hash

import (
	"iter"

	"keyway/backend/internal/container/dict"
	"keyway/backend/internal/container/room"
	"keyway/backend/internal/container/sample"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/listpack"
)

// Hash maps fields to values. The zero value is empty. What is read from it is
// valid until it changes, and what an iterator yields only until the next turn.
type Hash struct {
	packed listpack.Listpack // nil if never used, or once table is set
	table  *dict.Dict
}

// Len returns the number of fields.
func (h *Hash) Len() int {
	if h.table != nil {
		return h.table.Len()
	}
	return h.packed.Len() / 2
}

// Get returns a field's value.
func (h *Hash) Get(field []byte) (value []byte, found bool) {
	if h.table != nil {
		if pair := h.table.Find(field); pair != nil {
			return pair.Value(), true
		}
	} else if offset, found := h.packed.Find(listpack.Text(field), 2); found {
		entry, _ := h.packed.At(h.packed.Next(offset))
		return entry.Bytes(nil), true
	}
	return nil, false
}

// Set stores a field's value, and reports whether the field is new.
func (h *Hash) Set(field, value []byte, limits settings.Packing) (added bool) {
	if h.table == nil {
		name := listpack.Text(field)
		offset, found := h.packed.Find(name, 2)
		length := h.Len()
		if !found {
			length++
		}
		switch {
		case !limits.Holds(length, max(len(field), len(value)), len(h.packed)):
			h.unpack()
		case found:
			h.packed = h.packed.Replace(h.packed.Next(offset), listpack.Text(value))
			return false
		default:
			if h.packed == nil {
				h.packed = listpack.New(0)
			}
			h.packed = h.packed.Append(name, listpack.Text(value))
			return true
		}
	}
	return h.table.Set(field, value)
}

func (h *Hash) unpack() {
	table := new(dict.Dict)
	for field, value := range h.All() {
		table.Add(field, value)
	}
	*h = Hash{table: table}
}

// Delete removes a field, and reports whether it was there.
func (h *Hash) Delete(field []byte) bool {
	if h.table != nil {
		return h.table.Delete(field) != nil
	}
	offset, found := h.packed.Find(listpack.Text(field), 2)
	if found {
		h.packed = room.Compact(h.packed.Delete(offset, 2))
	}
	return found
}

// All yields every field with its value.
func (h *Hash) All() iter.Seq2[[]byte, []byte] {
	if h.table != nil {
		return unpair(h.table.All())
	}
	return h.pairsAt(sample.Offsets(h.packed, 2).All)
}

// Pick yields random fields as [sample.Source.Pick] does.
func (h *Hash) Pick(count int) iter.Seq2[[]byte, []byte] {
	if h.table != nil {
		return unpair(h.table.Source().Pick(count))
	}
	return h.pairsAt(sample.Offsets(h.packed, 2).Pick(count))
}

func unpair(pairs iter.Seq[*dict.Pair]) iter.Seq2[[]byte, []byte] {
	return func(yield func(field, value []byte) bool) {
		pairs(func(pair *dict.Pair) bool { return yield(pair.Key(), pair.Value()) })
	}
}

func (h *Hash) pairsAt(offsets iter.Seq[int]) iter.Seq2[[]byte, []byte] {
	return func(yield func(field, value []byte) bool) {
		var scratch [2][listpack.MaxIntDigits]byte
		offsets(func(offset int) bool {
			field, next := h.packed.At(offset)
			value, _ := h.packed.At(next)
			return yield(field.Bytes(scratch[0][:]), value.Bytes(scratch[1][:]))
		})
	}
}

// Scan is one step of HSCAN. A packed hash is visited whole.
func (h *Hash) Scan(cursor uint64, count int, visit func(field, value []byte)) (next uint64) {
	if h.table != nil {
		return h.table.Scan(cursor, count, func(pair *dict.Pair) { visit(pair.Key(), pair.Value()) })
	}
	for field, value := range h.All() {
		visit(field, value)
	}
	return 0
}
