package backend

import (
	"keyway/internal/base/budget"
	"keyway/internal/redis/resp"
)

const (
	// throttleBytes of unread replies make a client's commands wait while clients' memory is tight.
	// A proxy's link carries many clients' commands, and must be slowed rather than evicted.
	throttleBytes = 1 << 20
	// subscriptionBytes and watchBytes are roughly what each costs to keep, beyond its name.
	subscriptionBytes = 384
	watchBytes        = 192

	errReplyTooLarge = resp.ServerError("ERR the command has run, but its reply does not fit in 'maxmemory-clients'")
)

// clientMemory is maxmemory-clients.
type clientMemory struct {
	*budget.Budget
	// messages pays for those that are stored once for several subscribers.
	messages *budget.Account
}

func newClientMemory() clientMemory {
	all := budget.New(0)
	return clientMemory{all, all.OpenCommon()}
}

// maxReplyBytes is what one reply may take, or 0 for any amount.
func (m clientMemory) maxReplyBytes() int64 {
	limit := m.Limit()
	return max(limit-m.Used(), limit/2)
}

// clientUsage is a client's account, and the parts of it that its connection does not count.
type clientUsage struct {
	account                 *budget.Account
	sessionBytes, waitBytes int
	throttled               bool
}

func (s *Server) openAccount(c *client) *budget.Account {
	return s.clientMemory.Open(func(evict func()) { evict() }, func(int) {
		s.stats.evictedClients++
		c.drop("maxmemory-clients")
	})
}

// countSession follows the commands that may have made the session larger or smaller.
func (c *client) countSession() {
	size := len(c.name) + len(c.libraryName) + len(c.libraryVersion) + c.usage.waitBytes +
		c.transaction.queuedBytes + c.transaction.watchedBytes + c.subscriptions.bytes
	c.usage.account.AddLater(size - c.usage.sessionBytes)
	c.usage.sessionBytes = size
}

// throttle reports whether the client's next command must wait until it has read its replies.
func (c *client) throttle() bool {
	if c.conn.Unsent() < throttleBytes || !c.server.clientMemory.Tight() || c.replica != nil {
		return false
	}
	c.usage.throttled = true
	c.conn.NotifyDrain()
	return true
}

// exemptIfDue leaves out replicas, which have a limit of their own, and CLIENT NO-EVICT.
func (c *client) exemptIfDue() { c.usage.account.SetExempt(c.noEvict || c.replica != nil) }
