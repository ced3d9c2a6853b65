package control

import (
	"context"
	"reflect"
	"time"

	"keyway/internal/control/state"
	"keyway/proxy"
	"keyway/router"
)

const (
	applyRetryDelay = time.Second
	// lateDrainLimit bounds the drain of a proxy that has missed a cut-over. Its links
	// to the sources are closed, so only the order of a client's commands is at stake.
	lateDrainLimit = 250 * time.Millisecond
	// slowDrain is the time after which the others are told how far a drain has come.
	slowDrain = 20 * time.Millisecond
)

// agent makes the proxy do what the record says. It may skip records, so it goes
// only by the newest one and by what the proxy is doing now.
type agent struct {
	*Pool
	proxy *proxy.Server

	applied *layout // Nil while the layout must be worked out anew.
	hold    *hold
	// writeRefusal is that of the record last applied.
	writeRefusal string
	// plan is for the move of the job planned, and is made ahead of its hold.
	plan    *router.Plan
	planned uint64
}

// hold is the proxy's hold for one job.
type hold struct {
	*proxy.Hold
	job       uint64
	since     time.Time
	stopDrain context.CancelFunc
}

func holds(record state.Record) bool { return record.Job != nil && record.Job.Phase == state.Holding }

func (a *agent) run(ctx context.Context) {
	var asking chan error
	var relocated <-chan struct{}
	if a.sentinels != nil {
		relocated = a.sentinels.Changed()
	}
	for {
		view, changed := a.state.View()
		var retry <-chan time.Time
		err := a.apply(ctx, view.Record)
		if err != nil && ctx.Err() == nil {
			a.logger.Error("cannot apply the pool's record", "error", err)
			retry = time.After(applyRetryDelay)
		}
		if asking != nil {
			asking <- err
			asking = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		case <-relocated:
			a.applied = nil
		case asking = <-a.syncs:
		}
	}
}

func (a *agent) apply(ctx context.Context, record state.Record) error {
	if a.applied != nil && a.applied.record.Same(record) && a.applied.written == a.written.Load() {
		return nil
	}
	next, err := a.newLayout(ctx, record)
	if err != nil {
		return err
	}
	a.proxy.SetUntidy(a.Name(), record.Untidy())
	if err := a.switchTo(ctx, next); err != nil {
		return err
	}
	if refusal := writeRefusal(record); refusal != a.writeRefusal {
		if err := a.Switches.applyWriteRefusal(); err != nil {
			return err
		}
		a.writeRefusal = refusal
	}
	if err := a.holdFor(record); err != nil {
		return err
	}
	// Only now does the proxy treat every key as a record with this fence demands.
	if a.hold == nil || a.hold.Settled() {
		a.proxy.SetFence(a.Name(), record.Fence)
	}
	a.confirm(ctx, record)
	a.applied = next
	return nil
}

func (a *agent) switchTo(ctx context.Context, next *layout) error {
	served := a.served.Load()
	from, to := served.record.Placement, next.record.Placement
	if a.noteNewPrimaries(served, next) {
		defer a.claimant.NoteNewPrimary()
	}
	a.labels.publish(ctx, served, next)
	// A record that was read back from the shards may have another placement under the same epoch.
	if from.Epoch() == to.Epoch() && (served.record.Identity.ID == next.record.Identity.ID || served.record.SamePlacement(next.record)) {
		if !reflect.DeepEqual(served.config.Shards, next.config.Shards) {
			if err := a.proxy.SetShards(a.Name(), next.config.Shards); err != nil {
				return err
			}
		}
		close(a.served.Swap(next).replaced)
		return nil
	}
	if a.hold == nil {
		if err := a.startHold(state.Job{}, func([]byte) bool { return true }); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, lateDrainLimit)
		defer cancel()
		_ = a.hold.Drain(ctx)
	}
	if err := a.hold.Switch(to, next.config.Shards); err != nil {
		return err
	}
	close(a.served.Swap(next).replaced)
	a.logger.Info("serving a new placement", "epoch", to.Epoch(), "shards", len(next.config.Shards))
	return nil
}

// noteNewPrimaries does for a Sentinel's failover what Keyway's own does in the record.
func (a *agent) noteNewPrimaries(served, next *layout) (found bool) {
	for name, shard := range next.shards {
		former, known := served.shards[name]
		if !known || former.Primary == shard.Primary {
			continue
		}
		found = true
		a.logger.Info("serving a shard from a new primary", "shard", name, "from", former.Primary.String(), "to", shard.Primary.String())
		if a.sentinels == nil {
			continue
		}
		a.count(func(c *Counters) { c.NewPrimaries[state.Failover]++ })
		if job := next.record.Job; job != nil && job.Owner == a.plane.id {
			a.running.Go(func() { a.interrupt(a.lifetime, job.Term, name) })
		}
	}
	return found
}

// holdFor starts, keeps or ends the hold, as the record wants.
func (a *agent) holdFor(record state.Record) error {
	job := record.Job
	if a.hold != nil {
		a.hold.stopDrain() // It must not set an older fence.
	}
	if a.hold != nil && (!holds(record) || a.hold.job != job.ID) {
		if !holds(record) { // The commands let go must find the links usable.
			a.proxy.SetFence(a.Name(), record.Fence)
		}
		a.endHold()
	}
	held := func([]byte) bool { return true }
	if job != nil && job.Move != nil && job.Move.To != nil {
		if a.planned != job.ID {
			a.plan, a.planned = router.Compare(record.Placement, job.Move.To, nil), job.ID
		}
		held = a.plan.Affects
	}
	if a.hold != nil || !holds(record) {
		return nil
	}
	return a.startHold(*job, held)
}

func (a *agent) startHold(job state.Job, held func(key []byte) bool) (err error) {
	var started *proxy.Hold
	if job.Shard != "" {
		started, err = a.proxy.HoldShard(a.Name(), job.Shard)
	} else {
		started, err = a.proxy.Hold(a.Name(), held)
	}
	if err == nil {
		a.hold = &hold{Hold: started, job: job.ID, since: time.Now(), stopDrain: func() {}}
	}
	return err
}

func (a *agent) endHold() {
	a.hold.Release()
	held := time.Since(a.hold.since)
	a.count(func(c *Counters) { c.Holds, c.Held, c.LongestHold = c.Holds+1, c.Held+held, max(c.LongestHold, held) })
	a.hold = nil
}

// confirm drains beside the agent, which must stay free to apply a release.
func (a *agent) confirm(ctx context.Context, record state.Record) {
	announce := func() {
		a.state.Announce(func(self *state.Member) {
			self.Epoch, self.Confirmed = max(self.Epoch, record.Placement.Epoch()), max(self.Confirmed, record.Fence)
			self.Joins = record.Joins
		})
	}
	if a.hold == nil {
		announce()
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	held, drained := a.hold.Hold, make(chan struct{})
	a.hold.stopDrain = func() {
		cancel()
		<-drained
	}
	go func() {
		defer close(drained)
		if held.Settle(ctx) != nil {
			return
		}
		a.proxy.SetFence(a.Name(), record.Fence)
		if a.claimant.AwaitSettled(ctx) != nil {
			return
		}
		defer time.AfterFunc(slowDrain, func() {
			a.state.Announce(func(self *state.Member) { self.Settled = max(self.Settled, record.Fence) })
		}).Stop()
		if held.Drain(ctx) == nil && a.claimant.AwaitSettled(ctx) == nil {
			announce()
		}
	}()
}
