// Package alloc makes records: a fixed header followed by bytes, in one
// allocation that is held by one pointer and that the collector never scans.
package alloc

import (
	"math/bits"
	"unsafe"
)

// Size rounds a request up much as Go's allocator does, so that memory is
// accounted as it is spent and a record can use its slack.
func Size(bytes int) int {
	const pageBytes = 8 << 10
	step := 8
	switch {
	case bytes > 256:
		step = min(1<<(bits.Len(uint(bytes-1))-4), pageBytes)
	case bytes > 32:
		step = 16
	}
	return (bytes + step - 1) &^ (step - 1)
}

// RecordSize is the memory that [Record] takes.
func RecordSize[Header any](tailBytes int) int {
	var header Header
	return Size(int(unsafe.Sizeof(header)) + tailBytes)
}

// Record returns a zeroed header with room behind it for any tail of the same
// [RecordSize]. Header must hold no pointers.
func Record[Header any](tailBytes int) *Header {
	return (*Header)(unsafe.Pointer(unsafe.SliceData(make([]byte, RecordSize[Header](tailBytes)))))
}

// Tail returns bytes from behind a header that [Record] made.
func Tail[Header any](header *Header, offset, length int) []byte {
	if length == 0 {
		return nil // A pointer past the end would point into the next object.
	}
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(header), int(unsafe.Sizeof(*header))+offset)), length)
}
