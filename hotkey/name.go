package hotkey

import (
	"bytes"
	"strconv"
)

// copyMarker is what tells a copy from an application's key.
const copyMarker = ":__keyway__:copy:"

// CopyName names a copy of key. No two fills share a name, so a copy never
// changes once it is complete.
func CopyName(key, proxy string, generation uint64, index int) string {
	return key + copyMarker + proxy + ":" + strconv.FormatUint(generation, 10) + ":" + strconv.Itoa(index)
}

// IsCopy reports whether a key on a shard was named by [CopyName].
func IsCopy(key []byte) bool { return bytes.Contains(key, []byte(copyMarker)) }
