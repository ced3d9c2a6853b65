package backend

import (
	"crypto/tls"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/commands/bloomcmd"
	"keyway/backend/internal/commands/hashcmd"
	"keyway/backend/internal/commands/keycmd"
	"keyway/backend/internal/commands/listcmd"
	"keyway/backend/internal/commands/setcmd"
	"keyway/backend/internal/commands/streamcmd"
	"keyway/backend/internal/commands/stringcmd"
	"keyway/backend/internal/commands/zsetcmd"
	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
)

// handler is a [commands.Handler] for a command that needs the connection or the server.
type handler func(c *client, args [][]byte) error

// handlers maps full command names, such as "config|get", to their handlers.
type handlers map[string]handler

func (s *Server) handlerTable() []handler {
	table := make([]handler, command.Count())
	for _, group := range []commands.Table{
		keycmd.Table(func() *tls.Config { return s.tls.migrate }),
		stringcmd.Table(), listcmd.Table(), hashcmd.Table(), setcmd.Table(), zsetcmd.Table(), streamcmd.Table(), bloomcmd.Table(),
	} {
		for name, run := range group {
			table[command.Named(name).ID] = func(c *client, args [][]byte) error { return run(&c.Context, args) }
		}
	}
	for _, group := range []handlers{
		connectionCommands(), clientCommands(), trackingCommands(), transactionCommands(), pubSubCommands(),
		scriptCommands(), functionCommands(), storageCommands(), replicationCommands(),
		serverCommands(), configCommands(), memoryCommands(), slowLogCommands(), latencyCommands(),
	} {
		for name, run := range group {
			table[command.Named(name).ID] = run
		}
	}
	// A container, with its HELP, exists as soon as one of its subcommands does.
	for spec := range command.All() {
		if table[spec.ID] != nil && spec.Parent != nil && table[spec.Parent.ID] == nil {
			table[spec.Parent.ID] = describeCommands
		}
	}
	table[command.Named("command").ID] = describeCommands
	for spec := range command.All() {
		if command.Answers(spec) && spec.Parent != nil && table[spec.Parent.ID] != nil && table[spec.ID] == nil {
			table[spec.ID] = describeCommands
		}
	}
	return table
}

func describeCommands(c *client, args [][]byte) error {
	catalog := command.Catalog{
		Has:   func(spec *command.Spec) bool { return c.server.handlers[spec.ID] != nil },
		Match: func(pattern, name []byte) bool { return glob.Match(pattern, name, true) },
	}
	c.Reply.Bytes = catalog.AppendReply(c.Reply.Bytes, c.Reply.Protocol, c.Spec, args)
	return nil
}

// resolve is command.Resolve for the commands that the store has.
func (s *Server) resolve(args [][]byte) (*command.Spec, error) {
	spec, err := command.Resolve(args)
	if spec == nil || s.handlers[spec.ID] != nil {
		return spec, err
	}
	return nil, command.Unknown(args)
}

// outcome says whether a request was consumed.
type outcome bool

const (
	processed outcome = true
	postponed outcome = false
)

// process serves one request from the connection.
func (c *client) process(args [][]byte) outcome {
	s := c.server
	start := c.beginReply()
	spec, err := s.resolve(args)
	if err == nil {
		err = c.admit(spec)
	}
	switch {
	case spec == nil && isHTTP(args[0]):
		s.logger.Warn("closing a client that speaks HTTP, which may be a browser made to send commands", "address", c.address())
		c.conn.Close()
	case err != nil:
		c.reject(spec, err)
	case s.pause.holds(c, spec):
		c.replying, s.current = false, nil
		s.pause.postpone(c)
		return postponed
	case c.transaction.queues(spec):
		c.enqueue(spec, args)
	default:
		c.call(spec, args)
		if c.tracking != nil {
			c.tracking.afterCommand(c, spec)
		}
	}
	c.endReply(start)
	s.serveWaiters()
	return processed
}

func isHTTP(name []byte) bool { return command.Is(name, "post") || command.Is(name, "host:") }

// reject answers a command that did not run. spec is nil if it is unknown.
func (c *client) reject(spec *command.Spec, err error) {
	c.Spec = spec
	if spec != nil {
		c.server.stats.commands[spec.ID].rejected++
	}
	if spec != nil && spec.Name == "exec" {
		c.endTransaction()
		err = abortedBy(err)
	} else if c.transaction.state == queueing {
		c.transaction.state = aborted
	}
	c.Fail(err)
}

// call runs a command that has been admitted, and writes its reply. It serves
// requests, the commands of a transaction and those of a script alike.
func (c *client) call(spec *command.Spec, args [][]byte) {
	s := c.server
	isRetry := c.wait != nil
	began, mark := s.clock.Elapsed, c.Reply.Mark()
	c.Spec = spec
	s.effects.Begin()
	err := s.handlers[spec.ID](c, args)
	s.keyspace.ReleaseValues()
	s.effects.End(c.DB.Index(), spec, args, err)
	c.Spec = spec
	took := s.clock.Read() - began

	stats := &s.stats.commands[spec.ID]
	if err != nil {
		c.Reply.Rewind(mark)
		c.Fail(err)
		stats.failed++
	}
	if !isRetry {
		stats.calls++
		stats.durations.add(took)
		s.stats.processedCommands++
		if len(s.monitors) > 0 && !spec.Flags.Has(command.SkipMonitor|command.Admin) {
			c.feedMonitors(args)
		}
	}
	stats.time += took
	if c.wait != nil {
		c.logSlowOnceServed(args, took, isRetry)
	} else if s.isSlow(took) {
		c.logSlow(args, took)
	}
	if limit := s.settings.SpikeMillis; limit > 0 && took.Milliseconds() >= limit {
		s.recordSpike(spec, took)
	}
	if s.tracking.hasLostAll {
		s.invalidateAll()
	}
	if origin := c.origin(); origin.tracking != nil && spec.Flags.Has(command.ReadOnly) {
		origin.trackReads(spec, args)
	}
}

// Fail implements [commands.Client].
func (c *client) Fail(err error) {
	text := err.Error()
	c.Reply.Error(text)
	c.server.stats.errors.Count([]byte(text))
}
