package stdlib

import (
	"encoding/hex"
	"fmt"
	"math"
	"strings"

	"keyway/backend/internal/lua"
)

// maxJSONDepth holds whatever depth a script configures.
const maxJSONDepth = 8000

// toggle is a setting of cjson that is off, on, or for one of them "null".
type toggle uint8

const (
	off toggle = iota
	on
	asNull
)

// jsonSettings belong to one cjson table, and outlive the script that sets them.
type jsonSettings struct {
	encodeDepth, decodeDepth     int
	precision                    int
	sparseRatio, sparseSafe      int
	convertSparse, keepBuffer    toggle
	encodeInvalid, decodeInvalid toggle
}

// jsonTable is Lua CJSON 2.1.0.
func jsonTable() *lua.Table {
	const maxPrecision = 14
	s := &jsonSettings{
		encodeDepth: 1000, decodeDepth: 1000, precision: maxPrecision,
		sparseRatio: 2, sparseSafe: 10, keepBuffer: on, decodeInvalid: on,
	}
	table := Library{
		"encode":                  s.encode,
		"decode":                  s.decode,
		"new":                     newJSONTable,
		"encode_max_depth":        configuring(integerOption(&s.encodeDepth, 1, math.MaxInt32)),
		"decode_max_depth":        configuring(integerOption(&s.decodeDepth, 1, math.MaxInt32)),
		"encode_number_precision": configuring(integerOption(&s.precision, 1, maxPrecision)),
		"encode_keep_buffer":      configuring(toggleOption(&s.keepBuffer, on)),
		"encode_invalid_numbers":  configuring(toggleOption(&s.encodeInvalid, asNull)),
		"decode_invalid_numbers":  configuring(toggleOption(&s.decodeInvalid, on)),
		"encode_sparse_array": configuring(toggleOption(&s.convertSparse, on),
			integerOption(&s.sparseRatio, 0, math.MaxInt32), integerOption(&s.sparseSafe, 0, math.MaxInt32)),
	}.Table()
	table.SetField("null", lua.Null())
	table.SetField("_NAME", lua.String("cjson"))
	table.SetField("_VERSION", lua.String("2.1.0"))
	return table
}

func newJSONTable(c lua.Call) {
	const tableBytes = 4 << 10
	c.Reserve(tableBytes)
	table := jsonTable()
	table.ReadOnly = false
	c.Push(table.Value())
}

// option takes a setting from an argument, unless that is nil, and returns it.
type option func(c lua.Call, number int) lua.Value

func configuring(options ...option) func(lua.Call) {
	return func(c lua.Call) {
		c.Require(len(c.Args) <= len(options), len(options)+1, "found too many arguments")
		for i, apply := range options {
			c.Push(apply(c, i+1))
		}
	}
}

func integerOption(setting *int, least, most int) option {
	return func(c lua.Call, number int) lua.Value {
		value := c.IntOr(number, *setting)
		if value < least || value > most {
			c.FailArg(1, fmt.Sprintf("expected integer between %d and %d", least, most))
		}
		*setting = value
		return lua.Int(value)
	}
}

func toggleOption(setting *toggle, last toggle) option {
	return func(c lua.Call, number int) lua.Value {
		switch arg := c.Arg(number); {
		case arg.IsNil():
		case !arg.Truth() || arg.Text() == "off":
			*setting = off
		case arg.Kind() == lua.KindBool || arg.Text() == "on":
			*setting = on
		case arg.Text() == "null" && last == asNull:
			*setting = asNull
		default:
			c.FailArg(number, "invalid option '"+c.Text(number)+"'")
		}
		if *setting == asNull {
			return lua.String("null")
		}
		return lua.Bool(*setting == on)
	}
}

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

// The bytes that JSON escapes with one letter, and their letters.
const jsonEscaped, jsonEscapes = "\"\\/\b\f\n\r\t", `"\/bfnrt`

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
