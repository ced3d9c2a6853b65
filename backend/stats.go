package backend

import (
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
)

// stats is what CONFIG RESETSTAT zeroes, besides the counts that other packages keep.
type stats struct {
	commands          []commandStats // by command.ID
	processedCommands int64
	replayFailures    int64
	errors            info.Errors
	wrongPasswords    int64

	connections, rejectedConnections    int64
	queryLimitCloses, outputLimitCloses int64
	evictedClients                      int64
	inputBytes                          int64
	// closedOutputBytes and what open connections have sent add up to all output.
	closedOutputBytes int64
	peakMemoryBytes   int64

	// expiryTime is spent on deleting expired keys, and expiryOverruns counts the times that one slice did not do.
	expiryTime     time.Duration
	expiryOverruns int64
	// Memory has been over maxmemory for overMemoryBefore, and now since overMemorySince unless that is 0.
	overMemoryBefore, overMemorySince time.Duration

	commandRate, inputRate, outputRate, roundRate info.Rate
	replicationInputRate, replicationOutputRate   info.Rate
}

type commandStats struct {
	calls, rejected, failed int64
	time                    time.Duration
	durations               histogram
}

func newStats() stats {
	return stats{commands: make([]commandStats, command.Count())}
}

func (s *Server) outputBytes() int64 {
	total := s.stats.closedOutputBytes
	for _, c := range s.clients {
		total += c.conn.Sent()
	}
	return total
}

func (s *Server) sampleStats() {
	stats, now := &s.stats, s.clock.Elapsed
	stats.commandRate.Sample(stats.processedCommands, now)
	stats.inputRate.Sample(stats.inputBytes, now)
	stats.outputRate.Sample(s.outputBytes(), now)
	stats.roundRate.Sample(s.loop.Work().Rounds, now)
	stats.replicationInputRate.Sample(s.replication.Stats.InputBytes, now)
	stats.replicationOutputRate.Sample(s.replication.Stats.OutputBytes, now)
	stats.peakMemoryBytes = max(stats.peakMemoryBytes, s.usedMemoryBytes())
}

// timeOverMemory returns how long memory has now been over maxmemory without a break.
func (s *Server) timeOverMemory() time.Duration {
	if s.stats.overMemorySince == 0 {
		return 0
	}
	return s.clock.Elapsed - s.stats.overMemorySince
}

// sampleMemory follows the store's own attempts to make room.
func (s *Server) sampleMemory() {
	if !s.isOverMemory() {
		s.stats.overMemoryBefore, s.stats.overMemorySince = s.stats.overMemoryBefore+s.timeOverMemory(), 0
	} else if s.stats.overMemorySince == 0 {
		s.stats.overMemorySince = s.clock.Elapsed
	}
}
