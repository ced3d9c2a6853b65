package stdlib

import (
	"encoding/hex"
	"math"
	"strings"

	"keyway/internal/redis/lua"
)

type jsonEncoder struct {
	*jsonSettings
	thread *lua.Thread
	bytes  []byte
}

func (s *jsonSettings) encode(c lua.Call) {
	c.Require(len(c.Args) == 1, 1, "expected 1 argument")
	e := jsonEncoder{s, c.Thread, make([]byte, 0, 64)}
	e.value(c.Arg(1), 1)
	c.Push(lua.OwnedString(e.bytes))
}

func (e *jsonEncoder) write(text string) { e.bytes = e.thread.Append(e.bytes, text) }

func (e *jsonEncoder) refuse(value lua.Value, reason string) {
	e.thread.Failf("Cannot serialise %s: %s", value.Kind(), reason)
}

func (e *jsonEncoder) value(value lua.Value, depth int) {
	switch value.Kind() {
	case lua.KindNil, lua.KindUserdata:
		e.write("null")
	case lua.KindBool:
		e.write(value.String())
	case lua.KindNumber:
		e.number(value)
	case lua.KindString:
		e.text(value.Text())
	case lua.KindTable:
		if depth > min(e.encodeDepth, maxJSONDepth) {
			e.thread.Failf("Cannot serialise, excessive nesting (%d)", depth)
		}
		if length := e.arrayLength(value); length > 0 {
			e.array(value.Table(), length, depth+1)
		} else {
			e.object(value.Table(), depth+1)
		}
	default:
		e.refuse(value, "type not supported")
	}
}

func (e *jsonEncoder) number(value lua.Value) {
	switch number := value.Float(); {
	case math.Abs(number) <= math.MaxFloat64 || e.encodeInvalid == on && !math.IsNaN(number):
		e.bytes = lua.AppendFloat(e.thread.Grow(e.bytes, lua.MaxNumberBytes), number, 'g', e.precision)
	case e.encodeInvalid == on:
		e.write("nan")
	case e.encodeInvalid == asNull:
		e.write("null")
	default:
		e.refuse(value, "must not be NaN or Inf")
	}
}

func (e *jsonEncoder) text(text string) {
	e.write(`"`)
	written := 0
	for i := range len(text) {
		b := text[i]
		if b >= ' ' && b != '"' && b != '\\' && b != '/' && b != 0x7F {
			continue
		}
		e.write(text[written:i])
		written, e.bytes = i+1, e.thread.Grow(e.bytes, len(`\u0000`))
		if short := strings.IndexByte(jsonEscaped, b); short >= 0 {
			e.bytes = append(e.bytes, '\\', jsonEscapes[short])
		} else {
			e.bytes = hex.AppendEncode(append(e.bytes, `\u00`...), []byte{b})
		}
	}
	e.write(text[written:])
	e.write(`"`)
}

// arrayLength returns 0 for a table that is written as an object.
func (e *jsonEncoder) arrayLength(table lua.Value) int {
	count, largest, onlyIndexes := census(e.thread, table.Table())
	isSparse := e.sparseRatio > 0 && largest > count*e.sparseRatio && largest > e.sparseSafe
	switch {
	case !onlyIndexes || largest > math.MaxInt32 || isSparse && e.convertSparse == on:
		return 0
	case isSparse:
		e.refuse(table, "excessively sparse array")
	}
	return largest
}

func (e *jsonEncoder) array(table *lua.Table, length, depth int) {
	separator := "["
	for i := range length {
		e.write(separator)
		e.value(table.At(i+1), depth)
		separator = ","
	}
	e.write("]")
}

func (e *jsonEncoder) object(table *lua.Table, depth int) {
	e.write("{")
	separator := ""
	for key, value := range table.All(e.thread) {
		e.write(separator)
		switch separator = ","; key.Kind() {
		case lua.KindString:
			e.text(key.Text())
		case lua.KindNumber:
			e.write(`"`)
			e.number(key)
			e.write(`"`)
		default:
			e.refuse(key, "table key must be a number or string")
		}
		e.write(":")
		e.value(value, depth)
	}
	e.write("}")
}
