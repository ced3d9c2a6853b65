package roles

import (
	"context"
	"errors"
	"log/slog"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

// surveysPerLapse make ten times down_after, for which a replica may be out of step.
const surveysPerLapse = 10 * probesUntilDown / probesPerSurvey

// reconcile keeps the record of a healthy shard true, and its replicas following.
func (m *monitor) reconcile(ctx context.Context, record state.Record) error {
	if job := record.Job; job != nil && job.Phase == state.Holding && job.Shard == m.primary.Name {
		return nil // A switchover has the roles halfway changed.
	}
	m.replicas.KeepOnly(record.Servers(m.primary.Name))
	survey := m.replicas.survey(ctx, record, m.primary.Name, true)
	if survey.Health() != failover.Healthy || ctx.Err() != nil {
		return nil
	}
	m.renewLogins(ctx, survey.Unlinked())
	group, misdirected := survey.Reconcile()
	earlier, keepsSet := m.lapses.earlier, m.ack().Mode == conf.AckInSync
	m.lapses.update(survey, group, m.logger)
	if !keepsSet { // This proxy's writes do not wait for the set.
		group.LeaveAll()
	}
	if record.Switches.FailoverFrozen {
		misdirected = nil
	}
	var err error
	switch {
	case len(misdirected) == 0 && failover.Same(group, survey.Group):
	case len(misdirected) == 0 && record.Job != nil && record.Job.Shard == m.primary.Name && group.History == survey.History:
		return nil // Not worth a switchover's term.
	default:
		err = m.storeGroup(ctx, m.primary.Name, survey, group, len(misdirected) > 0)
	}
	if survey.Group = group; keepsSet && !errors.Is(err, failover.ErrOvertaken) {
		err = errors.Join(err, m.keepInSync(ctx, survey, earlier))
	}
	if !record.Switches.FailoverFrozen {
		err = errors.Join(err, m.rescueDiverged(ctx, survey))
	}
	return err
}

// storeGroup stores a shard's group, and then points the replicas if asked to.
func (d *Driver) storeGroup(ctx context.Context, shard string, survey failover.Survey, group state.Group, repoint bool) error {
	c, err := d.beginChange(ctx, shard, survey, group, false)
	if err != nil || !repoint {
		return err
	}
	defer c.release(ctx)
	if c.refresh(ctx); c.Health() != failover.Healthy {
		return c.Primary.Problem
	}
	return c.repoint(ctx)
}

// lapses counts the surveys in a row for which each replica has been out of step.
type lapses struct {
	// earlier is the primary's report in the last survey, which a replica has had time to reach.
	earlier failover.Report
	counts  map[string]int
}

// update changes the states in group, which is the survey's after Reconcile.
func (l *lapses) update(survey failover.Survey, group state.Group, logger *slog.Logger) {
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
			report := survey.Reports[i]
			logger.Warn("a replica has long been out of step", "replica", replica.Address, "error", report.Problem, "linked", report.Linked,
				"offset", report.Reach(survey.Primary.History), "primary_offset", survey.Primary.Offset)
		}
	}
	*l = lapses{survey.Primary, counts}
}
