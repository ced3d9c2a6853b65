package rdb

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"strconv"
)

const (
	headerBytes = 9
	magicRedis  = "REDIS"
	magicValkey = "VALKEY"
)

// Key is what a file says about a key, apart from its value.
type Key struct {
	Name []byte
	Type Type
	// Each of these may be [Unset].
	DeadlineMillis, IdleSeconds, Frequency int64
}

// NewKey returns a key with nothing but a name.
func NewKey(name []byte) Key {
	return Key{Name: name, DeadlineMillis: Unset, IdleSeconds: Unset, Frequency: Unset}
}

// Kind tells records apart.
type Kind uint8

// The kinds of record.
const (
	// KindKey has a Key, and a Module if that is its type. The value is read next.
	KindKey Kind = iota
	// KindAux is a note on the file, with a Name and a Text.
	KindAux
	// KindLibrary has the source of a function library in Text.
	KindLibrary
	// KindSize announces about how many Keys and ExpiringKeys a database has.
	// A damaged file may claim anything.
	KindSize
)

// Record is one item of a file.
type Record struct {
	Kind Kind
	DB   int
	Key
	Module             string
	Text               []byte
	Keys, ExpiringKeys uint64
}

// Error says where a file could not be read.
type Error struct {
	Offset int64
	Key    []byte // nil outside a key's value
	Err    error
}

func (e *Error) Error() string {
	if e.Key != nil {
		return fmt.Sprintf("offset %d, key %.200q: %v", e.Offset, e.Key, e.Err)
	}
	return fmt.Sprintf("offset %d: %v", e.Offset, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// File reads a snapshot record by record. After a key, the caller takes the
// value as it is encoded, decodes all of it through the Reader, or leaves it.
// What has been read stays valid until the next call to [File.Next].
type File struct {
	*Reader
	Version Version

	record      Record
	valueOffset int64 // of the current key's value, or 0
	ended       bool
}

// Open reads a file's header. Any version is accepted, since a type's number
// keeps its meaning: a file is refused when it holds something unknown.
func Open(source io.Reader) (*File, error) {
	f := &File{Reader: &Reader{input: &input{source: source}}}
	header := f.Raw(headerBytes)
	digits, isRedis := bytes.CutPrefix(header, []byte(magicRedis))
	digits, isValkey := bytes.CutPrefix(digits, []byte(magicValkey))
	version, err := strconv.ParseUint(string(digits), 10, 16)
	if f.fault == nil && (isRedis == isValkey || err != nil) {
		return nil, &Error{Err: fmt.Errorf("%w: an RDB file does not start with %q", ErrCorrupt, header)}
	}
	f.Version = Version(version)
	return f, f.Err()
}

// Err returns the first fault as an [*Error].
func (f *File) Err() error {
	if f.fault == nil {
		return nil
	}
	err := &Error{Offset: f.input.faultOffset, Err: f.fault}
	if f.valueOffset > 0 {
		err.Key = bytes.Clone(f.record.Name)
	}
	return err
}

// Offset returns how many of the file's bytes have been decoded.
func (f *File) Offset() int64 {
	if f.fault != nil {
		return f.input.faultOffset
	}
	return f.input.offset(f.rest)
}

// Value returns the current key's value as it is encoded. If that is more than
// maxBytes, ok is false and the value is still to be read. ok is also false on a
// fault, and where no value is next.
func (f *File) Value(maxBytes int) (value []byte, ok bool) {
	if f.valueOffset != f.Offset() {
		return nil, false
	}
	value, ok = f.lookAhead(int64(maxBytes), func() { f.Skip(f.record.Type) })
	f.discard(uint64(len(value)))
	return value, ok
}

// CopyValue is [File.Value] for any size: it passes the value to take in pieces.
func (f *File) CopyValue(take func(piece []byte)) {
	in := f.input
	in.tap, in.tapOffset = take, f.Offset()
	f.Skip(f.record.Type)
	in.drainTap(f.Offset())
	in.tap = nil
}

// Next returns the next record, or [io.EOF] once the checksum has proved right.
func (f *File) Next() (*Record, error) {
	if f.valueOffset == f.Offset() {
		f.Skip(f.record.Type)
	}
	if f.fault == nil && !f.ended {
		f.recycle()
		f.record, f.valueOffset = Record{DB: f.record.DB, Key: NewKey(nil)}, 0
		for !f.readOpcode() && f.fault == nil {
			continue
		}
	}
	switch {
	case f.fault != nil:
		return nil, f.Err()
	case f.ended:
		return nil, io.EOF
	}
	return &f.record, nil
}

// readOpcode reports whether the record is complete.
func (f *File) readOpcode() bool {
	record := &f.record
	switch opcode := f.Byte(); opcode {
	case opcodeDeadlineMillis:
		record.DeadlineMillis = max(0, int64(f.Uint64()))
	case opcodeDeadlineSeconds:
		record.DeadlineMillis = int64(f.littleEndian(4)) * 1000
	case opcodeIdle:
		record.IdleSeconds = int64(min(f.Length(), math.MaxInt32))
	case opcodeFrequency:
		record.Frequency = int64(f.Byte())
	case opcodeSelectDB:
		record.DB = int(min(f.Length(), math.MaxInt32))
	case opcodeSlotSize:
		f.skipLengths(3)
	case opcodeModuleAux:
		f.skipModuleValue()
	case opcodeKeyMetadata:
		f.skipKeyMetadata()
	case opcodeAux:
		record.Kind, record.Name, record.Text = KindAux, f.String(), f.String()
		return true
	case opcodeLibrary:
		record.Kind, record.Text = KindLibrary, f.String()
		return true
	case opcodeResizeDB:
		record.Kind, record.Keys, record.ExpiringKeys = KindSize, f.Length(), f.Length()
		return true
	case opcodeDraftLibrary:
		f.Refuse(ErrDraftLibrary)
	case opcodeEnd:
		f.readChecksum()
		return true
	default:
		f.readKey(Type(opcode))
		return true
	}
	return false
}

func (f *File) readKey(valueType Type) {
	f.record.Type, f.record.Name = valueType, f.String()
	if f.fault != nil {
		return
	}
	f.valueOffset = f.Offset()
	// Like the servers, look at the header only to tell Redis's types from Valkey's.
	if !valueType.LoadsIn(max(f.Version, VersionRedis88)) {
		f.Refuse(fmt.Errorf("%w: type %d in an RDB file of version %d", ErrUnsupported, valueType, f.Version))
	}
	if valueType == TypeModule {
		const maxLengthBytes = 9
		f.lookAhead(maxLengthBytes, func() { f.record.Module = moduleName(f.Length()) })
	}
}

// skipKeyMetadata passes over what modules have attached to the next key.
func (f *File) skipKeyMetadata() {
	const classBytes = 4
	if f.Version >= VersionValkey9 {
		f.Refuse(fmt.Errorf("%w: the file was saved in the middle of an import of slots", ErrUnsupported))
	}
	for range f.Each() {
		f.discard(classBytes)
		f.skipModuleFields()
	}
}

func (f *File) readChecksum() {
	const firstWithChecksum, disabled = 5, 0
	f.ended = true
	if f.Version < firstWithChecksum {
		return
	}
	computed := checksum(f.input.sum, f.input.buffer[:len(f.input.buffer)-len(f.rest)])
	if stored := f.Uint64(); stored != disabled && stored != computed {
		f.Refuse(ErrChecksum)
	}
}
