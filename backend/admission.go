package backend

import (
	"keyway/backend/internal/effects"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

const (
	errOutOfMemory = resp.ServerError("OOM command not allowed when used memory > 'maxmemory'.")
	errLoading     = resp.ServerError("LOADING Redis is loading the dataset in memory")
	errStale       = resp.ServerError("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.")
	errReadOnly    = resp.ServerError("READONLY You can't write against a read only replica.")
	errFewReplicas = resp.ServerError("NOREPLICAS Not enough good replicas to write.")
)

// admit returns the reason, if any, why a command may not run now.
func (c *client) admit(spec *command.Spec) error {
	s := c.server
	switch {
	case c.needsPassword() && !spec.Flags.Has(command.NoAuth):
		return command.ErrNoAuth
	case c.transaction.state != noTransaction && spec.Flags.Has(command.NoMulti):
		return command.ErrNotInTransaction
	case s.scripts.isRunning():
		return s.scripts.admitWhileBusy(spec)
	}
	s.isMemoryFull = s.settings.MaxMemoryBytes > 0 && !s.makeRoom()
	switch {
	case s.isMemoryFull && c.takesMemory(spec):
		return errOutOfMemory
	case c.subscriptions.total > 0 && c.Reply.Protocol == resp.RESP2 && !isAllowedWhileSubscribed(spec):
		return reply.Errorf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context", spec.Name)
	case (c.monitoring || c.replica.IsAttached()) && (spec.Flags.Has(command.ReadOnly) || effects.MayWrite(spec)):
		return errMonitorUsesKeys
	case c.transaction.state != noTransaction && spec.Name == "exec":
		return s.refusal(c.transaction.needs)
	}
	return s.refusal(spec.Flags)
}

func (c *client) takesMemory(spec *command.Spec) bool {
	return c.effectiveFlags(spec).Has(command.DenyOOM) || c.transaction.queues(spec)
}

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
