package proxy

import "keyway/internal/load"

// Load reports a pool's recent requests by shard, and if detailed by partition or key too.
func (s *Server) Load(pool string, detailed bool) (load.Report, error) {
	shared, err := s.frontend(pool)
	if err != nil {
		return load.Report{}, err
	}
	return shared.heat.Load(detailed), nil
}
