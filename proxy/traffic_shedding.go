package proxy

import (
	"slices"
	"time"

	"keyway/internal/command"
	"keyway/internal/shape"
)

// resetShedder forgets the shard's delay so far.
func (s *shard) resetShedder() {
	s.shedder = nil
	if target := s.pool.config.Traffic.Shedding.Target; target > 0 {
		s.shedder = shape.NewShedder(target)
	}
}

// shedBy returns a shard that the command needs and that must be spared it, or nil.
// The whole command is then refused, so that no write is applied in part.
func (c *client) shedBy(cmd call) *shard {
	switch spec := cmd.spec; {
	case spec.Name == "exec" && c.transaction != nil && c.transaction.firstKey != nil:
		if s := c.pool.owner(c.transaction.firstKey); s.sheds(c) {
			return s
		}
	case spec.Route == command.RouteEveryShard && (coversKeyspace(spec) || spec.Name == "scan"):
		if index := slices.IndexFunc(c.pool.shards, func(s *shard) bool { return s.sheds(c) }); index >= 0 {
			return c.pool.shards[index]
		}
	case spec.Route != command.RouteTransaction:
		for _, index := range c.keyIndexes(cmd) {
			if s := c.pool.owner(cmd.args[index]); s.sheds(c) && (c.path != toReplica || s.replicaFor(c) == nil) {
				return s
			}
		}
	}
	return nil
}

// sheds leaves a shard that is down to failover, the breaker and the cache prefixes.
func (s *shard) sheds(c *client) bool {
	if s.shedder == nil || s.down {
		return false
	}
	served := s.shedder.Served(max(s.shared.longestWait(), s.confirming.longestWait()), c.now())
	return served > shape.Low && c.pool.priorities[c.userName()] < served
}

// longestWait leaves out requests that wait for a connection, such as to a new primary.
func (links sharedLinks) longestWait() (longest time.Duration) {
	for _, l := range links {
		if l != nil && l.head != nil && l.conn != nil {
			longest = max(longest, l.loop.Elapsed()-l.head.started)
		}
	}
	return longest
}

func (c *client) shed(cmd call, spared *shard) verdict {
	spared.stats.Shed++
	return c.reject(cmd, "ERR request shed, because shard "+spared.name+" is overloaded"+outcomeNotApplied)
}
