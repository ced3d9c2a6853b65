// Package reply builds replies in the protocol version that a client speaks.
package reply

import (
	"fmt"
	"slices"

	"keyway/internal/redis/listpack"
	"keyway/internal/redis/resp"
)

// Errorf returns an error whose text is a reply, and so starts with a code such as ERR.
func Errorf(format string, operands ...any) error {
	return resp.ServerError(fmt.Sprintf(format, operands...))
}

// Writer appends replies to Bytes.
type Writer struct {
	Bytes    []byte
	Protocol resp.Protocol
	// MaxBytes, unless 0, is the size of Bytes past which values are left out: a short
	// command can name one value any number of times. Such output must be discarded.
	MaxBytes int64
}

// Overflowed reports whether Bytes has passed MaxBytes.
func (w *Writer) Overflowed() bool { return w.MaxBytes > 0 && int64(len(w.Bytes)) > w.MaxBytes }

// largeBytes is the size from which bounded output grows by steps of its own.
const largeBytes = 4 << 20

// admits reports whether a value is to be written.
func (w *Writer) admits(size int) bool {
	if len(w.Bytes) < largeBytes || w.MaxBytes == 0 {
		return !w.Overflowed()
	}
	return !w.Overflowed() && w.grow(size)
}

// grow makes room in steps that double and end at MaxBytes. The small steps of append would
// leave four times as much garbage as output. It reports false if the value overflows.
func (w *Writer) grow(size int) bool {
	const slackBytes = 64 << 10 // for headers and numbers
	needed := min(int64(len(w.Bytes)+size), w.MaxBytes)
	if needed+slackBytes/2 > int64(cap(w.Bytes)) {
		step := w.MaxBytes
		for step/2 >= needed {
			step /= 2
		}
		if step+slackBytes > int64(cap(w.Bytes)) {
			w.Bytes = append(make([]byte, 0, step+slackBytes), w.Bytes...)
		}
	}
	if int64(len(w.Bytes)+size) > w.MaxBytes {
		w.Bytes = w.Bytes[:w.MaxBytes+1]
	}
	return !w.Overflowed()
}

// OK writes the status OK.
func (w *Writer) OK() { w.Bytes = append(w.Bytes, "+OK\r\n"...) }

// Status writes a status.
func (w *Writer) Status(text string) { w.Bytes = resp.AppendSimple(w.Bytes, text) }

// Error writes an error, whose text starts with its code.
func (w *Writer) Error(text string) { w.Bytes = resp.AppendError(w.Bytes, text) }

// Int writes an integer.
func (w *Writer) Int(value int) { w.Bytes = resp.AppendHeader(w.Bytes, resp.KindInt, value) }

// Int64 writes an integer.
func (w *Writer) Int64(value int64) { w.Bytes = resp.AppendInt(w.Bytes, value) }

// Flag writes the integer 1 or 0.
func (w *Writer) Flag(value bool) { w.Bytes = resp.AppendBool(w.Bytes, resp.RESP2, value) }

// Bool writes a boolean, which is a Flag in RESP2.
func (w *Writer) Bool(value bool) { w.Bytes = resp.AppendBool(w.Bytes, w.Protocol, value) }

// Double writes a floating-point number.
func (w *Writer) Double(value float64) { w.Bytes = resp.AppendDouble(w.Bytes, w.Protocol, value) }

// Bulk writes a string.
func (w *Writer) Bulk(value []byte) {
	if w.admits(len(value)) {
		w.Bytes = resp.AppendBulk(w.Bytes, value)
	}
}

// String writes a string.
func (w *Writer) String(value string) {
	if w.admits(len(value)) {
		w.Bytes = resp.AppendBulkString(w.Bytes, value)
	}
}

// BulkOrNull writes a string if it was found.
func (w *Writer) BulkOrNull(value []byte, found bool) {
	if found {
		w.Bulk(value)
	} else {
		w.Null()
	}
}

// Entry writes an element of a packed collection as a string.
func (w *Writer) Entry(entry listpack.Entry) {
	var scratch [listpack.MaxIntDigits]byte
	w.Bulk(entry.Bytes(scratch[:]))
}

// Verbatim writes text that is meant for a person.
func (w *Writer) Verbatim(text string) { w.Bytes = resp.AppendVerbatim(w.Bytes, w.Protocol, text) }

// Null writes a missing string.
func (w *Writer) Null() { w.Bytes = resp.AppendNull(w.Bytes, w.Protocol) }

// NullArray writes a missing array.
func (w *Writer) NullArray() { w.Bytes = resp.AppendNullArray(w.Bytes, w.Protocol) }

// Array announces an array.
func (w *Writer) Array(length int) { w.Bytes = resp.AppendArrayHeader(w.Bytes, length) }

// Map announces a map.
func (w *Writer) Map(pairs int) { w.Bytes = resp.AppendMapHeader(w.Bytes, w.Protocol, pairs) }

// Set announces a set.
func (w *Writer) Set(length int) { w.Bytes = resp.AppendSetHeader(w.Bytes, w.Protocol, length) }

// Push announces an out-of-band message.
func (w *Writer) Push(length int) { w.Bytes = resp.AppendPushHeader(w.Bytes, w.Protocol, length) }

// Bulks writes an array of strings.
func (w *Writer) Bulks(values [][]byte) { w.Bytes = resp.AppendCommand(w.Bytes, values...) }

// Strings writes an array of strings.
func (w *Writer) Strings(values ...string) { w.Bytes = resp.AppendCommand(w.Bytes, values...) }

// Pairs announces an array of pairs, each of which starts with [Writer.Pair].
// RESP3 nests them and RESP2 flattens them.
func (w *Writer) Pairs(count int) {
	if w.Protocol == resp.RESP2 {
		count *= 2
	}
	w.Array(count)
}

// Pair starts an element of [Writer.Pairs].
func (w *Writer) Pair() {
	if w.Protocol == resp.RESP3 {
		w.Array(2)
	}
}

// IntField writes one pair of a map.
func (w *Writer) IntField(name string, value int64) {
	w.String(name)
	w.Int64(value)
}

// StringField writes one pair of a map.
func (w *Writer) StringField(name, value string) {
	w.String(name)
	w.String(value)
}

// Mark is a place in the output.
type Mark int

// Mark returns the place of what is written next.
func (w *Writer) Mark() Mark { return Mark(len(w.Bytes)) }

// Rewind takes back everything since mark.
func (w *Writer) Rewind(mark Mark) { w.Bytes = w.Bytes[:mark] }

// ArrayAt announces an array whose elements have been written since mark.
func (w *Writer) ArrayAt(mark Mark, length int) {
	var header [24]byte
	w.Bytes = slices.Insert(w.Bytes, int(mark), resp.AppendArrayHeader(header[:0], length)...)
}

// MapAt is [Writer.ArrayAt] for a map.
func (w *Writer) MapAt(mark Mark, pairs int) {
	var header [24]byte
	w.Bytes = slices.Insert(w.Bytes, int(mark), resp.AppendMapHeader(header[:0], w.Protocol, pairs)...)
}

// StringAt inserts a string in front of what has been written since mark.
func (w *Writer) StringAt(mark Mark, value string) {
	w.Bytes = slices.Insert(w.Bytes, int(mark), resp.AppendBulkString(nil, value)...)
}
