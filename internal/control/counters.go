package control

import (
	"maps"
	"time"

	"keyway/internal/control/state"
)

// Counters are about this proxy's part in a pool's jobs, since it started.
type Counters struct {
	// Holds counts the times that it has kept commands back, and Held their length.
	Holds             uint64
	Held, LongestHold time.Duration

	// The rest are counted by the proxy that owns the job.

	JobsSucceeded, JobsFailed uint64
	CopiesRestarted           uint64
	CutoversAbandoned         uint64
	// LinksCutOff were those of proxies that had not confirmed a hold.
	LinksCutOff uint64
	// NewPrimaries counts those that this proxy has stored.
	NewPrimaries map[state.EventKind]uint64
}

// Counters returns the present counts.
func (p *Pool) Counters() Counters {
	p.counting.Lock()
	defer p.counting.Unlock()
	counters := p.counters
	counters.NewPrimaries = maps.Clone(counters.NewPrimaries)
	return counters
}

func (p *Pool) count(change func(*Counters)) {
	p.counting.Lock()
	defer p.counting.Unlock()
	change(&p.counters)
}
