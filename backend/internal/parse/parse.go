// Package parse reads the arguments of commands, and fails with Redis's error replies.
package parse

import (
	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// The errors that some commands also give for other reasons.
const (
	ErrNotPositive = resp.ServerError("ERR value is out of range, must be positive")
	ErrNotFloat    = resp.ServerError("ERR value is not a valid float")
)

// Int reads a 64-bit integer.
func Int(arg []byte) (int64, error) {
	value, ok := resp.ParseInt(arg)
	if !ok {
		return 0, command.ErrNotInteger
	}
	return value, nil
}

// Index is Int for a position or a count.
func Index(arg []byte) (int, error) {
	value, err := Int(arg)
	return int(value), err
}

// Between reads an integer and names the range if it is outside.
func Between(arg []byte, least, most int) (int, error) {
	value, err := Index(arg)
	if err == nil && (value < least || value > most) {
		err = reply.Errorf("ERR value is out of range, value must between %d and %d", least, most)
	}
	return value, err
}

// AtLeast reads an integer, and has one error for any fault.
func AtLeast(arg []byte, least int, invalid resp.ServerError) (int, error) {
	value, ok := resp.ParseInt(arg)
	if !ok || value < int64(least) {
		return 0, invalid
	}
	return int(value), nil
}

// Double reads a floating-point number.
func Double(arg []byte) (float64, error) {
	value, ok := number.ParseDouble(arg)
	if !ok {
		return 0, ErrNotFloat
	}
	return value, nil
}

// Indexes reads the two ends of a range.
func Indexes(firstArg, lastArg []byte) (first, last int, err error) {
	if first, err = Index(firstArg); err == nil {
		last, err = Index(lastArg)
	}
	return first, last, err
}

// Options walks the optional arguments of a command.
type Options [][]byte

// More reports whether any argument is left.
func (o *Options) More() bool { return len(*o) > 0 }

// Flag consumes the next argument if it is keyword, which is given in lower case.
func (o *Options) Flag(keyword string) bool { return o.With(keyword, 0) }

// With consumes the next argument if it is keyword and enough values follow,
// which the caller must then take with Next.
func (o *Options) With(keyword string, values int) bool {
	if len(*o) <= values || !command.Is((*o)[0], keyword) {
		return false
	}
	*o = (*o)[1:]
	return true
}

// Next consumes an argument.
func (o *Options) Next() []byte {
	arg := (*o)[0]
	*o = (*o)[1:]
	return arg
}

// PopCount reads the optional count that ends LPOP, SPOP, ZPOPMIN and their like.
func PopCount(args [][]byte) (count int, hasCount bool, err error) {
	switch {
	case len(args) > 3:
		return 0, false, command.ErrSyntax
	case len(args) < 3:
		return 1, false, nil
	}
	count, err = AtLeast(args[2], 0, ErrNotPositive)
	return count, true, err
}

// IsFlushMode accepts SYNC, ASYNC or nothing, which are all the same here: a flush
// takes constant time, and the collector frees in the background.
func IsFlushMode(args [][]byte) bool {
	return len(args) == 0 || len(args) == 1 && (command.Is(args[0], "sync") || command.Is(args[0], "async"))
}

// Cursor reads the cursor of SCAN or one of its relatives.
func Cursor(arg []byte) (uint64, error) {
	cursor, ok := resp.ParseCursor(arg)
	if !ok {
		return 0, command.ErrInvalidCursor
	}
	return cursor, nil
}
