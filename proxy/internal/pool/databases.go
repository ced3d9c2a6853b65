package pool

import (
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/shard/fence"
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

// HoldsCopies reports whether copies of hot keys may be among the keys of a database that clients can select.
func (p *Shared) HoldsCopies(database int) bool {
	copies := p.CopyDatabase.Load()
	return copies != 0 && !p.HasOneDatabase() && (int64(database) == copies || p.Process.Clock() < time.Duration(p.CopiesStrayUntil.Load()))
}

// CountKeys returns the command that is DBSIZE for one shard.
func (p *Shared) CountKeys(database int) []string {
	if p.HoldsCopies(database) {
		return fence.CountKeys(database)
	}
	return []string{"DBSIZE"}
}

// DrawKey returns the command that is RANDOMKEY for one shard.
func (p *Shared) DrawKey(database int) []string {
	if p.HoldsCopies(database) {
		return fence.DrawKey(database)
	}
	return []string{"RANDOMKEY"}
}

// HasOneDatabase is [conf.Pool.HasOneDatabase] with all that has been learned since.
func (p *Shared) HasOneDatabase() bool {
	return p.neighbours.Load() != nil || p.Settings().HasOneDatabase()
}
