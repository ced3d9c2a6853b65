package keyspace

import (
	"math"
	"slices"
	"unsafe"

	"keyway/backend/internal/container/alloc"
	"keyway/internal/redis/resp"
)

// Entry is a key with its value. It, and any bytes read from it, are valid
// until that key next changes; then its memory may hold another key.
//
// Most entries are inline: a string's key and value follow these 12 bytes in one
// allocation without pointers. Any other is the first field of a boxedEntry.
type Entry struct {
	head       uint16 // its color in the top bit, and below it an inline key's length
	valueBytes uint16 // boxedMark in a boxedEntry
	usage      uint32 // for eviction: see usage.go
	timer      uint32 // its place in DB.deadlines counted from 1, or 0
}

const (
	boxedMark = math.MaxUint16
	// maxInlineBytes bounds an inline entry's key and value together.
	maxInlineBytes = colorBit - 1
	colorBit       = 1 << 15
)

type boxedEntry struct {
	Entry
	keyLength  uint32 // With key, half the size of a slice: the box takes 48 bytes.
	key        *byte
	value      Value
	valueBytes int // what value.MemoryBytes said when last accounted
}

func (k *Keyspace) newInline(key, value []byte) *Entry {
	e := k.freeList.take(len(key) + len(value))
	e.head = uint16(len(key))
	copy(e.Key(), key)
	e.setInline(value)
	return e
}

func newBoxed(key []byte, value Value) *Entry {
	box := &boxedEntry{Entry{valueBytes: boxedMark}, uint32(len(key)), unsafe.SliceData(slices.Clone(key)), value, value.MemoryBytes()}
	return &box.Entry
}

func (k *Keyspace) newString(key, value []byte) *Entry {
	if len(key)+len(value) > maxInlineBytes {
		return newBoxed(key, &Buffer{Bytes: k.freeList.spares.clone(value)})
	}
	return k.newInline(key, value)
}

func (e *Entry) keyBytes() int { return int(e.head &^ colorBit) }

func (e *Entry) isBoxed() bool { return e.valueBytes == boxedMark }

func (e *Entry) box() *boxedEntry { return (*boxedEntry)(unsafe.Pointer(e)) }

func (e *Entry) inline() []byte { return alloc.Tail(e, e.keyBytes(), int(e.valueBytes)) }

// fits reports whether setInline may be called, with no change in size.
func (e *Entry) fits(value []byte) bool {
	return !e.isBoxed() && e.MemoryBytes() == alloc.RecordSize[Entry](e.keyBytes()+len(value))
}

func (e *Entry) setInline(value []byte) {
	e.valueBytes = uint16(len(value))
	copy(e.inline(), value)
}

// Key returns the key.
func (e *Entry) Key() []byte {
	if e.isBoxed() {
		return unsafe.Slice(e.box().key, e.box().keyLength)
	}
	return alloc.Tail(e, 0, e.keyBytes())
}

// Bytes returns the value if it is a string.
func (e *Entry) Bytes() ([]byte, error) {
	if !e.isBoxed() {
		return e.inline(), nil
	}
	if buffer, ok := e.box().value.(*Buffer); ok {
		return buffer.Bytes, nil
	}
	return nil, ErrWrongType
}

// Value returns the value, for reading only.
func (e *Entry) Value() Value {
	if e.isBoxed() {
		return e.box().value
	}
	return &Buffer{Bytes: e.inline()}
}

// Type returns the value's type.
func (e *Entry) Type() Type {
	if e.isBoxed() {
		return e.box().value.Type()
	}
	return stringType
}

// Encoding answers OBJECT ENCODING. Inline strings go by the names that Redis
// has for strings of their content.
func (e *Entry) Encoding() string {
	const maxEmbeddedBytes = 44
	if e.isBoxed() {
		return e.box().value.Encoding()
	}
	if _, isInteger := resp.ParseInt(e.inline()); isInteger {
		return "int"
	}
	if e.valueBytes <= maxEmbeddedBytes {
		return "embstr"
	}
	return "raw"
}

// MemoryBytes returns the size of the key and its value.
func (e *Entry) MemoryBytes() int {
	if e.isBoxed() {
		box := e.box()
		return int(unsafe.Sizeof(*box)) + alloc.Size(int(box.keyLength)) + box.valueBytes
	}
	return alloc.RecordSize[Entry](e.keyBytes() + int(e.valueBytes))
}
