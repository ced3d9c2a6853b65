package backend

import (
	"bytes"
	"fmt"
	"math/bits"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/command"
)

// replayer is a client for commands that have already happened: those of the append-only
// file, or of a primary. They are never refused, held up or answered.
type replayer struct{ *client }

func (s *Server) newReplayer(db int) replayer {
	c := s.newClient()
	c.DB, c.IsReplaying = s.keyspace.DB(db), true
	return replayer{c}
}

// Replay implements [replicate.Session].
func (c replayer) Replay(args [][]byte) (hasFailed bool, err error) {
	failures := c.server.stats.replayFailures
	err = c.apply(args)
	c.server.serveWaiters()
	return c.server.stats.replayFailures > failures, err
}

// Position implements [replicate.Session].
func (c replayer) Position() (db int, inTransaction bool) {
	return c.DB.Index(), c.transaction.state != noTransaction
}

// NoteInput implements [replicate.Session].
func (c replayer) NoteInput() { c.activeAt = c.server.clock.Elapsed }

// isReplayable reports whether Redis, of any version, passes a command on.
func isReplayable(spec *command.Spec) bool {
	switch spec.Name {
	case "select", "multi", "exec", "ping", "script|load", "script|flush":
		return true
	case "migrate":
		return false
	}
	return effects.MayWrite(spec)
}

// apply returns an error for a command that the store cannot follow. One that merely
// fails, as it may after redis.set_repl or on a writable replica, is logged.
func (c replayer) apply(args [][]byte) error {
	s := c.server
	spec, err := s.resolve(args)
	switch {
	case err != nil:
		return err
	case !isReplayable(spec):
		return fmt.Errorf("%s is not a write", spec.Title())
	case spec.Name == "select":
		if _, err := c.ParseDB(args[1]); err != nil {
			return fmt.Errorf("SELECT %.20q: %w", args[1], err)
		}
	}
	failures, rule := s.stats.errors.Total, s.keyspace.Expiry
	s.current, s.isMemoryFull, s.keyspace.NoTouch, s.keyspace.Expiry = c.client, false, false, keyspace.ExpiryIgnored
	c.Reply.Bytes = c.Reply.Bytes[:0]
	if c.transaction.queues(spec) {
		c.enqueue(spec, args)
	} else {
		c.call(spec, args)
	}
	s.current, s.keyspace.Expiry = nil, rule
	if s.stats.errors.Total > failures {
		// Logging the 1st, 2nd, 4th and so on bounds the log.
		if s.stats.replayFailures++; bits.OnesCount64(uint64(s.stats.replayFailures)) == 1 {
			s.logger.Warn("a replayed command has failed", "command", spec.Name,
				"reply", fmt.Sprintf("%.200s", bytes.TrimSpace(c.Reply.Bytes)), "failures", s.stats.replayFailures)
		}
	}
	return nil
}
