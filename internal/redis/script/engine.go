// Package script is Redis's side of Lua: the scripts of EVAL, the libraries of
// FUNCTION, the table called redis, and the way between replies and Lua values.
// It knows nothing of keys or clients, which are behind [Host].
//
// The text of every error from here is a reply, and starts with its code.
package script

import (
	"container/list"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"keyway/internal/redis/lua"
	"keyway/internal/redis/lua/stdlib"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// Targets is a set of destinations for a script's writes, as redis.set_repl numbers them.
type Targets uint8

// The destinations.
const (
	ToFile Targets = 1 << iota
	ToReplicas
	ToAll = ToFile | ToReplicas
)

// Host is the server as a running script sees it.
type Host interface {
	// Call runs a command, and returns its reply, which is valid until the next call. An error ends the run.
	Call(args [][]byte, protocol resp.Protocol) ([]byte, error)
	// Allows reports whether the caller may run a command, and whether args name one at all.
	Allows(args [][]byte) (allowed, known bool)
	// PropagateTo chooses where the effects of the run's later commands go.
	PropagateTo(targets Targets)
	Log(level slog.Level, message string)
	// Interrupt is called often during a long run, and ends it with an error.
	Interrupt() error
	// MaxMemoryBytes is how much memory a run may take.
	MaxMemoryBytes() int64
}

// Engine holds scripts and libraries, and runs one function at a time.
type Engine struct {
	host    Host
	options Options
	machine lua.Machine
	random  *stdlib.Random

	scripts       scriptCache
	scriptGlobals *lua.Table

	libraries librarySet
	// A library's code sees libraryGlobals, which has the contents of loadGlobals
	// while it is loaded, and otherwise those of callGlobals.
	libraryGlobals           *lua.Table
	loadGlobals, callGlobals *lua.Table
	loading                  *Library

	run run
}

// run is the state that a script starts afresh with.
type run struct {
	protocol resp.Protocol // of the replies to redis.call
	request  request
}

// Program is a script, or a library's function.
type Program struct {
	// Name is a script's digest or a function's name.
	Name        string
	Description *string
	Flags       Flags
	// Library is nil for a script.
	Library *Library

	function lua.Value
	// sizeBytes estimates the memory of a script.
	sizeBytes int
	// recency is a script's place among those that may be evicted, or nil.
	recency *list.Element
}

// Options are what an engine's scripts and errors say about its host.
type Options struct {
	RedisVersion string
	// MemoryLimit names the source of [Host.MaxMemoryBytes].
	MemoryLimit string
	// Valkey gives the redis table its other name, server.
	Valkey bool
}

// New returns an engine without scripts.
func New(host Host, options Options) *Engine {
	e := &Engine{host: host, options: options, random: stdlib.NewRandom(), libraries: newLibrarySet()}
	e.loadGlobals = e.withAPI(&lua.Table{}, strict(e.loadAPI()))
	e.callGlobals, e.libraryGlobals = e.newGlobals(e.callAPI()), &lua.Table{}
	*e.libraryGlobals = *e.callGlobals
	e.FlushScripts()
	return e
}

// Reset makes the next run independent of earlier ones, but for a library's own variables. The seed decides math.random.
func (e *Engine) Reset(seed uint32) {
	e.random.Seed(seed)
	stdlib.ResetJSON(e.scriptGlobals, e.callGlobals, e.libraryGlobals)
}

func (e *Engine) newGlobals(api *lua.Table) *lua.Table {
	return e.withAPI(stdlib.Globals(&e.machine, e.random), api)
}

func (e *Engine) withAPI(globals, api *lua.Table) *lua.Table {
	if globals.SetField("redis", api.Value()); e.options.Valkey {
		globals.SetField("server", api.Value())
	}
	return strict(globals)
}

// strict makes a table read-only, and reading a missing name an error.
func strict(table *lua.Table) *lua.Table {
	table.ReadOnly = true
	table.Meta = stdlib.Library{"__index": func(c lua.Call) {
		name, isText := c.Arg(2).ToText()
		if !isText {
			c.Failf("Second argument to luaProtectedTableError must be a string or number")
		}
		c.Failf("Script attempted to access nonexistent global variable '%s'", stdlib.UntilNUL(name))
	}}.Table()
	return table
}

// Failure is an error reply from a script.
type Failure struct {
	Text string
	// IsCounted says that a command failed with it first, for the statistics.
	IsCounted bool
}

// Run runs a program and writes its reply. After a failure, what it has written
// must be taken back.
func (e *Engine) Run(program *Program, keys, args [][]byte, out *reply.Writer) (failure *Failure) {
	e.run.protocol = resp.RESP2
	limits := lua.Limits{MaxMemoryBytes: e.host.MaxMemoryBytes(), Interrupt: e.host.Interrupt}
	thrown := e.machine.Run(limits, func(t *lua.Thread) {
		var result lua.Value
		if program.Library != nil {
			result = t.Call(program.function, stringArray(keys), stringArray(args))
		} else {
			e.scriptGlobals.SetField("KEYS", stringArray(keys))
			e.scriptGlobals.SetField("ARGV", stringArray(args))
			result = t.Call(program.function)
		}
		if failure = failureIn(result); failure == nil {
			replyWriter{t, out, e.run.protocol}.value(result, 0)
		}
	})
	e.scriptGlobals.SetField("KEYS", lua.Nil())
	e.scriptGlobals.SetField("ARGV", lua.Nil())
	e.run.request.shrink()
	if thrown == nil {
		return failure
	}
	if failure = e.explain(thrown); thrown.Place != nil {
		failure.Text += fmt.Sprintf(" script: %s, on %s:%d.", program.Name, thrown.Place.Source, thrown.Place.Line)
	}
	return failure
}

func stringArray(texts [][]byte) lua.Value {
	values := make([]lua.Value, len(texts))
	for i, text := range texts {
		values[i] = lua.String(string(text))
	}
	return lua.NewArray(values).Value()
}

// failureIn returns nil unless the value stands for an error reply.
func failureIn(value lua.Value) *Failure {
	text := value.Table().Field("err")
	if text.Kind() != lua.KindString {
		return nil
	}
	return &Failure{strings.Trim(stdlib.UntilNUL(text.Text()), lineEnd), value.Table().Field(countedField).Truth()}
}

func (e *Engine) explain(thrown *lua.Error) *Failure {
	switch failure := failureIn(thrown.Value); {
	case errors.Is(thrown.Cause, lua.ErrMemory):
		const complaint = "ERR not enough memory: a script may take %d bytes (%s)"
		return &Failure{Text: fmt.Sprintf(complaint, e.host.MaxMemoryBytes(), e.options.MemoryLimit)}
	case thrown.Cause != nil:
		return &Failure{Text: thrown.Cause.Error()}
	case failure != nil:
		return failure
	case thrown.Value.Table() != nil:
		return &Failure{Text: "ERR unknown error"}
	}
	return &Failure{Text: "ERR " + stdlib.UntilNUL(thrown.Value.String())}
}
