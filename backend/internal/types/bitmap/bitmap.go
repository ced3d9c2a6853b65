// Package bitmap treats a string as an array of bits. Bit 0 is the most
// significant bit of the first byte, and bits past the end read as zero.
package bitmap

import (
	"encoding/binary"
	"math/bits"
)

// Get returns the bit at offset, as 0 or 1.
func Get(data []byte, offset int) int {
	if offset/8 >= len(data) {
		return 0
	}
	return int(data[offset/8] >> (7 - offset%8) & 1)
}

// Set changes the bit at offset, which must lie inside data.
func Set(data []byte, offset, bit int) {
	shift := 7 - offset%8
	data[offset/8] = data[offset/8]&^(1<<shift) | byte(bit)<<shift
}

const wordBits = 64

// Count returns the number of set bits with offsets in [from, to).
func Count(data []byte, from, to int) (count int) {
	for ; from < to && from%8 != 0; from++ {
		count += Get(data, from)
	}
	for ; from+wordBits <= to; from += wordBits {
		count += bits.OnesCount64(binary.NativeEndian.Uint64(data[from/8:]))
	}
	for ; from < to; from++ {
		count += Get(data, from)
	}
	return count
}

// Find returns the first offset in [from, to) that holds bit.
func Find(data []byte, from, to, bit int) (offset int, found bool) {
	withoutBit := uint64(bit) - 1
	for from < to {
		switch {
		case from%8 == 0 && from+wordBits <= to && binary.NativeEndian.Uint64(data[from/8:]) == withoutBit:
			from += wordBits
		case Get(data, from) == bit:
			return from, true
		default:
			from++
		}
	}
	return 0, false
}

// Operation is a way to combine bitmaps.
type Operation uint8

// The operations. Not takes one operand.
const (
	And Operation = iota
	Or
	Xor
	Not
	// Diff keeps the bits that only the first operand has, Diff1 those that only the
	// others have, and AndOr those that the first shares with any other.
	Diff
	Diff1
	AndOr
	// One keeps the bits that exactly one operand has.
	One
)

// Combine returns a new bitmap as long as the longest operand.
func (op Operation) Combine(operands [][]byte) []byte {
	length := 0
	for _, operand := range operands {
		length = max(length, len(operand))
	}
	result := make([]byte, length)
	switch op {
	case Diff, AndOr:
		Or.fold(result, operands[1:])
		first := operands[0]
		clear(result[len(first):])
		op.apply(result, first)
	case Diff1:
		Or.fold(result, operands[1:])
		op.apply(result, operands[0])
	case One:
		keepSingles(result, operands)
	default:
		op.fold(result, operands)
	}
	return result
}

// fold combines the operands from left to right. result starts as zeros.
func (op Operation) fold(result []byte, operands [][]byte) {
	live := result[:copy(result, operands[0])]
	if op == Not {
		op.apply(result, result)
	}
	for _, operand := range operands[1:] {
		if op == And { // Only the shortest operand's length can stay set.
			shared := min(len(live), len(operand))
			clear(live[shared:])
			live, operand = live[:shared], operand[:shared]
		}
		op.apply(result, operand)
	}
}

// keepSingles sets the bits that exactly one operand has. result starts as zeros.
func keepSingles(result []byte, operands [][]byte) {
	repeated := make([]byte, len(result))
	for _, operand := range operands {
		for i, b := range operand {
			repeated[i] |= result[i] & b
			result[i] = (result[i] | b) &^ repeated[i]
		}
	}
}

func (op Operation) apply(result, operand []byte) {
	order := binary.NativeEndian
	for ; len(operand) >= 8; result, operand = result[8:], operand[8:] {
		order.PutUint64(result, op.ofWords(order.Uint64(result), order.Uint64(operand)))
	}
	for i, b := range operand {
		result[i] = byte(op.ofWords(uint64(result[i]), uint64(b)))
	}
}

// ofWords combines a word of the result so far with one of an operand. For Diff,
// Diff1 and AndOr, b is of the first operand and a the union of the others.
func (op Operation) ofWords(a, b uint64) uint64 {
	switch op {
	case And, AndOr:
		return a & b
	case Diff:
		return b &^ a
	case Diff1:
		return a &^ b
	case Or:
		return a | b
	case Xor:
		return a ^ b
	default:
		return ^a
	}
}
