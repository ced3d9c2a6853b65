// Package hashcmd has the commands for hashes, and the expiry of their fields.
package hashcmd

import (
	"strconv"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/hash"
	"keyway/internal/redis/command"
	"keyway/internal/redis/number"
	"keyway/internal/redis/resp"
)

// Table returns the commands.
func Table() commands.Table {
	return commands.Table{
		"hset":         hSet,
		"hmset":        hmSet,
		"hsetnx":       hSetNX,
		"hincrby":      hIncrBy,
		"hincrbyfloat": hIncrByFloat,
		"hdel":         hDel,
		"hlen":         readingHash(hLen),
		"hget":         readingHash(hGet),
		"hmget":        readingHash(hmGet),
		"hexists":      readingHash(hExists),
		"hstrlen":      readingHash(hStrLen),
		"hgetall":      readingHash(hGetAll),
		"hkeys":        readingHash(hKeys),
		"hvals":        readingHash(hVals),
		"hrandfield":   hRandField,
		"hscan":        hScan,

		// These are passed on as HSET, HDEL, HPEXPIREAT and HPERSIST, which every server with
		// field expiry has.
		"hexpire":      commands.InSeconds.Bind(expireFields),
		"hpexpire":     commands.InMillis.Bind(expireFields),
		"hexpireat":    commands.AtSeconds.Bind(expireFields),
		"hpexpireat":   commands.AtMillis.Bind(expireFields),
		"httl":         commands.InSeconds.Bind(fieldTimesToLive),
		"hpttl":        commands.InMillis.Bind(fieldTimesToLive),
		"hexpiretime":  commands.AtSeconds.Bind(fieldTimesToLive),
		"hpexpiretime": commands.AtMillis.Bind(fieldTimesToLive),
		"hpersist":     hPersist,
		"hgetex":       hGetEx,
		"hsetex":       hSetEx,
		"hgetdel":      hGetDel,
	}
}

func setFields(c *commands.Context, args [][]byte) (added int, err error) {
	if len(args)%2 != 0 {
		return 0, command.WrongArity(c.Spec)
	}
	h, err := openHash(c, args[1], args[2:], 2)
	if err != nil {
		return 0, err
	}
	for i := 2; i < len(args); i += 2 {
		if h.Set(args[i], args[i+1], keyspace.NoDeadline) {
			added++
		}
	}
	h.commit("hset", len(args[2:])/2)
	return added, nil
}

func hSet(c *commands.Context, args [][]byte) error {
	added, err := setFields(c, args)
	c.Reply.Int(added)
	return err
}

func hmSet(c *commands.Context, args [][]byte) error {
	_, err := setFields(c, args)
	c.Reply.OK()
	return err
}

func hSetNX(c *commands.Context, args [][]byte) error {
	h, err := openHash(c, args[1], args[2:3], 1)
	if err != nil {
		return err
	}
	_, found := h.Get(args[2])
	if !found {
		h.Set(args[2], args[3], keyspace.NoDeadline)
		h.commit("hset", 1)
	}
	c.Reply.Flag(!found)
	return nil
}

// updateField replaces a counter, which is 0 if it is missing.
func updateField(c *commands.Context, key, field []byte, event string, update func(old []byte) ([]byte, error)) error {
	h, err := openHash(c, key, [][]byte{field}, 1)
	if err != nil {
		return err
	}
	value, found := h.Get(field)
	if !found {
		value = []byte("0")
	}
	if value, err = update(value); err != nil {
		return err
	}
	h.Set(field, value, keyspace.KeepDeadline)
	h.commit(event, 1)
	if c.Propagates() {
		propagateKept(c, &h, key, field, value)
	}
	return nil
}

func hIncrBy(c *commands.Context, args [][]byte) error {
	step, err := parse.Int(args[3])
	if err != nil {
		return err
	}
	return updateField(c, args[1], args[2], "hincrby", func(old []byte) ([]byte, error) {
		value, ok := resp.ParseInt(old)
		if !ok {
			return nil, resp.ServerError("ERR hash value is not an integer")
		}
		sum, err := commands.AddChecked(value, step)
		c.Reply.Int64(sum)
		return strconv.AppendInt(nil, sum, 10), err
	})
}

func hIncrByFloat(c *commands.Context, args [][]byte) error {
	step, ok := number.ParseExtended(args[3])
	if !ok {
		return parse.ErrNotFloat
	}
	if step.IsInfinite() {
		return resp.ServerError("ERR value is NaN or Infinity")
	}
	return updateField(c, args[1], args[2], "hincrbyfloat", func(old []byte) ([]byte, error) {
		value, ok := number.ParseExtended(old)
		if !ok {
			return nil, resp.ServerError("ERR hash value is not a float")
		}
		sum, ok := value.Sum(step)
		if !ok {
			return nil, commands.ErrNotFinite
		}
		c.Reply.Bulk(sum)
		return sum, nil
	})
}

func hDel(c *commands.Context, args [][]byte) error {
	h, err := openHash(c, args[1], args[2:], 1)
	if err != nil {
		return err
	}
	removed := 0
	for _, field := range args[2:] {
		if h.Delete(field) {
			removed++
		}
	}
	if removed > 0 {
		h.commit("hdel", removed)
	}
	c.Reply.Int(removed)
	return nil
}

func hLen(c *commands.Context, h hash.Fields, _ [][]byte) { c.Reply.Int(h.Len()) }

func hGet(c *commands.Context, h hash.Fields, args [][]byte) { c.Reply.BulkOrNull(h.Get(args[2])) }

func hmGet(c *commands.Context, h hash.Fields, args [][]byte) {
	c.Reply.Array(len(args) - 2)
	for _, field := range args[2:] {
		c.Reply.BulkOrNull(h.Get(field))
	}
}

func hExists(c *commands.Context, h hash.Fields, args [][]byte) {
	_, found := h.Get(args[2])
	c.Reply.Flag(found)
}

func hStrLen(c *commands.Context, h hash.Fields, args [][]byte) {
	value, _ := h.Get(args[2])
	c.Reply.Int(len(value))
}

func hGetAll(c *commands.Context, h hash.Fields, _ [][]byte) {
	c.Reply.Map(h.Len())
	for field, value := range h.All() {
		c.Reply.Bulk(field)
		c.Reply.Bulk(value)
	}
}

func hKeys(c *commands.Context, h hash.Fields, _ [][]byte) {
	c.Reply.Array(h.Len())
	for field := range h.All() {
		c.Reply.Bulk(field)
	}
}

func hVals(c *commands.Context, h hash.Fields, _ [][]byte) {
	c.Reply.Array(h.Len())
	for _, value := range h.All() {
		c.Reply.Bulk(value)
	}
}

func hRandField(c *commands.Context, args [][]byte) error {
	request, err := commands.ParsePick(args, "withvalues")
	if err != nil {
		return err
	}
	h, err := readHash(c, args[1])
	if err != nil {
		return err
	}
	return request.Answer(c, h.Len(), func(proceed func() bool) {
		h.Pick(request.Count)(func(field, value []byte) bool {
			if request.WithValues {
				c.Reply.Pair()
				c.Reply.Bulk(field)
				c.Reply.Bulk(value)
			} else {
				c.Reply.Bulk(field)
			}
			return proceed()
		})
	})
}

func hScan(c *commands.Context, args [][]byte) error {
	cursor, err := parse.Cursor(args[2])
	if err != nil {
		return err
	}
	h, err := readHash(c, args[1])
	if err != nil {
		return err
	}
	o, err := c.ParseScanOptions(args[3:])
	if err != nil && h.Len() > 0 {
		return err
	}
	c.ReplyWithScan(func() (next uint64, written int) {
		next = h.Scan(cursor, o.Count, func(field, value []byte) {
			if o.Filter.Passes(field) {
				c.Reply.Bulk(field)
				c.Reply.Bulk(value)
				written += 2
			}
		})
		return next, written
	})
	return nil
}
