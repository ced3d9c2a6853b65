package backend

import (
	"time"

	"keyway/internal/eventloop"
)

const (
	// reclaimInterval is how long an expired key may lie unnoticed.
	reclaimInterval = 100 * time.Millisecond
	// reviewInterval is how often clients are held against time limits.
	reviewInterval = time.Second
	// sliceBudget is how long background work may keep clients waiting. Work that
	// is left continues as soon as they have had a turn.
	sliceBudget = 500 * time.Microsecond
	// keysPerClockRead is the number of deletions between looks at the budget.
	keysPerClockRead = 32
)

// upkeep is the work that no request asks for.
type upkeep struct {
	reclaim, review *eventloop.Timer
	// toleratedBytes is the memory in use when eviction last stopped.
	toleratedBytes int64
}

func (s *Server) startUpkeep() {
	s.upkeep = upkeep{reclaim: s.newTimer(s.reclaim), review: s.newTimer(s.review)}
	s.upkeep.reclaim.Reset(reclaimInterval)
	s.upkeep.review.Reset(reviewInterval)
}

// reclaim deletes expired keys, and evicts if memory is still over the limit.
func (s *Server) reclaim() {
	s.upkeep.reclaim.Reset(reclaimInterval)
	s.limitTracking(keysPerClockRead * keysPerClockRead)
	if !s.mayDropKeys() {
		return
	}
	for end := s.clock.elapsed + sliceBudget; s.keyspace.ExpireDue(keysPerClockRead) || s.expireDueFields(); {
		if s.clock.read() > end {
			s.upkeep.reclaim.Reset(0)
			return
		}
	}
	s.makeRoom()
}

// usedMemoryBytes is what maxmemory limits.
func (s *Server) usedMemoryBytes() int64 { return int64(s.keyspace.MemoryBytes()) }

func (s *Server) isOverMemory() bool {
	return s.settings.MaxMemoryBytes > 0 && s.usedMemoryBytes() > s.settings.MaxMemoryBytes
}

// makeRoom evicts keys until memory is within maxmemory. It reports false if that
// cannot be done. A backlog, as after maxmemory was lowered, is worked off in slices;
// but growth since the last call is always paid for, so the backlog never grows.
func (s *Server) makeRoom() bool {
	defer s.tolerateMemory()
	end := s.clock.elapsed + sliceBudget
	for evicted := 1; s.isOverMemory(); evicted++ {
		if !s.mayDropKeys() {
			return true // Writes wait for a pause to end and are judged then; a replica's are its primary's.
		}
		if !s.keyspace.Evict() {
			return false
		}
		if evicted%keysPerClockRead == 0 && s.usedMemoryBytes() <= s.upkeep.toleratedBytes && s.clock.read() > end {
			s.upkeep.reclaim.Reset(0)
			break
		}
	}
	return true
}

func (s *Server) tolerateMemory() { s.upkeep.toleratedBytes = s.usedMemoryBytes() }

func (s *Server) review() {
	s.upkeep.review.Reset(reviewInterval)
	now := s.clock.elapsed
	s.stats.commandRate.sample(s.stats.processedCommands, now)
	s.stats.inputRate.sample(s.stats.inputBytes, now)
	s.stats.outputRate.sample(s.outputBytes(), now)
	s.stats.peakMemoryBytes = max(s.stats.peakMemoryBytes, s.usedMemoryBytes())

	if !s.isStopping && s.loading == nil {
		s.applySaveRules()
		s.reviewLog()
	}
	s.reviewReplication()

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
	return c.wait != nil || isPostponed || c.subscriptions.total > 0 || c.monitoring || c.isReplaying || c.isAttachedReplica()
}
