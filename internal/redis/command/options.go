package command

import (
	"iter"
	"slices"
)

// Is reports whether arg is the keyword, which must be in lower case. Redis reads an option
// only up to a NUL, so one that went unnoticed here could name a key that nobody has checked.
func Is(arg []byte, keyword string) bool {
	if len(arg) > len(keyword) && arg[len(keyword)] == 0 {
		arg = arg[:len(keyword)]
	}
	return IsName(arg, keyword)
}

// IsName is [Is] for a word that must match in its whole length. Only ASCII letters fold, as in Redis.
func IsName(arg []byte, name string) bool {
	if len(arg) != len(name) {
		return false
	}
	for i, char := range arg {
		if char-'A' <= 'Z'-'A' {
			char += 'a' - 'A'
		}
		if char != name[i] {
			return false
		}
	}
	return true
}

// StreamPositions places the options of XREAD and XREADGROUP; 0 means absent.
type StreamPositions struct {
	// Block is the position of BLOCK's value, and Streams that of the keyword.
	Block, Streams int
}

// StreamOptions finds the options of XREAD and XREADGROUP.
func StreamOptions(args [][]byte) (positions StreamPositions) {
	for i := 1; i+1 < len(args); i++ {
		switch option := args[i]; {
		case Is(option, "streams"):
			positions.Streams = i
			return positions
		case Is(option, "block"):
			i++
			positions.Block = i
		case Is(option, "count"), Is(option, "claim"):
			i++
		case Is(option, "group"):
			i += 2
		case !Is(option, "noack"):
			return positions
		}
	}
	return positions
}

// SortPatterns yields the positions of the values of BY and GET, without allocating.
func SortPatterns(args [][]byte) iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := nextSortValue(args, 1); i > 0; i = nextSortValue(args, i) {
			if !Is(args[i-1], "store") && !yield(i) {
				return
			}
		}
	}
}

// sortStoreIndex finds the destination of SORT. The last one given counts.
func sortStoreIndex(args [][]byte) (index int) {
	for i := nextSortValue(args, 1); i > 0; i = nextSortValue(args, i) {
		if Is(args[i-1], "store") {
			index = i
		}
	}
	return index
}

// nextSortValue returns the position of the next value of STORE, BY or GET, or 0.
func nextSortValue(args [][]byte, after int) int {
	for i := after + 1; i+1 < len(args); i++ {
		switch option := args[i]; {
		case Is(option, "limit"):
			i += 2
		case Is(option, "store"), Is(option, "by"), Is(option, "get"):
			return i + 1
		}
	}
	return 0
}

// comparisons are the options that make SET or DELEX depend on the key's value.
var comparisons = []string{"ifeq", "ifne", "ifdeq", "ifdne"}

func hasOption(args [][]byte, firstOption int, keywords ...string) bool {
	for _, option := range args[min(firstOption, len(args)):] {
		if slices.ContainsFunc(keywords, func(keyword string) bool { return Is(option, keyword) }) {
			return true
		}
	}
	return false
}

func bitfieldOnlyReads(args [][]byte) bool {
	for rest := args[2:]; len(rest) > 0; {
		switch {
		case Is(rest[0], "get") && len(rest) >= 3:
			rest = rest[3:]
		case Is(rest[0], "overflow") && len(rest) >= 2:
			rest = rest[2:]
		default:
			return false
		}
	}
	return true
}

// geoStoreIndex finds the destination of GEORADIUS. The last one given counts.
func geoStoreIndex(args [][]byte, firstOption int) (index int) {
	for i := firstOption; i+1 < len(args); i++ {
		if Is(args[i], "store") || Is(args[i], "storedist") {
			i++
			index = i
		}
	}
	return index
}

const migrateKeyIndex = 3

func migrateKeys(args [][]byte) (first, last int) {
	const firstOption = 6
	for i := firstOption; i < len(args) && len(args[migrateKeyIndex]) == 0; i++ {
		switch option := args[i]; {
		case Is(option, "keys"):
			return i + 1, len(args) - 1
		case Is(option, "auth"):
			i++
		case Is(option, "auth2"):
			i += 2
		}
	}
	return migrateKeyIndex, min(migrateKeyIndex, len(args)-1)
}
