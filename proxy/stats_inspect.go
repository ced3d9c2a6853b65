package proxy

import (
	"cmp"
	"slices"
	"time"

	"keyway/internal/command"
)

// Traffic sums a pool's commands. Unlike [Server.Stats] it looks at no shard, so its cost
// does not grow with the pool. The latencies leave out commands that wait by design.
// ok is false if there is no such pool, or the server has stopped.
func (s *Server) Traffic(poolName string) (total Traffic, ok bool) {
	shared, err := s.pool(poolName)
	ok = err == nil && s.onEveryLoop(shared.index, func(p *pool) {
		for id, traffic := range p.commands {
			if traffic.Requests == 0 {
				continue
			}
			if waitsByDesign(command.ByID(command.ID(id))) {
				traffic.Latency, traffic.LatencySum = [LatencyBuckets]uint64{}, 0
			}
			total.add(&traffic)
		}
	})
	return total, ok
}

// ClientInfo describes a client's connection.
type ClientInfo struct {
	ID                                  int64
	Address, Name, Library, LastCommand string
	Age, Idle                           time.Duration
	Blocked, Subscribed                 bool
	// BufferedBytes are its requests that wait in the proxy, and the replies that it has not read.
	BufferedBytes int
}

func mostBufferedFirst(a, b ClientInfo) int {
	return cmp.Or(cmp.Compare(b.BufferedBytes, a.BufferedBytes), cmp.Compare(a.ID, b.ID))
}

// Clients counts a pool's clients, and describes up to limit of them: those with the most
// bytes buffered, and then the oldest.
func (s *Server) Clients(poolName string, limit int) (clients []ClientInfo, total int) {
	shared, err := s.pool(poolName)
	if err != nil {
		return nil, 0
	}
	s.onEveryLoop(shared.index, func(p *pool) {
		total += len(p.clients)
		for id, c := range p.clients {
			info := ClientInfo{ID: id, BufferedBytes: c.conn.Unconsumed() + c.conn.Unsent() + c.parkedBytes}
			if len(clients) < limit || limit > 0 && mostBufferedFirst(info, clients[limit-1]) < 0 {
				rank, _ := slices.BinarySearchFunc(clients, info, mostBufferedFirst)
				clients = slices.Insert(clients[:min(len(clients), limit-1)], rank, info)
			}
		}
		// Only now, since an address costs a system call. Ids are unique across the loops.
		for i := range clients {
			if c := p.clients[clients[i].ID]; c != nil {
				c.fillIn(&clients[i])
			}
		}
	})
	return clients, total
}

func (c *client) fillIn(info *ClientInfo) {
	info.Address, info.Name, info.Library = c.address(), c.name, c.libraryName
	info.Age, info.Idle = c.now()-c.connectedAt, c.quietFor()
	info.Blocked, info.Subscribed = c.isBlocked(), c.subscriber != nil
	if c.lastCommand != nil {
		info.LastCommand = c.lastCommand.Name
	}
}
