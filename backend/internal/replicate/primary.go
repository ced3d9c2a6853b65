package replicate

import (
	"context"
	"time"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/replicate/history"
	"keyway/backend/internal/settings"
	"keyway/internal/eventloop"
)

const (
	reconnectDelay = 500 * time.Millisecond
	// refusalDelay spares a primary the snapshots that would be refused again.
	refusalDelay = 10 * time.Second
)

// primary is the store that a replica follows. Each attempt at a link goes through
//
//	connecting    off the loop: the handshake, and PSYNC
//	syncing       off the loop: a snapshot is spooled and checked; on it: loaded
//	linkUp        on the loop: a primaryLink applies the stream
type primary struct {
	node    *Node
	address settings.Address
	state   linkState
	// isRequested holds from REPLICAOF until the link is first up: the operator has
	// asked for this primary's data, whatever that is.
	isRequested bool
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

func (n *Node) newPrimary(address settings.Address) *primary {
	p := &primary{node: n, address: address, cancel: func() {}}
	p.retry = n.Clock.NewTimer(p.connect)
	n.Logger.Info("following a primary", "primary", address.HostPort())
	return p
}

// Confirm is REPLICAOF for the primary that the store follows already. It reports false
// if the link must begin anew, by [Node.Follow].
func (n *Node) Confirm(address settings.Address) bool {
	p := n.primary
	if p == nil || p.address != address || p.refusedID != "" {
		return false
	}
	p.isRequested = p.state != linkUp
	return true
}

// Follow makes the store a replica of the primary at an address.
func (n *Node) Follow(address settings.Address) {
	p := n.newPrimary(address)
	if n.IsStale() {
		p.downAt = n.primary.downAt
	} else if n.IsReplica() {
		p.downAt = n.Clock.Elapsed
	}
	n.unfollow()
	p.isRequested = true
	p.retry.Reset(0)
	n.primary, n.startedEmpty, n.restarted, n.Settings.Replication.Primary = p, false, false, address
	n.Host.RoleChanged()
}

func (n *Node) unfollow() {
	if p := n.primary; p != nil {
		n.primary = nil
		p.retry.Stop()
		p.cancel()
		if p.link != nil {
			p.link.conn.Close()
		}
	}
}

// Promote makes the store a primary.
func (n *Node) Promote() {
	if n.restarted = false; !n.IsReplica() {
		return
	}
	n.unfollow()
	n.dropReplicas()
	n.Storage.IsDataPartial = false
	n.history.Branch(history.NewID())
	n.selection, n.streamDB, n.Settings.Replication.Primary = effects.Selection{}, 0, settings.Address{}
	n.Host.RoleChanged()
	n.Logger.Info("now a primary")
}

// fail ends an attempt or a link, and plans the next.
func (p *primary) fail(err error) {
	n := p.node
	p.cancel()
	if n.primary != p || n.Host.Activity().IsStopping {
		return
	}
	if p.state == linkUp {
		p.downAt = n.Clock.Elapsed
	}
	if p.lastErr == nil || p.lastErr.Error() != err.Error() {
		n.Logger.Warn("the link to the primary is down", "primary", p.address.HostPort(), "error", err)
	}
	delay := reconnectDelay
	switch {
	case isRefusal(err):
		delay = refusalDelay
	case p.state == linkUp && !p.needsSnapshot && p.link.heardAt > p.link.connectedAt:
		delay = 0
	}
	p.state, p.link, p.lastErr = linkDown, nil, err
	p.retry.Reset(delay)
}
