package backend

import (
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// Once a script has run for busy-reply-threshold, other clients are served in
// between its steps. They get BUSY for anything that could see or change a key.

// busyTurnInterval is how long a slow script runs before others have a turn.
const busyTurnInterval = 5 * time.Millisecond

const (
	errStopping = resp.ServerError("ERR Script stopped because the server is shutting down")
	errNotBusy  = resp.ServerError("NOTBUSY No scripts in execution right now.")
)

// scriptKind tells what EVAL runs from what FCALL runs.
type scriptKind uint8

const (
	plainScript scriptKind = iota
	libraryFunction
)

func (r *scriptRun) kind() scriptKind {
	if r.program.Library != nil {
		return libraryFunction
	}
	return plainScript
}

func (k scriptKind) busyError() error {
	if k == libraryFunction {
		return script.ErrBusyWithFunction
	}
	return script.ErrBusyWithScript
}

// Interrupt implements [script.Host].
func (s *scripts) Interrupt() error {
	server, run := s.server, &s.run
	now, threshold := server.clock.Read(), server.settings.BusyScriptMillis
	if threshold > 0 && !s.client.caller.IsReplaying && (now-run.startedAt).Milliseconds() >= threshold && now-run.servedAt >= busyTurnInterval {
		s.serveOthers()
		run.servedAt = server.clock.Read()
	}
	switch {
	case run.isKilled:
		return script.ErrKilled
	case server.isStopRequested.Load():
		if run.hasWritten { // Half a script must reach no file, no replica and no client.
			server.effects.Targets, server.storage.IsDataPartial = 0, true
			if caller := s.client.caller; caller.conn != nil {
				caller.conn.Close()
			}
			server.stop(shutdownOptions{})
		}
		return errStopping
	}
	return nil
}

// serveOthers sets aside what the server holds for the script's own request.
func (s *scripts) serveOthers() {
	server, caller := s.server, s.client.caller
	if s.run.nested == nil {
		server.logger.Warn("a script is slow, and other clients get BUSY", "name", s.run.program.Name, "address", caller.address())
		s.run.nested = caller.conn.NewNestedLoop()
	}
	server.storage.Commit()
	args, ready := server.args, server.waiting.ready
	server.args, server.waiting.ready = nil, nil
	s.run.nested.Serve()
	server.args, server.waiting.ready = args, append(ready, server.waiting.ready...)
	server.current, server.keyspace.NoTouch, server.keyspace.NowMillis = caller, caller.noTouch, s.run.frozenMillis
}

// admitWhileBusy is [client.admit] during a slow script.
func (s *scripts) admitWhileBusy(spec *command.Spec) error {
	s.server.keyspace.NowMillis = s.run.frozenMillis // WATCH must not expire a key under the script.
	if !spec.Flags.Has(command.AllowBusy) {
		return s.run.kind().busyError()
	}
	return nil
}

func (c *client) killScript(kind scriptKind) error {
	switch s := c.server.scripts; {
	case !s.isRunning():
		return errNotBusy
	case s.run.hasWritten:
		return script.ErrUnkillable
	case s.run.kind() != kind:
		return s.run.kind().busyError()
	default:
		s.run.isKilled = true
		c.Reply.OK()
		return nil
	}
}
