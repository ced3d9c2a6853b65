package proxy

import (
	"net"
	"net/netip"
	"sync"
	"time"

	"keyway/internal/eventloop"
)

// maxIdleCheckInterval bounds how late an idle client is noticed.
const maxIdleCheckInterval = time.Second

// The refusals of a connection begin with Redis's text, which clients match.
const (
	errorMaxClients           = "ERR max number of clients reached"
	errorMaxClientsPerAddress = errorMaxClients + " for this address"
)

// countIn reports whether the pool has room for a new connection, and refuses it if not.
// One that is established, by a former process, is only counted.
func (p *pool) countIn(socket eventloop.Socket, established bool) bool {
	if count := p.clientCount.Add(1); p.config.MaxClients > 0 && count > int64(p.config.MaxClients) && !established {
		p.turnDown(socket, errorMaxClients)
		return false
	}
	return true
}

// countAddressIn follows countIn, and does the same for the client's address.
func (c *client) countAddressIn(socket eventloop.Socket, established bool) bool {
	if peer, isTCP := socket.RemoteAddr().(*net.TCPAddr); isTCP {
		c.peer = peer.AddrPort().Addr().Unmap()
	}
	p := c.pool
	if count, most := p.addresses.add(c.peer, 1), p.config.Traffic.MaxClientsPerAddress; most > 0 && count > most && c.peer.IsValid() && !established {
		p.addresses.add(c.peer, -1)
		p.turnDown(socket, errorMaxClientsPerAddress)
		return false
	}
	return true
}

func (p *pool) turnDown(socket eventloop.Socket, text string) {
	p.clientCount.Add(-1)
	p.stats.Rejected++
	socket.Refuse(string(errorReply(text)))
}

// countOut undoes countIn and countAddressIn.
func (c *client) countOut() {
	c.pool.addresses.add(c.peer, -1)
	c.pool.clientCount.Add(-1)
}

// addressCounts counts connections even without a limit, since a reload may set one.
type addressCounts struct {
	mutex  sync.Mutex
	counts map[netip.Addr]int
}

func (a *addressCounts) add(address netip.Addr, change int) (count int) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.counts == nil {
		a.counts = map[netip.Addr]int{}
	}
	count = a.counts[address] + change
	if a.counts[address] = count; count == 0 {
		delete(a.counts, address)
	}
	return count
}

// idleState is what the last check for idle clients saw of one, which spares the
// request path any bookkeeping.
type idleState struct {
	passedBytes int64
	busyAt      time.Duration
}

func (p *pool) scheduleIdleCheck() {
	if timeout := p.config.Traffic.IdleTimeout; timeout == 0 || p.removed.Load() {
		p.idleTimer.Stop()
	} else {
		p.idleTimer.Reset(min(timeout/4, maxIdleCheckInterval))
	}
}

func (p *pool) closeIdleClients() {
	now := p.worker.loop.Elapsed()
	for _, c := range p.clients {
		passed := c.conn.Sent() + int64(c.conn.Unconsumed())
		if passed != c.idle.passedBytes || c.waitsForOthers() {
			c.idle = idleState{passed, now}
		} else if min(c.quietFor(), now-c.idle.busyAt) >= p.config.Traffic.IdleTimeout && !c.conn.Closed() {
			p.stats.IdleTimeouts++
			c.quit()
			c.conn.Close()
		}
	}
	p.scheduleIdleCheck()
}

// waitsForOthers reports whether the client's silence is not its own doing.
func (c *client) waitsForOthers() bool {
	return c.head != nil || c.waiting != notWaiting && c.waiting != waitOutput || c.modes&modeSubscribed != 0 || c.monitoring
}
