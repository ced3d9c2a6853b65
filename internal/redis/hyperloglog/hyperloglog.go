// Package hyperloglog reads and edits Redis's HyperLogLog strings, which
// estimate the number of distinct elements with a standard error of 0.81%.
//
//	"HYLL" | encoding | 3 unused bytes | cached count (uint64) | registers
//
// An element's hash picks one of 16,384 registers, which keeps the longest run
// of zero bits seen in the rest of such hashes. The registers are either packed
// (dense.go) or run-length coded (sparse.go). Clients can GET and SET these
// strings, so every byte is untrusted, and edits leave the bytes that Redis's do.
package hyperloglog

import (
	"bytes"
	"encoding/binary"

	"keyway/internal/redis/resp"
)

const (
	// ErrNotSketch means that a string does not have a HyperLogLog's header.
	ErrNotSketch = resp.ServerError("WRONGTYPE Key is not a valid HyperLogLog string value.")
	// ErrCorrupt means that a sparse sketch has too few or too many registers.
	ErrCorrupt = resp.ServerError("INVALIDOBJ Corrupted HLL object detected")
)

const (
	indexBits = 14
	// RegisterCount is the number of registers in a sketch.
	RegisterCount = 1 << indexBits

	magic       = "HYLL"
	encodingAt  = 4
	cacheAt     = 8
	headerBytes = 16
	// staleBit is the top bit of the cached count, in the header's last byte.
	staleBit = 0x80

	encodingDense  = 0
	encodingSparse = 1
)

// Sketch is a string with a valid header. Its methods edit it in place.
type Sketch []byte

// New returns an empty sparse sketch.
func New() Sketch {
	s := make(Sketch, headerBytes)
	copy(s, magic)
	s[encodingAt] = encodingSparse
	return run{length: RegisterCount}.appendTo(s)
}

// Parse checks a string's header in constant time, and returns it uncopied.
func Parse(stored []byte) (Sketch, error) {
	if len(stored) < headerBytes || !bytes.HasPrefix(stored, []byte(magic)) {
		return nil, ErrNotSketch
	}
	s := Sketch(stored)
	if s[encodingAt] > encodingSparse || s.IsDense() && len(s) != headerBytes+denseBytes {
		return nil, ErrNotSketch
	}
	return s, nil
}

// IsDense reports whether the registers are packed rather than run-length coded.
func (s Sketch) IsDense() bool { return s[encodingAt] == encodingDense }

// Add counts an element, and reports whether that changed a register. A sparse
// sketch turns dense rather than grow past maxSparseBytes.
func (s *Sketch) Add(element []byte, maxSparseBytes int) (changed bool, err error) {
	index, value := locate(element)
	if changed, err = s.raise(index, value, maxSparseBytes); changed {
		s.ForgetCount()
	}
	return changed, err
}

// raise sets a register to value unless it is as high already.
func (s *Sketch) raise(index int, value uint8, maxSparseBytes int) (changed bool, err error) {
	if s.IsDense() {
		return s.dense().raise(index, value), nil
	}
	return s.raiseSparse(index, value, maxSparseBytes)
}

// MakeDense converts a sparse sketch.
func (s *Sketch) MakeDense() error {
	if s.IsDense() {
		return nil
	}
	var union Union
	if err := union.mergeRuns(*s); err != nil {
		return err
	}
	converted := make(Sketch, headerBytes+denseBytes)
	copy(converted, (*s)[:headerBytes])
	converted[encodingAt] = encodingDense
	for index, value := range union.registers[:] {
		converted.dense().raise(index, value)
	}
	*s = converted
	return nil
}

// Absorb makes the sketch count all that a union does. It turns dense if any
// member of the union was.
func (s *Sketch) Absorb(union *Union, maxSparseBytes int) error {
	if union.anyDense {
		if err := s.MakeDense(); err != nil {
			return err
		}
	}
	for index, value := range union.registers[:] {
		if value == 0 {
			continue
		}
		if _, err := s.raise(index, value, maxSparseBytes); err != nil {
			return err
		}
	}
	s.ForgetCount()
	return nil
}

// CachedCount returns the estimate in the header, if that is up to date.
func (s Sketch) CachedCount() (count int64, ok bool) {
	return int64(binary.LittleEndian.Uint64(s[cacheAt:])), s[headerBytes-1]&staleBit == 0
}

// ForgetCount marks the estimate in the header as out of date.
func (s Sketch) ForgetCount() { s[headerBytes-1] |= staleBit }

// Recount estimates afresh, and caches the result in the header.
func (s Sketch) Recount() (int64, error) {
	var union Union
	if err := union.Merge(s); err != nil {
		return 0, err
	}
	count := union.Count()
	binary.LittleEndian.PutUint64(s[cacheAt:], uint64(count))
	return count, nil
}
