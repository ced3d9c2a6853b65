package claimant

import (
	"context"
	"reflect"
	"slices"
	"time"

	"keyway/internal/control/state"
)

const (
	// After enrolTimeout a proxy that is not listed serves as a guest, and goes on trying.
	enrolTimeout = 5 * time.Second
	leaveTimeout = 500 * time.Millisecond
)

// keepRoster stores what has been decided, in the data folder and in etcd.
func (c *Claimant) keepRoster(t *term) {
	var kept state.Claims
	for {
		c.keepFolder(t, &kept)
		var retry time.Duration
		if view, _ := c.pool.State.View(); c.roster != nil && view.Outage == nil && c.amendRoster(t, view) != nil {
			retry = retryDelay
		}
		if !t.pause(c.rosterWork, retry) {
			return
		}
	}
}

func (c *Claimant) keepFolder(t *term, kept *state.Claims) {
	c.mutex.Lock()
	claims := state.Claims{Own: slices.Clone(c.folder.Own), Listed: c.folder.Listed}
	c.mutex.Unlock()
	if reflect.DeepEqual(claims, *kept) {
		return
	}
	if err := c.pool.State.KeepClaims(claims); err != nil {
		c.pool.Logger.Error("cannot note this proxy's name in the data folder, so after a crash only the shards can say what it has left", "error", err)
	}
	*kept = claims
	c.change(func() { t.kept = true })
}

func (c *Claimant) amendRoster(t *term, view state.View) error {
	c.mutex.Lock()
	enrolled, accuse := t.enrolled, t.plan.fates[accused]
	var remove []string
	for _, each := range view.Claimants {
		if slices.Contains(c.gone, each.Name) {
			remove = append(remove, each.Name)
		} else if slices.Contains(c.dead, each.Name) && !each.Evicted {
			accuse = append(slices.Clip(accuse), each.Name)
		}
	}
	c.mutex.Unlock()
	if _, listed := find(view.Claimants, t.self.Name); !enrolled || !listed {
		if enrolled {
			if removed, err := c.wasRemoved(t.ctx, t); removed || err != nil {
				return err
			}
		}
		err := c.enrol(t)
		c.change(func() { t.enrolled, t.refused = t.enrolled || err == nil, err != nil })
		return err
	}
	for _, name := range accuse {
		if err := c.roster.Evict(t.ctx, t.self, name); err != nil {
			return err
		}
		c.change(func() { c.bury(name) })
	}
	for _, name := range remove {
		if err := c.roster.Remove(t.ctx, name); err != nil {
			return err
		}
	}
	return nil
}

// enrol returns once the view lists this claimant, and so every earlier one.
func (c *Claimant) enrol(t *term) error {
	ctx, cancel := context.WithTimeout(t.ctx, enrolTimeout)
	defer cancel()
	_, err := c.pool.State.Await(ctx, func(view state.View) bool {
		_, leased := memberOf(view, t.self.Name)
		return leased // Or it would look dead.
	})
	if err == nil {
		err = c.roster.Enrol(ctx, t.self)
	}
	if err == nil {
		_, err = c.pool.State.Await(ctx, func(view state.View) bool {
			_, listed := find(view.Claimants, t.self.Name)
			return listed
		})
	}
	if err != nil {
		return err
	}
	era, err := c.roster.Era(ctx)
	if err != nil {
		return err
	}
	c.change(func() { t.era = era })
	// A hold reads the list after it is stored. So either it waits for this claimant, or is seen here.
	return c.pool.ObeyHold(ctx)
}

// wasRemoved is for a claimant that is no longer listed. It ends the term, unless the reason is that etcd has lost its data.
func (c *Claimant) wasRemoved(ctx context.Context, t *term) (bool, error) {
	era, err := c.roster.Era(ctx)
	if err != nil {
		return false, err
	}
	c.mutex.Lock()
	removed := era == t.era
	c.mutex.Unlock()
	if removed = removed || c.isFencedOut(ctx, t); removed {
		t.evict()
	}
	return removed, nil
}

// CatchUp is for a proxy that may have been frozen. If it has been evicted meanwhile, its
// gates are closed by the time that CatchUp returns, so that commands wait instead of failing.
func (c *Claimant) CatchUp(ctx context.Context) error {
	c.mutex.Lock()
	t := c.term
	enrolled := t != nil && t.enrolled
	c.mutex.Unlock()
	if !enrolled {
		return nil
	}
	claimants, err := c.roster.Read(ctx)
	own, listed := find(claimants, t.self.Name)
	if err != nil || listed && !own.Evicted {
		return err
	}
	if listed {
		t.evict()
	} else if removed, err := c.wasRemoved(ctx, t); !removed {
		return err
	}
	return c.await(ctx, func() bool { return c.term != t })
}

// leave keeps the name of a claimant that has left something to recover, so that others do that at once.
func (c *Claimant) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	clean, t := c.membership.Peers().Leave(), c.term
	if view, _ := c.pool.State.View(); c.roster != nil {
		_, listed := find(view.Claimants, t.self.Name)
		switch {
		case view.Outage != nil:
			clean = clean && !listed
		case clean:
			clean = c.roster.Remove(ctx, t.self.Name) == nil
		default:
			_ = c.roster.Evict(ctx, t.self, t.self.Name) // If this fails, its lease ends next.
		}
	}
	if clean {
		c.change(func() {
			c.forget(t.self.Name)
			c.folder.Listed = slices.DeleteFunc(slices.Clone(c.folder.Listed), func(each state.Claimant) bool { return slices.Contains(c.gone, each.Name) })
		})
		c.keepFolder(t, &state.Claims{Own: []string{t.self.Name}})
	}
}
