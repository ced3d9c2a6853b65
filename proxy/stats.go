package proxy

import (
	"cmp"
	"slices"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/shape"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/introspect"
	"keyway/proxy/internal/slowlog"
	"keyway/proxy/internal/stats"
)

// The counters.
type (
	// PoolStats describes one pool.
	PoolStats = stats.Pool
	// ShardStats describes the links to one shard.
	ShardStats = stats.Shard
	// HotKeyStats counts what has been done about hot keys.
	HotKeyStats = stats.HotKeys
	// Traffic counts requests and their replies.
	Traffic = stats.Traffic
	// LimitUsage is a rate limit in force, with the requests that it has held back.
	LimitUsage = shape.Usage
)

// LatencyBuckets is the number of buckets in a [Traffic] histogram.
const LatencyBuckets = stats.LatencyBuckets

// LatencyBound returns the upper bound of a histogram bucket. The last also counts everything slower.
func LatencyBound(bucket int) time.Duration { return stats.LatencyBound(bucket) }

// Stats is a snapshot of a server's counters.
type Stats struct {
	Started time.Time
	// ClientBytes is the memory that all clients hold, of MaxClientBytes.
	ClientBytes, MaxClientBytes int64
	Pools                       []PoolStats
}

// Stats sums the loops' counters. It waits for each loop in turn, so it blocks
// until [Server.Serve] has been called. Loops that have stopped count nothing.
func (s *Server) Stats() Stats {
	served := s.served()
	all := Stats{Started: s.process.Started, ClientBytes: s.memory.Used(), MaxClientBytes: s.memory.Limit(), Pools: make([]PoolStats, len(served))}
	for index, shared := range served {
		total, places := &all.Pools[index], map[string]int{}
		total.Name, total.Commands = shared.Name, map[string]Traffic{}
		shared.onEveryLoop(func(f *frontend) { f.addStats(total, places) })
	}
	return all
}

// addStats finds shards by name, in places, because a switch of placement reaches the loops one by one.
func (f *frontend) addStats(total *PoolStats, places map[string]int) {
	total.AddCounters(&f.pool.Stats)
	total.Epoch = f.pool.Placement.Epoch()
	total.Clients += int64(len(f.clients))
	total.Limits = f.limits.Usage() // The loops share the counts.
	for id := range f.commands {
		if traffic := &f.commands[id]; traffic.Requests > 0 {
			name := command.ByID(command.ID(id)).Name
			sum := total.Commands[name]
			sum.Add(traffic)
			total.Commands[name] = sum
		}
	}
	for _, s := range f.pool.Shards {
		index, seen := places[s.Name]
		if !seen {
			index, places[s.Name] = len(total.Shards), len(total.Shards)
			total.Shards = append(total.Shards, ShardStats{Name: s.Name, Address: s.Address.String()})
		}
		s.AddStats(&total.Shards[index])
	}
}

// serverOf is the client's pool as INFO and CONFIG show it.
func serverOf(c *client) introspect.Server {
	f := c.front
	return introspect.Server{
		RunID: f.runID, Address: f.listener.Load().Addr(), SlowLog: &f.slowLog, Audience: &f.audience,
		ReachedAt: c.conn.LocalAddr, Collect: f.collect, ForgetErrors: f.forgetErrors,
	}
}

// SlowCommand is an entry of SLOWLOG.
type SlowCommand = slowlog.Entry

// SlowLog returns up to limit of a pool's slow commands, the latest first.
func (s *Server) SlowLog(poolName string, limit int) []SlowCommand {
	shared, err := s.frontend(poolName)
	if err != nil {
		return nil
	}
	return shared.slowLog.Latest(max(limit, 0))
}

// Traffic sums a pool's commands. Unlike [Server.Stats] it looks at no shard, so its cost
// does not grow with the pool. The latencies leave out commands that wait by design.
// ok is false if there is no such pool, or the server has stopped.
func (s *Server) Traffic(poolName string) (total Traffic, ok bool) {
	shared, err := s.frontend(poolName)
	ok = err == nil && shared.onEveryLoop(func(f *frontend) {
		for id, traffic := range f.commands {
			if traffic.Requests == 0 {
				continue
			}
			if call.WaitsByDesign(command.ByID(command.ID(id))) {
				traffic.Latency, traffic.LatencySum = [LatencyBuckets]uint64{}, 0
			}
			total.Add(&traffic)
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
	shared, err := s.frontend(poolName)
	if err != nil {
		return nil, 0
	}
	shared.onEveryLoop(func(f *frontend) {
		total += len(f.clients)
		for id, c := range f.clients {
			info := ClientInfo{ID: id, BufferedBytes: c.conn.Unconsumed() + c.conn.Unsent() + c.parkedBytes}
			if len(clients) < limit || limit > 0 && mostBufferedFirst(info, clients[limit-1]) < 0 {
				rank, _ := slices.BinarySearchFunc(clients, info, mostBufferedFirst)
				clients = slices.Insert(clients[:min(len(clients), limit-1)], rank, info)
			}
		}
		// Only now, since an address costs a system call. Ids are unique across the loops.
		for i := range clients {
			if c := f.clients[clients[i].ID]; c != nil {
				fillIn(c, &clients[i])
			}
		}
	})
	return clients, total
}

func fillIn(c *client, info *ClientInfo) {
	info.Address, info.Name, info.Library = c.address(), c.name, c.libraryName
	info.Age, info.Idle = c.worker.loop.Elapsed()-c.connectedAt, c.quietFor()
	info.Blocked, info.Subscribed = c.showsBlocked(), c.Subscribed()
	if c.lastCommand != nil {
		info.LastCommand = c.lastCommand.Name
	}
}
