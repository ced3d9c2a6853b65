package claimant

import (
	"context"
	"maps"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy"
)

// progress is how far the dead have been fenced and recovered.
type progress struct {
	// fenced are the servers that shut them all out.
	fenced map[conf.Address]bool
	// passed means that a pass has covered them all, and complete that it has left nothing to do.
	passed, complete bool
	// owed means that the proxy waits for a recovery, even if the shards hold no record.
	owed bool
	// outdated means that no pass has ended since a shard got a new primary.
	outdated bool
	// unfenced and recovery are those of the last pass.
	unfenced []string
	recovery proxy.Recovery
	// interrupt ends the pass under way, or the pause after it. It is nil while none is wanted.
	interrupt context.CancelFunc
}

// restart follows a death. The pass under way may be waiting for that very claimant.
func (p *progress) restart() {
	if p.fenced, p.passed, p.complete = nil, false, false; p.interrupt != nil {
		p.interrupt()
	}
}

// NoteNewPrimary must follow a change of the served shards' addresses. A recovery that
// is trying the former server, or waits for it, then tries the new one at once.
func (c *Claimant) NoteNewPrimary() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if p := &c.progress; p.interrupt != nil {
		p.outdated = true
		p.interrupt()
	}
}

// AwaitNewPrimaries returns once that has been tried, or is taking as long as for a server that is down.
func (c *Claimant) AwaitNewPrimaries(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	_ = c.await(ctx, func() bool { return !c.progress.outdated })
}

// keepRecovering makes one pass after another, until every shard has been seen and nothing is unfinished.
func (c *Claimant) keepRecovering(t *term) {
	for t.pause(c.recoveries, 0) {
		for ctx, wanted := c.beginPass(t); wanted; ctx, wanted = c.beginPass(t) {
			if !c.pass(ctx, t) {
				select {
				case <-ctx.Done():
				case <-time.After(retryDelay):
				}
			}
		}
	}
}

func (c *Claimant) beginPass(t *term) (ctx context.Context, wanted bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	p := &c.progress
	if p.interrupt != nil {
		p.interrupt()
	}
	deferred := t.plan.defers && (len(c.dead) == 0 || slices.ContainsFunc(c.dead, c.isListed))
	if deferred || t.ctx.Err() != nil || !t.ready && !t.joined || p.complete {
		if p.outdated {
			wake(c.reviews)
		}
		p.interrupt, p.outdated = nil, false
		return t.ctx, false
	}
	ctx, p.interrupt = context.WithCancel(t.ctx)
	return ctx, true
}

func (c *Claimant) isListed(name string) bool {
	_, listed := find(c.folder.Listed, name)
	return listed
}

// pass fences the dead where that has yet to be done, and recovers as far as the shards allow.
// It reports whether it has left nothing to do.
func (c *Claimant) pass(ctx context.Context, t *term) (complete bool) {
	served := c.pool.Served()
	c.mutex.Lock()
	dead, last, shared := proxy.Dead{Proxies: slices.Clone(c.dead)}, c.progress, len(c.sharers) > 0
	fenced := map[conf.Address]bool{}
	maps.Copy(fenced, last.fenced)
	c.mutex.Unlock()

	shards := slices.DeleteFunc(slices.Clone(served.Shards), func(shard conf.Shard) bool { return fenced[shard.Primary] })
	sights := c.visit(ctx, t, shards, errand{fence: dead.Proxies, findsRecords: true})
	for i, s := range sights {
		switch shard := shards[i]; {
		case s.failure != nil:
			dead.Unfenced = append(dead.Unfenced, shard.Name)
		case s.denial != nil:
			dead.Unfit = append(dead.Unfit, shard.Name)
		default:
			fenced[shard.Primary] = true
		}
	}
	if shared && len(fenced) > len(last.fenced) {
		parallel.Sleep(ctx, proxy.ShareLease)
	}
	// A shard that is away may have the first write of a dead proxy's script, and must then be kept from clients.
	needed := last.owed || slices.ContainsFunc(sights, func(s sight) bool { return s.hasRecords }) || len(dead.Proxies) > 0 && len(dead.Unfenced) > 0
	stuck := last.passed && len(dead.Unfenced) > 0 && slices.Equal(dead.Unfenced, last.unfenced) && len(last.recovery.Faults) == 0
	recovery, strangers := last.recovery, []string(nil)
	if needed && !stuck && ctx.Err() == nil {
		c.change(func() { c.progress.owed = true })
		var err error
		if recovery, err = c.membership.Recover(ctx, dead); err != nil {
			c.logFailure(ctx, err)
			return false
		}
		c.logRecovery(recovery, last.recovery)
		strangers = c.disconnected(ctx, t, recovery.Strangers)
	}
	complete = len(dead.Unfenced)+len(recovery.Unfinished)+len(recovery.Unsettled)+len(recovery.Faults) == 0
	c.change(func() {
		for _, name := range strangers {
			c.gone = without(c.gone, name) // One that has left in order may not have reached every shard.
			c.bury(name)
		}
		if ctx.Err() != nil {
			return
		}
		if !c.noteOutsiders(served, shards, sights) && len(shards) == len(served.Shards) {
			c.shards.outsiders, c.shards.seenOn = nil, ""
		}
		if !complete {
			c.progress = progress{fenced: fenced, passed: true, owed: needed, unfenced: dead.Unfenced, recovery: recovery, interrupt: c.progress.interrupt}
			return
		}
		for _, name := range dead.Proxies {
			c.forget(name)
		}
		c.progress = progress{passed: true, complete: true, interrupt: c.progress.interrupt}
	})
	return complete
}

// disconnected picks the claimants that have no link to any shard, as after a crash that has lost the state too.
// The others are alive, and finish their own transactions.
func (c *Claimant) disconnected(ctx context.Context, t *term, strangers []string) []string {
	if len(strangers) == 0 {
		return nil
	}
	sights := c.visit(ctx, t, c.pool.Served().Shards, errand{})
	return slices.DeleteFunc(strangers, func(stranger string) bool {
		isItsLink := func(clientName string) bool {
			claimant, isLink := fence.ClaimantOf(clientName)
			return isLink && claimant == stranger
		}
		return slices.ContainsFunc(sights, func(s sight) bool { return s.shows(isItsLink) })
	})
}

func (c *Claimant) logFailure(ctx context.Context, err error) {
	if _, serving := c.membership.Peers().Peers(); serving && ctx.Err() == nil {
		c.pool.Logger.Warn("cannot finish the transactions of dead proxies yet", "error", err)
	}
}

func (c *Claimant) logRecovery(now, before proxy.Recovery) {
	if now.Completed+now.Abandoned > 0 || len(now.Unfinished) != len(before.Unfinished) {
		c.pool.Logger.Info("recovered the transactions of dead proxies", "completed", now.Completed, "abandoned", now.Abandoned, "unfinished", len(now.Unfinished))
	}
}

// Guard is given each new link to a primary before it is used. A server that was away when
// a claimant was given up for dead must shut that one out before this proxy relies on it.
func (c *Claimant) Guard(ctx context.Context, address conf.Address, server *resp.Client) error {
	c.mutex.Lock()
	var dead []string
	self := c.FirstName()
	if c.shards.sights[address].denial == nil {
		dead = slices.Clone(c.dead)
	}
	if c.term != nil {
		self = c.self.Name
	}
	fenced, shared := c.progress.fenced[address], len(c.sharers) > 0
	c.mutex.Unlock()
	if len(dead) == 0 {
		return nil
	}
	return conns.Within(ctx, server, func() error {
		marks, err := fence.InspectFor(server, self)
		// The dead have no say in who else is. A server that was fenced may have restarted since.
		if err == nil && !marks.Evicts(self) && (!fenced || slices.ContainsFunc(dead, func(name string) bool { return !marks.Evicts(name) })) {
			if _, err = c.shutOut(server, dead); err == nil && shared && !parallel.Sleep(ctx, proxy.ShareLease) {
				err = ctx.Err()
			}
		}
		if resp.IsRefusal(err) { // It is tried again by the next pass, and may serve plain commands meanwhile.
			return nil
		}
		return err
	})
}
