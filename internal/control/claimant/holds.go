package claimant

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
)

// holdPollInterval passes between readings of the list, while a hold waits for a claimant.
const holdPollInterval = 10 * time.Millisecond

// await returns after the first review that leaves a condition met, which is tested under the lock.
func (c *Claimant) await(ctx context.Context, condition func() bool) error {
	for {
		c.mutex.Lock()
		met, reviewed := condition(), c.reviewed
		c.mutex.Unlock()
		if met {
			return nil
		}
		select {
		case <-reviewed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// AwaitSettled returns once the proxy has joined, and knows of no dead proxy's transaction that is unfinished.
func (c *Claimant) AwaitSettled(ctx context.Context) error { return c.await(ctx, c.isSettled) }

func (c *Claimant) isSettled() bool {
	return c.term != nil && c.joined && (len(c.dead) == 0 || c.progress.passed && len(c.progress.recovery.Unfinished) == 0)
}

// AwaitHold returns once every claimant has settled its transactions for the hold with a fence number,
// or can have left no part of a transaction to the shards that the hold is for.
func (c *Claimant) AwaitHold(ctx context.Context, number uint64, shards []string) error {
	for {
		var listed []state.Claimant
		if c.roster != nil {
			var err error
			if listed, err = c.roster.Read(ctx); err != nil {
				return err
			}
		}
		missing := c.missingFromHold(listed, number, shards)
		if len(missing) == 0 {
			return nil
		}
		if !parallel.Sleep(ctx, holdPollInterval) {
			return fmt.Errorf("%s may have unfinished transactions", strings.Join(missing, ", "))
		}
	}
}

func (c *Claimant) missingFromHold(listed []state.Claimant, number uint64, shards []string) (missing []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	view, _ := c.pool.State.View()
	isUnsettled := func(member state.Member) bool { return max(member.Confirmed, member.Settled) < number }
	for _, each := range listed {
		if member, _ := memberOf(view, each.Name); !c.isOut(each.Name) && (each.Evicted || isUnsettled(member)) {
			missing = append(missing, each.Name)
		}
	}
	if c.roster == nil && slices.ContainsFunc(view.Members, isUnsettled) {
		missing = append(missing, "this proxy")
	}
	for name, known := range c.contacts {
		if known.local && c.roster == nil { // The other process of an upgrade hears of no hold.
			missing = append(missing, name)
		}
	}
	isUnread := func(shard string) bool {
		return slices.Contains(c.progress.unfenced, shard) || slices.Contains(c.progress.recovery.Unsettled, shard)
	}
	if !c.isSettled() || slices.ContainsFunc(shards, isUnread) {
		missing = append(missing, c.dead...)
	}
	return missing
}
