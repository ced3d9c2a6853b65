package backend

import (
	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

// This file holds what the state of the files and of replication forbids.

const (
	errOutOfMemory = resp.ServerError("OOM command not allowed when used memory > 'maxmemory'.")
	errLoading     = resp.ServerError("LOADING Redis is loading the dataset in memory")
	errStale       = resp.ServerError("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.")
	errReadOnly    = resp.ServerError("READONLY You can't write against a read only replica.")
	errFewReplicas = resp.ServerError("NOREPLICAS Not enough good replicas to write.")
)

// refusal returns why a command with these flags may not run now, or nil.
func (s *Server) refusal(flags command.Flags) error {
	switch {
	case s.loading != nil && !flags.Has(command.Loading):
		return errLoading
	case flags.Has(command.Write):
		if err := s.writeRefusal(); err != nil {
			return err
		}
	}
	if s.refusesStaleReads() && !flags.Has(command.Stale) {
		return errStale
	}
	return nil
}

func (s *Server) writeRefusal() error {
	replication := &s.settings.Replication
	switch log := s.appendOnly.log; {
	case s.isReplica() && replication.IsReadOnly:
		return errReadOnly
	case log != nil && log.Err() != nil:
		return reply.Errorf("MISCONF Errors writing to the AOF file: %v", log.Err())
	case s.isSaveFailing():
		return errSaveIsFailing
	case s.requiresReplicas() && int64(s.goodReplicas()) < replication.MinReplicas:
		return errFewReplicas
	}
	return nil
}

func (s *Server) refusesStaleReads() bool {
	return s.isReplica() && !s.settings.Replication.ServesStale && s.replication.upstream.state != linkUp
}

// chooseExpiryRule leaves expiry to the primary, and keeps the stream still during a pause.
func (s *Server) chooseExpiryRule() {
	s.keyspace.Expiry = keyspace.ExpiryDeletes
	if s.isReplica() || s.pause.scope != pauseNothing {
		s.keyspace.Expiry = keyspace.ExpiryHides
	}
}

// mayDropKeys reports whether the store may expire and evict of its own accord.
func (s *Server) mayDropKeys() bool {
	return s.keyspace.Expiry == keyspace.ExpiryDeletes && s.loading == nil && !s.isStopping
}
