package proxy

// HeldClients counts the clients that wait for a pool's hold, a mirror's feed among them.
func (s *Server) HeldClients(name string) (count int) {
	shared, _ := s.pool(name)
	s.onEveryLoop(shared.index, func(p *pool) { count += len(p.hold.waiting) })
	return count
}
