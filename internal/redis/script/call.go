package script

import (
	"math"
	"slices"
	"strconv"

	"keyway/internal/redis/lua"
	"keyway/internal/redis/resp"
)

// MaxKeptBytes bounds a buffer that outlives a run.
const MaxKeptBytes = 64 << 10

// request is storage for a command's arguments.
type request struct {
	args  [][]byte
	bytes []byte
}

const (
	errNoCommand = resp.ServerError("ERR Please specify at least one argument for this redis lib call")
	errNotText   = resp.ServerError("ERR Lua redis lib command arguments must be strings or integers")
)

// fill returns a call's arguments as a command, which is valid until the next.
func (r *request) fill(c lua.Call) ([][]byte, error) {
	if len(c.Args) == 0 {
		return nil, errNoCommand
	}
	size := 0
	for _, arg := range c.Args {
		if arg.Kind() != lua.KindString && arg.Kind() != lua.KindNumber {
			return nil, errNotText
		}
		size += max(len(arg.Text()), lua.MaxNumberBytes)
	}
	c.Reserve(size)
	r.args, r.bytes = r.args[:0], slices.Grow(r.bytes[:0], size)
	for _, arg := range c.Args {
		start := len(r.bytes)
		r.bytes = appendArgument(r.bytes, arg)
		r.args = append(r.args, r.bytes[start:len(r.bytes):len(r.bytes)])
	}
	return r.args, nil
}

// appendArgument keeps all of a number's digits, which tostring does not.
func appendArgument(dst []byte, arg lua.Value) []byte {
	switch number := arg.Float(); {
	case arg.Kind() == lua.KindString:
		return append(dst, arg.Text()...)
	case number == math.Trunc(number) && math.Abs(number) <= 1<<62:
		return strconv.AppendInt(dst, int64(number), 10)
	case math.IsNaN(number):
		return lua.AppendNumber(dst, number)
	default:
		return resp.FormatDouble(dst, number)
	}
}

// shrink lets go of storage that one large command has grown.
func (r *request) shrink() {
	if cap(r.bytes) > MaxKeptBytes {
		*r = request{}
	}
}

func (e *Engine) call(c lua.Call) {
	result, isError := e.execute(c)
	if isError {
		c.Throw(result)
	}
	c.Push(result)
}

func (e *Engine) protectedCall(c lua.Call) {
	result, _ := e.execute(c)
	c.Push(result)
}

func (e *Engine) execute(c lua.Call) (result lua.Value, isError bool) {
	args, err := e.run.request.fill(c)
	if err != nil {
		return errorTable(err.Error()).Value(), true
	}
	reply, err := e.host.Call(args, e.run.protocol)
	if err != nil {
		c.End(err)
	}
	reader := replyReader{c.Thread, reply}
	if int64(len(reader.rest)) > e.host.MaxMemoryBytes() { // The host has cut it short.
		c.End(lua.ErrMemory)
	}
	isError = resp.IsError(reader.rest)
	return reader.value(), isError
}

func (e *Engine) checkCommand(c lua.Call) {
	args, err := e.run.request.fill(c)
	if err != nil {
		c.Throw(errorTable(err.Error()).Value())
	}
	allowed, known := e.host.Allows(args)
	if !known {
		refuse(c, "Invalid command passed to redis.acl_check_cmd()")
	}
	c.Push(lua.Bool(allowed))
}
