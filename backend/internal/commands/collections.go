package commands

import (
	"math"
	"time"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// This file holds what the commands of several collection types have in common.

// PopRequest asks to pop from the first of several keys that exists.
type PopRequest struct {
	keys [][]byte
	// Retry is the whole request if it may block, and then Timeout is in seconds.
	Retry   [][]byte
	Timeout []byte
}

// BlockingPopOf reads: name key [key ...] timeout.
func BlockingPopOf(args [][]byte) PopRequest {
	last := len(args) - 1
	return PopRequest{keys: args[1:last], Timeout: args[last], Retry: args}
}

// ParseMultiPop reads: numkeys key [key ...] end [COUNT count].
func ParseMultiPop[End any](request *PopRequest, args [][]byte, parseEnd func([]byte) (End, error)) (end End, count int, err error) {
	keyCount, err := parse.AtLeast(args[0], 1, ErrNoKeys)
	if err != nil {
		return end, 0, err
	}
	if keyCount > len(args)-2 {
		return end, 0, command.ErrSyntax
	}
	request.keys = args[1 : 1+keyCount]
	o := parse.Options(args[1+keyCount:])
	count = 1
	if end, err = parseEnd(o.Next()); err == nil && o.With("count", 1) {
		count, err = parse.AtLeast(o.Next(), 1, "ERR count should be greater than 0")
	}
	if err == nil && o.More() {
		err = command.ErrSyntax
	}
	return end, count, err
}

// PopFirst lets take answer from the first key that exists. If none does, it
// blocks or answers with a null.
func PopFirst[T any, P keyspace.Pointer[T]](c *Context, request PopRequest, valueType keyspace.Type, take func(key []byte, draft *keyspace.Draft[P])) (err error) {
	var timeout time.Duration
	if request.Retry != nil {
		if timeout, err = c.ParseTimeoutSeconds(request.Timeout); err != nil {
			return err
		}
	}
	for _, key := range request.keys {
		draft, err := keyspace.Open[T, P](c.DB, key)
		if err != nil {
			return err
		}
		if draft.Exists() {
			take(key, &draft)
			return nil
		}
	}
	if request.Retry == nil {
		c.Reply.NullArray()
	} else {
		c.Client.Block(Wait{Keys: request.keys, Type: valueType, Timeout: timeout, Retry: request.Retry})
	}
	return nil
}

const (
	// maxRepeatedPicks and maxPickedBytes bound the reply to a negative count, which
	// could otherwise ask for any amount of memory with a few bytes.
	maxRepeatedPicks = 1 << 24
	maxPickedBytes   = resp.MaxArgumentBytes

	errOverflow     = resp.ServerError("ERR increment or decrement would overflow")
	errOutOfRange   = resp.ServerError("ERR value is out of range")
	errTooManyPicks = errOutOfRange + ": a negative count may ask for 16777216 picks or 512 MB at most"
)

// PickRequest is the arguments of HRANDFIELD, SRANDMEMBER and ZRANDMEMBER.
type PickRequest struct {
	Count      int // negative to allow repeats
	wantsArray bool
	WithValues bool
}

// ParsePick reads: name key [count [withKeyword]].
func ParsePick(args [][]byte, withKeyword string) (p PickRequest, err error) {
	if len(args) == 2 {
		return PickRequest{Count: 1}, nil
	}
	p.wantsArray, p.WithValues = true, len(args) > 3
	switch p.Count, err = parse.Between(args[2], -math.MaxInt64, math.MaxInt64); {
	case err != nil:
	case len(args) > 4 || p.WithValues && !command.Is(args[3], withKeyword):
		err = command.ErrSyntax
	case p.WithValues && max(p.Count, -p.Count) > math.MaxInt64/2:
		err = errOutOfRange
	}
	return p, err
}

// Answer frames the reply. pick writes the picks from a collection that is not
// empty, and stops early if proceed says so.
func (p PickRequest) Answer(c *Context, length int, pick func(proceed func() bool)) error {
	picks := min(p.Count, length)
	if p.Count < 0 && length > 0 {
		if picks = -p.Count; picks > maxRepeatedPicks {
			return errTooManyPicks
		}
	}
	picks = max(picks, 0)
	switch {
	case p.WithValues:
		c.Reply.Pairs(picks)
	case p.wantsArray:
		c.Reply.Array(picks)
	case picks == 0:
		c.Reply.Null()
	}
	start := c.Reply.Mark()
	isBounded := func() bool { return p.Count > 0 || c.Reply.Mark()-start <= maxPickedBytes }
	if picks > 0 {
		pick(isBounded)
	}
	if !isBounded() {
		return errTooManyPicks
	}
	return nil
}

// ScanCollection is SSCAN or ZSCAN. step scans once, writes what passes
// the filter, and counts the strings that it wrote.
func ScanCollection[T any, P keyspace.Pointer[T]](c *Context, args [][]byte, step func(value P, cursor uint64, o ScanOptions) (next uint64, written int)) error {
	cursor, err := parse.Cursor(args[2])
	if err != nil {
		return err
	}
	value, err := keyspace.Read[T, P](c.DB, args[1])
	if err != nil {
		return err
	}
	o, err := c.ParseScanOptions(args[3:])
	if err != nil && !value.Empty() {
		return err
	}
	c.ReplyWithScan(func() (uint64, int) { return step(value, cursor, o) })
	return nil
}

// RemoveMembers is SREM or ZREM.
func RemoveMembers[T any, P keyspace.Pointer[T]](remove func(P, []byte) bool, event keyspace.Event) Handler {
	return func(c *Context, args [][]byte) error {
		draft, err := keyspace.Open[T, P](c.DB, args[1])
		if err != nil {
			return err
		}
		removed := 0
		for _, member := range args[2:] {
			if remove(draft.Value, member) {
				removed++
			}
		}
		if removed > 0 {
			draft.CommitChanges(event, removed)
		}
		c.Reply.Int(removed)
		return nil
	}
}

// Reading makes a handler of a command that only reads the collection at its
// first argument, and has nothing to refuse but the key's type.
func Reading[T any, P keyspace.Pointer[T]](answer func(c *Context, value P, args [][]byte)) Handler {
	return func(c *Context, args [][]byte) error {
		value, err := keyspace.Read[T, P](c.DB, args[1])
		if err == nil {
			answer(c, value, args)
		}
		return err
	}
}

// ReplyWithLength is LLEN, SCARD or one of their like.
func ReplyWithLength[P interface{ Len() int }](c *Context, value P, _ [][]byte) {
	c.Reply.Int(value.Len())
}

// StoreResult ends a *STORE command: value replaces whatever is at key, and an
// empty one deletes it.
func (c *Context) StoreResult(key []byte, value keyspace.Value, event keyspace.Event) {
	switch old := c.DB.Edit(key); {
	case !value.Empty():
		c.DB.Put(key, old, value, keyspace.NoDeadline, event)
	case old != nil:
		c.DB.Delete(old, keyspace.Generic.Event("del"))
	}
}

// ClampRange turns inclusive indexes, which count from the end if negative,
// into the part [from, to) of a collection that they cover.
func ClampRange(first, last, length int) (from, to int) {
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

// LimitOf turns a COUNT for which zero or less means "all" into a plain limit.
func LimitOf(count int) int {
	if count <= 0 {
		return math.MaxInt
	}
	return count
}

// AddChecked fails for a sum that does not fit.
func AddChecked(a, b int64) (int64, error) {
	if b > 0 && a > math.MaxInt64-b || b < 0 && a < math.MinInt64-b {
		return 0, errOverflow
	}
	return a + b, nil
}
