package proxy

import (
	"time"

	"keyway/internal/command"
	"keyway/proxy/internal/slowlog"
)

// excerptBytes is how much of every request is kept in case it turns out slow.
const excerptBytes = 96

// slowLog is a pool's log as requests see it.
type slowLog struct{ slowlog.Log }

func (s *slowLog) wants(latency time.Duration) bool {
	return uint64(latency/time.Microsecond) >= uint64(s.SlowerThanMicroseconds.Load())
}

func (s *slowLog) add(r *request, latency time.Duration) {
	if r.spec.Flags.Has(command.SkipSlowlog) || waitsByDesign(r.spec) {
		return
	}
	c := r.client
	s.Add(slowlog.Entry{
		Time: c.pool.worker.loop.Now(), Duration: latency, Words: slowlog.Words(r.spec, r.excerpt[:r.excerptSize]),
		ClientAddress: c.address(), ClientName: c.name,
	})
}

func waitsByDesign(spec *command.Spec) bool {
	return spec.Flags.Has(command.Blocking) || spec.Name == "wait" || spec.Name == "waitaof"
}

// SlowCommand is an entry of SLOWLOG.
type SlowCommand = slowlog.Entry

// SlowLog returns up to limit of a pool's slow commands, the latest first.
func (s *Server) SlowLog(poolName string, limit int) []SlowCommand {
	shared, err := s.pool(poolName)
	if err != nil {
		return nil
	}
	return shared.slowLog.Latest(max(limit, 0))
}
