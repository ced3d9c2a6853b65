package backend

import (
	"strconv"

	"keyway/backend/internal/hash"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/number"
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
		"hdel":         removeMembers((*hash.Hash).Delete, keyspace.Hash.Event("hdel")),
		"hlen":         reading(tellLength[*hash.Hash]),
		"hget":         reading(hGet),
		"hmget":        reading(hmGet),
		"hexists":      reading(hExists),
		"hstrlen":      reading(hStrLen),
		"hgetall":      reading(hGetAll),
		"hkeys":        reading(hKeys),
		"hvals":        reading(hVals),
		"hrandfield":   hRandField,
		"hscan":        hScan,
	}
}

func (c *client) setFields(args [][]byte) (added int, err error) {
	if len(args)%2 != 0 {
		return 0, command.WrongArity(c.spec)
	}
	draft, err := keyspace.Open[hash.Hash](c.db, args[1])
	if err != nil {
		return 0, err
	}
	for i := 2; i < len(args); i += 2 {
		if draft.Value.Set(args[i], args[i+1], c.server.settings.Hash) {
			added++
		}
	}
	draft.Commit(keyspace.Hash.Event("hset"))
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
	draft, err := keyspace.Open[hash.Hash](c.db, args[1])
	if err != nil {
		return err
	}
	_, found := draft.Value.Get(args[2])
	if !found {
		draft.Value.Set(args[2], args[3], c.server.settings.Hash)
		draft.Commit(keyspace.Hash.Event("hset"))
	}
	c.reply.Flag(!found)
	return nil
}

// updateField replaces a counter, which is 0 if it is missing.
func (c *client) updateField(key, field []byte, event string, update func(old []byte) ([]byte, error)) error {
	draft, err := keyspace.Open[hash.Hash](c.db, key)
	if err != nil {
		return err
	}
	value, found := draft.Value.Get(field)
	if !found {
		value = []byte("0")
	}
	if value, err = update(value); err != nil {
		return err
	}
	draft.Value.Set(field, value, c.server.settings.Hash)
	draft.Commit(keyspace.Hash.Event(event))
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
		c.propagateAs("HSET", args[1], args[2], sum)
		return sum, nil
	})
}

func hGet(c *client, h *hash.Hash, args [][]byte) { c.reply.BulkOrNull(h.Get(args[2])) }

func hmGet(c *client, h *hash.Hash, args [][]byte) {
	c.reply.Array(len(args) - 2)
	for _, field := range args[2:] {
		c.reply.BulkOrNull(h.Get(field))
	}
}

func hExists(c *client, h *hash.Hash, args [][]byte) {
	_, found := h.Get(args[2])
	c.reply.Flag(found)
}

func hStrLen(c *client, h *hash.Hash, args [][]byte) {
	value, _ := h.Get(args[2])
	c.reply.Int(len(value))
}

func hGetAll(c *client, h *hash.Hash, _ [][]byte) {
	c.reply.Map(h.Len())
	for field, value := range h.All() {
		c.reply.Bulk(field)
		c.reply.Bulk(value)
	}
}

func hKeys(c *client, h *hash.Hash, _ [][]byte) {
	c.reply.Array(h.Len())
	for field := range h.All() {
		c.reply.Bulk(field)
	}
}

func hVals(c *client, h *hash.Hash, _ [][]byte) {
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
	h, err := keyspace.Read[hash.Hash](c.db, args[1])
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
	return scanCollection(c, args, func(h *hash.Hash, cursor uint64, o scanOptions) (next uint64, written int) {
		next = h.Scan(cursor, o.count, func(field, value []byte) {
			if o.filter.passes(field) {
				c.reply.Bulk(field)
				c.reply.Bulk(value)
				written += 2
			}
		})
		return next, written
	})
}
