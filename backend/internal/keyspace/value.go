package keyspace

import (
	"slices"
	"unsafe"

	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
)

// ErrWrongType is the answer to a command for another type of value.
const ErrWrongType = command.ErrWrongType

// Type is a value's type, spelled as the TYPE command does.
type Type string

// Value is all that the keyspace needs of a data type. It is implemented by a
// pointer to a struct whose zero value is empty and ready to use. There is
// nothing to free: a value that is dropped is the collector's.
type Value interface {
	Type() Type
	// Encoding answers OBJECT ENCODING.
	Encoding() string
	// MemoryBytes must take constant time, for it is asked after every change.
	MemoryBytes() int
	// Empty reports that the key should cease to exist, as a list's does with its
	// last element. It is always false for a type that may be empty.
	Empty() bool
	// Clone returns an independent copy.
	Clone() Value
	// Dump writes the value, and returns the RDB type that it chose.
	Dump(w *rdb.Writer) rdb.Type
}

// Freezer is a [Value] that can be too large to dump while clients wait.
type Freezer interface {
	// Freeze fixes the value as it is now, in little time however large it is. It
	// returns a nil Frozen if the value has a form that can only be dumped whole.
	Freeze() (rdb.Type, Frozen)
}

// Frozen writes the next slice of a value as it was when it was frozen, whatever
// has been done to it since. It must be called until it has no more.
type Frozen func(w *rdb.Writer) (more bool)

// stringType is the type of [Buffer], and of strings kept inside their [Entry].
const stringType Type = "string"

// Buffer is a string that is large or is edited in place.
type Buffer struct {
	Bytes []byte
	// isShared means that a snapshot may be reading Bytes, so [Open] must copy them.
	isShared bool
}

// Extend pads the string with zeros until it has at least the given length.
func (b *Buffer) Extend(length int) {
	if missing := length - len(b.Bytes); missing > 0 {
		b.Bytes = append(b.Bytes, make([]byte, missing)...)
	}
}

// Type implements [Value].
func (*Buffer) Type() Type { return stringType }

// Encoding implements [Value].
func (*Buffer) Encoding() string { return "raw" }

// MemoryBytes implements [Value].
func (b *Buffer) MemoryBytes() int { return int(unsafe.Sizeof(*b)) + cap(b.Bytes) }

// Empty implements [Value].
func (*Buffer) Empty() bool { return false }

// Clone implements [Value].
func (b *Buffer) Clone() Value { return &Buffer{Bytes: slices.Clone(b.Bytes)} }

// Dump implements [Value].
func (b *Buffer) Dump(w *rdb.Writer) rdb.Type {
	w.String(b.Bytes)
	return rdb.TypeString
}

// Freeze implements [Freezer].
func (b *Buffer) Freeze() (rdb.Type, Frozen) {
	const bytesPerSlice = 64 << 10
	b.isShared = true
	text, written := b.Bytes, 0
	return rdb.TypeString, func(w *rdb.Writer) bool {
		if written == 0 {
			w.Length(uint64(len(text)))
		}
		end := min(written+bytesPerSlice, len(text))
		w.Raw(text[written:end])
		written = end
		return written < len(text)
	}
}
