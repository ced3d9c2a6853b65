package roles

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"keyway/internal/control/failover"
	"keyway/internal/control/identity"
	"keyway/internal/control/state"
	"keyway/internal/shard/fence"
)

const (
	// probesUntilDown go unanswered in down_after. They are counted and not timed, so
	// that a proxy which was itself frozen misses only one.
	probesUntilDown = 10
	// probesPerSurvey pass between looks at a healthy shard's replicas.
	probesPerSurvey = 5
	// refusalsUntilDown are enough: the host says that the process is gone.
	refusalsUntilDown = 2
	// maxBackOffs double the wait after an action that stores a term, and fails as the last did.
	maxBackOffs = 4
)

// Monitor keeps one monitor on the primary of every group, until ctx ends.
func (d *Driver) Monitor(ctx context.Context) {
	var monitors sync.WaitGroup
	defer d.rescues.saving.Wait()
	defer monitors.Wait()
	stop := map[state.Server]context.CancelFunc{}
	for ctx.Err() == nil {
		view := d.view()
		for primary, cancel := range stop {
			if _, grouped := view.Groups[primary.Name]; !grouped || view.Addresses[primary.Name] != primary.Address {
				cancel()
				delete(stop, primary)
			}
		}
		for name := range view.Groups {
			if primary := (state.Server{Name: name, Address: view.Addresses[name]}); stop[primary] == nil {
				watch, cancel := context.WithCancel(ctx)
				stop[primary] = cancel
				monitors.Go(func() { d.newMonitor(ctx, primary).run(watch) })
			}
		}
		_, _ = d.pool.State.Await(ctx, func(next state.View) bool { return !next.Same(view.Record) })
	}
}

// monitor watches one primary for this proxy, tells the fleet if it is down, and sees
// to it that somebody acts: on a quorum by a failover, and otherwise by reconciling its replicas.
type monitor struct {
	*Driver
	// lifetime is the pool's, and outlasts the monitor.
	lifetime context.Context
	primary  state.Server
	logger   *slog.Logger
	interval time.Duration

	// latest is the primary's last answer, if heard.
	latest failover.Report
	heard  bool
	// misses count the probes since the server has answered, and absences those since its host has.
	misses, absences, refusals int
	health                     failover.Health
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

func (d *Driver) newMonitor(lifetime context.Context, primary state.Server) *monitor {
	return &monitor{
		Driver: d, lifetime: lifetime, primary: primary, logger: d.pool.Logger.With("shard", primary.Name), interval: d.pool.Settings().Failover.DownAfter / probesUntilDown,
		replicas: d.newServers(fence.ClientName(d.pool.ProxyID), nil), term: d.view().Groups[primary.Name].Term,
	}
}

func (m *monitor) run(ctx context.Context) {
	var helpers sync.WaitGroup
	defer m.replicas.Close()
	defer helpers.Wait()
	defer m.vote(failover.Healthy)
	reports, ticker := make(chan failover.Report), time.NewTicker(m.interval)
	defer ticker.Stop()
	helpers.Go(func() { m.probe(ctx, reports) })
	var acting chan struct{}
	var acted action
	var actedIn uint64
	stopReconciling := func() {}
	for {
		view, changed := m.pool.State.View()
		next := m.decide(view)
		if next != reconciling {
			stopReconciling() // It may be waiting for the very primary that is lost.
		}
		if next != watching && acting == nil && m.wait <= 0 {
			done, health := make(chan struct{}), m.health
			interruptible, cancel := context.WithCancel(ctx)
			acting, acted, actedIn, stopReconciling, m.wait = done, next, m.term, cancel, probesPerSurvey
			helpers.Go(func() {
				defer close(done)
				defer cancel()
				if next == reconciling {
					m.report(interruptible, m.reconcile(interruptible, view.Record))
				} else { // A failover outlasts its monitor, which the new primary ends.
					m.report(m.lifetime, m.failOver(m.lifetime, view.Record, health))
				}
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case report := <-reports:
			m.noteReport(report)
		case <-ticker.C:
			m.misses, m.absences, m.wait = m.misses+1, m.absences+1, m.wait-1
		case <-acting:
			if acting = nil; next == acted && m.view().Groups[m.primary.Name].Term != actedIn {
				m.wait = max(m.wait, (probesPerSurvey<<min(m.repeats, maxBackOffs))-probesPerSurvey)
			}
		}
	}
}

func (m *monitor) noteReport(report failover.Report) {
	switch {
	case report.Answered():
		if report.History != m.latest.History && m.health == failover.Healthy {
			m.wait = 0 // Until the record has this, no replica could be recognised.
		}
		m.latest, m.heard, m.misses, m.absences, m.refusals = report, true, 0, 0, 0
	case errors.Is(report.Problem, errAlive):
		m.misses, m.absences, m.refusals = 0, 0, 0
	case errors.Is(report.Problem, errBusy):
		if m.absences, m.refusals = 0, 0; m.health == failover.Healthy {
			m.wait = max(m.wait, 2) // Each survey would leave a connection in its backlog.
		}
	case report.Gone():
		m.refusals++
	}
}

// action is what a view calls on a monitor to do.
type action uint8

const (
	watching action = iota
	reconciling
	failingOver
)

func (m *monitor) decide(view state.View) action {
	group, grouped := view.Groups[m.primary.Name]
	if !grouped || view.Addresses[m.primary.Name] != m.primary.Address {
		return watching
	}
	health := failover.Healthy
	if m.absences > probesUntilDown || m.misses > int(m.longestSilence()/m.interval) || m.refusals >= refusalsUntilDown {
		health = failover.Silent
	} else if m.heard {
		if health = failover.Diagnose(group, m.latest); health == failover.Healthy && m.misses == 0 {
			m.notePosition(m.primary.Name, m.latest)
		}
	}
	m.vote(health)

	quorum, voters := failover.Agreed(view.Members, m.primary, m.pool.Settings().Failover.Quorum)
	rank := slices.Index(voters, m.pool.ProxyID)
	agreed := quorum && rank >= 0 && health != failover.Healthy
	// The senior voter acts at once. Each of the others waits for those before it, who may be cut off themselves.
	if agreed && (!m.agreed || rank > 0 && group.Term != m.term) {
		m.wait = rank * probesUntilDown
	}
	m.agreed, m.term = agreed, group.Term
	switch {
	case view.Outage != nil:
	case agreed:
		return failingOver
	case !quorum && health == failover.Healthy && m.heard && m.reconciles(view.Members):
		return reconciling
	}
	return watching
}

// reconciles reports whether this proxy is the senior one of those that see the primary.
func (m *monitor) reconciles(members []state.Member) bool {
	senior := slices.IndexFunc(members, func(member state.Member) bool { return !slices.Contains(member.Down, m.primary) })
	return senior >= 0 && members[senior].ID == m.pool.ProxyID
}

// vote makes this proxy's view of the primary known to the fleet.
func (m *monitor) vote(health failover.Health) {
	if health == m.health {
		return
	}
	if m.health = health; health != failover.Healthy {
		m.logger.Warn("the primary "+health.String(), "address", m.primary.Address)
	}
	m.pool.State.Announce(func(self *state.Member) {
		self.Down = slices.DeleteFunc(slices.Clone(self.Down), func(primary state.Server) bool { return primary == m.primary })
		if health != failover.Healthy {
			self.Down = append(self.Down, m.primary)
		}
	})
}

// report logs an action's failure once, for as long as it stays the same.
func (m *monitor) report(ctx context.Context, err error) {
	switch {
	case err == nil:
		m.logged, m.repeats = "", 0
	case errors.Is(err, failover.ErrOvertaken) || ctx.Err() != nil:
	case errors.Is(err, identity.ErrBehind): // The labeler catches up, or logs why it cannot.
	case err.Error() == m.logged:
		m.repeats++
	default:
		m.logged, m.repeats = err.Error(), 0
		m.logger.Error("cannot put the shard's servers in order", "error", err)
	}
}
