package lua

import (
	"hash/maphash"
	"math/bits"
)

// The array's sizes, and the moments at which they are chosen, follow "The
// Implementation of Lua 5.0", since they decide what # says about a table with holes.

// maxArrayBits bounds the array at 2^30 elements.
const maxArrayBits = 30

// SetField is [Table.Set] for a table whose size no script decides.
func (t *Table) SetField(name string, value Value) { t.Set(nil, String(name), value) }

// Set stores a value under a key that is neither nil nor NaN. payer, unless it is
// nil, reserves the memory.
func (t *Table) Set(payer *Thread, key, value Value) {
	i := arrayIndex(key)
	if i < uint(len(t.array)) {
		t.array[i] = value
		return
	}
	if position := t.find(key); position >= 0 {
		t.entries[position].value = value
		return
	}
	if value.IsNil() {
		return
	}
	if t.spare == 0 {
		if t.reorganize(payer, i); i < uint(len(t.array)) {
			t.array[i] = value
			return
		}
	}
	t.spare--
	t.addEntry(payer, entry{key, value})
}

// reorganize makes room for a new key, whose position in an array would be given.
func (t *Table) reorganize(payer *Thread, newPosition uint) {
	reserve(payer, 0, len(t.array)+len(t.entries))
	t.resizeArray(payer, t.bestArraySize(newPosition))
	listed, hasRemoved := 0, false
	for _, e := range t.entries {
		if !e.value.IsNil() {
			listed++
		} else if !e.key.IsNil() {
			hasRemoved = true
		}
	}
	needed := listed
	if newPosition >= uint(len(t.array)) {
		needed++
	}
	if hasRemoved { // Keys come and go, which must not have the table counted each time.
		needed = max(2*needed, len(t.array)/16)
	}
	t.spare = int32(roundUp(needed) - listed)
}

// roundUp returns a power of two, or 0 for 0.
func roundUp(count int) int { return 1 << bits.Len(uint(count-1)) }

func (t *Table) bestArraySize(newPosition uint) (size int) {
	var byBits [maxArrayBits + 1]int32
	count := func(position uint) {
		if position < 1<<maxArrayBits {
			byBits[bits.Len(position)]++
		}
	}
	count(newPosition)
	for position, value := range t.array {
		if !value.IsNil() {
			count(uint(position))
		}
	}
	for _, e := range t.entries {
		if !e.value.IsNil() {
			count(arrayIndex(e.key))
		}
	}
	for width, used := 0, 0; 1<<width/2 <= len(t.array)+len(t.entries); width++ {
		if used += int(byBits[width]); used > 1<<width/2 {
			size = 1 << width
		}
	}
	return size
}

// resizeArray moves the keys that change sides.
func (t *Table) resizeArray(payer *Thread, size int) {
	old := t.array
	if size == len(old) {
		return
	}
	// A run may end while it pays, and a library's tables outlive it: so pay first.
	reserve(payer, size*ValueBytes+max(len(old)-size, 0)*entryBytes/2, 0)
	for i := size; i < len(old); i++ {
		if !old[i].IsNil() {
			t.addEntry(nil, entry{Int(i + 1), old[i]})
		}
	}
	if len(old) < size && size <= cap(old) {
		t.array = old[:size]
		clear(t.array[len(old):])
	} else {
		t.array = make([]Value, size, max(size, leastCapacity))
		copy(t.array, old)
	}
	for position, e := range t.entries {
		if i := arrayIndex(e.key); i < uint(size) {
			t.array[i], t.entries[position] = e.value, entry{}
		}
	}
}

func (t *Table) addEntry(payer *Thread, e entry) {
	if len(t.entries) == cap(t.entries) {
		t.rebuildEntries(payer)
	}
	if t.index != nil {
		t.index.add(e.key, len(t.entries))
	}
	t.entries = append(t.entries, e)
}

// rebuildEntries drops the removed keys, and leaves as much room as is used.
func (t *Table) rebuildEntries(payer *Thread) {
	live := 0
	for _, e := range t.entries {
		if !e.value.IsNil() {
			live++
		}
	}
	capacity := max(2*live, leastCapacity)
	reserve(payer, capacity*entryBytes, 0)
	old := t.entries
	if t.entries, t.index = make([]entry, 0, capacity), nil; capacity > maxSearchedEntries {
		t.index = &hashIndex{maphash.MakeSeed(), make([]int32, roundUp(2*capacity))}
	}
	for _, e := range old {
		if !e.value.IsNil() {
			t.addEntry(nil, e)
		}
	}
}

func reserve(payer *Thread, bytes, steps int) {
	if payer != nil {
		payer.Spend(steps)
		payer.Reserve(bytes)
	}
}
