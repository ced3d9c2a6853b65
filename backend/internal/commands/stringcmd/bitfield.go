package stringcmd

import (
	"bytes"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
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

func bitField(c *commands.Context, args [][]byte) error {
	steps, err := parseBitFieldSteps(c, parse.Options(args[2:]))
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
		data, _, err := c.DB.ReadString(args[1])
		runBitFieldSteps(c, steps, data)
		return err
	}
	if c.Spec.Flags.Has(command.ReadOnly) {
		return resp.ServerError("ERR BITFIELD_RO only supports the GET subcommand")
	}
	draft, err := keyspace.Open[keyspace.Buffer](c.DB, args[1])
	if err != nil {
		return err
	}
	grew := writtenBytes > len(draft.Value.Bytes)
	draft.Value.Extend(writtenBytes)
	switch wrote, changed := runBitFieldSteps(c, steps, draft.Value.Bytes); {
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
func runBitFieldSteps(c *commands.Context, steps []bitFieldStep, data []byte) (wrote, changed int) {
	c.Reply.Array(len(steps))
	for _, step := range steps {
		old := step.field.Get(data)
		var stored, answer int64
		var ok bool
		switch step.action {
		case getField:
			c.Reply.Int64(old)
			continue
		case setField:
			stored, ok = step.field.Fit(step.operand, step.overflow)
			answer = old
		case incrementField:
			stored, ok = step.field.Sum(old, step.operand, step.overflow)
			answer = stored
		}
		if !ok {
			c.Reply.Null()
			continue
		}
		step.field.Set(data, stored)
		if wrote++; stored != old {
			changed++
		}
		c.Reply.Int64(answer)
	}
	return wrote, changed
}

func parseBitFieldSteps(c *commands.Context, o parse.Options) (steps []bitFieldStep, err error) {
	var step bitFieldStep
	for o.More() {
		switch {
		case o.With("overflow", 1):
			if step.overflow, err = parseOverflow(o.Next()); err != nil {
				return nil, err
			}
			continue
		case o.With("get", 2):
			step.action = getField
		case o.With("set", 3):
			step.action = setField
		case o.With("incrby", 3):
			step.action = incrementField
		default:
			return nil, command.ErrSyntax
		}
		step.field, err = parseBitField(c, o.Next(), o.Next())
		if err == nil && step.action != getField {
			step.operand, err = parse.Int(o.Next())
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
	case command.Is(arg, "wrap"):
		return bitmap.Wrap, nil
	case command.Is(arg, "sat"):
		return bitmap.Saturate, nil
	case command.Is(arg, "fail"):
		return bitmap.Fail, nil
	}
	return 0, resp.ServerError("ERR Invalid OVERFLOW type specified")
}

// parseBitField reads a type such as i16, and an offset in bits or, after #, in fields.
func parseBitField(c *commands.Context, typeArg, offsetArg []byte) (field bitmap.Field, err error) {
	if width, signed := bytes.CutPrefix(typeArg, []byte("i")); signed {
		field.Signed = true
		field.Width, err = parse.Between(width, 1, 64)
	} else if width, unsigned := bytes.CutPrefix(typeArg, []byte("u")); unsigned {
		field.Width, err = parse.Between(width, 1, 63)
	}
	if err != nil || field.Width == 0 {
		return field, resp.ServerError("ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.")
	}
	if index, inFields := bytes.CutPrefix(offsetArg, []byte("#")); inFields {
		field.Offset, err = parseBitOffset(c, index, field.Width)
	} else {
		field.Offset, err = parseBitOffset(c, offsetArg, 1)
	}
	return field, err
}
