package conf

import "slices"

// HasOneDatabase reports whether the pool keeps to its own database, and leaves the servers' others alone.
func (p Pool) HasOneDatabase() bool { return p.Twemproxy || p.Database != 0 || len(p.Neighbours) > 0 }

// WithNeighbours returns a sorted list of databases with more in it. It does not change known.
func WithNeighbours(known []int, more ...int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(known, more))))
}

// findNeighbours compares addresses. Labels later show the servers that go by two names.
func findNeighbours(pools []placedPool) {
	for i := range pools {
		p := &pools[i]
		ours := p.listedServers()
		for _, other := range pools {
			if other.Database != p.Database && slices.ContainsFunc(other.listedServers(), func(server Address) bool { return slices.Contains(ours, server) }) {
				p.Neighbours = WithNeighbours(p.Neighbours, other.Database)
			}
		}
	}
}
