package backend

import (
	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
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
	case s.storage.IsLoading() && !flags.Has(command.Loading):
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
	if s.replication.IsReplica() && s.settings.Replication.IsReadOnly {
		return errReadOnly
	}
	if err := s.storage.WriteRefusal(); err != nil || !s.replication.LacksReplicas() {
		return err
	}
	return errFewReplicas
}

func (s *Server) refusesStaleReads() bool {
	return s.replication.IsStale() && !s.settings.Replication.ServesStale
}

// chooseExpiryRule leaves expiry to the primary, and keeps the stream still during a pause.
func (s *Server) chooseExpiryRule() {
	s.keyspace.Expiry = keyspace.ExpiryDeletes
	if s.replication.IsReplica() || s.pause.scope != pauseNothing {
		s.keyspace.Expiry = keyspace.ExpiryHides
	}
}

// mayDropKeys reports whether the store may expire and evict of its own accord.
func (s *Server) mayDropKeys() bool {
	return s.keyspace.Expiry == keyspace.ExpiryDeletes && !s.storage.IsLoading() && !s.isStopping
}
