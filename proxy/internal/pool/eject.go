package pool

import (
	"slices"
	"sync"

	"keyway/conf"
	"keyway/router"
)

// ejector is twemproxy's auto_eject_hosts: the one way in which ill health
// remaps keys. All loops share it, so that they agree on the owners.
type ejector struct {
	conf.Eject
	whole *router.Placement

	mutex    sync.Mutex
	failures []int  // in a row, by shard
	ejected  []bool // by shard
}

func newEjector(settings conf.Eject, whole *router.Placement) *ejector {
	shards := len(whole.Shards())
	return &ejector{Eject: settings, whole: whole, failures: make([]int, shards), ejected: make([]bool, shards)}
}

func (e *ejector) countSuccess(shard int) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	e.failures[shard] = 0
}

func (p *Pool) countFailure(s *Shard) {
	e := p.ejector
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.ejected[s.Index] {
		return
	}
	if e.failures[s.Index]++; e.failures[s.Index] < e.FailureLimit {
		return
	}
	p.Stats.Ejections++
	s.Stats.EjectedAt = p.Loop.Now()
	p.Logger.Warn("ejected a shard: its keys go to others, which may hold older values", "shard", s.Name, "for", e.RetryAfter)
	p.setEjected(s.Index, true)
	p.Loop.NewTimer(func() {
		e.mutex.Lock()
		defer e.mutex.Unlock()
		p.setEjected(s.Index, false)
	}).Reset(e.RetryAfter)
}

// setEjected needs the ejector's mutex.
func (p *Pool) setEjected(shard int, ejected bool) {
	e := p.ejector
	e.failures[shard], e.ejected[shard] = 0, ejected
	p.topology.Store(&Topology{Placement: e.whole.Without(slices.Clone(e.ejected)), Shards: p.Latest().Shards})
	p.Placement = p.Latest().Placement
	for _, side := range p.Sides {
		side.Loop.Post(func() { side.Placement = side.Latest().Placement })
	}
}
