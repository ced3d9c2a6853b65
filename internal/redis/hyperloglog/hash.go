package hyperloglog

import (
	"encoding/binary"
	"math/bits"
)

// patternBits is what remains of a hash once it has picked a register.
const patternBits = 64 - indexBits

// locate returns an element's register, and the position of the first set bit
// in the rest of its hash.
func locate(element []byte) (index int, value uint8) {
	hash := murmur64A(element)
	return int(hash % RegisterCount), uint8(min(bits.TrailingZeros64(hash>>indexBits), patternBits) + 1)
}

// murmur64A is MurmurHash64A with Redis's seed.
func murmur64A(data []byte) uint64 {
	const seed, multiplier = 0xADC83B19, 0xC6A4A7935BD1E995
	fold := func(word uint64) uint64 { return word ^ word>>47 }

	hash := seed ^ uint64(len(data))*multiplier
	for ; len(data) >= 8; data = data[8:] {
		hash = (hash ^ fold(binary.LittleEndian.Uint64(data)*multiplier)*multiplier) * multiplier
	}
	if len(data) > 0 {
		var tail [8]byte
		copy(tail[:], data)
		hash = (hash ^ binary.LittleEndian.Uint64(tail[:])) * multiplier
	}
	return fold(fold(hash) * multiplier)
}
