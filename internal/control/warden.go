package control

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/fence"
)

const (
	// probesPerVerdict go unanswered in down_after. They are counted and not timed, so
	// that a proxy which was itself frozen misses only one.
	probesPerVerdict = 10
	// probesPerSurvey pass between looks at a healthy shard's replicas.
	probesPerSurvey = 5
	// refusalsPerVerdict are enough: the host says that the process is gone.
	refusalsPerVerdict = 2
	// maxBackOffs double the wait after an action that stores a term, and fails as the last did.
	maxBackOffs = 4
)

// guardShards keeps one warden on the primary of every group.
func (p *Pool) guardShards(ctx context.Context) {
	var wardens sync.WaitGroup
	defer wardens.Wait()
	dismiss := map[state.Server]context.CancelFunc{}
	for ctx.Err() == nil {
		view := p.View()
		for primary, cancel := range dismiss {
			if _, grouped := view.Groups[primary.Name]; !grouped || view.Addresses[primary.Name] != primary.Address {
				cancel()
				delete(dismiss, primary)
			}
		}
		for name := range view.Groups {
			if primary := (state.Server{Name: name, Address: view.Addresses[name]}); dismiss[primary] == nil {
				ctx, cancel := context.WithCancel(ctx)
				dismiss[primary] = cancel
				wardens.Go(func() { p.newWarden(primary).run(ctx) })
			}
		}
		_, _ = p.state.Await(ctx, func(next state.View) bool { return !next.Same(view.Record) })
	}
}

// warden watches one primary for this proxy, tells the fleet if it is down, and sees
// to it that somebody acts: on a quorum by a failover, and otherwise by mending.
type warden struct {
	*Pool
	primary  state.Server
	logger   *slog.Logger
	interval time.Duration

	// latest is the primary's last answer, if heard.
	latest           failover.Report
	heard            bool
	misses, refusals int
	health           failover.Health
	// wait is the number of probes before the next action, and term the group's when it was set.
	wait   int
	term   uint64
	agreed bool

	// The rest belongs to the action under way.
	replicas *servers
	lapses   lapses
	logged   string
	repeats  int
}

func (p *Pool) newWarden(primary state.Server) *warden {
	return &warden{
		Pool: p, primary: primary, logger: p.logger.With("shard", primary.Name), interval: p.settings().Failover.DownAfter / probesPerVerdict,
		replicas: p.newServers(fence.ClientName(p.plane.id), nil), term: p.View().Groups[primary.Name].Term,
	}
}

func (w *warden) run(ctx context.Context) {
	var helpers sync.WaitGroup
	defer w.replicas.close()
	defer helpers.Wait()
	defer w.tell(failover.Healthy)
	reports, ticker := make(chan failover.Report), time.NewTicker(w.interval)
	defer ticker.Stop()
	helpers.Go(func() { w.probe(ctx, reports) })
	var acting chan struct{}
	var acted duty
	var actedIn uint64
	stopMending := func() {}
	for {
		view, changed := w.state.View()
		next := w.decide(view)
		if next != mending {
			stopMending() // It may be waiting for the very primary that is lost.
		}
		if next != watching && acting == nil && w.wait <= 0 {
			done, health := make(chan struct{}), w.health
			mendable, cancel := context.WithCancel(ctx)
			acting, acted, actedIn, stopMending, w.wait = done, next, w.term, cancel, probesPerSurvey
			helpers.Go(func() {
				defer close(done)
				defer cancel()
				if next == mending {
					w.report(mendable, w.mend(mendable, view.Record))
				} else { // A failover outlasts its warden, whom the new primary dismisses.
					w.report(w.lifetime, w.failOver(w.lifetime, view.Record, health))
				}
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case report := <-reports:
			w.hear(report)
		case <-ticker.C:
			w.misses, w.wait = w.misses+1, w.wait-1
		case <-acting:
			if acting = nil; next == acted && w.View().Groups[w.primary.Name].Term != actedIn {
				w.wait = max(w.wait, (probesPerSurvey<<min(w.repeats, maxBackOffs))-probesPerSurvey)
			}
		}
	}
}

func (w *warden) hear(report failover.Report) {
	switch {
	case report.Answered():
		if report.History != w.latest.History && w.health == failover.Healthy {
			w.wait = 0 // Until the record has this, no replica could be recognised.
		}
		w.latest, w.heard, w.misses, w.refusals = report, true, 0, 0
	case errors.Is(report.Problem, errAlive):
		w.misses, w.refusals = 0, 0
	case isRefusal(report.Problem):
		w.refusals++
	}
}

// duty is what a view calls on a warden to do.
type duty uint8

const (
	watching duty = iota
	mending
	failingOver
)

func (w *warden) decide(view state.View) duty {
	group, grouped := view.Groups[w.primary.Name]
	if !grouped || view.Addresses[w.primary.Name] != w.primary.Address {
		return watching
	}
	health := failover.Healthy
	if w.misses > probesPerVerdict || w.refusals >= refusalsPerVerdict {
		health = failover.Silent
	} else if w.heard {
		if health = failover.Diagnose(group, w.latest); health == failover.Healthy && w.misses == 0 {
			w.sight(w.primary.Name, w.latest)
		}
	}
	w.tell(health)

	quorum, voters := failover.Agreed(view.Members, w.primary, w.settings().Failover.Quorum)
	rank := slices.Index(voters, w.plane.id)
	agreed := quorum && rank >= 0 && health != failover.Healthy
	// The senior voter acts at once. Each of the others waits for those before it, who may be cut off themselves.
	if agreed && (!w.agreed || rank > 0 && group.Term != w.term) {
		w.wait = rank * probesPerVerdict
	}
	w.agreed, w.term = agreed, group.Term
	switch {
	case view.Outage != nil:
	case agreed:
		return failingOver
	case !quorum && health == failover.Healthy && w.heard && w.mends(view.Members):
		return mending
	}
	return watching
}

// mends reports whether this proxy is the senior one of those that see the primary.
func (w *warden) mends(members []state.Member) bool {
	senior := slices.IndexFunc(members, func(member state.Member) bool { return !slices.Contains(member.Down, w.primary) })
	return senior >= 0 && members[senior].ID == w.plane.id
}

// tell makes this proxy's verdict known to the fleet.
func (w *warden) tell(health failover.Health) {
	if health == w.health {
		return
	}
	if w.health = health; health != failover.Healthy {
		w.logger.Warn("the primary "+health.String(), "address", w.primary.Address)
	}
	w.state.Announce(func(self *state.Member) {
		self.Down = slices.DeleteFunc(slices.Clone(self.Down), func(primary state.Server) bool { return primary == w.primary })
		if health != failover.Healthy {
			self.Down = append(self.Down, w.primary)
		}
	})
}

// report logs an action's failure once, for as long as it stays the same.
func (w *warden) report(ctx context.Context, err error) {
	switch {
	case err == nil:
		w.logged, w.repeats = "", 0
	case errors.Is(err, failover.ErrOvertaken) || ctx.Err() != nil:
	case err.Error() == w.logged:
		w.repeats++
	default:
		w.logged, w.repeats = err.Error(), 0
		w.logger.Error("cannot put the shard's servers in order", "error", err)
	}
}
