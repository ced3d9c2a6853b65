package backend

import (
	"math"

	"keyway/backend/internal/number"
	"keyway/internal/command"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

// is reports whether arg is a keyword, given in lower case.
func is(arg []byte, keyword string) bool { return command.Is(arg, keyword) }

func parseInt(arg []byte) (int64, error) {
	value, ok := resp.ParseInt(arg)
	if !ok {
		return 0, errNotInteger
	}
	return value, nil
}

// parseIndex is parseInt for a position or a count.
func parseIndex(arg []byte) (int, error) {
	value, err := parseInt(arg)
	return int(value), err
}

// parseBetween reads an integer and names the range if it is outside.
func parseBetween(arg []byte, least, most int) (int, error) {
	value, err := parseIndex(arg)
	if err == nil && (value < least || value > most) {
		err = reply.Errorf("ERR value is out of range, value must between %d and %d", least, most)
	}
	return value, err
}

// parseAtLeast reads an integer, and has one complaint for any fault.
func parseAtLeast(arg []byte, least int, complaint resp.ServerError) (int, error) {
	value, ok := resp.ParseInt(arg)
	if !ok || value < int64(least) {
		return 0, complaint
	}
	return int(value), nil
}

func parseDouble(arg []byte) (float64, error) {
	value, ok := number.ParseDouble(arg)
	if !ok {
		return 0, errNotFloat
	}
	return value, nil
}

// parseIndexes reads the two ends of a range.
func parseIndexes(firstArg, lastArg []byte) (first, last int, err error) {
	if first, err = parseIndex(firstArg); err == nil {
		last, err = parseIndex(lastArg)
	}
	return first, last, err
}

// clampRange turns inclusive indexes, which count from the end if negative,
// into the part [from, to) of a collection that they cover.
func clampRange(first, last, length int) (from, to int) {
	if first < 0 {
		first = max(first+length, 0)
	}
	if last < 0 {
		last += length
	}
	if first > last || first >= length {
		return 0, 0
	}
	return first, min(last, length-1) + 1
}

// limitOf turns a COUNT for which zero or less means "all" into a plain limit.
func limitOf(count int) int {
	if count <= 0 {
		return math.MaxInt
	}
	return count
}

func addChecked(a, b int64) (int64, error) {
	if b > 0 && a > math.MaxInt64-b || b < 0 && a < math.MinInt64-b {
		return 0, errOverflow
	}
	return a + b, nil
}

// cloneArgs copies a request that must outlive its buffer, and returns its size.
func cloneArgs(args [][]byte) (clone [][]byte, size int) {
	for _, arg := range args {
		size += len(arg)
	}
	storage := make([]byte, 0, size)
	clone = make([][]byte, len(args))
	for i, arg := range args {
		storage = append(storage, arg...)
		clone[i] = storage[len(storage)-len(arg) : len(storage) : len(storage)]
	}
	const sliceBytes = 24
	return clone, size + len(args)*sliceBytes
}

// options walks the optional arguments of a command.
type options struct{ rest [][]byte }

func (o *options) more() bool { return len(o.rest) > 0 }

// flag consumes the next argument if it is keyword.
func (o *options) flag(keyword string) bool { return o.with(keyword, 0) }

// with consumes the next argument if it is keyword and enough values follow,
// which the caller must then take with next.
func (o *options) with(keyword string, values int) bool {
	if len(o.rest) <= values || !is(o.rest[0], keyword) {
		return false
	}
	o.rest = o.rest[1:]
	return true
}

func (o *options) next() []byte {
	arg := o.rest[0]
	o.rest = o.rest[1:]
	return arg
}

// parsePopCount reads the optional count that ends LPOP, SPOP, ZPOPMIN and their like.
func parsePopCount(args [][]byte) (count int, hasCount bool, err error) {
	switch {
	case len(args) > 3:
		return 0, false, errSyntax
	case len(args) < 3:
		return 1, false, nil
	}
	count, err = parseAtLeast(args[2], 0, errNotPositive)
	return count, true, err
}

// isFlushMode accepts SYNC, ASYNC or nothing, which are all the same here: a flush
// takes constant time, and the collector frees in the background.
func isFlushMode(args [][]byte) bool {
	return len(args) == 0 || len(args) == 1 && (is(args[0], "sync") || is(args[0], "async"))
}
