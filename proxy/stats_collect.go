package proxy

import (
	"keyway/internal/command"
)

// Stats sums the loops' counters. It waits for each loop in turn, so it blocks
// until [Server.Serve] has been called. Loops that have stopped count nothing.
func (s *Server) Stats() Stats {
	pools := s.servedPools()
	stats := Stats{Started: s.started, Pools: make([]PoolStats, len(pools))}
	for index, shared := range pools {
		total, places := &stats.Pools[index], map[string]int{}
		total.Name, total.Commands = shared.name, map[string]Traffic{}
		s.onEveryLoop(shared.index, func(p *pool) { p.addStats(total, places) })
	}
	return stats
}

func (p *pool) addStats(total *PoolStats, places map[string]int) {
	total.Epoch = p.placement.Epoch()
	total.Clients += int64(len(p.clients))
	total.Accepted += p.stats.Accepted
	total.Rejected += p.stats.Rejected
	total.IdleTimeouts += p.stats.IdleTimeouts
	total.Limits = p.limits.Usage() // The loops share the counts.
	total.Denied += p.stats.Denied
	total.AuthFailures += p.stats.AuthFailures
	total.ClientEOFs += p.stats.ClientEOFs
	total.ClientErrors += p.stats.ClientErrors
	total.ForwardErrors += p.stats.ForwardErrors
	total.Fragments += p.stats.Fragments
	total.Ejections += p.stats.Ejections
	total.HotKeys.add(p.stats.HotKeys)
	for id := range p.commands {
		if traffic := &p.commands[id]; traffic.Requests > 0 {
			name := command.ByID(command.ID(id)).Name
			sum := total.Commands[name]
			sum.add(traffic)
			total.Commands[name] = sum
		}
	}
	for _, s := range p.shards {
		// By name, because a switch of placement reaches the loops one by one.
		index, seen := places[s.name]
		if !seen {
			index, places[s.name] = len(total.Shards), len(total.Shards)
			total.Shards = append(total.Shards, ShardStats{Name: s.name, Address: s.address.String()})
		}
		s.addStats(&total.Shards[index])
	}
}

func (s *shard) addStats(total *ShardStats) {
	total.add(&s.stats.Traffic)
	total.LinkEOFs += s.stats.LinkEOFs
	total.LinkErrors += s.stats.LinkErrors
	total.Unanswered += s.stats.Unanswered
	total.Resumed += s.stats.Resumed
	total.Unconfirmed += s.stats.Unconfirmed
	total.Redirected += s.stats.Redirected
	total.ReplicaReads += s.stats.ReplicaReads
	total.Shed += s.stats.Shed
	total.BreakerOpen = total.BreakerOpen || s.breaker.open
	total.BreakerTrips += s.stats.BreakerTrips
	total.BreakerRefusals += s.stats.BreakerRefusals
	total.Degraded += s.stats.Degraded
	total.Timeouts += s.stats.Timeouts
	if s.stats.EjectedAt.After(total.EjectedAt) {
		total.EjectedAt = s.stats.EjectedAt
	}
	for l := range s.links {
		if l.conn != nil {
			total.Links++
		}
		if l.head == nil {
			continue
		}
		total.Waiting += int64(l.waiting)
		total.WaitingBytes += l.offset - l.head.offset
		total.UnsentBytes += int64(l.unsentBytes())
		for r := l.head; r != nil && l.unsentBytes() > 0; r = r.nextOnLink {
			if r.offset+int64(r.size) > l.offset-int64(l.unsentBytes()) {
				total.Unsent++
			}
		}
	}
}
