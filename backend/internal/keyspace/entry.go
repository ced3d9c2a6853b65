package keyspace

import (
	"slices"
	"unsafe"

	"keyway/backend/internal/container/alloc"
	"keyway/backend/internal/container/room"
	"keyway/internal/redis/resp"
)

// Entry is a key with its value. It, and any bytes read from it, are valid
// until that key next changes; then its memory may hold another key.
//
// Most entries are inline: the key and the bytes of a string or a small collection
// follow these 12 bytes in one record without pointers. Any other is the first
// field of a boxedEntry.
type Entry struct {
	head  uint16 // its color in the top bit, and below it an inline key's length
	shape uint16 // an inline string's length; or formBit, a Form and a collection's length
	usage uint32 // for eviction: see usage.go
	timer uint32 // its place in DB.deadlines counted from 1, or 0
}

const (
	headerBytes = int(unsafe.Sizeof(Entry{}))
	colorBit    = 1 << 15
	formBit     = 1 << 15
	formShift   = 12
	boxedShape  = formBit | uint16(Boxed)<<formShift
	// maxInlineBytes bounds an inline string and its key together.
	maxInlineBytes = colorBit - 1
	// maxPackedBytes bounds the whole entry of an inline collection, since each change
	// copies it twice. It must be below 1<<formShift.
	maxPackedBytes = room.Bytes
)

type boxedEntry struct {
	Entry
	keyLength  uint32 // With key, half the size of a slice: the box takes 48 bytes.
	key        *byte
	value      Value
	valueBytes int // what value.MemoryBytes said when last accounted
}

func (db *DB) newInline(key []byte, form Form, value []byte) *Entry {
	e := db.allocate(len(key) + len(value))
	e.head = uint16(len(key))
	copy(e.Key(), key)
	e.setInline(form, value)
	return e
}

func newBoxed(key []byte, value Value) *Entry {
	box := &boxedEntry{Entry{shape: boxedShape}, uint32(len(key)), unsafe.SliceData(slices.Clone(key)), value, value.MemoryBytes()}
	return &box.Entry
}

func (db *DB) newString(key, value []byte) *Entry {
	if len(key)+len(value) > maxInlineBytes {
		return newBoxed(key, &Buffer{Bytes: db.space.freeList.spares.clone(value)})
	}
	return db.newInline(key, plainString, value)
}

func (e *Entry) keyBytes() int { return int(e.head &^ colorBit) }

func (e *Entry) isString() bool { return e.shape < formBit }

func (e *Entry) isBoxed() bool { return e.shape == boxedShape }

func (e *Entry) form() Form {
	if e.isString() {
		return plainString
	}
	return Form(e.shape &^ formBit >> formShift)
}

func (e *Entry) inlineBytes() int {
	if e.isString() {
		return int(e.shape)
	}
	return int(e.shape % (1 << formShift))
}

func (e *Entry) box() *boxedEntry { return (*boxedEntry)(unsafe.Pointer(e)) }

func (e *Entry) inline() []byte { return alloc.Tail(e, e.keyBytes(), e.inlineBytes()) }

// fits reports whether setInline may be called, with no change in size.
func (e *Entry) fits(value []byte) bool {
	tailBytes := e.keyBytes() + len(value)
	return !e.isBoxed() && (len(value) == e.inlineBytes() || tailBytes <= maxInlineBytes && e.MemoryBytes() == alloc.RecordSize[Entry](tailBytes))
}

func (e *Entry) setInline(form Form, value []byte) {
	if e.shape = uint16(len(value)); form != plainString {
		e.shape |= formBit | uint16(form)<<formShift
	}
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
	if e.isString() {
		return e.inline(), nil
	}
	if e.isBoxed() {
		if buffer, ok := e.box().value.(*Buffer); ok {
			return buffer.Bytes, nil
		}
	}
	return nil, ErrWrongType
}

// Type returns the value's type.
func (e *Entry) Type() Type {
	if e.isBoxed() {
		return e.box().value.Type()
	}
	return formNames[e.form()].valueType
}

// Encoding answers OBJECT ENCODING. Inline strings go by the names that Redis
// has for strings of their content.
func (e *Entry) Encoding() string {
	const maxEmbeddedBytes = 44
	if e.isBoxed() {
		return e.box().value.Encoding()
	}
	if !e.isString() {
		return formNames[e.form()].encoding
	}
	if _, isInteger := resp.ParseInt(e.inline()); isInteger {
		return "int"
	}
	if e.inlineBytes() <= maxEmbeddedBytes {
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
	return alloc.RecordSize[Entry](e.keyBytes() + e.inlineBytes())
}
