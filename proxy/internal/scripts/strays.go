package scripts

import (
	"slices"
	"sync"
)

// maxStrayGroups are remembered. Any further one takes the place of another.
const maxStrayGroups = 4096

// strays are the tags and routes whose scripts have come upon foreign keys. What one script has found there,
// such as a job's parent in another queue, the next may find only after its first write. So they all run in the proxy.
type strays struct {
	mutex  sync.RWMutex
	groups map[string]struct{}
}

func (s *strays) has(p *Plan) bool {
	if routes := p.code.strayedUnder.Load(); routes != nil && slices.Equal(*routes, p.pool.Placement.Spec().Routes) {
		return true
	}
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	_, found := s.groups[string(p.Owner.Pool.Placement.Affinity(p.home))]
	return found
}

// noteKey takes one that a script has used.
func (s *strays) noteKey(p *Plan, key []byte) {
	if p.pool.Together(p.home, key) {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.groups == nil {
		s.groups = map[string]struct{}{}
	}
	for _, each := range [][]byte{p.home, key} {
		if group := p.pool.Home(each).Placement.Affinity(each); len(group) < len(each) {
			s.groups[string(group)] = struct{}{}
		}
	}
	for group := range s.groups {
		if len(s.groups) <= maxStrayGroups {
			break
		}
		delete(s.groups, group)
	}
}

// noteLate takes a script that has been stopped after a write. Only a change of the routes lets it run on a shard again.
func (s *strays) noteLate(p *Plan) {
	routes := p.pool.Placement.Spec().Routes
	p.code.strayedUnder.Store(&routes)
}
