package control

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/shape"
)

// An incident that calls for a limit may have taken etcd with it. A change then holds on the
// proxy that was told, and is stored when etcd is back.

const storeLimitsInterval = 500 * time.Millisecond

// limitChange sets the limit with a name, or lifts it if rule is nil.
type limitChange struct {
	name string
	rule *conf.Limit
}

func (c limitChange) applyTo(rules []conf.Limit) []conf.Limit {
	if rules = slices.DeleteFunc(inForce(rules), named(c.name)); c.rule == nil || c.rule.Ended(time.Now()) {
		return rules
	}
	return append(rules, *c.rule)
}

// limitChanges has at most one for each name.
type limitChanges []limitChange

func (changes limitChanges) applyTo(rules []conf.Limit) []conf.Limit {
	rules = inForce(rules)
	for _, change := range changes {
		rules = change.applyTo(rules)
	}
	return rules
}

func (changes limitChanges) without(name string) limitChanges {
	return slices.DeleteFunc(slices.Clone(changes), func(c limitChange) bool { return c.name == name })
}

// unstoredLimits are the changes that wait for etcd.
type unstoredLimits struct {
	// changing is held across a request to etcd, so that an older change cannot be stored after a newer.
	changing sync.Mutex
	changes  atomic.Pointer[limitChanges]
}

func (u *unstoredLimits) list() limitChanges {
	if changes := u.changes.Load(); changes != nil {
		return *changes
	}
	return nil
}

// UnstoredLimits names the limits that have been set or lifted on this proxy only.
func (s *Switches) UnstoredLimits() (names []string) {
	for _, change := range s.unstored.list() {
		names = append(names, change.name)
	}
	return names
}

// changeLimit makes a change if check, which is given the limits in force, allows it.
func (s *Switches) changeLimit(ctx context.Context, change limitChange, check func([]conf.Limit) error) error {
	s.unstored.changing.Lock()
	defer s.unstored.changing.Unlock()
	waiting, err := s.unstored.list(), s.pool.View().Outage
	away := err != nil
	if !away {
		_, err = s.pool.state.Update(ctx, func(r *state.Record) error {
			refusal := check(waiting.applyTo(r.Switches.Limits))
			r.Switches.Limits = append(waiting.without(change.name), change).applyTo(r.Switches.Limits)
			return refusal
		})
		away = state.IsOutage(err)
	}
	if waiting = append(waiting.without(change.name), change); away {
		err = check(s.RunTimeLimits())
	} else {
		waiting = nil
	}
	if err != nil {
		return err
	}
	s.unstored.changes.Store(&waiting)
	return s.applyLimits()
}

// storeLimitsLate runs until ctx ends.
func (s *Switches) storeLimitsLate(ctx context.Context) {
	for ; ctx.Err() == nil; parallel.Sleep(ctx, storeLimitsInterval) {
		if len(s.unstored.list()) == 0 || s.pool.View().Outage != nil {
			continue
		}
		if err := s.storeLimits(ctx); err != nil && !state.IsOutage(err) && ctx.Err() == nil {
			s.pool.logger.Error("dropped the changes of limits that were made without etcd", "error", err)
		}
	}
}

func (s *Switches) storeLimits(ctx context.Context) error {
	s.unstored.changing.Lock()
	defer s.unstored.changing.Unlock()
	_, err := s.pool.state.Update(ctx, func(r *state.Record) error {
		r.Switches.Limits = s.unstored.list().applyTo(r.Switches.Limits)
		return shape.Validate(r.Switches.Limits) // Other proxies may have added some too.
	})
	if state.IsOutage(err) {
		return err
	}
	s.unstored.changes.Store(nil)
	return errors.Join(err, s.applyLimits())
}
