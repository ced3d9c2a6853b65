package proxy

import (
	"cmp"

	"keyway/conf"
)

// policy is a pool's settings, and what has been compiled from them. It is immutable.
// A loop reads its own pointer to it, and anything else goes through settings.
type policy struct {
	config conf.Pool
	securityPolicy
	trafficPolicy
	mirrorPolicy
}

// newPolicy changes nothing, so that a reload can still be refused. previous is nil at the start.
func newPolicy(config conf.Pool, previous *policy) (*policy, error) {
	next := &policy{config: config}
	var errs [3]error
	next.securityPolicy, errs[0] = newSecurityPolicy(config, previous)
	next.trafficPolicy, errs[1] = newTrafficPolicy(config, previous)
	next.mirrorPolicy, errs[2] = newMirrorPolicy(config, previous)
	return next, cmp.Or(errs[:]...)
}

func (p *poolShared) settings() *conf.Pool { return &p.latest.Load().config }

// obey puts a policy in force on this loop.
func (p *pool) obey(next *policy) {
	p.policy = next
	p.applyTimeout()
	p.applySecurity()
	p.applyTraffic()
	p.applyMirror()
}
