package backend

import (
	"context"
	"log/slog"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// A script runs inside its command's handler, so it is atomic for the same reason
// as any command: the keyspace's clock stands still, and waiters are served later.
// Its commands go through [client.call] on a client without a connection.

// scripts is the store's Lua engine, and its [script.Host].
type scripts struct {
	server *Server
	engine *script.Engine
	client *client
	run    scriptRun
}

// scriptRun is the running script. It is the zero value if there is none.
type scriptRun struct {
	program   *script.Program
	request   [][]byte
	startedAt time.Duration
	// frozenTime is the Unix time for TIME, and frozenMillis that for deadlines,
	// which is earlier inside a transaction.
	frozenTime   time.Duration
	frozenMillis int64

	isReadOnly bool
	// refusesGrowth is set if memory was full at the start, until the first write:
	// a script that has begun to change keys must be able to finish.
	refusesGrowth bool
	hasWritten    bool
	isKilled      bool

	nested   *eventloop.NestedLoop // from when the script is too slow
	servedAt time.Duration
}

func newScripts(server *Server) *scripts {
	s := &scripts{server: server, client: server.newClient()}
	s.client.InScript = true
	s.engine = script.New(s, script.Options{RedisVersion: redisVersion, MemoryLimit: "script-max-memory"})
	return s
}

func (s *scripts) isRunning() bool { return s.run.program != nil }

func (c *client) runScript(program *script.Program, request, keys, args [][]byte) error {
	server, s, flags := c.server, c.server.scripts, program.Flags
	isReadOnly := c.Spec.Flags.Has(command.ReadOnly)
	isFull := server.isMemoryFull && !flags.Has(script.AllowOOM|script.NoWrites)
	switch {
	case !c.IsReplaying && server.refusesStaleReads() && !flags.Has(script.AllowStale):
		return errStale
	case flags.Has(script.Undeclared | script.NoWrites):
	case !c.IsReplaying && !isReadOnly && server.writeRefusal() != nil:
		return server.writeRefusal()
	case isFull:
		return errOutOfMemory
	case isReadOnly:
		return script.ErrUndeclaredWrites
	}
	s.run = scriptRun{
		program:       program,
		request:       request,
		startedAt:     server.clock.Elapsed,
		isReadOnly:    isReadOnly || flags.Has(script.NoWrites),
		refusesGrowth: isFull,
		frozenTime:    server.clock.Unix(),
		frozenMillis:  server.keyspace.NowMillis,
	}
	s.client.caller, s.client.DB = c, c.DB
	mark := c.Reply.Mark()
	failure := s.engine.Run(program, keys, args, &c.Reply)
	s.endRun()
	switch {
	case failure == nil:
	case failure.IsCounted:
		c.Reply.Rewind(mark)
		c.Reply.Error(failure.Text)
		server.stats.commands[c.Spec.ID].failed++
	default:
		return resp.ServerError(failure.Text)
	}
	return nil
}

func (s *scripts) endRun() {
	s.PropagateTo(script.ToAll)
	s.server.replication.Resume()
	if s.run.nested != nil {
		s.server.logger.Warn("the slow script has ended", "name", s.run.program.Name)
	}
	s.run, s.client.caller = scriptRun{}, nil
	if cap(s.client.Reply.Bytes) > script.MaxKeptBytes {
		s.client.Reply.Bytes = nil
	}
}

// Call implements [script.Host].
func (s *scripts) Call(args [][]byte, protocol resp.Protocol) ([]byte, error) {
	if err := s.Interrupt(); err != nil { // One command may take any time.
		return nil, err
	}
	c := s.client
	c.Reply.Bytes, c.Reply.Protocol, c.Reply.MaxBytes = c.Reply.Bytes[:0], protocol, s.MaxMemoryBytes()
	spec, _ := s.server.resolve(args)
	switch refusal := script.Refusal(spec, len(args), s.run.isReadOnly); {
	case refusal != nil:
		c.reject(spec, refusal)
	case s.run.refusesGrowth && spec.Flags.Has(command.DenyOOM):
		c.reject(spec, errOutOfMemory)
	case s.refusal(spec) != nil:
		c.reject(spec, s.refusal(spec))
	default:
		if spec.Flags.Has(command.Write) {
			s.run.hasWritten, s.run.refusesGrowth = true, false
		}
		c.call(spec, args)
	}
	return c.Reply.Bytes, nil
}

// refusal lets a script that has begun to change keys finish.
func (s *scripts) refusal(spec *command.Spec) error {
	if s.run.hasWritten || s.client.caller.IsReplaying {
		return nil
	}
	return s.server.refusal(spec.Flags)
}

// Allows implements [script.Host].
func (s *scripts) Allows(args [][]byte) (allowed, known bool) {
	spec, _ := s.server.resolve(args)
	return true, spec != nil
}

// PropagateTo implements [script.Host].
func (s *scripts) PropagateTo(targets script.Targets) { s.server.effects.Muted = ^targets }

// Log implements [script.Host].
func (s *scripts) Log(level slog.Level, message string) {
	s.server.logger.Log(context.Background(), level, "a script says", "text", message)
}

// MaxMemoryBytes implements [script.Host].
func (s *scripts) MaxMemoryBytes() int64 { return s.server.settings.MaxScriptBytes }
