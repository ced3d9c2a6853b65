package backend

import (
	"math"
	"time"

	"keyway/backend/internal/keyspace"
	"keyway/internal/resp"
)

// This file holds what the commands of several collection types have in common.

// popRequest asks to pop from the first of several keys that exists.
type popRequest struct {
	keys [][]byte
	// retry is the whole request if it may block, and then timeout is in seconds.
	retry   [][]byte
	timeout []byte
}

// blockingPopOf reads: name key [key ...] timeout.
func blockingPopOf(args [][]byte) popRequest {
	last := len(args) - 1
	return popRequest{keys: args[1:last], timeout: args[last], retry: args}
}

// parseMultiPop reads: numkeys key [key ...] end [COUNT count].
func parseMultiPop[End any](request *popRequest, args [][]byte, parseEnd func([]byte) (End, error)) (end End, count int, err error) {
	keyCount, err := parseAtLeast(args[0], 1, errNoKeys)
	if err != nil {
		return end, 0, err
	}
	if keyCount > len(args)-2 {
		return end, 0, errSyntax
	}
	request.keys = args[1 : 1+keyCount]
	o := options{args[1+keyCount:]}
	count = 1
	if end, err = parseEnd(o.next()); err == nil && o.with("count", 1) {
		count, err = parseAtLeast(o.next(), 1, "ERR count should be greater than 0")
	}
	if err == nil && o.more() {
		err = errSyntax
	}
	return end, count, err
}

const errNoKeys = resp.ServerError("ERR numkeys should be greater than 0")

// popFirst lets take answer from the first key that exists. If none does, it
// blocks or answers with a null.
func popFirst[T any, P keyspace.Pointer[T]](c *client, request popRequest, valueType keyspace.Type, take func(key []byte, draft *keyspace.Draft[P])) (err error) {
	var timeout time.Duration
	if request.retry != nil {
		if timeout, err = c.parseTimeoutSeconds(request.timeout); err != nil {
			return err
		}
	}
	for _, key := range request.keys {
		draft, err := keyspace.Open[T, P](c.db, key)
		if err != nil {
			return err
		}
		if draft.Exists() {
			take(key, &draft)
			return nil
		}
	}
	if request.retry == nil {
		c.reply.NullArray()
	} else {
		c.block(blockOn{keys: request.keys, valueType: valueType, timeout: timeout, retry: request.retry})
	}
	return nil
}

const (
	// maxRepeatedPicks and maxPickedBytes bound the reply to a negative count, which
	// could otherwise ask for any amount of memory with a few bytes.
	maxRepeatedPicks = 1 << 24
	maxPickedBytes   = resp.MaxArgumentBytes

	errOutOfRange   = resp.ServerError("ERR value is out of range")
	errTooManyPicks = errOutOfRange + ": a negative count may ask for 16777216 picks or 512 MB at most"
)

// pickRequest is the arguments of HRANDFIELD, SRANDMEMBER and ZRANDMEMBER.
type pickRequest struct {
	count      int // negative to allow repeats
	wantsArray bool
	withValues bool
}

// parsePick reads: name key [count [withKeyword]].
func parsePick(args [][]byte, withKeyword string) (p pickRequest, err error) {
	if len(args) == 2 {
		return pickRequest{count: 1}, nil
	}
	p.wantsArray, p.withValues = true, len(args) > 3
	switch p.count, err = parseBetween(args[2], -math.MaxInt64, math.MaxInt64); {
	case err != nil:
	case len(args) > 4 || p.withValues && !is(args[3], withKeyword):
		err = errSyntax
	case p.withValues && max(p.count, -p.count) > math.MaxInt64/2:
		err = errOutOfRange
	}
	return p, err
}

// answer frames the reply. pick writes the picks from a collection that is not
// empty, and stops early if proceed says so.
func (p pickRequest) answer(c *client, length int, pick func(proceed func() bool)) error {
	picks := min(p.count, length)
	if p.count < 0 && length > 0 {
		if picks = -p.count; picks > maxRepeatedPicks {
			return errTooManyPicks
		}
	}
	picks = max(picks, 0)
	switch {
	case p.withValues:
		c.reply.Pairs(picks)
	case p.wantsArray:
		c.reply.Array(picks)
	case picks == 0:
		c.reply.Null()
	}
	start := c.reply.Mark()
	isBounded := func() bool { return p.count > 0 || c.reply.Mark()-start <= maxPickedBytes }
	if picks > 0 {
		pick(isBounded)
	}
	if !isBounded() {
		return errTooManyPicks
	}
	return nil
}

// scanCollection is SSCAN or ZSCAN. step scans once, writes what passes
// the filter, and counts the strings that it wrote.
func scanCollection[T any, P keyspace.Pointer[T]](c *client, args [][]byte, step func(value P, cursor uint64, o scanOptions) (next uint64, written int)) error {
	cursor, err := parseCursor(args[2])
	if err != nil {
		return err
	}
	value, err := keyspace.Read[T, P](c.db, args[1])
	if err != nil {
		return err
	}
	o, err := c.parseScanOptions(args[3:])
	if err != nil && !value.Empty() {
		return err
	}
	c.replyWithScan(func() (uint64, int) { return step(value, cursor, o) })
	return nil
}

// removeMembers is SREM or ZREM.
func removeMembers[T any, P keyspace.Pointer[T]](remove func(P, []byte) bool, event keyspace.Event) handler {
	return func(c *client, args [][]byte) error {
		draft, err := keyspace.Open[T, P](c.db, args[1])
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
		c.reply.Int(removed)
		return nil
	}
}

// reading makes a handler of a command that only reads the collection at its
// first argument, and has nothing to refuse but the key's type.
func reading[T any, P keyspace.Pointer[T]](answer func(c *client, value P, args [][]byte)) handler {
	return func(c *client, args [][]byte) error {
		value, err := keyspace.Read[T, P](c.db, args[1])
		if err == nil {
			answer(c, value, args)
		}
		return err
	}
}

// tellLength is LLEN, SCARD or ZCARD.
func tellLength[P interface{ Len() int }](c *client, value P, _ [][]byte) { c.reply.Int(value.Len()) }

// storeResult ends a *STORE command: value replaces whatever is at key, and an
// empty one deletes it.
func (c *client) storeResult(key []byte, value keyspace.Value, event keyspace.Event) {
	switch old := c.db.Edit(key); {
	case !value.Empty():
		c.db.Put(key, old, value, keyspace.NoDeadline, event)
	case old != nil:
		c.db.Delete(old, keyspace.Generic.Event("del"))
	}
}
