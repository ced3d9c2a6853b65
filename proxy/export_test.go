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
