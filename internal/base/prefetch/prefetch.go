// Package prefetch asks the processor for memory ahead of its use. Walking a list of requests
// otherwise waits for each in turn, since only one says where the next is.
package prefetch

import "unsafe"

// Bytes is how much [Ahead] asks for.
const Bytes = 256

// Ahead starts to load the first [Bytes] at an address, which may be nil. It never faults.
func Ahead[T any](at *T) { lines(unsafe.Pointer(at)) }
