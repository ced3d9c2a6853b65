package backend

import (
	"crypto/tls"
	"math"
	"time"

	"keyway/backend/internal/parse"
	"keyway/backend/internal/replicate"
	"keyway/backend/internal/settings"
	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

// This file joins the server to package replicate.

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
