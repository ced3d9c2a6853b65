package backend

import (
	"keyway/backend/internal/effects"
	"keyway/internal/redis/script"
)

// chooseTargets follows any change to the role, the history or the log.
func (s *Server) chooseTargets() {
	s.effects.Targets = 0
	if s.storage.HasLog() {
		s.effects.Targets |= script.ToFile
	}
	if s.replication.IsRecording() {
		s.effects.Targets |= script.ToReplicas
	}
	// Clients that write to a common file or stream gain from sharing a round.
	s.loop.SetEager(s.effects.Targets == 0)
	s.chooseExpiryRule()
}

// propagate passes a unit of effects on to the append-only file and the replicas.
func (s *Server) propagate(unit *effects.Unit) {
	c := s.current
	switch {
	case s.effects.Targets&script.ToFile == 0:
	case c == nil || c.IsReplaying:
		s.storage.Append(unit, nil)
	case s.storage.Append(unit, c.conn):
		c.loggedUpTo = s.storage.LogEnd()
	}
	if s.effects.Targets&script.ToReplicas != 0 {
		if offset := s.replication.Append(unit); c != nil {
			c.replicatedUpTo = offset
		}
	}
}
