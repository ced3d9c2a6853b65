package stdlib

import (
	"errors"
	"math"
	"strconv"
	"strings"

	"keyway/internal/redis/lua"
)

func baseLibrary() Library {
	return Library{
		"assert":         assert,
		"collectgarbage": collectGarbage,
		"error":          raise,
		"gcinfo":         func(c lua.Call) { c.Push(lua.Number(math.Floor(heapKilobytes()))) },
		"getmetatable":   getMetatable,
		"pcall":          protectedCall,
		"rawequal":       func(c lua.Call) { c.Push(lua.Bool(c.Any(1).Is(paidArg(c, 2)))) },
		"rawget":         func(c lua.Call) { c.Push(c.Table(1).Get(paidArg(c, 2))) },
		"rawset":         rawSet,
		"select":         selectArguments,
		"setmetatable":   setMetatable,
		"tonumber":       toNumber,
		"tostring":       toString,
		"type":           func(c lua.Call) { c.Push(lua.String(c.Any(1).Kind().String())) },
		"unpack":         unpack,
		"xpcall":         handledCall,
	}
}

// paidArg returns an argument, and pays for hashing or comparing it.
func paidArg(c lua.Call, number int) lua.Value {
	c.SpendBytes(len(c.Arg(number).Text()))
	return c.Any(number)
}

func assert(c lua.Call) {
	if !c.Any(1).Truth() {
		c.Failf("%s", UntilNUL(c.TextOr(2, "assertion failed!")))
	}
	c.Return(c.Args...)
}

func raise(c lua.Call) {
	level := c.IntOr(2, 1)
	if text, isText := c.Arg(1).ToText(); isText && level > 0 {
		c.Throw(lua.OwnedString(c.Append([]byte(c.Where(level)), text)))
	}
	c.Throw(c.Arg(1))
}

// protectedCall is Redis's pcall, which turns an error reply's table into its text.
func protectedCall(c lua.Call) {
	c.Push(lua.Bool(true))
	thrown, failed := c.Protect(func() { c.CallAndPush(c.Arg(1), c.Args[min(1, len(c.Args)):]...) })
	if !failed {
		return
	}
	c.Drop()
	c.Push(lua.Bool(false))
	reason := thrown.Table().Field("err")
	if _, isText := reason.ToText(); !isText {
		c.Push(thrown)
	}
	if thrown.Table() != nil {
		c.Push(reason) // Redis returns this even if it is no text.
	}
}

func handledCall(c lua.Call) {
	handler := c.Any(2)
	c.Push(lua.Bool(true))
	thrown, failed := c.Protect(func() { c.CallAndPush(c.Arg(1)) })
	if !failed {
		return
	}
	if _, failed := c.Protect(func() { thrown = c.Call(handler, thrown) }); failed {
		thrown = lua.String("error in error handling")
	}
	c.Drop()
	c.Return(lua.Bool(false), thrown)
}

func heapKilobytes() float64 { return float64(lua.MemoryBytes()) / 1024 }

// collectGarbage leaves the collector alone, since it is the whole process's.
func collectGarbage(c lua.Call) {
	const defaultPercent = 200
	switch option := c.TextOr(1, "collect"); option {
	case "count":
		c.Push(lua.Number(heapKilobytes()))
	case "step":
		c.Push(lua.Bool(true))
	case "setpause", "setstepmul":
		c.Push(lua.Int(defaultPercent))
	case "collect", "stop", "restart":
		c.Push(lua.Int(0))
	default:
		c.FailArg(1, "invalid option '"+option+"'")
	}
}

func getMetatable(c lua.Call) {
	switch meta := c.MetaOf(c.Any(1)); {
	case meta == nil:
		c.Push(lua.Nil())
	case meta.Field("__metatable").IsNil():
		c.Push(meta.Value())
	default:
		c.Push(meta.Field("__metatable"))
	}
}

func setMetatable(c lua.Call) {
	table, meta := c.Table(1), c.Arg(2)
	c.Require(len(c.Args) >= 2 && (meta.IsNil() || meta.Table() != nil), 2, "nil or table expected")
	if !table.Meta.Field("__metatable").IsNil() {
		c.Failf("cannot change a protected metatable")
	}
	c.SetMeta(table, meta.Table())
	c.Push(table.Value())
}

func rawSet(c lua.Call) {
	c.RawSet(c.Table(1), c.Any(2), c.Any(3))
	c.Push(c.Arg(1))
}

func selectArguments(c lua.Call) {
	if strings.HasPrefix(c.Arg(1).Text(), "#") {
		c.Push(lua.Int(len(c.Args) - 1))
		return
	}
	first := c.Int(1)
	if first < 0 {
		first += len(c.Args)
	}
	c.Require(first >= 1, 1, "index out of range")
	c.Return(c.Args[min(first, len(c.Args)):]...)
}

func toNumber(c lua.Call) {
	var number float64
	var ok bool
	if base := c.IntOr(2, 10); base == 10 {
		number, ok = paidArg(c, 1).ToNumber()
	} else {
		text := c.Text(1)
		c.Require(2 <= base && base <= 36, 2, "base out of range")
		c.SpendBytes(len(text))
		number, ok = parseUnsigned(text, base)
	}
	if ok {
		c.Push(lua.Number(number))
	} else {
		c.Push(lua.Nil())
	}
}

// parseUnsigned is C's strtoul, which saturates, and wraps a negative number.
func parseUnsigned(text string, base int) (number float64, ok bool) {
	digits, isNegative := strings.CutPrefix(strings.Trim(UntilNUL(text), lua.Space), "-")
	if !isNegative {
		digits = strings.TrimPrefix(digits, "+")
	}
	if base == 16 {
		digits = strings.TrimPrefix(strings.ToLower(digits), "0x")
	}
	whole, err := strconv.ParseUint(digits, base, 64)
	if isNegative && err == nil {
		whole = -whole
	}
	return float64(whole), !errors.Is(err, strconv.ErrSyntax)
}

// toString returns whatever __tostring does, even if that is no string.
func toString(c lua.Call) {
	value := c.Any(1)
	if handler := c.MetaField(value, "__tostring"); !handler.IsNil() {
		c.Push(c.Call(handler, value))
	} else {
		c.Push(lua.String(value.String()))
	}
}

func unpack(c lua.Call) {
	table := c.Table(1)
	first, last := c.IntOr(2, 1), c.IntOr(3, table.Len())
	if !c.HasRoom(last - first + 1) {
		c.Failf("too many results to unpack")
	}
	c.Spend(max(last-first, 0))
	for i := first; i <= last; i++ {
		c.Push(table.At(i))
	}
}

func addIterators(globals *lua.Table) {
	nextPair, nextElement := lua.Native(next), lua.Native(nextInSequence)
	globals.SetField("next", lua.Native(next))
	globals.SetField("pairs", lua.Native(func(c lua.Call) { c.Return(nextPair, c.Table(1).Value(), lua.Nil()) }))
	globals.SetField("ipairs", lua.Native(func(c lua.Call) { c.Return(nextElement, c.Table(1).Value(), lua.Int(0)) }))
}

func next(c lua.Call) {
	table := c.Table(1)
	cursor, found := table.After(c.Arg(2))
	if !found {
		c.Throw(lua.String("invalid key to 'next'"))
	}
	key, value, end := table.Next(cursor)
	c.Spend(int(end - cursor))
	c.SpendBytes(len(c.Arg(2).Text()))
	if c.Push(key); !key.IsNil() {
		c.Push(value)
	}
}

func nextInSequence(c lua.Call) {
	index := c.Int(2) + 1
	if value := c.Table(1).At(index); !value.IsNil() {
		c.Return(lua.Int(index), value)
	}
}

func addLoaders(globals *lua.Table) {
	compile := func(c lua.Call, name, source string) {
		const treeBytesPerSourceByte = 100
		c.Reserve(min(len(source), lua.MaxSourceBytes) * treeBytesPerSourceByte)
		if chunk, err := lua.Compile(name, source, globals); err != nil {
			c.Return(lua.Nil(), lua.String(err.Error()))
		} else {
			c.Push(chunk)
		}
	}
	globals.SetField("loadstring", lua.Native(func(c lua.Call) { compile(c, c.TextOr(2, c.Text(1)), c.Text(1)) }))
	globals.SetField("load", lua.Native(func(c lua.Call) {
		name, reader := c.TextOr(2, "=(load)"), c.OfKind(1, lua.KindFunction)
		var source string
		if thrown, failed := c.Protect(func() { source = readSource(c, reader) }); failed {
			c.Return(lua.Nil(), thrown)
			return
		}
		compile(c, name, source)
	}))
}

func readSource(c lua.Call, reader lua.Value) string {
	var source []byte
	for len(source) <= lua.MaxSourceBytes {
		piece := c.Call(reader)
		text, isText := piece.ToText()
		if !isText && !piece.IsNil() {
			c.Failf("reader function must return a string")
		}
		if text == "" {
			break
		}
		source = c.Append(source, text)
	}
	return string(source)
}
