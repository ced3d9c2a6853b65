package proxy

// IgnoreWrites breaks the invalidation of hot keys, for a test to show that its
// checker notices. Call it before Serve.
func (s *Server) IgnoreWrites() {
	for id := range s.handlers {
		if h := &s.handlers[id]; h.access != accessSpread && h.access != accessCached {
			h.access = accessNone
		}
	}
	s.keeper.tracking = []string{"CLIENT", "TRACKING", "OFF"}
}

// HeldClients counts the clients that wait for a pool's hold, a mirror's feed among them.
func (s *Server) HeldClients(name string) (count int) {
	shared, _ := s.pool(name)
	s.onEveryLoop(shared.index, func(p *pool) { count += len(p.hold.waiting) })
	return count
}
