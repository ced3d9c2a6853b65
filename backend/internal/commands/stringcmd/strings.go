// Package stringcmd has the commands for strings, and for the bitmaps and HyperLogLogs that are
// kept in them.
package stringcmd

import (
	"math"
	"strconv"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/lcs"
	"keyway/internal/redis/number"
	"keyway/internal/redis/resp"
)

// Table returns the commands.
func Table() commands.Table {
	return commands.Table{
		"get":         get,
		"getdel":      getDel,
		"getex":       getEx,
		"getset":      getSet,
		"mget":        mget,
		"set":         setString,
		"setnx":       setNX,
		"setex":       commands.InSeconds.Bind(setEx),
		"psetex":      commands.InMillis.Bind(setEx),
		"mset":        mset,
		"msetnx":      msetNX,
		"msetex":      msetEx,
		"delex":       delEx,
		"digest":      digest,
		"strlen":      strLen,
		"getrange":    getRange,
		"substr":      getRange,
		"setrange":    setRange,
		"append":      appendString,
		"incr":        func(c *commands.Context, args [][]byte) error { return increment(c, args[1], 1) },
		"decr":        func(c *commands.Context, args [][]byte) error { return increment(c, args[1], -1) },
		"lcs":         longestCommonSubsequence,
		"incrby":      incrBy,
		"decrby":      decrBy,
		"incrbyfloat": incrByFloat,
		"increx":      incrEx,

		"getbit":      getBit,
		"setbit":      setBit,
		"bitcount":    bitCount,
		"bitpos":      bitPos,
		"bitop":       bitOp,
		"bitfield":    bitField,
		"bitfield_ro": bitField,

		"pfadd":      pfAdd,
		"pfcount":    pfCount,
		"pfmerge":    pfMerge,
		"pfdebug":    pfDebug,
		"pfselftest": pfSelfTest,
	}
}

func get(c *commands.Context, args [][]byte) error {
	_, err := replyWithString(c, args[1])
	return err
}

// replyWithString answers as GET does, and returns the entry if there is one.
func replyWithString(c *commands.Context, key []byte) (*keyspace.Entry, error) {
	entry := c.DB.Read(key)
	if entry == nil {
		c.Reply.Null()
		return nil, nil
	}
	value, err := entry.Bytes()
	c.Reply.Bulk(value)
	return entry, err
}

func getDel(c *commands.Context, args [][]byte) error {
	entry, err := replyWithString(c, args[1])
	if entry != nil && err == nil {
		c.DB.Delete(entry, keyspace.Generic.Event("del"))
	}
	return err
}

func getSet(c *commands.Context, args [][]byte) error {
	return set(c, args[1], args[2], &setOptions{get: true})
}

func mget(c *commands.Context, args [][]byte) error {
	c.Reply.Array(len(args) - 1)
	for _, key := range args[1:] {
		value, found, err := c.DB.ReadString(key)
		c.Reply.BulkOrNull(value, found && err == nil)
	}
	return nil
}

func mset(c *commands.Context, args [][]byte) error {
	if len(args)%2 == 0 {
		return command.WrongArity(c.Spec)
	}
	setPairs(c, args[1:])
	c.Reply.OK()
	return nil
}

func msetNX(c *commands.Context, args [][]byte) error {
	if len(args)%2 == 0 {
		return command.WrongArity(c.Spec)
	}
	return setNX(c, args)
}

func setNX(c *commands.Context, args [][]byte) error {
	for i := 1; i < len(args); i += 2 {
		if c.DB.Edit(args[i]) != nil {
			c.Reply.Int(0)
			return nil
		}
	}
	setPairs(c, args[1:])
	c.Reply.Int(1)
	return nil
}

func setPairs(c *commands.Context, pairs [][]byte) {
	for i := 0; i < len(pairs); i += 2 {
		c.DB.PutString(pairs[i], c.DB.Edit(pairs[i]), pairs[i+1], keyspace.NoDeadline, keyspace.String.Event("set"))
	}
}

func strLen(c *commands.Context, args [][]byte) error {
	value, _, err := c.DB.ReadString(args[1])
	c.Reply.Int(len(value))
	return err
}

func getRange(c *commands.Context, args [][]byte) error {
	first, last, err := parse.Indexes(args[2], args[3])
	if err != nil {
		return err
	}
	value, _, err := c.DB.ReadString(args[1])
	var from, to int
	if first >= 0 || first <= last {
		// Unlike in a list, an end that lies before the string means its first byte.
		from, to = commands.ClampRange(first, max(last, -len(value)), len(value))
	}
	c.Reply.Bulk(value[from:to])
	return err
}

// checkStringSize refuses to let a string reach offset + length bytes if that is
// over the limit.
func checkStringSize(c *commands.Context, offset, length int) error {
	if int64(offset) > c.Settings.MaxStringBytes-int64(length) {
		return resp.ServerError("ERR string exceeds maximum allowed size (proto-max-bulk-len)")
	}
	return nil
}

func setRange(c *commands.Context, args [][]byte) error {
	offset, err := parse.Index(args[2])
	if err != nil {
		return err
	}
	if offset < 0 {
		return resp.ServerError("ERR offset is out of range")
	}
	draft, err := keyspace.Open[keyspace.Buffer](c.DB, args[1])
	if err != nil {
		return err
	}
	if patch := args[3]; len(patch) > 0 {
		if err := checkStringSize(c, offset, len(patch)); err != nil {
			return err
		}
		draft.Value.Extend(offset + len(patch))
		copy(draft.Value.Bytes[offset:], patch)
		draft.Commit(keyspace.String.Event("setrange"))
	}
	c.Reply.Int(len(draft.Value.Bytes))
	return nil
}

func appendString(c *commands.Context, args [][]byte) error {
	draft, err := keyspace.Open[keyspace.Buffer](c.DB, args[1])
	if err != nil {
		return err
	}
	if err := checkStringSize(c, len(draft.Value.Bytes), len(args[2])); err != nil {
		return err
	}
	draft.Value.Bytes = append(draft.Value.Bytes, args[2]...)
	draft.Commit(keyspace.String.Event("append"))
	c.Reply.Int(len(draft.Value.Bytes))
	return nil
}

func incrBy(c *commands.Context, args [][]byte) error {
	step, err := parse.Int(args[2])
	if err != nil {
		return err
	}
	return increment(c, args[1], step)
}

func decrBy(c *commands.Context, args [][]byte) error {
	step, err := parse.Int(args[2])
	if err != nil {
		return err
	}
	if step == math.MinInt64 {
		return resp.ServerError("ERR decrement would overflow")
	}
	return increment(c, args[1], -step)
}

// editNumber returns the text of a counter, which is 0 if the key is missing.
func editNumber(c *commands.Context, key []byte) (entry *keyspace.Entry, text []byte, err error) {
	if entry = c.DB.Edit(key); entry == nil {
		return nil, []byte("0"), nil
	}
	text, err = entry.Bytes()
	return entry, text, err
}

func increment(c *commands.Context, key []byte, step int64) error {
	entry, text, err := editNumber(c, key)
	if err != nil {
		return err
	}
	value, err := parse.Int(text)
	if err != nil {
		return err
	}
	if value, err = commands.AddChecked(value, step); err != nil {
		return err
	}
	var digits [20]byte
	c.DB.PutString(key, entry, strconv.AppendInt(digits[:0], value, 10), keyspace.KeepDeadline, keyspace.String.Event("incrby"))
	c.Reply.Int64(value)
	return nil
}

func incrByFloat(c *commands.Context, args [][]byte) error {
	entry, text, err := editNumber(c, args[1])
	if err != nil {
		return err
	}
	value, valueOK := number.ParseExtended(text)
	step, stepOK := number.ParseExtended(args[2])
	if !valueOK || !stepOK {
		return parse.ErrNotFloat
	}
	sum, ok := value.Sum(step)
	if !ok {
		return commands.ErrNotFinite
	}
	c.DB.PutString(args[1], entry, sum, keyspace.KeepDeadline, keyspace.String.Event("incrbyfloat"))
	propagateSet(c, args[1], sum, keyspace.KeepDeadline)
	c.Reply.Bulk(sum)
	return nil
}

func longestCommonSubsequence(c *commands.Context, args [][]byte) (err error) {
	a, _, errA := c.DB.ReadString(args[1])
	b, _, errB := c.DB.ReadString(args[2])
	if errA != nil || errB != nil {
		return lcs.ErrNotStrings
	}
	c.Reply.Bytes, err = lcs.AppendReply(c.Reply.Bytes, c.Reply.Protocol, a, b, args[3:], c.Settings.MaxStringBytes)
	return err
}
