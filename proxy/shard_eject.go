package proxy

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

func (p *pool) countFailure(s *shard) {
	e := p.ejector
	e.mutex.Lock()
	defer e.mutex.Unlock()
	if e.ejected[s.index] {
		return
	}
	if e.failures[s.index]++; e.failures[s.index] < e.FailureLimit {
		return
	}
	p.stats.Ejections++
	s.stats.EjectedAt = p.worker.loop.Now()
	p.logger.Warn("ejected a shard: its keys go to others, which may hold older values", "shard", s.name, "for", e.RetryAfter)
	p.setEjected(s.index, true)
	p.worker.loop.NewTimer(func() {
		e.mutex.Lock()
		defer e.mutex.Unlock()
		p.setEjected(s.index, false)
	}).Reset(e.RetryAfter)
}

// setEjected needs the ejector's mutex.
func (p *pool) setEjected(shard int, ejected bool) {
	e := p.ejector
	e.failures[shard], e.ejected[shard] = 0, ejected
	p.topology.Store(&topology{placement: e.whole.Without(slices.Clone(e.ejected)), shards: p.topology.Load().shards})
	p.placement = p.topology.Load().placement
	for _, side := range p.sides {
		side.worker.loop.Post(func() { side.placement = side.topology.Load().placement })
	}
}
