package hot

// IgnoreWrites breaks the invalidation of hot keys, for a test to show that its
// checker notices. Call it before the loops run.
func (m *Manager) IgnoreWrites() {
	for id, how := range m.access {
		if how != accessSpread && how != accessCached && how != accessListing {
			m.access[id] = accessNone
		}
	}
	m.tracking = []string{"CLIENT", "TRACKING", "OFF"}
}
