package backend

import (
	"context"
	"math"
	"time"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/history"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/settings"
	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

const (
	reconnectDelay = 500 * time.Millisecond
	// refusalDelay spares a primary the snapshots that would be refused again.
	refusalDelay = 10 * time.Second
)

// upstream is a replica's standing with its primary. Each attempt goes through
//
//	connecting    off the loop: the handshake, and PSYNC
//	syncing       off the loop: a snapshot is spooled and checked; on it: loaded
//	linkUp        on the loop: a primaryLink applies the stream
type upstream struct {
	server  *Server
	address settings.Address
	state   linkState
	// isOrdered holds from REPLICAOF until the link is first up: the operator has
	// asked for this primary's data, whatever that is.
	isOrdered bool
	// refusedID names the history of a primary that has restarted empty.
	refusedID string
	// needsSnapshot is set when the stream has held something that could not be applied.
	needsSnapshot bool
	lastErr       error

	retry  *eventloop.Timer
	cancel context.CancelFunc // ends the attempt
	link   *primaryLink       // while up
	// downAt is when the store last lost a primary, this one or a former, or 0 if it
	// has had no link since it became a replica.
	downAt time.Duration
}

type linkState uint8

const (
	linkDown linkState = iota
	connecting
	syncing
	linkUp
)

// String is the state as ROLE spells it.
func (l linkState) String() string {
	return [...]string{"connect", "connecting", "sync", "connected"}[l]
}

func replicaOf(c *client, args [][]byte) error {
	s := c.server
	if command.Is(args[1], "no") && command.Is(args[2], "one") {
		s.promote()
		c.Reply.OK()
		return nil
	}
	if c.isAttachedReplica() {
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
	if u := s.replication.upstream; u != nil && u.address == address && u.refusedID == "" {
		u.isOrdered = u.state != linkUp
		c.Reply.Status("OK Already connected to specified master")
		return nil
	}
	s.follow(address)
	s.replication.upstream.isOrdered = true
	c.Reply.OK()
	return nil
}

func (s *Server) follow(address settings.Address) {
	s.effects.Flush() // Those of a transaction so far are still this primary's.
	u := &upstream{server: s, address: address, cancel: func() {}}
	switch former := s.replication.upstream; {
	case former == nil:
		s.releaseBlockedClients()
	case former.state == linkUp:
		u.downAt = s.clock.elapsed
	default:
		u.downAt = former.downAt
	}
	s.unfollow()
	u.retry = s.newTimer(u.connect)
	u.retry.Reset(0)
	s.replication.upstream, s.replication.startedEmpty, s.settings.Replication.Primary = u, false, address
	s.chooseTargets()
	s.logger.Info("following a primary", "primary", address.HostPort())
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

func (s *Server) unfollow() {
	if u := s.replication.upstream; u != nil {
		s.replication.upstream = nil
		u.retry.Stop()
		u.cancel()
		if u.link != nil {
			u.link.conn.Close()
		}
	}
}

func (s *Server) promote() {
	if !s.isReplica() {
		return
	}
	r := &s.replication
	s.unfollow()
	s.dropReplicas()
	s.isDataVoid = false
	r.history.Branch(history.NewID())
	r.selection, r.streamDB, s.settings.Replication.Primary = effects.Selection{}, 0, settings.Address{}
	s.chooseTargets()
	s.logger.Info("now a primary")
}

// fail ends an attempt or a link, and plans the next.
func (u *upstream) fail(err error) {
	s := u.server
	u.cancel()
	if s.replication.upstream != u || s.isStopping {
		return
	}
	if u.state == linkUp {
		u.downAt = s.clock.elapsed
	}
	if u.lastErr == nil || u.lastErr.Error() != err.Error() {
		s.logger.Warn("the link to the primary is down", "primary", u.address.HostPort(), "error", err)
	}
	delay := reconnectDelay
	switch {
	case isRefusal(err):
		delay = refusalDelay
	case u.state == linkUp && !u.needsSnapshot && u.link.heardAt > u.link.connectedAt:
		delay = 0
	}
	u.state, u.link, u.lastErr = linkDown, nil, err
	u.retry.Reset(delay)
}

func (u *upstream) review() {
	if u.link != nil {
		u.link.review()
	}
}
