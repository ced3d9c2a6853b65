package script

import (
	"bytes"
	"strings"

	"keyway/internal/redis/lua"
	"keyway/internal/redis/lua/stdlib"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

const (
	// countedField marks the table of an error that the statistics have seen.
	countedField = "ignore_error_stats_update"
	// maxReplyDepth is where Redis runs out of Lua stack.
	maxReplyDepth = 7994
	lineEnd       = "\r\n"
	// formatBytes is the length of the "txt" in front of a verbatim string.
	formatBytes = 3
)

// replyReader turns a reply from the [Host], which must be well formed, into Lua.
type replyReader struct {
	thread *lua.Thread
	rest   []byte
}

func wrapped(name string, value lua.Value) lua.Value { return lua.NewRecord(name, value).Value() }

func (r *replyReader) value() lua.Value {
	kind, end := resp.Kind(r.rest[0]), bytes.IndexByte(r.rest, '\r')
	line := r.rest[1:end]
	r.rest = r.rest[end+len(lineEnd):]
	r.thread.Reserve(lua.TableBytes + len(line))
	switch kind {
	case resp.KindSimple:
		return wrapped("ok", lua.String(string(line)))
	case resp.KindError:
		table := errorTable(string(line))
		table.SetField(countedField, lua.Bool(true))
		return table.Value()
	case resp.KindNull:
		return lua.Nil()
	case resp.KindBool:
		return lua.Bool(line[0] == 't')
	case resp.KindDouble:
		number, _ := lua.ParseNumber(string(line))
		return wrapped("double", lua.Number(number))
	case resp.KindBigNumber:
		return wrapped("big_number", lua.String(string(line)))
	}
	number, _ := resp.ParseInt(line)
	switch {
	case kind == resp.KindInt:
		return lua.Number(float64(number))
	case number < 0:
		return lua.Bool(false)
	}
	return r.sized(kind, int(number))
}

func (r *replyReader) sized(kind resp.Kind, size int) lua.Value {
	switch kind {
	case resp.KindBulk:
		return lua.String(r.text(size))
	case resp.KindVerbatim:
		text := r.text(size)
		table := lua.NewRecord("string", lua.String(text[formatBytes+len(":"):]))
		table.SetField("format", lua.String(text[:formatBytes]))
		return wrapped("verbatim_string", table.Value())
	case resp.KindMap:
		table := &lua.Table{}
		for range size {
			r.thread.RawSet(table, r.value(), r.value())
		}
		return wrapped("map", table.Value())
	case resp.KindSet:
		table := &lua.Table{}
		for range size {
			r.thread.RawSet(table, r.value(), lua.Bool(true))
		}
		return wrapped("set", table.Value())
	}
	r.thread.Reserve(size * lua.ValueBytes)
	elements := make([]lua.Value, size)
	for i := range elements {
		elements[i] = r.value()
	}
	return lua.NewArray(elements).Value()
}

func (r *replyReader) text(size int) string {
	r.thread.Reserve(size)
	text := string(r.rest[:size])
	r.rest = r.rest[size+len(lineEnd):]
	return text
}

// replyWriter turns a script's result into a reply. It ignores metatables, and is
// part of the run: tables that hold each other can stand for a reply of any size.
type replyWriter struct {
	thread *lua.Thread
	out    *reply.Writer
	// scriptProtocol is what redis.setresp chose, which decides what booleans mean.
	scriptProtocol resp.Protocol
}

// makeRoom pays for a header and some text, so that append need not grow the reply.
func (w replyWriter) makeRoom(textBytes int) {
	const headerBytes = 64
	w.thread.Spend(1)
	w.thread.SpendBytes(textBytes)
	if used, more := len(w.out.Bytes), headerBytes+textBytes; more > cap(w.out.Bytes)-used {
		w.thread.Reserve(2*used + more)
		w.out.Bytes = append(make([]byte, 0, 2*used+more), w.out.Bytes...)
	}
}

func (w replyWriter) value(value lua.Value, depth int) {
	w.makeRoom(len(value.Text()))
	switch kind := value.Kind(); {
	case depth > maxReplyDepth:
		w.out.Error("ERR reached lua stack limit")
	case kind == lua.KindString:
		w.out.String(value.Text())
	case kind == lua.KindNumber:
		w.out.Int64(lua.Truncate(value.Float()))
	case kind == lua.KindBool && (value.Truth() || w.scriptProtocol == resp.RESP3):
		if w.scriptProtocol == resp.RESP3 {
			w.out.Bool(value.Truth())
		} else {
			w.out.Int(1)
		}
	case kind == lua.KindTable:
		if !w.scalar(value) {
			w.aggregate(value.Table(), depth+1)
		}
	default:
		w.out.Null()
	}
}

// scalar writes a table that stands for one value, if it is one.
func (w replyWriter) scalar(value lua.Value) bool {
	table := value.Table()
	failure, status, double, big := failureIn(value), table.Field("ok"), table.Field("double"), table.Field("big_number")
	verbatim := table.Field("verbatim_string").Table()
	format, text := verbatim.Field("format"), verbatim.Field("string")
	switch {
	case failure != nil:
		w.makeRoom(len(failure.Text))
		w.out.Error(failure.Text)
	case status.Kind() == lua.KindString:
		w.makeRoom(len(status.Text()))
		w.out.Status(stdlib.UntilNUL(status.Text()))
	case double.Kind() == lua.KindNumber:
		w.out.Double(double.Float())
	case big.Kind() == lua.KindString:
		w.bigNumber(big.Text())
	case format.Kind() == lua.KindString && text.Kind() == lua.KindString:
		w.verbatim(format.Text(), text.Text())
	default:
		return false
	}
	return true
}

func (w replyWriter) bigNumber(digits string) {
	w.makeRoom(len(digits))
	digits = strings.ReplaceAll(strings.ReplaceAll(digits, "\r", " "), "\n", " ")
	if w.out.Protocol == resp.RESP2 {
		w.out.String(digits)
		return
	}
	w.out.Bytes = append(append(append(w.out.Bytes, byte(resp.KindBigNumber)), digits...), lineEnd...)
}

func (w replyWriter) verbatim(format, text string) {
	w.makeRoom(len(text))
	if w.out.Verbatim(text); w.out.Protocol == resp.RESP3 {
		formatAt := len(w.out.Bytes) - len(lineEnd) - len(text) - len(":") - formatBytes
		copy(w.out.Bytes[formatAt:], (stdlib.UntilNUL(format[:min(len(format), formatBytes)]) + "   ")[:formatBytes])
	}
}

func (w replyWriter) aggregate(table *lua.Table, depth int) {
	if pairs := table.Field("map").Table(); pairs != nil {
		w.out.Map(w.count(pairs))
		for key, value := range pairs.All(w.thread) {
			w.value(key, depth)
			w.value(value, depth)
		}
		return
	}
	if members := table.Field("set").Table(); members != nil {
		w.out.Set(w.count(members))
		for member := range members.All(w.thread) {
			w.value(member, depth)
		}
		return
	}
	length := 0
	for !table.At(length + 1).IsNil() {
		length++
	}
	w.out.Array(length)
	for i := range length {
		w.value(table.At(i+1), depth)
	}
}

func (w replyWriter) count(table *lua.Table) (count int) {
	for range table.All(w.thread) {
		count++
	}
	return count
}
