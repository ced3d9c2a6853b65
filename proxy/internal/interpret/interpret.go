// Package interpret evaluates a Lua script in a task, with the engine that the store uses.
//
// The engine runs as a coroutine that stops at each redis.call, so the task makes that call like any other. Between calls,
// a script that has little to compute runs on the loop. One that has more goes on in a goroutine, a slice at a time.
package interpret

import (
	"context"
	"iter"
	"log/slog"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

const (
	// MaxMemoryBytes is what a script may add to the proxy's memory.
	MaxMemoryBytes = 256 << 20
	// slice is how long a script computes before [Server.Interrupt] is asked again.
	slice          = 10 * time.Millisecond
	maxIdleEngines = 4
	// compileWeight is how much more work a byte of Lua is than a byte of a reply.
	compileWeight = 64
)

// Server is what a script calls. Its methods run in the task.
type Server interface {
	// Begin comes first, with what the script declares. One that is called as read-only has NoWrites.
	Begin(script.Flags)
	// Call returns a command's reply. An error from it or from Interrupt ends the script.
	Call(args [][]byte, protocol resp.Protocol) ([]byte, error)
	Interrupt() error
	Allows(args [][]byte) (allowed, known bool)
}

// Interpreter has one loop's engines, each with the scripts that it has compiled.
type Interpreter struct{ idle []*engine }

// Run evaluates the script of a call, which has a valid number of keys. The seed decides math.random.
// Nothing is kept from earlier calls, since a replay in another proxy would not have it.
func (in *Interpreter) Run(t *task.Task, cmd *call.Call, protocol resp.Protocol, seed uint32, server Server) outcome.Reply {
	e := in.take(t.Pool().Logger)
	defer in.putBack(e)
	program, err := e.compile(t, cmd)
	if err != nil {
		return outcome.Error(err)
	}
	flags := program.Flags
	if cmd.Spec.Flags.Has(command.ReadOnly) {
		if !flags.Has(script.Undeclared | script.NoWrites) {
			return outcome.Error(script.ErrUndeclaredWrites)
		}
		flags |= script.NoWrites
	}
	server.Begin(flags)
	e.Reset(seed)
	keys, arguments := cmd.ScriptArguments()
	out, failure := reply.Writer{Protocol: protocol}, (*script.Failure)(nil)
	e.drive(t, server, func() { failure = e.Run(program, keys, arguments, &out) })
	if failure != nil {
		return outcome.Errorf("%s", failure.Text)
	}
	return outcome.Of(out.Bytes)
}

func (in *Interpreter) take(logger *slog.Logger) *engine {
	if last := len(in.idle) - 1; last >= 0 {
		e := in.idle[last]
		in.idle = in.idle[:last]
		return e
	}
	return newEngine(logger)
}

// Libraries loads some sources, to find which functions they register. It fails as FUNCTION RESTORE would on an empty server.
func Libraries(t *task.Task, sources []string) (libraries []*script.Library, err error) {
	e := newEngine(t.Pool().Logger)
	t.OffLoop(func() { err = e.RestoreLibraries(sources, script.Flush) })
	return e.Libraries(), err
}

func newEngine(logger *slog.Logger) *engine {
	e := &engine{logger: logger}
	e.Engine = script.New(e, script.Options{RedisVersion: command.RedisVersion, MemoryLimit: "the limit for one whose keys are on several shards", Valkey: true})
	return e
}

func (in *Interpreter) putBack(e *engine) {
	if len(in.idle) < maxIdleEngines {
		in.idle = append(in.idle, e)
	}
}

// engine is a [script.Engine] and its host.
type engine struct {
	*script.Engine
	logger *slog.Logger

	server Server
	// yield stops the script until the task has done some work, or has only had its turn.
	yield func(work func()) bool
	// computes is set once the script has left the loop, and resumed is when its slice began.
	computes bool
	resumed  time.Time
}

func (e *engine) compile(t *task.Task, cmd *call.Call) (program *script.Program, err error) {
	source, name := cmd.Script.Source, cmd.Args[1]
	if call.Has(cmd.Spec, call.CallsFunction) {
		t.OffLoop(func() { program, err = e.loadFunction(source, name) })
		return program, err
	}
	if program = e.Script([]byte(cmd.Script.Name)); program == nil {
		t.Compute(len(source)*compileWeight, func() { program, err = e.CompileScript([]byte(source)) })
	}
	return program, err
}

func (e *engine) loadFunction(source string, name []byte) (*script.Program, error) {
	if known := e.Function(name); known != nil && known.Library.Source == source {
		if err := e.RenewLibrary(known.Library); err != nil {
			return nil, err
		}
	} else if _, err := e.LoadLibrary(source, script.Replace); err != nil { // A library that is gone may have had one of its names.
		e.FlushLibraries()
		if _, err := e.LoadLibrary(source, script.Replace); err != nil {
			return nil, err
		}
	}
	if program := e.Function(name); program != nil {
		return program, nil
	}
	return nil, script.ErrNoFunction
}

// drive runs a script to its end.
func (e *engine) drive(t *task.Task, server Server, run func()) {
	next, stop := iter.Pull(func(yield func(func()) bool) {
		e.server, e.yield = server, yield
		run()
		e.server, e.yield = nil, nil
	})
	defer stop()
	var work func()
	running := true
	resume := func() { work, running = next() }
	for e.computes = false; running; {
		if e.computes {
			e.resumed = time.Now()
			t.OffLoop(resume)
		} else {
			resume()
		}
		if running {
			work()
		}
	}
}

// These make an engine a [script.Host].

func (e *engine) Call(args [][]byte, protocol resp.Protocol) (reply []byte, err error) {
	e.yield(func() { reply, err = e.server.Call(args, protocol) })
	return reply, err
}

func (e *engine) Allows(args [][]byte) (allowed, known bool) {
	e.yield(func() { allowed, known = e.server.Allows(args) })
	return allowed, known
}

// Interrupt first comes after a tenth of a millisecond, or ahead of a large allocation.
func (e *engine) Interrupt() (err error) {
	if !e.computes || time.Since(e.resumed) >= slice {
		e.yield(func() { e.computes, err = true, e.server.Interrupt() })
	}
	return err
}

// PropagateTo is ignored: every write reaches the replicas, which may have to finish the script.
func (e *engine) PropagateTo(script.Targets) {}

func (e *engine) Log(level slog.Level, message string) {
	e.logger.Log(context.Background(), level, "a script says", "text", message)
}

func (e *engine) MaxMemoryBytes() int64 { return MaxMemoryBytes }
