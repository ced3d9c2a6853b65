package hyperloglog

import (
	"fmt"
	"slices"
	"strings"
)

// A sparse sketch is a sequence of runs of equal registers, in three forms.
// Lengths and values are stored less one.
//
//	00llllll           up to 64 zeros
//	01llllll llllllll  up to 16,384 zeros
//	1vvvvvll           up to 4 registers with a value up to 32
const (
	longZerosTag = 0x40
	valueTag     = 0x80

	maxShortZeros  = 64
	maxValueRun    = 4
	maxSparseValue = 32

	// coalesceSteps is how far Redis looks for runs to join after an edit.
	coalesceSteps = 5
)

type run struct {
	value  uint8
	length int
}

// appendTo writes the run, or nothing if it is empty.
func (r run) appendTo(code []byte) []byte {
	switch stored := r.length - 1; {
	case r.length == 0:
		return code
	case r.value > 0:
		return append(code, valueTag|(r.value-1)<<2|byte(stored))
	case r.length <= maxShortZeros:
		return append(code, byte(stored))
	default:
		return append(code, longZerosTag|byte(stored>>8), byte(stored))
	}
}

// runAt decodes the run at offset, and returns the offset after it.
func (s Sketch) runAt(offset int) (r run, next int) {
	switch tag := s[offset]; {
	case tag >= valueTag:
		return run{tag&^valueTag>>2 + 1, int(tag%maxValueRun) + 1}, offset + 1
	case tag < longZerosTag:
		return run{0, int(tag) + 1}, offset + 1
	case offset+1 == len(s): // Cut short: Redis reads the NUL that ends its strings.
		return run{0, int(tag&^longZerosTag)<<8 + 1}, offset + 1
	default:
		return run{0, int(tag&^longZerosTag)<<8 + int(s[offset+1]) + 1}, offset + 2
	}
}

// raiseSparse splits the run that holds a register into up to three.
func (s *Sketch) raiseSparse(index int, value uint8, maxBytes int) (changed bool, err error) {
	previous, before := headerBytes, index
	for offset := headerBytes; offset < len(*s); {
		old, next := s.runAt(offset)
		if before >= old.length {
			previous, offset, before = offset, next, before-old.length
			continue
		}
		if old.value >= value {
			return false, nil
		}
		var scratch [5]byte
		code := run{old.value, before}.appendTo(scratch[:0])
		code = run{value, 1}.appendTo(code)
		code = run{old.value, old.length - before - 1}.appendTo(code)
		if growth := len(code) - (next - offset); value > maxSparseValue || growth > 0 && len(*s)+growth > maxBytes {
			err := s.MakeDense()
			return err == nil && s.dense().raise(index, value), err
		}
		*s = slices.Replace(*s, offset, next, code...)
		s.coalesce(previous)
		return true, nil
	}
	return false, ErrCorrupt
}

// coalesce joins neighbouring runs of one value, starting at offset.
func (s *Sketch) coalesce(offset int) {
	for range coalesceSteps {
		left, next := s.runAt(offset)
		if next == len(*s) {
			return
		}
		right, end := s.runAt(next)
		joined := run{left.value, left.length + right.length}
		if left.value == 0 || left.value != right.value || joined.length > maxValueRun {
			offset = next
			continue
		}
		var scratch [1]byte
		*s = slices.Replace(*s, offset, end, joined.appendTo(scratch[:0])...)
	}
}

func (u *Union) mergeRuns(s Sketch) error {
	rest := u.registers[:]
	for offset := headerBytes; offset < len(s); {
		var r run
		if r, offset = s.runAt(offset); r.length > len(rest) {
			return ErrCorrupt
		}
		if r.value > 0 {
			for i := range r.length {
				rest[i] = max(rest[i], r.value)
			}
		}
		rest = rest[r.length:]
	}
	if len(rest) > 0 {
		return ErrCorrupt
	}
	return nil
}

// DescribeRuns lists a sparse sketch's runs as PFDEBUG DECODE does.
func (s Sketch) DescribeRuns() string {
	var text strings.Builder
	for offset := headerBytes; offset < len(s); {
		r, next := s.runAt(offset)
		switch {
		case r.value > 0:
			fmt.Fprintf(&text, " v:%d,%d", r.value, r.length)
		case s[offset] >= longZerosTag:
			fmt.Fprintf(&text, " Z:%d", r.length)
		default:
			fmt.Fprintf(&text, " z:%d", r.length)
		}
		offset = next
	}
	return strings.TrimPrefix(text.String(), " ")
}
