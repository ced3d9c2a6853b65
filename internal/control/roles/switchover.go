package roles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

const catchUpPollInterval = 200 * time.Microsecond

// Switchover makes a replica its shard's primary. Each attempt is Prepare and then Swap.
type Switchover struct {
	Driver    *Driver
	Shard, To string
	Progress  func(state.Progress)

	change *change // of the present attempt
}

// BestReplica returns the address to switch over to, if the operator names none.
func (d *Driver) BestReplica(ctx context.Context, shard string) (string, error) {
	servers := d.newServers(conns.NamePrefix, nil)
	defer servers.Close()
	survey := servers.survey(ctx, d.view().Record, shard, true)
	if err := refuseUnlessHealthy(survey); err != nil {
		return "", err
	}
	best, err := survey.BestReplica()
	if err != nil {
		return "", err
	}
	return survey.Replicas[best].Address, nil
}

// Close ends the present attempt.
func (s *Switchover) Close(ctx context.Context) {
	if s.change != nil {
		s.change.release(ctx)
		s.change = nil
	}
}

// Prepare does all that can be done before the hold. done means that an earlier attempt was stored after all.
func (s *Switchover) Prepare(ctx context.Context) (done bool, err error) {
	for {
		if s.Close(ctx); s.Driver.view().Addresses[s.Shard] == s.To {
			return true, nil
		}
		survey, err := s.Driver.AwaitReplica(ctx, s.Shard, s.To, s.Progress)
		if err != nil {
			return false, err
		}
		group, _ := survey.Reconcile()
		if s.change, err = s.Driver.beginChange(ctx, s.Shard, survey, group, false); err == nil {
			s.change.refresh(ctx)
			err = cmp.Or(s.change.Primary.Problem, s.change.Reports[group.Index(s.To)].Problem)
		}
		if !errors.Is(err, failover.ErrOvertaken) {
			return false, err
		}
	}
}

// Swap runs while no proxy writes to the shard. The pause stops expiry, and the clients
// that bypass Keyway; the proxies are kept away by the fence, however long this takes.
// stillHeld sees the record in which the new primary is about to be stored.
func (s *Switchover) Swap(ctx context.Context, limit time.Duration, stillHeld func(state.Record) error) error {
	c, candidate, former := s.change, s.change.Index(s.To), s.change.Address
	pause := []string{"CLIENT", "PAUSE", strconv.FormatInt(limit.Milliseconds(), 10), "WRITE"}
	if c.Primary = c.ask(ctx, former, c.timeout, pause); c.Health() != failover.Healthy {
		return errors.Join(fmt.Errorf("the primary %s", c.Health()), c.Primary.Problem)
	}
	defer c.ask(context.WithoutCancel(ctx), former, c.timeout, []string{"CLIENT", "UNPAUSE"})
	for {
		report := c.ask(ctx, s.To, c.timeout)
		if c.Reports[candidate] = report; !report.Answered() {
			return fmt.Errorf("replica %s: %w", s.To, report.Problem)
		}
		if report.InStep(c.Primary) {
			break
		}
		parallel.Sleep(ctx, catchUpPollInterval)
	}
	c.held = true
	err := c.promote(ctx, candidate, state.Switchover, "the operator has asked for it", stillHeld)
	if err != nil {
		return err
	}
	if err := c.repoint(ctx); err != nil {
		c.logger.Warn("a replica is not yet pointed at the new primary", "error", err)
	}
	return nil
}
