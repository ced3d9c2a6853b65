package backend

import (
	"math"
	"strconv"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/number"
	"keyway/internal/command"
	"keyway/internal/resp"
)

func stringCommands() family {
	return family{
		"get":         get,
		"getdel":      getDel,
		"getex":       getEx,
		"getset":      getSet,
		"mget":        mget,
		"set":         setString,
		"setnx":       setNX,
		"setex":       inSeconds.setEx,
		"psetex":      inMillis.setEx,
		"mset":        mset,
		"msetnx":      msetNX,
		"strlen":      strLen,
		"getrange":    getRange,
		"substr":      getRange,
		"setrange":    setRange,
		"append":      appendString,
		"incr":        func(c *client, args [][]byte) error { return c.increment(args[1], 1) },
		"decr":        func(c *client, args [][]byte) error { return c.increment(args[1], -1) },
		"lcs":         longestCommonSubsequence,
		"incrby":      incrBy,
		"decrby":      decrBy,
		"incrbyfloat": incrByFloat,
	}
}

func get(c *client, args [][]byte) error {
	_, err := c.replyWithString(args[1])
	return err
}

// replyWithString answers as GET does, and returns the entry if there is one.
func (c *client) replyWithString(key []byte) (*keyspace.Entry, error) {
	entry := c.db.Read(key)
	if entry == nil {
		c.reply.Null()
		return nil, nil
	}
	value, err := entry.Bytes()
	c.reply.Bulk(value)
	return entry, err
}

func getDel(c *client, args [][]byte) error {
	entry, err := c.replyWithString(args[1])
	if entry != nil && err == nil {
		c.db.Delete(entry, keyspace.Generic.Event("del"))
	}
	return err
}

func getSet(c *client, args [][]byte) error {
	return c.set(args[1], args[2], &setOptions{get: true})
}

func mget(c *client, args [][]byte) error {
	c.reply.Array(len(args) - 1)
	for _, key := range args[1:] {
		value, found, err := c.db.ReadString(key)
		c.reply.BulkOrNull(value, found && err == nil)
	}
	return nil
}

func mset(c *client, args [][]byte) error {
	if len(args)%2 == 0 {
		return command.WrongArity(c.spec)
	}
	c.setPairs(args[1:])
	c.reply.OK()
	return nil
}

func msetNX(c *client, args [][]byte) error {
	if len(args)%2 == 0 {
		return command.WrongArity(c.spec)
	}
	return setNX(c, args)
}

func setNX(c *client, args [][]byte) error {
	for i := 1; i < len(args); i += 2 {
		if c.db.Edit(args[i]) != nil {
			c.reply.Int(0)
			return nil
		}
	}
	c.setPairs(args[1:])
	c.reply.Int(1)
	return nil
}

func (c *client) setPairs(pairs [][]byte) {
	for i := 0; i < len(pairs); i += 2 {
		c.db.PutString(pairs[i], c.db.Edit(pairs[i]), pairs[i+1], keyspace.NoDeadline, keyspace.String.Event("set"))
	}
}

func strLen(c *client, args [][]byte) error {
	value, _, err := c.db.ReadString(args[1])
	c.reply.Int(len(value))
	return err
}

func getRange(c *client, args [][]byte) error {
	first, last, err := parseIndexes(args[2], args[3])
	if err != nil {
		return err
	}
	value, _, err := c.db.ReadString(args[1])
	var from, to int
	if first >= 0 || first <= last {
		// Unlike in a list, an end that lies before the string means its first byte.
		from, to = clampRange(first, max(last, -len(value)), len(value))
	}
	c.reply.Bulk(value[from:to])
	return err
}

// checkStringSize refuses to let a string reach offset + length bytes if that is
// over the limit.
func (c *client) checkStringSize(offset, length int) error {
	if int64(offset) > c.server.settings.MaxStringBytes-int64(length) {
		return errTooLong
	}
	return nil
}

func setRange(c *client, args [][]byte) error {
	offset, err := parseIndex(args[2])
	if err != nil {
		return err
	}
	if offset < 0 {
		return resp.ServerError("ERR offset is out of range")
	}
	draft, err := keyspace.Open[keyspace.Buffer](c.db, args[1])
	if err != nil {
		return err
	}
	if patch := args[3]; len(patch) > 0 {
		if err := c.checkStringSize(offset, len(patch)); err != nil {
			return err
		}
		draft.Value.Extend(offset + len(patch))
		copy(draft.Value.Bytes[offset:], patch)
		draft.Commit(keyspace.String.Event("setrange"))
	}
	c.reply.Int(len(draft.Value.Bytes))
	return nil
}

func appendString(c *client, args [][]byte) error {
	draft, err := keyspace.Open[keyspace.Buffer](c.db, args[1])
	if err != nil {
		return err
	}
	if err := c.checkStringSize(len(draft.Value.Bytes), len(args[2])); err != nil {
		return err
	}
	draft.Value.Bytes = append(draft.Value.Bytes, args[2]...)
	draft.Commit(keyspace.String.Event("append"))
	c.reply.Int(len(draft.Value.Bytes))
	return nil
}

func incrBy(c *client, args [][]byte) error {
	step, err := parseInt(args[2])
	if err != nil {
		return err
	}
	return c.increment(args[1], step)
}

func decrBy(c *client, args [][]byte) error {
	step, err := parseInt(args[2])
	if err != nil {
		return err
	}
	if step == math.MinInt64 {
		return resp.ServerError("ERR decrement would overflow")
	}
	return c.increment(args[1], -step)
}

// editNumber returns the text of a counter, which is 0 if the key is missing.
func (c *client) editNumber(key []byte) (entry *keyspace.Entry, text []byte, err error) {
	if entry = c.db.Edit(key); entry == nil {
		return nil, []byte("0"), nil
	}
	text, err = entry.Bytes()
	return entry, text, err
}

func (c *client) increment(key []byte, step int64) error {
	entry, text, err := c.editNumber(key)
	if err != nil {
		return err
	}
	value, err := parseInt(text)
	if err != nil {
		return err
	}
	if value, err = addChecked(value, step); err != nil {
		return err
	}
	var digits [20]byte
	c.db.PutString(key, entry, strconv.AppendInt(digits[:0], value, 10), keyspace.KeepDeadline, keyspace.String.Event("incrby"))
	c.reply.Int64(value)
	return nil
}

func incrByFloat(c *client, args [][]byte) error {
	entry, text, err := c.editNumber(args[1])
	if err != nil {
		return err
	}
	value, valueOK := number.ParseExtended(text)
	step, stepOK := number.ParseExtended(args[2])
	if !valueOK || !stepOK {
		return errNotFloat
	}
	sum, ok := value.Sum(step)
	if !ok {
		return errNotFinite
	}
	c.db.PutString(args[1], entry, sum, keyspace.KeepDeadline, keyspace.String.Event("incrbyfloat"))
	c.propagateAs("SET", args[1], sum, []byte("KEEPTTL"))
	c.reply.Bulk(sum)
	return nil
}
