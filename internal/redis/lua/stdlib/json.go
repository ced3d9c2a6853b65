package stdlib

import (
	"fmt"
	"math"

	"keyway/internal/redis/lua"
)

// maxJSONDepth bounds nesting, even if a script configures more.
const maxJSONDepth = 8000

// The bytes that JSON escapes with one letter, and their letters.
const jsonEscaped, jsonEscapes = "\"\\/\b\f\n\r\t", `"\/bfnrt`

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
	const defaultDepth, maxPrecision = 1000, 14
	s := &jsonSettings{
		encodeDepth: defaultDepth, decodeDepth: defaultDepth, precision: maxPrecision,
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

// ResetJSON gives some [Globals] one cjson with the default settings.
func ResetJSON(globals ...*lua.Table) {
	fresh := jsonTable().Value()
	for _, each := range globals {
		each.SetField("cjson", fresh)
	}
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
