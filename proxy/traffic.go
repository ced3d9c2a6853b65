package proxy

import (
	"keyway/conf"
	"keyway/internal/eventloop"
)

// trafficPolicy is a pool's limits.
type trafficPolicy struct{}

func newTrafficPolicy(conf.Pool, *policy) (trafficPolicy, error) { return trafficPolicy{}, nil }

// trafficShared is what all loops know of a pool's traffic, and trafficState one loop's own.
type (
	trafficShared struct{}
	trafficState  struct{}
)

// applyTraffic brings the loop under a new policy, or its first.
func (p *pool) applyTraffic() {}

// countIn reports whether there is room for a new connection, and refuses it if not.
func (p *pool) countIn(socket eventloop.Socket) bool {
	if count := p.clientCount.Add(1); p.config.MaxClients > 0 && count > int64(p.config.MaxClients) {
		p.clientCount.Add(-1)
		p.stats.Rejected++
		socket.Refuse("-ERR max number of clients reached\r\n")
		return false
	}
	return true
}
