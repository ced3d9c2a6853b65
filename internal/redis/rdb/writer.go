package rdb

import (
	"encoding/binary"
	"math"

	"keyway/internal/redis/listpack"
	"keyway/internal/redis/resp"
)

// Writer appends encoded values to Bytes.
type Writer struct{ Bytes []byte }

// Length writes a count, or any unsigned number.
func (w *Writer) Length(length uint64) {
	switch {
	case length < 1<<6:
		w.Bytes = append(w.Bytes, form6Bits|byte(length))
	case length < 1<<14:
		w.Bytes = append(w.Bytes, form14Bits|byte(length>>8), byte(length))
	case length <= math.MaxUint32:
		w.Bytes = binary.BigEndian.AppendUint32(append(w.Bytes, form32Bits), uint32(length))
	default:
		w.Bytes = binary.BigEndian.AppendUint64(append(w.Bytes, form64Bits), length)
	}
}

// String writes a string, as an integer if it spells a small one.
func (w *Writer) String(text []byte) {
	switch number, isInteger := resp.ParseInt(text); {
	case !isInteger || number != int64(int32(number)):
		w.Length(uint64(len(text)))
		w.Raw(text)
	case number == int64(int8(number)):
		w.Bytes = append(w.Bytes, specialInt8, byte(number))
	case number == int64(int16(number)):
		w.Bytes = binary.LittleEndian.AppendUint16(append(w.Bytes, specialInt16), uint16(number))
	default:
		w.Bytes = binary.LittleEndian.AppendUint32(append(w.Bytes, specialInt32), uint32(number))
	}
}

// Raw writes bytes without a length.
func (w *Writer) Raw(data []byte) { w.Bytes = append(w.Bytes, data...) }

// Uint64 writes eight bytes in little-endian order, as times are stored.
func (w *Writer) Uint64(number uint64) { w.Bytes = binary.LittleEndian.AppendUint64(w.Bytes, number) }

// Double writes a floating-point number in binary.
func (w *Writer) Double(number float64) { w.Uint64(math.Float64bits(number)) }

// Intset writes a value of [TypeSetIntset]. The integers must ascend.
func (w *Writer) Intset(integers []int64) {
	width := 2
	for _, number := range integers {
		for number != number<<(64-8*width)>>(64-8*width) {
			width *= 2
		}
	}
	set := binary.LittleEndian.AppendUint32(nil, uint32(width))
	set = binary.LittleEndian.AppendUint32(set, uint32(len(integers)))
	for _, number := range integers {
		set = binary.LittleEndian.AppendUint64(set, uint64(number))[:len(set)+width]
	}
	w.String(set)
}

// ListNode writes one node of a value of [TypeListListpacks], which begins with
// the number of its nodes.
func (w *Writer) ListNode(pack listpack.Listpack) {
	w.Length(packedNode)
	w.String(pack)
}
