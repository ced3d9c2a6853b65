// Package room is for editing a small listpack in a buffer that is lent for one
// command, where it can grow and shrink without making garbage.
package room

import "keyway/internal/redis/listpack"

// Bytes is the capacity of such a buffer.
const Bytes = 2 << 10

var empty = listpack.New(0)

// Listpack returns an empty listpack in buffer, which may be nil.
func Listpack(buffer []byte) listpack.Listpack { return append(buffer[:0], empty...) }

// Compact is [listpack.Listpack.Compact] that leaves a listpack in its room.
func Compact(pack listpack.Listpack) listpack.Listpack {
	if cap(pack) <= Bytes {
		return pack
	}
	return pack.Compact()
}
