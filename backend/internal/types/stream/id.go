package stream

import (
	"cmp"
	"encoding/binary"
	"math"
	"strconv"
)

// ID names an entry. No entry has the zero ID.
type ID struct{ Millis, Sequence uint64 }

// MaxID returns the highest ID.
func MaxID() ID { return ID{math.MaxUint64, math.MaxUint64} }

// Compare orders IDs by time, then by sequence.
func (id ID) Compare(other ID) int {
	if id.Millis != other.Millis {
		return cmp.Compare(id.Millis, other.Millis)
	}
	return cmp.Compare(id.Sequence, other.Sequence)
}

// Before reports whether id is lower than other.
func (id ID) Before(other ID) bool { return id.Compare(other) < 0 }

// IsZero reports whether id is 0-0.
func (id ID) IsZero() bool { return id == ID{} }

// Next returns the ID after id, if there is one.
func (id ID) Next() (next ID, ok bool) {
	if id.Sequence++; id.Sequence == 0 {
		id.Millis++
	}
	return id, !id.IsZero()
}

// Previous returns the ID before id, if there is one.
func (id ID) Previous() (previous ID, ok bool) {
	if id.Sequence == 0 {
		id.Millis--
	}
	id.Sequence--
	return id, id != MaxID()
}

// MaxIDTextBytes is the length of the longest result of [ID.AppendTo].
const MaxIDTextBytes = 41

// AppendTo appends the ID as clients spell it.
func (id ID) AppendTo(text []byte) []byte {
	text = strconv.AppendUint(text, id.Millis, 10)
	return strconv.AppendUint(append(text, '-'), id.Sequence, 10)
}

const binaryIDBytes = 16

func (id ID) appendBinary(data []byte) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, id.Millis), id.Sequence)
}
