package backend

import (
	"strings"

	"keyway/backend/internal/effects"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
)

func transactionCommands() handlers {
	return handlers{"multi": multi, "exec": exec, "discard": discard, "watch": watch, "unwatch": unwatch}
}

type transactionState uint8

const (
	noTransaction transactionState = iota
	queueing
	aborted // a command was refused while queueing
	executing
)

type transaction struct {
	state   transactionState
	isDirty bool // a watched key has changed
	flags   command.Flags
	// needs has Write if any queued command has, and Loading and Stale if all have.
	needs        command.Flags
	queue        []queuedCommand
	queuedBytes  int
	watched      map[dbKey]struct{}
	watchedBytes int
}

type queuedCommand struct {
	spec *command.Spec
	args [][]byte
}

// queues reports whether a command must wait for EXEC.
func (t *transaction) queues(spec *command.Spec) bool {
	if t.state == noTransaction {
		return false
	}
	switch spec.Name {
	case "exec", "discard", "multi", "watch", "quit", "reset":
		return false
	}
	return true
}

func (c *client) enqueue(spec *command.Spec, args [][]byte) {
	t := &c.transaction
	c.Spec = spec
	c.Reply.Status("QUEUED")
	if t.state == aborted || t.isDirty {
		return
	}
	args, size := cloneArgs(args)
	t.queue = append(t.queue, queuedCommand{spec, args})
	t.queuedBytes += size
	t.flags |= spec.Flags
	t.needs = t.needs&spec.Flags | (t.needs|spec.Flags)&command.Write
	if effects.MayWrite(spec) {
		t.flags |= command.Write
	}
	if !c.IsReplaying {
		c.limitQuery(0)
	}
}

// effectiveFlags counts the queued commands' flags as those of EXEC.
func (c *client) effectiveFlags(spec *command.Spec) command.Flags {
	if spec.Name == "exec" {
		return c.transaction.flags
	}
	return spec.Flags
}

func abortedBy(err error) error {
	return reply.Errorf("EXECABORT Transaction discarded because of: %s", strings.TrimPrefix(err.Error(), "ERR "))
}

func (c *client) endTransaction() {
	c.unwatchAll()
	c.transaction = transaction{}
}

func multi(c *client, _ [][]byte) error {
	if c.transaction.state != noTransaction {
		return command.ErrNestedMulti
	}
	c.transaction.state, c.transaction.needs = queueing, command.Loading|command.Stale
	c.Reply.OK()
	return nil
}

func discard(c *client, _ [][]byte) error {
	if c.transaction.state == noTransaction {
		return command.ErrDiscardAlone
	}
	c.endTransaction()
	c.Reply.OK()
	return nil
}

func exec(c *client, _ [][]byte) error {
	t := &c.transaction
	if t.state == noTransaction {
		return command.ErrExecAlone
	}
	defer c.endTransaction()
	for watched := range t.watched {
		c.Keyspace.DB(watched.db).Peek([]byte(watched.key)) // Expiry is a change too.
	}
	switch {
	case t.state == aborted:
		return command.ErrDoomed
	case t.isDirty:
		c.Reply.NullArray()
		return nil
	}
	c.unwatchAll()
	t.state = executing
	c.Reply.Array(len(t.queue))
	for _, queued := range t.queue {
		c.call(queued.spec, queued.args)
	}
	return nil
}

func watch(c *client, args [][]byte) error {
	t, s := &c.transaction, c.server
	if t.state != noTransaction {
		return command.ErrWatchInMulti
	}
	if t.watched == nil {
		t.watched = map[dbKey]struct{}{}
	}
	for _, key := range args[1:] {
		c.DB.Peek(key) // A key that has expired already must not abort the transaction by going later.
		watched := dbKey{c.DB.Index(), string(key)}
		if _, already := t.watched[watched]; !already {
			t.watched[watched] = struct{}{}
			t.watchedBytes += len(key) + watchBytes
			s.watchers[watched] = append(s.watchers[watched], c)
		}
	}
	c.Reply.OK()
	return nil
}

func unwatch(c *client, _ [][]byte) error {
	c.unwatchAll()
	c.Reply.OK()
	return nil
}

func (c *client) unwatchAll() {
	watchers := c.server.watchers
	for key := range c.transaction.watched {
		if others := without(watchers[key], c); len(others) > 0 {
			watchers[key] = others
		} else {
			delete(watchers, key)
		}
	}
	c.transaction.watched, c.transaction.watchedBytes, c.transaction.isDirty = nil, 0, false
}

func (s *Server) markWatchersDirty(key dbKey) {
	for _, c := range s.watchers[key] {
		c.transaction.isDirty = true
	}
	delete(s.watchers, key)
}
