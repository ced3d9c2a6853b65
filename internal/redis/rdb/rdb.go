// Package rdb reads and writes Redis's serialization format: values, the
// payloads of DUMP and RESTORE, and snapshot files.
//
//	payload: type | value | version (uint16) | CRC-64 of all before it
//	file:    "REDIS" and four digits | record ... | 0xFF | CRC-64 of all before it
//	record:  opcode | operands, or: type | key | value
//
// A [Reader] takes untrusted bytes: it allocates in proportion to the bytes it
// has read, never from a declared length.
package rdb

import (
	"errors"
	"hash/crc64"
)

// The top two bits of a length's first byte choose its form. The special form
// stands in front of a string that is stored as an integer or is compressed.
const (
	formMask    = 0xC0
	form6Bits   = 0x00
	form14Bits  = 0x40
	form32Bits  = 0x80
	form64Bits  = 0x81
	formSpecial = 0xC0

	specialInt8       = 0xC0
	specialInt16      = 0xC1
	specialInt32      = 0xC2
	specialCompressed = 0xC3
)

// The opcodes. They share a byte with the types.
const (
	opcodeKeyMetadata     = 0xF3 // In Valkey it marks an unfinished import of slots.
	opcodeSlotSize        = 0xF4
	opcodeLibrary         = 0xF5
	opcodeDraftLibrary    = 0xF6 // from the release candidates of Redis 7.0
	opcodeModuleAux       = 0xF7
	opcodeIdle            = 0xF8
	opcodeFrequency       = 0xF9
	opcodeAux             = 0xFA
	opcodeResizeDB        = 0xFB
	opcodeDeadlineMillis  = 0xFC
	opcodeDeadlineSeconds = 0xFD
	opcodeSelectDB        = 0xFE
	opcodeEnd             = 0xFF
)

// Unset stands for a deadline, an idle time or a frequency that is absent.
const Unset = -1

var (
	// ErrSeal means that a payload is of a newer version or fails its checksum.
	ErrSeal = errors.New("wrong payload version or checksum")
	// ErrCorrupt means that a value or a file breaks its format.
	ErrCorrupt = errors.New("corrupt value")
	// ErrChecksum means that a file's bytes are not those that were written.
	ErrChecksum = errors.New("wrong checksum")
	// ErrUnsupported means that well-formed data has no place where it is going.
	ErrUnsupported = errors.New("unsupported data")
)

const checksumBytes = 8

// jonesTable is for the reflected form of the polynomial that Redis uses.
var jonesTable = crc64.MakeTable(0x95AC9329AC4BC9B5)

// checksum continues sum over data. It undoes the inversions that hash/crc64
// makes and Redis does not.
func checksum(sum uint64, data []byte) uint64 { return ^crc64.Update(^sum, jonesTable, data) }
