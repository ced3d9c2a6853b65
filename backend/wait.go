package backend

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

// acknowledgements is the clients in WAIT and WAITAOF.
type acknowledgements struct {
	// waiters says of each whether it has what it asked for.
	waiters map[*client]func() bool
	// haveMoved is set by whatever may satisfy one, and needAsking by a new one.
	haveMoved, needAsking bool
}

func (a *acknowledgements) noteProgress() { a.haveMoved = true }

func waitForReplicas(c *client, args [][]byte) error {
	if c.server.replication.IsReplica() {
		return resp.ServerError("ERR WAIT cannot be used with replica instances. Please also note that since Redis 4.0 if a replica is " +
			"configured to be writable (which is not the default) writes to replicas are just local and are not propagated.")
	}
	wanted, err := parse.Int(args[1])
	if err != nil {
		return err
	}
	offset := c.origin().replicatedUpTo
	count := func() int { return c.server.replication.CountAcknowledged(offset) }
	return c.awaitAcknowledgements(args[2], func() bool { return int64(count()) >= wanted }, func(w *reply.Writer) { w.Int(count()) })
}

func waitForFiles(c *client, args [][]byte) error {
	s := c.server
	local, err := parse.Between(args[1], 0, 1)
	if err != nil {
		return err
	}
	wanted, err := parse.AtLeast(args[2], 0, parse.ErrNotPositive)
	if err != nil {
		return err
	}
	switch _, err := c.ParseTimeoutMillis(args[3]); {
	case err != nil:
		return err
	case s.replication.IsReplica():
		return resp.ServerError("ERR WAITAOF cannot be used with replica instances. Please also note that writes to replicas are just local and are not propagated.")
	case local > 0 && !s.storage.HasLog():
		return resp.ServerError("ERR WAITAOF cannot be used when numlocal is set but appendonly is disabled.")
	}
	isDurable := func() bool { return s.storage.IsDurable(c.loggedUpTo) }
	count := func() int { return s.replication.CountSynced(c.replicatedUpTo) }
	return c.awaitAcknowledgements(args[3], func() bool { return (local == 0 || isDurable()) && count() >= wanted }, func(w *reply.Writer) {
		w.Array(2)
		w.Flag(isDurable())
		w.Int(count())
	})
}

func (c *client) awaitAcknowledgements(timeoutArg []byte, isSatisfied func() bool, answer func(*reply.Writer)) error {
	timeout, err := c.ParseTimeoutMillis(timeoutArg)
	switch a := &c.server.acknowledgements; {
	case err != nil:
		return err
	case isSatisfied() || !c.MayBlock():
		answer(&c.Reply)
	default:
		c.Block(commands.Wait{Timeout: timeout, TimedOut: answer})
		a.waiters[c], a.needAsking = isSatisfied, true
	}
	return nil
}

// serveAcknowledgements asks the replicas once for all the waiters of a round.
func (s *Server) serveAcknowledgements() {
	a := &s.acknowledgements
	if a.needAsking && s.replication.AskForOffsets() {
		a.needAsking = false
	}
	if !a.haveMoved {
		return
	}
	a.haveMoved = false
	for c, isSatisfied := range a.waiters {
		if isSatisfied() {
			c.unblock(nil)
		}
	}
}
