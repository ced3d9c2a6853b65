package control

import (
	"maps"
	"sync"
	"time"
)

// maxProbeGap is the longest time between two probes that are taken to have met the same silence.
const maxProbeGap = time.Minute

// silences tells a frozen shard from a busy one, by how long probes have found it silent.
type silences struct {
	mutex   sync.Mutex
	byShard map[string]silence
}

type silence struct{ began, lastSeen time.Time }

// extend notes that a shard is silent, and returns for how long it has been.
func (s *silences) extend(shard string, now time.Time) time.Duration {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	maps.DeleteFunc(s.byShard, func(_ string, old silence) bool { return now.Sub(old.lastSeen) > maxProbeGap })
	if s.byShard == nil {
		s.byShard = map[string]silence{}
	}
	began := now
	if known, found := s.byShard[shard]; found {
		began = known.began
	}
	s.byShard[shard] = silence{began, now}
	return now.Sub(began)
}

func (s *silences) end(shard string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.byShard, shard)
}
