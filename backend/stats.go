package backend

import (
	"strings"
	"time"

	"keyway/internal/redis/command"
)

// maxErrorCodes bounds the codes that are counted apart: scripts can invent them.
const maxErrorCodes = 128

// stats is what CONFIG RESETSTAT zeroes, besides the counts that other packages keep.
type stats struct {
	commands          []commandStats // by command.ID
	processedCommands int64
	errorReplies      int64
	replayFailures    int64
	errorsByCode      map[string]int64

	connections, rejectedConnections    int64
	queryLimitCloses, outputLimitCloses int64
	evictedClients                      int64
	inputBytes                          int64
	// closedOutputBytes and what open connections have sent add up to all output.
	closedOutputBytes int64
	peakMemoryBytes   int64

	commandRate, inputRate, outputRate rate
}

type commandStats struct {
	calls, rejected, failed int64
	time                    time.Duration
	durations               histogram
}

func newStats() stats {
	return stats{commands: make([]commandStats, command.Count()), errorsByCode: map[string]int64{}}
}

func (s *stats) countError(text string) {
	s.errorReplies++
	code, _, _ := strings.Cut(text, " ")
	if _, known := s.errorsByCode[code]; known || len(s.errorsByCode) < maxErrorCodes {
		s.errorsByCode[strings.Clone(code)]++
	}
}

func (s *Server) outputBytes() int64 {
	total := s.stats.closedOutputBytes
	for _, c := range s.clients {
		total += c.conn.Sent()
	}
	return total
}

// rate is how fast a counter grew between its last two samples.
type rate struct {
	perSecond float64
	total     int64
	at        time.Duration
}

func (r *rate) sample(total int64, now time.Duration) {
	*r = rate{float64(total-r.total) / (now - r.at).Seconds(), total, now}
}
