package backend

import (
	"strconv"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/number"
	"keyway/backend/internal/types/hash"
	"keyway/internal/command"
	"keyway/internal/resp"
)

func hashCommands() family {
	return family{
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
	}
}

func (c *client) setFields(args [][]byte) (added int, err error) {
	if len(args)%2 != 0 {
		return 0, command.WrongArity(c.spec)
	}
	h, err := c.openHash(args[1], args[2:], 2)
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

func hSet(c *client, args [][]byte) error {
	added, err := c.setFields(args)
	c.reply.Int(added)
	return err
}

func hmSet(c *client, args [][]byte) error {
	_, err := c.setFields(args)
	c.reply.OK()
	return err
}

func hSetNX(c *client, args [][]byte) error {
	h, err := c.openHash(args[1], args[2:3], 1)
	if err != nil {
		return err
	}
	_, found := h.Get(args[2])
	if !found {
		h.Set(args[2], args[3], keyspace.NoDeadline)
		h.commit("hset", 1)
	}
	c.reply.Flag(!found)
	return nil
}

// updateField replaces a counter, which is 0 if it is missing.
func (c *client) updateField(key, field []byte, event string, update func(old []byte) ([]byte, error)) error {
	h, err := c.openHash(key, [][]byte{field}, 1)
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
	if c.propagates() {
		c.propagateKept(&h, key, field, value)
	}
	return nil
}

func hIncrBy(c *client, args [][]byte) error {
	step, err := parseInt(args[3])
	if err != nil {
		return err
	}
	return c.updateField(args[1], args[2], "hincrby", func(old []byte) ([]byte, error) {
		value, ok := resp.ParseInt(old)
		if !ok {
			return nil, resp.ServerError("ERR hash value is not an integer")
		}
		sum, err := addChecked(value, step)
		c.reply.Int64(sum)
		return strconv.AppendInt(nil, sum, 10), err
	})
}

func hIncrByFloat(c *client, args [][]byte) error {
	step, ok := number.ParseExtended(args[3])
	if !ok {
		return errNotFloat
	}
	if step.IsInfinite() {
		return resp.ServerError("ERR value is NaN or Infinity")
	}
	return c.updateField(args[1], args[2], "hincrbyfloat", func(old []byte) ([]byte, error) {
		value, ok := number.ParseExtended(old)
		if !ok {
			return nil, resp.ServerError("ERR hash value is not a float")
		}
		sum, ok := value.Sum(step)
		if !ok {
			return nil, errNotFinite
		}
		c.reply.Bulk(sum)
		return sum, nil
	})
}

func hDel(c *client, args [][]byte) error {
	h, err := c.openHash(args[1], args[2:], 1)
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
	c.reply.Int(removed)
	return nil
}

func hLen(c *client, h hash.Fields, _ [][]byte) { c.reply.Int(h.Len()) }

func hGet(c *client, h hash.Fields, args [][]byte) { c.reply.BulkOrNull(h.Get(args[2])) }

func hmGet(c *client, h hash.Fields, args [][]byte) {
	c.reply.Array(len(args) - 2)
	for _, field := range args[2:] {
		c.reply.BulkOrNull(h.Get(field))
	}
}

func hExists(c *client, h hash.Fields, args [][]byte) {
	_, found := h.Get(args[2])
	c.reply.Flag(found)
}

func hStrLen(c *client, h hash.Fields, args [][]byte) {
	value, _ := h.Get(args[2])
	c.reply.Int(len(value))
}

func hGetAll(c *client, h hash.Fields, _ [][]byte) {
	c.reply.Map(h.Len())
	for field, value := range h.All() {
		c.reply.Bulk(field)
		c.reply.Bulk(value)
	}
}

func hKeys(c *client, h hash.Fields, _ [][]byte) {
	c.reply.Array(h.Len())
	for field := range h.All() {
		c.reply.Bulk(field)
	}
}

func hVals(c *client, h hash.Fields, _ [][]byte) {
	c.reply.Array(h.Len())
	for _, value := range h.All() {
		c.reply.Bulk(value)
	}
}

func hRandField(c *client, args [][]byte) error {
	request, err := parsePick(args, "withvalues")
	if err != nil {
		return err
	}
	h, err := c.readHash(args[1])
	if err != nil {
		return err
	}
	return request.answer(c, h.Len(), func(proceed func() bool) {
		h.Pick(request.count)(func(field, value []byte) bool {
			if request.withValues {
				c.reply.Pair()
				c.reply.Bulk(field)
				c.reply.Bulk(value)
			} else {
				c.reply.Bulk(field)
			}
			return proceed()
		})
	})
}

func hScan(c *client, args [][]byte) error {
	cursor, err := parseCursor(args[2])
	if err != nil {
		return err
	}
	h, err := c.readHash(args[1])
	if err != nil {
		return err
	}
	o, err := c.parseScanOptions(args[3:])
	if err != nil && h.Len() > 0 {
		return err
	}
	c.replyWithScan(func() (next uint64, written int) {
		next = h.Scan(cursor, o.count, func(field, value []byte) {
			if o.filter.passes(field) {
				c.reply.Bulk(field)
				c.reply.Bulk(value)
				written += 2
			}
		})
		return next, written
	})
	return nil
}
