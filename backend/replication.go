package backend

import (
	"crypto/tls"
	"math"
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/replicate"
	"keyway/backend/internal/settings"
	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

func replicationCommands() handlers {
	return handlers{
		"replicaof": replicaOf,
		"slaveof":   replicaOf,
		"replconf":  func(c *client, args [][]byte) error { return c.asReplica().Configure(&c.Reply, args) },
		"psync":     func(c *client, args [][]byte) error { return c.afterSync(c.asReplica().PartialSync(args)) },
		"sync":      func(c *client, _ [][]byte) error { return c.afterSync(c.asReplica().LegacySync()) },
		"role":      role,
		"wait":      waitForReplicas,
		"waitaof":   waitForFiles,
	}
}

// replicationHost implements [replicate.Host].
type replicationHost struct{ server *Server }

func (h replicationHost) RoleChanged()            { h.server.chooseTargets() }
func (h replicationHost) Acknowledged()           { h.server.acknowledgements.noteProgress() }
func (h replicationHost) PrimaryTLS() *tls.Config { return h.server.tls.primary }

func (h replicationHost) Activity() replicate.Activity {
	s := h.server
	return replicate.Activity{IsPaused: s.pause.scope != pauseNothing, IsInScript: s.scripts.isRunning(), IsStopping: s.isStopping}
}

func (h replicationHost) NewSession(conn *eventloop.Conn, db int) replicate.Session {
	r := h.server.newReplayer(db)
	r.conn = conn
	h.server.register(r.client)
	return r
}

func (c *client) asReplica() *replicate.Replica {
	if c.replica == nil {
		c.replica = c.server.replication.NewReplica(c.conn, func() time.Duration { return c.activeAt })
		c.exemptIfDue()
	}
	return c.replica
}

// afterSync keeps replies out of an attached replica's stream.
func (c *client) afterSync(err error) error {
	if err == nil {
		c.replyMode = replyOff
	}
	return err
}

func role(c *client, _ [][]byte) error {
	c.server.replication.WriteRole(&c.Reply)
	return nil
}

func replicaOf(c *client, args [][]byte) error {
	s := c.server
	if command.Is(args[1], "no") && command.Is(args[2], "one") {
		s.replication.Promote()
		c.Reply.OK()
		return nil
	}
	if c.replica.IsAttached() {
		return resp.ServerError("ERR Command is not valid when client is a replica.")
	}
	port, err := parse.Between(args[2], 0, math.MaxUint16)
	if err != nil {
		return resp.ServerError("ERR Invalid master port")
	}
	address := settings.Address{Host: string(args[1]), Port: port}
	if address.Host == "" || !command.IsPlainWord([]byte(address.Host)) {
		return resp.ServerError("ERR Invalid master host")
	}
	if s.replication.Confirm(address) {
		c.Reply.Status("OK Already connected to specified master")
		return nil
	}
	s.effects.Flush() // Those of a transaction so far are still this primary's.
	if !s.replication.IsReplica() {
		s.releaseBlockedClients()
	}
	s.replication.Follow(address)
	c.Reply.OK()
	return nil
}

// releaseBlockedClients keeps them from popping what only the primary may.
func (s *Server) releaseBlockedClients() {
	for _, c := range s.clients {
		if c.wait != nil && !c.wait.IsUninterruptible {
			c.closing = true
			c.unblock(resp.ServerError("UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)"))
		}
	}
}

// acknowledgements is the clients in WAIT and WAITAOF.
type acknowledgements struct {
	// waiters says of each whether it has what it asked for.
	waiters map[*client]func() bool
	// hasProgressed is set by whatever may satisfy one, and needsOffsets by a new one.
	hasProgressed, needsOffsets bool
}

func (a *acknowledgements) noteProgress() { a.hasProgressed = true }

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
		a.waiters[c], a.needsOffsets = isSatisfied, true
	}
	return nil
}

// serveAcknowledgements asks the replicas once for all the waiters of a round.
func (s *Server) serveAcknowledgements() {
	a := &s.acknowledgements
	if a.needsOffsets && s.replication.AskForOffsets() {
		a.needsOffsets = false
	}
	if !a.hasProgressed {
		return
	}
	a.hasProgressed = false
	for c, isSatisfied := range a.waiters {
		if isSatisfied() {
			c.unblock(nil)
		}
	}
}
