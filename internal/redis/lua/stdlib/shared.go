package stdlib

import (
	"strings"

	"keyway/internal/redis/lua"
)

// UntilNUL is as much of a string as C sees.
func UntilNUL(text string) string {
	text, _, _ = strings.Cut(text, "\x00")
	return text
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func isLower(b byte) bool { return 'a' <= b && b <= 'z' }

func toLower(b byte) byte {
	if 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A'
	}
	return b
}

// part returns a piece of whole, as a copy if it would keep much more alive.
func part(t *lua.Thread, whole, piece string) lua.Value {
	const maxWastedBytes = 1 << 10
	if len(whole) <= 2*len(piece)+maxWastedBytes {
		return lua.String(piece)
	}
	return lua.OwnedString(t.Append(nil, piece))
}

// census counts a table's keys, and finds whether all are positive integers.
func census(t *lua.Thread, table *lua.Table) (count, largest int, onlyIndexes bool) {
	onlyIndexes = true
	for key := range table.All(t) {
		index := lua.Truncate(key.Float())
		onlyIndexes = onlyIndexes && key.Kind() == lua.KindNumber && index >= 1 && float64(index) == key.Float()
		count, largest = count+1, max(largest, int(index))
	}
	return count, largest, onlyIndexes
}

func signExtend(bits uint64, bytes int) int64 {
	unused := 64 - 8*bytes
	return int64(bits<<unused) >> unused
}
