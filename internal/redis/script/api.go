package script

import (
	"log/slog"
	"strconv"
	"strings"

	"keyway/internal/redis/lua"
	"keyway/internal/redis/lua/stdlib"
	"keyway/internal/redis/resp"
)

// withBasics returns a redis table with what every phase has.
func (e *Engine) withBasics(functions stdlib.Library) *lua.Table {
	functions["log"] = e.log
	api := functions.Table()
	for level, name := range []string{"LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"} {
		api.SetField(name, lua.Int(level))
	}
	packed := 0
	for part := range strings.SplitSeq(e.options.RedisVersion, ".") {
		number, _ := strconv.Atoi(part)
		packed = packed<<8 | number
	}
	api.SetField("REDIS_VERSION", lua.String(e.options.RedisVersion))
	api.SetField("REDIS_VERSION_NUM", lua.Int(packed))
	return api
}

func (e *Engine) loadAPI() *lua.Table {
	return e.withBasics(stdlib.Library{"register_function": e.registerFunction})
}

func (e *Engine) callAPI() *lua.Table {
	api := e.withBasics(stdlib.Library{
		"call":          e.call,
		"pcall":         e.protectedCall,
		"acl_check_cmd": e.checkCommand,
		"error_reply":   errorReply,
		"status_reply":  statusReply,
		"sha1hex":       sha1Hex,
		"setresp":       e.setProtocol,
		"set_repl":      e.setReplication,
	})
	api.SetField("REPL_NONE", lua.Int(0))
	api.SetField("REPL_AOF", lua.Int(int(ToFile)))
	api.SetField("REPL_SLAVE", lua.Int(int(ToReplicas)))
	api.SetField("REPL_REPLICA", lua.Int(int(ToReplicas)))
	api.SetField("REPL_ALL", lua.Int(int(ToAll)))
	return api
}

// scriptAPI adds what is left of script replication, and of the debugger when off.
func (e *Engine) scriptAPI() *lua.Table {
	api := e.callAPI()
	api.SetField("replicate_commands", lua.Native(func(c lua.Call) { c.Push(lua.Bool(true)) }))
	api.SetField("breakpoint", lua.Native(func(c lua.Call) { c.Push(lua.Bool(false)) }))
	api.SetField("debug", lua.Native(func(lua.Call) {}))
	return api
}

// errorTable stands for an error reply. text starts with its code.
func errorTable(text string) *lua.Table { return lua.NewRecord("err", lua.String(text)) }

// refuse raises an error that, unlike Lua's own, does not start with a position.
func refuse(c lua.Call, complaint string) { c.Throw(errorTable("ERR " + complaint).Value()) }

const replyComplaint = "ERR wrong number or type of arguments"

func errorReply(c lua.Call) {
	text := replyComplaint
	if len(c.Args) == 1 && c.Arg(1).Kind() == lua.KindString {
		c.Reserve(len(c.Text(1)))
		code, message, hasCode := strings.Cut(strings.TrimPrefix(stdlib.UntilNUL(c.Text(1)), "-"), " ")
		if !hasCode {
			code, message = "ERR", code
		}
		text = code + " " + strings.Trim(message, "\r\n")
	}
	c.Push(errorTable(text).Value())
}

func statusReply(c lua.Call) {
	if len(c.Args) == 1 && c.Arg(1).Kind() == lua.KindString {
		c.Push(lua.NewRecord("ok", c.Arg(1)).Value())
	} else {
		c.Push(errorTable(replyComplaint).Value())
	}
}

func sha1Hex(c lua.Call) {
	if len(c.Args) != 1 {
		refuse(c, "wrong number of arguments")
	}
	text, _ := c.Arg(1).ToText()
	name := digest(c.Append(nil, text))
	c.Push(lua.OwnedString(name[:]))
}

// looseInt reads an argument as 0 if it is no number.
func looseInt(c lua.Call, number int) int {
	if _, ok := c.Arg(number).ToNumber(); !ok {
		return 0
	}
	return c.Int(number)
}

func (e *Engine) setProtocol(c lua.Call) {
	if len(c.Args) != 1 {
		refuse(c, "redis.setresp() requires one argument.")
	}
	version := looseInt(c, 1)
	if version != int(resp.RESP2) && version != int(resp.RESP3) {
		refuse(c, "RESP version must be 2 or 3.")
	}
	e.run.protocol = resp.Protocol(version)
}

func (e *Engine) setReplication(c lua.Call) {
	if len(c.Args) != 1 {
		refuse(c, "redis.set_repl() requires one argument.")
	}
	targets := looseInt(c, 1)
	if targets&^int(ToAll) != 0 {
		refuse(c, "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
	}
	e.host.PropagateTo(Targets(targets))
}

func (e *Engine) log(c lua.Call) {
	_, isNumber := c.Arg(1).ToNumber()
	level, levels := looseInt(c, 1), [...]slog.Level{slog.LevelDebug, slog.LevelDebug, slog.LevelInfo, slog.LevelWarn}
	switch {
	case len(c.Args) < 2:
		refuse(c, "redis.log() requires two arguments or more.")
	case !isNumber:
		refuse(c, "First argument must be a number (log level).")
	case level < 0 || level >= len(levels):
		refuse(c, "Invalid debug level.")
	}
	var message []byte
	for i, arg := range c.Args[1:] {
		if text, isText := arg.ToText(); isText {
			if i > 0 {
				message = c.Append(message, " ")
			}
			message = c.Append(message, text)
		}
	}
	const maxMessageBytes = 1024 // as in Redis
	e.host.Log(levels[level], string(message[:min(len(message), maxMessageBytes)]))
}
