package backend

import (
	"time"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/history"
	"keyway/internal/eventloop"
	"keyway/internal/redis/script"
	"keyway/internal/resp"
)

func replicationCommands() handlers {
	return handlers{
		"replicaof": replicaOf,
		"slaveof":   replicaOf,
		"replconf":  configureReplica,
		"psync":     partialSync,
		"sync":      plainSync,
		"role":      role,
		"wait":      waitForReplicas,
		"waitaof":   waitForFiles,
	}
}

// replication is the store's place in a tree of primaries and replicas.
//
// A primary appends its effects to the history, and a replica the very bytes that it
// has applied, so an offset means the same all through the tree. Both feed their own
// replicas from there.
type replication struct {
	history history.History
	// selection is the stream's database as a primary writes it, and streamDB as a
	// replica reads it.
	selection effects.Selection
	streamDB  int
	// startedEmpty is true of a primary whose data all dates from this run.
	startedEmpty bool

	replicas []*replica
	upstream *upstream // or nil for a primary
	// nudge only brings about a round, whose end feeds the replicas.
	nudge    *eventloop.Timer
	pingedAt time.Duration
}

func (s *Server) isReplica() bool { return s.replication.upstream != nil }

func (r *replication) beginAt(position history.Position, streamDB int) {
	r.history, r.streamDB = history.At(position), streamDB
}

// chooseTargets follows any change to the role, the history or the log.
func (s *Server) chooseTargets() {
	var targets effects.Targets
	if s.appendOnly.log != nil {
		targets |= script.ToFile
	}
	if s.replication.history.IsRecording() && !s.isReplica() {
		targets |= script.ToReplicas
	}
	s.effects.Targets = targets
	// Clients that write to a common file or stream gain from sharing a round.
	s.loop.SetEager(targets == 0)
	s.chooseExpiryRule()
}

func (s *Server) replicateEffects(unit *effects.Unit) {
	r := &s.replication
	unit.Emit(script.ToReplicas, &r.selection, r.history.Append)
	if s.current != nil {
		s.current.replicatedUpTo = r.history.End.Offset
	}
}

// tellReplicas adds a command to a primary's stream that is no write. It reports false
// if the offset must stand still, as whoever has paused writes relies on.
func (s *Server) tellReplicas(args ...string) bool {
	r := &s.replication
	if len(r.replicas) == 0 || s.isReplica() || s.pause.scope != pauseNothing || s.isStopping {
		return false
	}
	r.history.Append(resp.AppendCommand(nil, args...))
	return true
}

// reviewReplication runs each second.
func (s *Server) reviewReplication() {
	r, now := &s.replication, s.clock.elapsed
	const tolerance = reviewInterval / 2
	if now-r.pingedAt+tolerance >= time.Duration(s.settings.Replication.PingSeconds)*time.Second {
		r.pingedAt = now
		s.tellReplicas("PING")
	}
	for _, replica := range r.replicas {
		replica.review()
	}
	if r.upstream != nil {
		r.upstream.review()
	}
}

func (s *Server) replicationTimeout() time.Duration {
	return time.Duration(s.settings.Replication.TimeoutSeconds) * time.Second
}

// dropReplicas makes them ask again, and so learn of another history or ID.
func (s *Server) dropReplicas() {
	for _, replica := range s.replication.replicas {
		replica.client.conn.Close()
	}
}
