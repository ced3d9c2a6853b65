package rdb

import (
	"encoding/binary"
	"iter"
	"math"
	"strconv"

	"keyway/internal/redis/listpack"
)

// Reader decodes values. After the first fault every method returns zero, so it
// is enough to ask [Reader.Err] at the end.
type Reader struct {
	rest  []byte
	fault error
	input *input // nil if rest is all there is
	// skipped has the counts behind [File.Measure].
	skipped struct{ expansionBytes, elements uint64 }
}

// NewReader reads from data. What it returns may point into data.
func NewReader(data []byte) *Reader { return &Reader{rest: data} }

// Err returns the first fault.
func (r *Reader) Err() error { return r.fault }

// Fail records [ErrCorrupt], for a caller that finds a fault in what it has read.
func (r *Reader) Fail() { r.Refuse(ErrCorrupt) }

// Refuse records reason as a fault, which also ends any walk in progress.
func (r *Reader) Refuse(reason error) {
	if r.fault != nil {
		return
	}
	if r.input != nil {
		r.input.faultOffset = r.input.offset(r.rest)
	}
	r.rest, r.fault = nil, reason
}

// Raw reads bytes that have no length in front. It returns nil on a fault.
func (r *Reader) Raw(length uint64) []byte {
	if length > uint64(len(r.rest)) && !r.fill(length) {
		return nil
	}
	data := r.rest[:length:length]
	r.rest = r.rest[length:]
	return data
}

// Unread returns the bytes that remain of a payload or other data in memory.
func (r *Reader) Unread() []byte { return r.rest }

// littleEndian reads an unsigned number of up to eight bytes.
func (r *Reader) littleEndian(width uint64) uint64 {
	var padded [8]byte
	copy(padded[:], r.Raw(width))
	return binary.LittleEndian.Uint64(padded[:])
}

func (r *Reader) signed(width uint64) int64 {
	unusedBits := 64 - 8*width
	return int64(r.littleEndian(width)<<unusedBits) >> unusedBits
}

func (r *Reader) bigEndian(width uint64) (number uint64) {
	for _, b := range r.Raw(width) {
		number = number<<8 | uint64(b)
	}
	return number
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if len(r.rest) == 0 && !r.fill(1) {
		return 0
	}
	first := r.rest[0]
	r.rest = r.rest[1:]
	return first
}

// Uint64 reads what [Writer.Uint64] writes.
func (r *Reader) Uint64() uint64 { return r.littleEndian(8) }

// Double reads what [Writer.Double] writes.
func (r *Reader) Double() float64 { return math.Float64frombits(r.Uint64()) }

// Length reads what [Writer.Length] writes.
func (r *Reader) Length() uint64 { return r.lengthFrom(r.Byte()) }

func (r *Reader) lengthFrom(first byte) uint64 {
	switch {
	case first&formMask == form6Bits:
		return uint64(first)
	case first&formMask == form14Bits:
		return uint64(first&^formMask)<<8 | uint64(r.Byte())
	case first == form32Bits:
		return r.bigEndian(4)
	case first == form64Bits:
		return r.bigEndian(8)
	}
	r.Fail()
	return 0
}

// Each reads a count and yields that many times, or until a fault. The loop's
// body must read something.
func (r *Reader) Each() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for index := range r.Length() {
			if r.fault != nil || !yield(index) {
				return
			}
		}
	}
}

// String reads a string in any of its forms.
func (r *Reader) String() []byte {
	const maxInt32Digits = len("-2147483648")
	switch first := r.Byte(); first {
	case specialInt8, specialInt16, specialInt32:
		return strconv.AppendInt(r.room(maxInt32Digits), r.signed(1<<(first-formSpecial)), 10)
	case specialCompressed:
		return r.compressed()
	default:
		return r.Raw(r.lengthFrom(first))
	}
}

// Listpack reads a string that holds a listpack. It is empty on a fault.
func (r *Reader) Listpack() listpack.Listpack {
	pack, err := listpack.Parse(r.String())
	if err != nil {
		r.Fail()
		return listpack.New(0)
	}
	return pack
}
