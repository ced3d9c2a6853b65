package proxy

import (
	"cmp"
	"slices"
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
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
			if spec := command.ByID(command.ID(id)); spec.Flags.Has(command.Blocking) || spec.Name == "wait" || spec.Name == "waitaof" {
				traffic.Latency, traffic.LatencySum = [LatencyBuckets]uint64{}, 0
			}
			total.add(&traffic)
		}
	})
	return total, ok
}

// SlowCommand is an entry of SLOWLOG.
type SlowCommand struct {
	ID       int64
	Time     time.Time
	Duration time.Duration
	// Words are the start of the command, without any password. They may be any bytes.
	Words                     []string
	ClientAddress, ClientName string
}

// SlowLog returns up to limit of a pool's slow commands, the latest first.
func (s *Server) SlowLog(poolName string, limit int) (commands []SlowCommand) {
	shared, err := s.pool(poolName)
	if err != nil {
		return nil
	}
	log := &shared.slowLog
	log.mutex.Lock()
	entries := slices.Clone(log.entries[max(0, len(log.entries)-limit):])
	log.mutex.Unlock()
	for _, encoded := range slices.Backward(entries) {
		entry, _ := resp.Decode(encoded) // The log has encoded it.
		fields := entry.Elements
		slow := SlowCommand{
			ID: fields[0].Int, Time: time.Unix(fields[1].Int, 0), Duration: time.Duration(fields[2].Int) * time.Microsecond,
			ClientAddress: fields[4].String(), ClientName: fields[5].String(),
		}
		for _, word := range fields[3].Elements {
			slow.Words = append(slow.Words, word.String())
		}
		commands = append(commands, slow)
	}
	return commands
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
	info.Age, info.Idle = c.now()-c.connectedAt, c.now()-max(c.lastActive, c.connectedAt)
	info.Blocked, info.Subscribed = c.isBlocked(), c.subscriber != nil
	if c.lastCommand != nil {
		info.LastCommand = c.lastCommand.Name
	}
}
