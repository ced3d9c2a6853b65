package backend

import (
	"bytes"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/bitmap"
	"keyway/internal/command"
	"keyway/internal/resp"
)

type bitFieldAction uint8

const (
	getField bitFieldAction = iota
	setField
	incrementField
)

// bitFieldStep is one operation of BITFIELD.
type bitFieldStep struct {
	action   bitFieldAction
	field    bitmap.Field
	operand  int64
	overflow bitmap.Overflow
}

func bitField(c *client, args [][]byte) error {
	steps, err := c.parseBitFieldSteps(options{args[2:]})
	if err != nil {
		return err
	}
	writtenBytes := 0
	for _, step := range steps {
		if step.action != getField {
			writtenBytes = max(writtenBytes, step.field.EndBytes())
		}
	}
	if writtenBytes == 0 {
		data, _, err := c.db.ReadString(args[1])
		c.runBitFieldSteps(steps, data)
		return err
	}
	if c.spec.Flags.Has(command.ReadOnly) {
		return resp.ServerError("ERR BITFIELD_RO only supports the GET subcommand")
	}
	draft, err := keyspace.Open[keyspace.Buffer](c.db, args[1])
	if err != nil {
		return err
	}
	grew := writtenBytes > len(draft.Value.Bytes)
	draft.Value.Extend(writtenBytes)
	switch wrote, changed := c.runBitFieldSteps(steps, draft.Value.Bytes); {
	case grew && wrote > 0:
		draft.CommitChanges(keyspace.String.Event("setbit"), wrote)
	case changed > 0:
		draft.CommitChanges(keyspace.String.Event("setbit"), changed)
	case grew:
		draft.CommitChanges(keyspace.Unwatched.Event(""), 0)
	}
	return nil
}

// runBitFieldSteps writes the reply. It counts the writes that succeeded, and
// those that made a difference.
func (c *client) runBitFieldSteps(steps []bitFieldStep, data []byte) (wrote, changed int) {
	c.reply.Array(len(steps))
	for _, step := range steps {
		old := step.field.Get(data)
		var stored, answer int64
		var ok bool
		switch step.action {
		case getField:
			c.reply.Int64(old)
			continue
		case setField:
			stored, ok = step.field.Fit(step.operand, step.overflow)
			answer = old
		case incrementField:
			stored, ok = step.field.Sum(old, step.operand, step.overflow)
			answer = stored
		}
		if !ok {
			c.reply.Null()
			continue
		}
		step.field.Set(data, stored)
		if wrote++; stored != old {
			changed++
		}
		c.reply.Int64(answer)
	}
	return wrote, changed
}

func (c *client) parseBitFieldSteps(o options) (steps []bitFieldStep, err error) {
	var step bitFieldStep
	for o.more() {
		switch {
		case o.with("overflow", 1):
			if step.overflow, err = parseOverflow(o.next()); err != nil {
				return nil, err
			}
			continue
		case o.with("get", 2):
			step.action = getField
		case o.with("set", 3):
			step.action = setField
		case o.with("incrby", 3):
			step.action = incrementField
		default:
			return nil, errSyntax
		}
		step.field, err = c.parseBitField(o.next(), o.next())
		if err == nil && step.action != getField {
			step.operand, err = parseInt(o.next())
		}
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}

func parseOverflow(arg []byte) (bitmap.Overflow, error) {
	switch {
	case is(arg, "wrap"):
		return bitmap.Wrap, nil
	case is(arg, "sat"):
		return bitmap.Saturate, nil
	case is(arg, "fail"):
		return bitmap.Fail, nil
	}
	return 0, resp.ServerError("ERR Invalid OVERFLOW type specified")
}

// parseBitField reads a type such as i16, and an offset in bits or, after #, in fields.
func (c *client) parseBitField(typeArg, offsetArg []byte) (field bitmap.Field, err error) {
	if width, signed := bytes.CutPrefix(typeArg, []byte("i")); signed {
		field.Signed = true
		field.Width, err = parseBetween(width, 1, 64)
	} else if width, unsigned := bytes.CutPrefix(typeArg, []byte("u")); unsigned {
		field.Width, err = parseBetween(width, 1, 63)
	}
	if err != nil || field.Width == 0 {
		return field, resp.ServerError("ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.")
	}
	if index, inFields := bytes.CutPrefix(offsetArg, []byte("#")); inFields {
		field.Offset, err = c.parseBitOffset(index, field.Width)
	} else {
		field.Offset, err = c.parseBitOffset(offsetArg, 1)
	}
	return field, err
}
