package proxy

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/internal/shape"
)

// trafficPolicy is a pool's traffic settings, compiled.
type trafficPolicy struct {
	configuredLimits *shape.Limits
	priorities       map[string]shape.Priority // by user
}

func newTrafficPolicy(config conf.Pool, previous *policy) (next trafficPolicy, err error) {
	next.priorities = map[string]shape.Priority{}
	for _, user := range config.Traffic.Shedding.LowPriority {
		next.priorities[user] = shape.Low
	}
	for _, user := range config.Traffic.Shedding.HighPriority {
		next.priorities[user] = shape.High
	}
	var kept *shape.Limits
	if previous != nil {
		kept = previous.configuredLimits
	}
	next.configuredLimits, err = shape.NewLimits(config.Traffic.Limits, kept, time.Now())
	return next, err
}

// trafficShared is what all loops know of a pool's traffic.
type trafficShared struct {
	// imposedLimits are those of [Server.SetLimits], which holds imposing.
	imposedLimits atomic.Pointer[shape.Limits]
	imposing      sync.Mutex
	addresses     addressCounts
}

// trafficState is one loop's own.
type trafficState struct {
	// limits are those in force, until limitsTimer ends the first of them.
	limits      *shape.Limits
	limitsTimer *eventloop.Timer
	// delayed holds the clients that wait for their turn under a limit.
	delayed   map[*client]struct{}
	idleTimer *eventloop.Timer
}

// applyTraffic brings the loop under a new policy, or its first.
func (p *pool) applyTraffic() {
	w := p.worker
	if p.delayed == nil {
		p.delayed = map[*client]struct{}{}
		p.limitsTimer, p.idleTimer = w.loop.NewTimer(p.applyLimits), w.loop.NewTimer(p.closeIdleClients)
	}
	p.applyLimits()
	p.scheduleIdleCheck()
	for _, s := range p.shards {
		if s.resetShedder(); p.config.Traffic.Breaker.Failures == 0 {
			s.closeBreaker()
		}
	}
	w.sheds = slices.ContainsFunc(w.pools, func(p *pool) bool { return p.config.Traffic.Shedding.Target > 0 })
}

// setsUp reports whether a command is about its connection or transaction. Traffic rules
// refuse none of those: what is pipelined behind a refused SELECT or MULTI would still run.
func setsUp(spec *command.Spec) bool {
	return spec.Route == command.RouteTransaction || spec.Group == "connection" && !spec.Flags.Has(command.Admin) ||
		spec.Name == "unsubscribe" || spec.Name == "punsubscribe" || spec.Name == "sunsubscribe"
}

// replyTerms are what traffic rules do with a request's reply. They stay with the
// request when it is reused, so that they are not allocated again.
type replyTerms struct {
	bill shape.Bill
	// miss replaces a failure of cachedOn, unless that is nil.
	miss     []byte
	cachedOn *shard
}

func (r *request) addTerms() *replyTerms {
	if r.terms == nil {
		r.terms = new(replyTerms)
	}
	r.hasTerms = true
	return r.terms
}

// applyTerms returns the reply that the client gets.
func (r *request) applyTerms(reply []byte) []byte {
	t := r.terms
	if t.cachedOn != nil && t.cachedOn.degrades(reply) {
		reply = t.miss
	}
	t.bill.Settle(len(reply), r.client.pool.worker.loop.Now())
	if r.hasTerms, t.cachedOn = false, nil; cap(t.miss) > maxKeptReplyBytes {
		t.miss = nil
	}
	return reply
}
