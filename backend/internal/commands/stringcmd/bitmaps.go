package stringcmd

import (
	"bytes"
	"strings"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/bitmap"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// parseBitOffset reads a position that is counted in units of unitBits.
func parseBitOffset(c *commands.Context, arg []byte, unitBits int) (int, error) {
	units, ok := resp.ParseInt(arg)
	if !ok || units < 0 || units > (c.Settings.MaxStringBytes*8-1)/int64(unitBits) {
		return 0, resp.ServerError("ERR bit offset is not an integer or out of range")
	}
	return int(units) * unitBits, nil
}

func getBit(c *commands.Context, args [][]byte) error {
	offset, err := parseBitOffset(c, args[2], 1)
	if err != nil {
		return err
	}
	data, _, err := c.DB.ReadString(args[1])
	c.Reply.Int(bitmap.Get(data, offset))
	return err
}

func setBit(c *commands.Context, args [][]byte) error {
	offset, err := parseBitOffset(c, args[2], 1)
	if err != nil {
		return err
	}
	bit, err := parse.Between(args[3], 0, 1)
	if err != nil {
		return resp.ServerError("ERR bit is not an integer or out of range")
	}
	draft, err := keyspace.Open[keyspace.Buffer](c.DB, args[1])
	if err != nil {
		return err
	}
	old := bitmap.Get(draft.Value.Bytes, offset)
	if length := offset/8 + 1; old != bit || length > len(draft.Value.Bytes) {
		draft.Value.Extend(length)
		bitmap.Set(draft.Value.Bytes, offset, bit)
		draft.Commit(keyspace.String.Event("setbit"))
	}
	c.Reply.Int(old)
	return nil
}

// bitRange is the optional "start end [BYTE | BIT]" of a command.
type bitRange struct{ first, last, unitBits int }

func wholeBitmap() bitRange { return bitRange{first: 0, last: -1, unitBits: 8} }

func (r *bitRange) parseUnit(arg []byte) error {
	if command.Is(arg, "bit") {
		r.unitBits = 1
	} else if !command.Is(arg, "byte") {
		return command.ErrSyntax
	}
	return nil
}

// within returns the bit offsets [from, to) that the range covers. An end that
// lies before the string means its first unit.
func (r bitRange) within(data []byte) (from, to int) {
	units := len(data) * 8 / r.unitBits
	from, to = commands.ClampRange(r.first, max(r.last, -units), units)
	return from * r.unitBits, to * r.unitBits
}

func bitCount(c *commands.Context, args [][]byte) error {
	data, found, err := c.DB.ReadString(args[1])
	if err != nil || !found {
		c.Reply.Int(0)
		return err
	}
	span := wholeBitmap()
	switch len(args) {
	case 2:
	case 4, 5:
		span.first, span.last, err = parse.Indexes(args[2], args[3])
	default:
		err = command.ErrSyntax
	}
	if err != nil || span.first < 0 && span.first > span.last {
		c.Reply.Int(0)
		return err
	}
	if len(args) == 5 {
		err = span.parseUnit(args[4])
	}
	from, to := span.within(data)
	c.Reply.Int(bitmap.Count(data, from, to))
	return err
}

func bitPos(c *commands.Context, args [][]byte) error {
	bit, err := parse.Index(args[2])
	if err != nil {
		return err
	}
	if bit != 0 && bit != 1 {
		return resp.ServerError("ERR The bit argument must be 1 or 0.")
	}
	data, found, err := c.DB.ReadString(args[1])
	if err != nil || !found {
		c.Reply.Int(-bit) // A missing key is all zeros.
		return err
	}
	span, err := parseBitPosRange(args[3:])
	if err != nil {
		return err
	}
	from, to := span.within(data)
	offset, found := bitmap.Find(data, from, to, bit)
	switch isOpenEnded := len(args) < 5; {
	case found:
		c.Reply.Int(offset)
	case bit == 0 && isOpenEnded && from < to:
		c.Reply.Int(to)
	default:
		c.Reply.Int(-1)
	}
	return nil
}

func parseBitPosRange(args [][]byte) (span bitRange, err error) {
	span = wholeBitmap()
	if len(args) > 3 {
		return span, command.ErrSyntax
	}
	if len(args) > 0 {
		span.first, err = parse.Index(args[0])
	}
	if len(args) > 2 && err == nil {
		err = span.parseUnit(args[2])
	}
	if len(args) > 1 && err == nil {
		span.last, err = parse.Index(args[1])
	}
	return span, err
}

// bitOperator is an operator of BITOP.
type bitOperator struct {
	name       string
	operation  bitmap.Operation
	minSources int
	// isNewer means that Redis 7.2 lacks it, so its result is passed on in its place.
	isNewer bool
}

func parseBitOperator(name []byte, sources int) (bitOperator, error) {
	for _, operator := range [...]bitOperator{
		{"and", bitmap.And, 1, false},
		{"or", bitmap.Or, 1, false},
		{"xor", bitmap.Xor, 1, false},
		{"not", bitmap.Not, 1, false},
		{"diff", bitmap.Diff, 2, true},
		{"diff1", bitmap.Diff1, 2, true},
		{"andor", bitmap.AndOr, 2, true},
		{"one", bitmap.One, 1, true},
	} {
		switch {
		case !command.Is(name, operator.name):
		case operator.operation == bitmap.Not && sources > 1:
			return operator, resp.ServerError("ERR BITOP NOT must be called with a single source key.")
		case sources < operator.minSources:
			return operator, reply.Errorf("ERR BITOP %s must be called with at least two source keys.", strings.ToUpper(operator.name))
		default:
			return operator, nil
		}
	}
	return bitOperator{}, command.ErrSyntax
}

func bitOp(c *commands.Context, args [][]byte) error {
	target, sources := args[2], args[3:]
	operator, err := parseBitOperator(args[1], len(sources))
	if err != nil {
		return err
	}
	operands := make([][]byte, len(sources))
	for i, key := range sources {
		if operands[i], _, err = c.DB.ReadString(key); err != nil {
			return err
		}
	}
	result := operator.operation.Combine(operands)
	if old := c.DB.Edit(target); len(result) > 0 {
		c.DB.Put(target, old, &keyspace.Buffer{Bytes: result}, keyspace.NoDeadline, keyspace.String.Event("set"))
		if operator.isNewer {
			propagateSet(c, target, result, keyspace.NoDeadline)
		}
	} else if old != nil {
		c.DB.Delete(old, keyspace.Generic.Event("del"))
		if operator.isNewer {
			c.PropagateAs("DEL", target)
		}
	}
	c.Reply.Int(len(result))
	return nil
}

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
