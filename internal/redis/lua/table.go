package lua

import (
	"hash/maphash"
	"iter"
)

// Table is a Lua table; the zero Table is empty.
//
// The keys 1 to n are in an array, for the largest n that leaves it more than half
// full, so a large index costs no more than any other key. The other keys are in a
// list, in the order in which they came; that is also the order of next. A removed
// key keeps its place until a new key needs room, so a traversal may remove as it goes.
type Table struct {
	array   []Value
	entries []entry
	index   *hashIndex // nil while entries is short enough to search
	// spare is the number of new keys that the list takes before the array is resized.
	spare int32

	Meta *Table
	// ReadOnly tables refuse a script's writes. [Table.Set] does not look.
	ReadOnly bool
}

type entry struct{ key, value Value }

// hashIndex finds entries by linear probing. It is at most half full.
type hashIndex struct {
	seed  maphash.Seed
	slots []int32 // a position in entries plus one, or 0
}

const (
	maxSearchedEntries = 8
	leastCapacity      = 4
	// ValueBytes is the size of a [Value], for [Thread.Reserve].
	ValueBytes = 24
	// TableBytes is the size of an empty [Table].
	TableBytes = 80
	// entryBytes is the size of a key outside the array, with its value and index.
	entryBytes = 2*ValueBytes + 8
)

// NewArray returns a table that takes over values as its elements.
func NewArray(values []Value) *Table { return &Table{array: values} }

// NewRecord returns a table with one field.
func NewRecord(name string, value Value) *Table {
	return &Table{entries: []entry{{String(name), value}}}
}

// arrayIndex returns key's position in the array, which may be out of range.
func arrayIndex(key Value) uint {
	if number := key.Float(); key.kind == KindNumber && float64(int32(number)) == number {
		return uint(int(number) - 1)
	}
	return ^uint(0)
}

// Get is rawget.
func (t *Table) Get(key Value) Value {
	if i := arrayIndex(key); i < uint(len(t.array)) {
		return t.array[i]
	}
	if position := t.find(key); position >= 0 {
		return t.entries[position].value
	}
	return Value{}
}

// At is [Table.Get] for an integer.
func (t *Table) At(index int) Value {
	if uint(index-1) < uint(len(t.array)) {
		return t.array[index-1]
	}
	return t.Get(Int(index))
}

// Field is [Table.Get] for a string. A nil table has no fields.
func (t *Table) Field(name string) Value {
	if t == nil || len(t.entries) == 0 {
		return Value{}
	}
	return t.Get(String(name))
}

// fieldNear is [Table.Field] for code that remembers where it last found the name.
func (t *Table) fieldNear(name string, position *int) Value {
	if uint(*position) >= uint(len(t.entries)) || !t.entries[*position].key.Is(String(name)) {
		if *position = t.find(String(name)); *position < 0 {
			return Value{}
		}
	}
	return t.entries[*position].value
}

func (t *Table) find(key Value) (position int) {
	if key.IsNil() {
		return -1
	}
	if t.index == nil {
		for position := range t.entries {
			if t.entries[position].key.Is(key) {
				return position
			}
		}
		return -1
	}
	slots := t.index.slots
	for slot := t.index.home(key); slots[slot] != 0; slot = (slot + 1) & (len(slots) - 1) {
		if position := int(slots[slot] - 1); t.entries[position].key.Is(key) {
			return position
		}
	}
	return -1
}

func (h *hashIndex) home(key Value) int {
	var hash uint64
	switch {
	case key.kind == KindString:
		hash = maphash.String(h.seed, key.Text())
	case key.pointer != nil:
		hash = maphash.Comparable(h.seed, key.pointer)
	case !key.Is(Number(0)): // 0 and -0 are one key.
		hash = maphash.Comparable(h.seed, key.bits)
	}
	return int(hash & uint64(len(h.slots)-1))
}

func (h *hashIndex) add(key Value, position int) {
	slot := h.home(key)
	for h.slots[slot] != 0 {
		slot = (slot + 1) & (len(h.slots) - 1)
	}
	h.slots[slot] = int32(position + 1)
}

// Len is the # operator: an index that holds a value and is followed by nil.
func (t *Table) Len() int {
	present, absent := 0, len(t.array)
	if absent == 0 || !t.array[absent-1].IsNil() {
		const largestExact = 1 << 52
		present, absent = absent, absent+1
		for absent <= largestExact && !t.At(absent).IsNil() {
			present, absent = absent, 2*absent
		}
	}
	for absent-present > 1 {
		if middle := (present + absent) / 2; t.At(middle).IsNil() {
			absent = middle
		} else {
			present = middle
		}
	}
	return present
}

// Cursor is a place in a traversal. The zero Cursor is the start.
type Cursor int

// After returns the place that follows a key, or the start for nil.
func (t *Table) After(key Value) (cursor Cursor, found bool) {
	if i := arrayIndex(key); i < uint(len(t.array)) {
		return Cursor(i + 1), true
	}
	if key.IsNil() {
		return 0, true
	}
	position := t.find(key)
	return Cursor(len(t.array) + position + 1), position >= 0
}

// Next returns the first pair from cursor on, and the place after it. The key is
// nil at the end.
func (t *Table) Next(cursor Cursor) (key, value Value, next Cursor) {
	i := int(cursor)
	for ; i < len(t.array); i++ {
		if !t.array[i].IsNil() {
			return Int(i + 1), t.array[i], Cursor(i + 1)
		}
	}
	for ; i-len(t.array) < len(t.entries); i++ {
		if e := t.entries[i-len(t.array)]; !e.value.IsNil() {
			return e.key, e.value, Cursor(i + 1)
		}
	}
	return Value{}, Value{}, Cursor(i)
}

// All yields the pairs, and has payer spend for the places that it passes.
func (t *Table) All(payer *Thread) iter.Seq2[Value, Value] {
	return func(yield func(key, value Value) bool) {
		for cursor := Cursor(0); ; {
			key, value, next := t.Next(cursor)
			payer.Spend(int(next - cursor))
			if cursor = next; key.IsNil() || !yield(key, value) {
				return
			}
		}
	}
}
