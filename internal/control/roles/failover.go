package roles

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

var errFrozen = errors.New("failover is frozen; `keyway failover thaw` allows it again")

// failOver replaces a primary that a quorum takes for down.
func (m *monitor) failOver(ctx context.Context, record state.Record, health failover.Health) error {
	m.lapses = lapses{}
	survey := m.replicas.survey(ctx, record, m.primary.Name, health != failover.Silent)
	if health = survey.Health(); health == failover.Healthy {
		return nil
	}
	if record.Switches.FailoverFrozen {
		return m.followRestart(ctx, survey)
	}
	ack := m.ack()
	// A silent primary may come back, so its replicas stay unless one can take over.
	// An empty one would erase them.
	if _, err := survey.Choose(ack); err != nil && (health != failover.Restarted || !survey.AnyFollows()) {
		return fmt.Errorf("the primary %s, and %w", health, err)
	}
	c, err := m.beginChange(ctx, m.primary.Name, survey, survey.Group, false)
	if err != nil {
		return err
	}
	defer c.release(ctx)
	c.detach(ctx)
	candidate, err := c.Choose(ack)
	if err != nil {
		return fmt.Errorf("the primary %s, and %w", health, cmp.Or(c.problems, err))
	}
	kind := state.Failover
	if candidate == failover.SamePrimary {
		kind = state.Restart
	}
	if err := c.promote(ctx, candidate, kind, "the primary "+health.String(), refuseIfFrozen); err != nil {
		return err
	}
	return c.repoint(ctx)
}

func refuseIfFrozen(r state.Record) error {
	if r.Switches.FailoverFrozen {
		return errFrozen
	}
	return nil
}

// followRestart lets an operator who has frozen failover restart a primary. If that comes
// back empty, its replicas are only kept from copying it.
func (m *monitor) followRestart(ctx context.Context, survey failover.Survey) error {
	frozen, restarted := fmt.Errorf("the primary %s, and %w", survey.Health(), errFrozen), survey.Health() == failover.Restarted
	if !restarted || survey.Primary.Follows != "" || survey.WouldLoseAll() && !survey.AnyFollows() {
		return frozen
	}
	c, err := m.beginChange(ctx, m.primary.Name, survey, survey.Group, false)
	if err != nil {
		return err
	}
	defer c.Close()
	if survey.WouldLoseAll() {
		c.detach(ctx)
		return frozen
	}
	return c.promote(ctx, failover.SamePrimary, state.Restart, "the primary has restarted while failover is frozen", nil)
}
