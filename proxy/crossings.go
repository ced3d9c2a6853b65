package proxy

import "keyway/proxy/internal/crossing"

// Crossing is one kind of transaction, command or script whose keys are on several shards.
type Crossing = crossing.Crossing

// Crossings lists those that a pool has run in the last minute, the most frequent first. Like [Server.Stats], it waits for the loops.
func (s *Server) Crossings(pool string) ([]Crossing, error) {
	shared, err := s.frontend(pool)
	if err != nil {
		return nil, err
	}
	var all []Crossing
	shared.onEveryLoop(func(f *frontend) { all = append(all, f.coordinator.Crossings.List(f.worker.loop.Elapsed())...) })
	return crossing.Merge(all), nil
}

// MergeCrossings adds up the lists of several proxies.
func MergeCrossings(all []Crossing) []Crossing { return crossing.Merge(all) }
