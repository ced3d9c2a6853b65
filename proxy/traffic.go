package proxy

import (
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/redis/command"
	"keyway/internal/shape"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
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

// applyTraffic brings the loop under a new policy, or its first.
func (f *frontend) applyTraffic() {
	f.applyLimits()
	f.scheduleIdleCheck()
	f.worker.sheds = slices.ContainsFunc(f.worker.frontends, func(f *frontend) bool { return f.config.Traffic.Shedding.Target > 0 })
}

// SetLimits puts limits in force beside a pool's configured ones, in place of those of
// an earlier call. One with the name of a configured limit overrides it. Like
// [Server.Stats], it waits for the loops.
func (s *Server) SetLimits(poolName string, limits []conf.Limit) error {
	shared, err := s.frontend(poolName)
	if err != nil {
		return err
	}
	shared.imposing.Lock()
	defer shared.imposing.Unlock()
	previous := shared.imposedLimits.Load()
	next, err := shape.NewLimits(limits, previous, time.Now())
	if err != nil || next == previous {
		return err
	}
	shared.imposedLimits.Store(next)
	shared.onEveryLoop((*frontend).applyLimits)
	return nil
}

func (f *frontend) applyLimits() {
	var lastsFor time.Duration
	f.limitsTimer.Stop()
	if f.limits, lastsFor = shape.Merge(f.configuredLimits, f.imposedLimits.Load(), time.Now()); lastsFor > 0 {
		f.limitsTimer.Reset(lastsFor)
	}
	f.delayed.ResumeAll() // Their limit may have been lifted.
	if f.limits.RefusesWrites() {
		for _, c := range f.clients {
			if c.isBlocked() && f.writeRefusal(c.task.Cmd) != nil {
				c.task.Interrupt(task.ByUnblock)
			}
		}
	}
}

// writeRefusal also holds for what EXEC runs, which may have been queued before the refusal began.
func (f *frontend) writeRefusal(cmd *call.Call) error {
	if !f.limits.RefusesWrites() {
		return nil
	}
	for each := range cmd.Commands() {
		if refusal := f.limits.WriteRefusal(&shape.Request{Spec: each.Spec, Args: each.Args, Keys: each.KeyIndexes()}); refusal != "" {
			return &outcome.Failure{Text: refusal, Effect: outcome.NotApplied}
		}
	}
	return nil
}

// charge takes a command's cost from the rate limits. If it is delayed, a timer resumes the client from
// among the frontend's delayed. A command that sets a connection or a transaction up is never refused,
// since what is pipelined behind a refused SELECT or MULTI would still run.
func charge(c *client, cmd *call.Call) (delayed bool, refusal error) {
	f := c.front
	if refusal := f.writeRefusal(cmd); refusal != nil {
		return false, refusal
	}
	request := shape.Request{
		User: c.user.Name(), Client: c.peer, Spec: cmd.Spec, Args: cmd.Args, Keys: cmd.KeyIndexes(),
		Bytes: len(cmd.Encoded), Essential: call.Has(cmd.Spec, call.SetsUp),
	}
	switch wait, refusal := f.limits.Admit(&c.ticket, &request, c.worker.loop.Now()); {
	case refusal != "":
		return false, &outcome.Failure{Text: refusal, Effect: outcome.NotApplied}
	case wait > 0 && !f.ending(): // A pool that ends answers what it has read.
		if c.turnTimer == nil {
			c.turnTimer = c.worker.loop.NewTimer(func() {
				if f.isDelayed(c) {
					delete(f.delayed, c)
					c.Resume()
				}
			})
		}
		c.turnTimer.Reset(wait)
		return true, nil
	case cmd.Spec == call.Exec:
		c.ticket.Inherit(&c.queuedBill)
	}
	return false, nil
}

func (f *frontend) isDelayed(c *client) bool {
	_, delayed := f.delayed[c]
	return delayed
}

// spendTicket notes who pays for the reply to a command. That of a queued one comes with EXEC.
func (r *request) spendTicket() {
	c := r.client
	if queued := c.transaction; queued != nil && queued.Failure == nil && !call.Has(r.Spec, call.ControlsTransaction) {
		c.ticket.Spend(&c.queuedBill)
	} else if c.ticket.Spend(&r.follow().bill); queued == nil {
		c.queuedBill = shape.Bill{}
	}
}

// shed refuses a command that needs an overloaded shard. It refuses the whole, so that no write is applied in part.
func shed(c *client, cmd *call.Call) error {
	var spared *pool.Shard
	if spec := cmd.Spec; spec.Route == command.RouteEveryShard && (call.Has(spec, call.CoversKeyspace) || spec.Name == "scan") {
		if index := slices.IndexFunc(c.pool.Shards, func(s *pool.Shard) bool { return sheds(s, c) }); index >= 0 {
			spared = c.pool.Shards[index]
		}
	} else if spec == call.Exec && c.transaction != nil && c.transaction.FirstKey != nil {
		if s := c.pool.Owner(c.transaction.FirstKey); sheds(s, c) {
			spared = s
		}
	} else if spec.Route != command.RouteTransaction {
		for _, key := range cmd.Keys() {
			if s := c.pool.Owner(key); spared == nil && sheds(s, c) && (c.path != toReplica || s.ReplicaFor(c.id, c.wroteBy) == nil) {
				spared = s
			}
		}
	}
	if spared == nil {
		return nil
	}
	spared.Stats.Shed++
	return &outcome.Failure{Text: "ERR request shed, because shard " + spared.Name + " is overloaded", Effect: outcome.NotApplied}
}

// sheds leaves a shard that is down to failover, the breaker and the cache prefixes.
func sheds(s *pool.Shard, c *client) bool {
	if s.Shedder == nil || s.Down {
		return false
	}
	served := s.Shedder.Served(s.LongestWait(), c.worker.loop.Elapsed())
	return served > shape.Low && c.front.priorities[c.user.Name()] < served
}

// mustShare reports whether clients are held to fairWindow. Links are first in, first
// out, so all that one has sent stands before the next request of every other.
// A distant shard needs the whole window to be kept busy.
func (f *frontend) mustShare() bool {
	return len(f.clients) > 1 && !slices.ContainsFunc(f.pool.Shards, (*pool.Shard).Distant)
}

// maxIdleCheckInterval bounds how late an idle client is noticed.
const maxIdleCheckInterval = time.Second

// idleState is what the last check for idle clients saw of one, which spares the
// request path any bookkeeping.
type idleState struct {
	passedBytes int64
	busyAt      time.Duration
}

func (f *frontend) scheduleIdleCheck() {
	if timeout := f.config.Traffic.IdleTimeout; timeout == 0 || f.Removed.Load() {
		f.idleTimer.Stop()
	} else {
		f.idleTimer.Reset(min(timeout/4, maxIdleCheckInterval))
	}
}

func (f *frontend) closeIdleClients() {
	now := f.worker.loop.Elapsed()
	for _, c := range f.clients {
		passed := c.conn.Sent() + int64(c.conn.Unconsumed())
		if passed != c.idle.passedBytes || waitsForOthers(c) {
			c.idle = idleState{passed, now}
		} else if min(c.quietFor(), now-c.idle.busyAt) >= f.config.Traffic.IdleTimeout && !c.conn.Closed() {
			f.pool.Stats.IdleTimeouts++
			c.quit()
			c.conn.Close()
		}
	}
	f.scheduleIdleCheck()
}

// waitsForOthers reports whether the client's silence is not its own doing.
func waitsForOthers(c *client) bool {
	return c.head != nil || c.waiting != notWaiting && c.waiting != waitOutput || c.modes&modeSubscribed != 0 || c.monitor != nil
}
