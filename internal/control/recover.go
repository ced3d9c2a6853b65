package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

// surveysPerLapse make ten times down_after, for which a replica may be out of step.
const surveysPerLapse = 10 * probesPerVerdict / probesPerSurvey

var errFrozen = errors.New("failover is frozen; `keyway failover thaw` allows it again")

// failOver replaces a primary that a quorum takes for down.
func (w *warden) failOver(ctx context.Context, record state.Record, health failover.Health) error {
	w.lapses = lapses{}
	survey := w.replicas.survey(ctx, record, w.primary.Name, health != failover.Silent)
	if health = survey.Health(); health == failover.Healthy {
		return nil
	}
	if record.Switches.FailoverFrozen {
		return w.followRestart(ctx, survey)
	}
	ack := w.settings().WriteAck
	// A silent primary may come back, so its replicas stay unless one can take over.
	// An empty one would erase them.
	if _, err := survey.Choose(ack); err != nil && (health != failover.Restarted || !survey.AnyFollows()) {
		return fmt.Errorf("the primary %s, and %w", health, err)
	}
	h, err := w.takeHelm(ctx, w.primary.Name, survey, survey.Group, false)
	if err != nil {
		return err
	}
	defer h.release(ctx)
	h.detach(ctx)
	candidate, err := h.Choose(ack)
	if err != nil {
		return fmt.Errorf("the primary %s, and %w", health, cmp.Or(h.problems, err))
	}
	kind := state.Failover
	if candidate == failover.SamePrimary {
		kind = state.Restart
	}
	if err := h.crown(ctx, candidate, kind, "the primary "+health.String(), refuseIfFrozen); err != nil {
		return err
	}
	return h.point(ctx)
}

func refuseIfFrozen(r state.Record) error {
	if r.Switches.FailoverFrozen {
		return errFrozen
	}
	return nil
}

// followRestart lets an operator who has frozen failover restart a primary. If that comes
// back empty, its replicas are only kept from copying it.
func (w *warden) followRestart(ctx context.Context, survey failover.Survey) error {
	frozen, restarted := fmt.Errorf("the primary %s, and %w", survey.Health(), errFrozen), survey.Health() == failover.Restarted
	if !restarted || survey.Primary.Follows != "" || survey.WouldLoseAll() && !survey.AnyFollows() {
		return frozen
	}
	h, err := w.takeHelm(ctx, w.primary.Name, survey, survey.Group, false)
	if err != nil {
		return err
	}
	defer h.close()
	if survey.WouldLoseAll() {
		h.detach(ctx)
		return frozen
	}
	return h.crown(ctx, failover.SamePrimary, state.Restart, "the primary has restarted while failover is frozen", nil)
}

// mend keeps the record of a healthy shard true, and its replicas following.
func (w *warden) mend(ctx context.Context, record state.Record) error {
	if job := record.Job; holds(record) && job.Shard == w.primary.Name {
		return nil // A switchover has the roles halfway changed.
	}
	w.replicas.keepOnly(record.Servers(w.primary.Name))
	survey := w.replicas.survey(ctx, record, w.primary.Name, true)
	if survey.Health() != failover.Healthy || ctx.Err() != nil {
		return nil
	}
	w.renewLogins(ctx, survey.Unlinked())
	group, misdirected := survey.Reconcile()
	w.lapses.regrade(survey, group)
	if record.Switches.FailoverFrozen {
		misdirected = nil
	}
	if len(misdirected) == 0 && failover.Same(group, survey.Group) {
		return nil
	}
	if len(misdirected) == 0 && record.Job != nil && record.Job.Shard == w.primary.Name && group.History == survey.History {
		return nil // Not worth a switchover's term.
	}
	return w.regroup(ctx, w.primary.Name, survey, group, len(misdirected) > 0)
}

// regroup stores a shard's group, and then points the replicas if asked to.
func (p *Pool) regroup(ctx context.Context, shard string, survey failover.Survey, group state.Group, point bool) error {
	h, err := p.takeHelm(ctx, shard, survey, group, false)
	if err != nil || !point {
		return err
	}
	defer h.release(ctx)
	if h.look(ctx); h.Health() != failover.Healthy {
		return h.Primary.Problem
	}
	return h.point(ctx)
}

// lapses counts the surveys in a row for which each replica has been out of step.
type lapses struct {
	// earlier is the primary's report in the last survey, which a replica has had time to reach.
	earlier failover.Report
	counts  map[string]int
}

// regrade changes the states in group, which is the survey's after Reconcile.
func (l *lapses) regrade(survey failover.Survey, group state.Group) {
	counts := map[string]int{}
	for i, replica := range group.Replicas {
		inStep := survey.Reports[i].InStep(survey.Primary) || survey.Reports[i].InStep(l.earlier)
		if !inStep {
			counts[replica.Address] = l.counts[replica.Address] + 1
		}
		switch {
		case inStep && replica.State == state.Lapsed:
			group.Replicas[i].State = state.Attached
		case counts[replica.Address] > surveysPerLapse && replica.State == state.Attached:
			group.Replicas[i].State = state.Lapsed
		}
	}
	*l = lapses{survey.Primary, counts}
}
