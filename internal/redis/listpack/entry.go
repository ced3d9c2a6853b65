package listpack

import (
	"encoding/binary"
	"math/bits"
	"strconv"

	"keyway/internal/redis/resp"
)

// An entry's first byte is a tag. The short forms share it with the high bits
// of their value or length; wider values follow it in little-endian order.
const (
	tag6BitText, mask6BitText   = 0x80, 0xC0 // anything below is a 7-bit unsigned integer
	tag13BitInt, mask13BitInt   = 0xC0, 0xE0
	tag12BitText, mask12BitText = 0xE0, 0xF0
	tag32BitText                = 0xF0
	tag16BitInt                 = 0xF1
	tag24BitInt                 = 0xF2
	tag32BitInt                 = 0xF3
	tag64BitInt                 = 0xF4

	// backLengthMore marks a byte of a back-length that has another to its left.
	backLengthMore = 0x80

	// MaxIntDigits is the length of the longest integer in decimal, with its sign.
	MaxIntDigits = 20
)

// Entry is a string or an integer. One that was read from a listpack points
// into it, and is valid until the next edit.
type Entry struct {
	text   []byte // nil for an integer
	number int64
}

// Text returns the entry for text: an integer if text is one's only spelling.
func Text(text []byte) Entry {
	if number, ok := resp.ParseInt(text); ok {
		return Entry{number: number}
	}
	if text == nil {
		text = []byte{}
	}
	return Entry{text: text}
}

// Int returns the entry for number.
func Int(number int64) Entry { return Entry{number: number} }

// IsInt reports whether the entry is stored as an integer.
func (e Entry) IsInt() bool { return e.text == nil }

// Equal reports whether two entries have the same kind and value.
func (e Entry) Equal(other Entry) bool {
	return e.number == other.number && e.IsInt() == other.IsInt() && string(e.text) == string(other.text)
}

// Int returns the entry as an integer, if it is or spells one.
func (e Entry) Int() (number int64, ok bool) {
	if e.IsInt() {
		return e.number, true
	}
	return resp.ParseInt(e.text)
}

// Bytes returns the entry as text. Only an integer is written to scratch, which
// may be nil and never needs more than [MaxIntDigits] bytes.
func (e Entry) Bytes(scratch []byte) []byte {
	if e.IsInt() {
		return strconv.AppendInt(scratch[:0], e.number, 10)
	}
	return e.text
}

// String returns a copy of the entry as text.
func (e Entry) String() string { return string(e.Bytes(nil)) }

// At returns the entry at offset and the offset after it.
func (p Listpack) At(offset int) (entry Entry, next int) {
	tag := p[offset]
	if tag&mask6BitText == tag6BitText {
		end := offset + 1 + int(tag&^mask6BitText)
		return Entry{text: p[offset+1 : end : end]}, end + 1
	}
	size := p.bodyBytes(offset)
	body := p[offset : offset+size : offset+size]
	switch {
	case tag < tag6BitText:
		entry.number = int64(tag)
	case tag&mask13BitInt == tag13BitInt:
		entry.number = signExtend(uint64(binary.BigEndian.Uint16(body)), 13)
	case tag&mask12BitText == tag12BitText:
		entry.text = body[2:]
	case tag == tag32BitText:
		entry.text = body[5:]
	default:
		var raw uint64
		for i, part := range body[1:] {
			raw |= uint64(part) << (8 * i)
		}
		entry.number = signExtend(raw, 8*(size-1))
	}
	return entry, offset + size + backLengthBytes(size)
}

func signExtend(raw uint64, width int) int64 { return int64(raw<<(64-width)) >> (64 - width) }

// bodyBytes returns the size of the tag and data at offset.
func (p Listpack) bodyBytes(offset int) int {
	switch tag := p[offset]; {
	case tag < tag6BitText:
		return 1
	case tag&mask6BitText == tag6BitText:
		return 1 + int(tag&^mask6BitText)
	case tag&mask13BitInt == tag13BitInt:
		return 2
	case tag&mask12BitText == tag12BitText:
		return 2 + (int(tag&^mask12BitText)<<8 | int(p[offset+1]))
	case tag == tag32BitText:
		return 5 + int(binary.LittleEndian.Uint32(p[offset+1:]))
	case tag == tag64BitInt:
		return 9
	default:
		return 3 + int(tag-tag16BitInt)
	}
}

// EncodedBytes returns how much the entry adds to a listpack.
func (e Entry) EncodedBytes() int {
	var head [9]byte
	size := len(e.appendHead(head[:0])) + len(e.text)
	return size + backLengthBytes(size)
}

func (e Entry) appendEncoded(dst []byte) []byte {
	start := len(dst)
	dst = append(e.appendHead(dst), e.text...)
	return appendBackLength(dst, len(dst)-start)
}

// appendHead appends a whole integer, or the tag and length of a string.
func (e Entry) appendHead(dst []byte) []byte {
	switch length := len(e.text); {
	case e.IsInt():
		return appendInt(dst, e.number)
	case length < 1<<6:
		return append(dst, tag6BitText|byte(length))
	case length < 1<<12:
		return append(dst, tag12BitText|byte(length>>8), byte(length))
	default:
		return binary.LittleEndian.AppendUint32(append(dst, tag32BitText), uint32(length))
	}
}

func appendInt(dst []byte, n int64) []byte {
	switch width := bits.Len64(uint64(n^n>>63)) + 1; {
	case n >= 0 && n < tag6BitText:
		return append(dst, byte(n))
	case width <= 13:
		return append(dst, tag13BitInt|byte(n>>8)&^mask13BitInt, byte(n))
	case width <= 16:
		return append(dst, tag16BitInt, byte(n), byte(n>>8))
	case width <= 24:
		return append(dst, tag24BitInt, byte(n), byte(n>>8), byte(n>>16))
	case width <= 32:
		return binary.LittleEndian.AppendUint32(append(dst, tag32BitInt), uint32(n))
	default:
		return binary.LittleEndian.AppendUint64(append(dst, tag64BitInt), uint64(n))
	}
}

// backLengthBytes returns the width of a back-length, at seven bits a byte.
// From two bytes up, the format leaves each width's largest value to the next.
func backLengthBytes(size int) int {
	if size < 1<<7 {
		return 1
	}
	return (bits.Len(uint(size+1)) + 6) / 7
}

func appendBackLength(dst []byte, size int) []byte {
	shift := 7 * (backLengthBytes(size) - 1)
	dst = append(dst, byte(size>>shift))
	for shift -= 7; shift >= 0; shift -= 7 {
		dst = append(dst, byte(size>>shift)|backLengthMore)
	}
	return dst
}
