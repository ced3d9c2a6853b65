package backend

import (
	"time"

	"keyway/backend/internal/clock"
	"keyway/backend/internal/commands"
	"keyway/backend/internal/commands/hashcmd"
	"keyway/backend/internal/keyspace"
	"keyway/internal/eventloop"
)

const (
	// reclaimInterval is how long an expired key may lie unnoticed.
	reclaimInterval = 100 * time.Millisecond
	// tickInterval is how often time limits, save rules and the log are looked at.
	tickInterval = time.Second
	// keysPerClockRead is the number of deletions between looks at the budget.
	keysPerClockRead = 32
	// untrackedKeysPerReclaim bounds the keys that tracking forgets at a time, after
	// tracking-table-max-keys was lowered.
	untrackedKeysPerReclaim = 1024
)

// maintenance is the work that no request asks for.
type maintenance struct {
	reclaim, tick *eventloop.Timer
	context       commands.Context
	// toleratedBytes is the memory in use when eviction last stopped.
	toleratedBytes int64
}

func (s *Server) startMaintenance() {
	s.maintenance = maintenance{reclaim: s.clock.NewTimer(s.reclaim), tick: s.clock.NewTimer(s.tick), context: s.newClient().Context}
	s.maintenance.reclaim.Reset(reclaimInterval)
	s.maintenance.tick.Reset(tickInterval)
}

// reclaim trims the tracking table, deletes expired keys and fields, and evicts if
// memory is still over the limit.
func (s *Server) reclaim() {
	s.maintenance.reclaim.Reset(reclaimInterval)
	s.limitTracking(untrackedKeysPerReclaim)
	if s.mayDropKeys() && s.expireDue() {
		s.makeRoom()
	}
	s.sampleMemory()
}

// expireDue reports whether one slice was enough. If not, the next follows at once.
func (s *Server) expireDue() (isDone bool) {
	began := s.clock.Elapsed
	defer func() { s.stats.expiryTime += s.clock.Read() - began }()
	for s.keyspace.ExpireDue(keysPerClockRead) || hashcmd.ExpireDueFields(&s.maintenance.context) {
		if s.clock.Read() > began+clock.SliceBudget {
			s.stats.expiryOverruns++
			s.maintenance.reclaim.Reset(0)
			return false
		}
	}
	return true
}

func (s *Server) tick() {
	s.maintenance.tick.Reset(tickInterval)
	now := s.clock.Elapsed
	s.sampleStats()

	if !s.isStopping {
		s.storage.Tick(len(s.acknowledgements.waiters) > 0)
	}
	s.replication.Tick()

	maxIdle := time.Duration(s.settings.IdleSeconds) * time.Second
	for _, c := range s.clients {
		if c.overSoftLimitAt > 0 {
			c.flush()
		}
		if maxIdle > 0 && now-c.activeAt > maxIdle && !c.isListening() {
			c.conn.Close()
		}
	}
}

// isListening reports whether the client is silent because it waits for the store.
func (c *client) isListening() bool {
	_, isPostponed := c.server.pause.postponed[c]
	return c.wait != nil || isPostponed || c.subscriptions.total > 0 || c.monitoring || c.IsReplaying || c.replica.IsAttached()
}

// chooseExpiryRule leaves expiry to the primary, and keeps the stream still during a pause.
func (s *Server) chooseExpiryRule() {
	s.keyspace.Expiry = keyspace.ExpiryDeletes
	if s.replication.IsReplica() || s.pause.scope != pauseNothing {
		s.keyspace.Expiry = keyspace.ExpiryHides
	}
}

// mayDropKeys reports whether the store may expire and evict of its own accord.
func (s *Server) mayDropKeys() bool {
	return s.keyspace.Expiry == keyspace.ExpiryDeletes && !s.storage.IsLoading() && !s.isStopping
}
