package pool

import (
	"slices"

	"keyway/conf"
)

// Neighbours are the databases that other pools are known to have on the pool's servers.
func (p *Shared) Neighbours() []int {
	if known := p.neighbours.Load(); known != nil {
		return *known
	}
	return nil
}

// AddNeighbours reports whether any is new. None is ever forgotten, since a pool's keys outlast it.
func (p *Shared) AddNeighbours(databases []int) (added bool) {
	for {
		var before []int
		known := p.neighbours.Load()
		if known != nil {
			before = *known
		}
		after := conf.WithNeighbours(before, databases...)
		if same := slices.Equal(before, after); same || p.neighbours.CompareAndSwap(known, &after) {
			return !same
		}
	}
}

// HasOneDatabase is [conf.Pool.HasOneDatabase] with all that has been learned since.
func (p *Shared) HasOneDatabase() bool {
	return p.neighbours.Load() != nil || p.Settings().HasOneDatabase()
}
