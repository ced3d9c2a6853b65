package rdb

import (
	"errors"
	"io"
)

const (
	// bufferBytes is how much of a file is held, unless one string needs more.
	bufferBytes = 256 << 10
	// recordBytes is the room that a record starts with at least. A larger record
	// may run off the buffer's end, which costs a new buffer.
	recordBytes = 32 << 10
	// arenaBytes is the size of the blocks that decoded strings are cut from.
	arenaBytes = 64 << 10
)

var errBeyondPin = errors.New("value is longer than the caller will hold")

// input feeds a [Reader] from a stream. Within a record no byte is overwritten,
// so all that was read from the record stays valid; between records the memory
// is used again.
type input struct {
	source io.Reader
	buffer []byte // The reader's unread bytes are its tail.
	start  int64  // offset of buffer[0] in the file
	sum    uint64 // of the bytes before start
	arena  []byte

	// While pinBytes is positive, that many bytes from pinOffset on are kept
	// together, and no more can be read.
	pinOffset, pinBytes int64

	// While tap is set, it is given the bytes from tapOffset on before they are dropped.
	tap       func([]byte)
	tapOffset int64

	faultOffset int64
}

func (in *input) offset(rest []byte) int64 { return in.start + int64(len(in.buffer)-len(rest)) }

// moveTo drops the bytes before offset, and copies the others into storage.
func (in *input) moveTo(storage []byte, offset int64) {
	in.drainTap(offset)
	dropped := offset - in.start
	in.sum = checksum(in.sum, in.buffer[:dropped])
	in.buffer, in.start = append(storage[:0], in.buffer[dropped:]...), offset
}

func (in *input) drainTap(offset int64) {
	if in.tap != nil {
		in.tap(in.buffer[in.tapOffset-in.start : offset-in.start])
		in.tapOffset = offset
	}
}

// recycle invalidates everything that has been read.
func (r *Reader) recycle() {
	in := r.input
	in.arena = in.arena[:0]
	if cap(r.rest) < recordBytes {
		in.moveTo(in.buffer, in.offset(r.rest))
		r.rest = in.buffer
	}
}

// fill reports whether length unread bytes could be had, and fails r if not.
func (r *Reader) fill(length uint64) bool {
	in := r.input
	if in == nil || r.fault != nil {
		r.Fail()
		return false
	}
	position := in.offset(r.rest)
	keepFrom := position
	if in.pinBytes > 0 {
		keepFrom = in.pinOffset
		if room := in.pinBytes - (position - keepFrom); room < 0 || length > uint64(room) {
			r.Refuse(errBeyondPin)
			return false
		}
	}
	for uint64(len(r.rest)) < length {
		if len(in.buffer) == cap(in.buffer) {
			keptBytes := in.offset(nil) - keepFrom
			in.moveTo(make([]byte, 0, max(bufferBytes, 2*keptBytes)), keepFrom)
		}
		n, err := io.ReadAtLeast(in.source, in.buffer[len(in.buffer):cap(in.buffer)], 1)
		in.buffer = in.buffer[:len(in.buffer)+n]
		r.rest = in.buffer[position-in.start:]
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			r.Refuse(err)
			return false
		}
	}
	return true
}

// discard is [Reader.Raw] without holding the bytes.
func (r *Reader) discard(length uint64) {
	for length > uint64(len(r.rest)) {
		length -= uint64(len(r.rest))
		if r.rest = r.rest[len(r.rest):]; !r.fill(1) {
			return
		}
	}
	r.rest = r.rest[length:]
}

// lookAhead runs read on at most maxBytes, and returns the bytes that it took.
// They count as unread afterwards. ok is false on a fault, or if read wanted more.
func (r *Reader) lookAhead(maxBytes int64, read func()) (taken []byte, ok bool) {
	in := r.input
	if r.fault != nil || maxBytes <= 0 {
		return nil, false
	}
	in.pinOffset, in.pinBytes = in.offset(r.rest), maxBytes
	read()
	in.pinBytes = 0
	if r.fault != nil && !errors.Is(r.fault, errBeyondPin) {
		return nil, false
	}
	length := in.offset(r.rest) - in.pinOffset
	ok = r.fault == nil && length <= maxBytes
	r.rest, r.fault = in.buffer[in.pinOffset-in.start:], nil
	if !ok {
		return nil, false
	}
	return r.rest[:length:length], true
}

// room returns an empty slice with the given capacity.
func (r *Reader) room(capacity int) []byte {
	in := r.input
	if in == nil || capacity > arenaBytes/2 {
		return make([]byte, 0, capacity)
	}
	if capacity > cap(in.arena)-len(in.arena) {
		in.arena = make([]byte, 0, arenaBytes)
	}
	used := len(in.arena)
	in.arena = in.arena[:used+capacity]
	return in.arena[used : used : used+capacity]
}
