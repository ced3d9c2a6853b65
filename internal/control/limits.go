package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/shape"
	"keyway/router"
)

const maxLimitDuration = 365 * 24 * time.Hour

// SetLimit sets a limit on every proxy, in place of any with its name. Unless forMillis
// is 0, it ends that long from now by this proxy's clock.
func (s *Switches) SetLimit(ctx context.Context, rule conf.Limit, forMillis int64) error {
	switch {
	case forMillis < 0 || forMillis > maxLimitDuration.Milliseconds():
		return errors.New("a limit's duration must be positive, and at most a year")
	case forMillis > 0:
		rule.Until = time.UnixMilli(time.Now().UnixMilli() + forMillis).UTC()
	case rule.Ended(time.Now()):
		return errors.New("the limit's end has passed")
	}
	if rule.User != "" && !s.pool.Config().HasUser(rule.User) {
		return fmt.Errorf("the pool has no user %q", rule.User)
	}
	change := limitChange{rule.Name, &rule}
	return s.changeLimit(ctx, change, func(rules []conf.Limit) error { return shape.Validate(change.applyTo(rules)) })
}

// LiftLimit undoes SetLimit.
func (s *Switches) LiftLimit(ctx context.Context, name string) error {
	return s.changeLimit(ctx, limitChange{name: name}, func(rules []conf.Limit) error {
		switch {
		case slices.ContainsFunc(rules, named(name)):
			return nil
		case slices.ContainsFunc(s.pool.Config().Traffic.Limits, named(name)):
			return fmt.Errorf("limit %q is the config's; remove it there and reload, or override it with `keyway limit set`", name)
		}
		return fmt.Errorf("there is no limit %q", name)
	})
}

// HasRunTimeLimit reports whether a limit that is in force comes from [Switches.SetLimit].
func (s *Switches) HasRunTimeLimit(name string) bool {
	return slices.ContainsFunc(s.RunTimeLimits(), named(name))
}

// RunTimeLimits are those of [Switches.SetLimit] that are in force on this proxy.
func (s *Switches) RunTimeLimits() []conf.Limit {
	unstored := s.unstored.list() // Read first: a change leaves the list only once the view has it.
	return unstored.applyTo(s.pool.View().Switches.Limits)
}

func named(name string) func(conf.Limit) bool {
	return func(rule conf.Limit) bool { return rule.Name == name }
}

func inForce(rules []conf.Limit) []conf.Limit {
	return slices.DeleteFunc(slices.Clone(rules), func(rule conf.Limit) bool { return rule.Ended(time.Now()) })
}

// RefuseWrites has every proxy answer writes with an error, until the job ends or
// this is called with "". It returns once all do so.
func (t *Task) RefuseWrites(ctx context.Context, refusal string) error {
	if _, err := t.update(ctx, func(r *state.Record) { r.Job.WriteRefusal = refusal }); err != nil {
		return err
	}
	if !t.pool.plane.Shared() {
		return t.pool.Sync(ctx)
	}
	// A hold ends only when each proxy has applied the record, or is shut out until it has.
	return t.Hold(ctx, 0, func(context.Context) error { return nil })
}

func writeRefusal(record state.Record) string {
	switch {
	case record.Job != nil && record.Job.WriteRefusal != "":
		return record.Job.WriteRefusal
	case record.Rollback != "":
		return "NOPERM the pool takes no writes until it has its data back after a failed restore; see `keyway status`"
	}
	return ""
}

// applyWriteRefusal also reaches the pools whose routes may lead here, since a limit
// holds only for the pool that a client has connected to.
func (s *Switches) applyWriteRefusal() (err error) {
	for _, other := range s.pool.plane.Pools() {
		if other != s.pool && other.routesAway() {
			err = errors.Join(err, other.Switches.applyLimits())
		}
	}
	return errors.Join(err, s.applyLimits())
}

func (p *Pool) routesAway() bool {
	return slices.ContainsFunc(p.Config().Routing.Routes, func(route router.Route) bool { return route.Pool != "" })
}

func (s *Switches) applyLimits() error {
	s.limiting.Lock()
	defer s.limiting.Unlock()
	return s.pool.plane.proxy.SetLimits(s.pool.Name(), s.limits())
}

// limits are the refusals of writes, and then the operator's run-time limits.
func (s *Switches) limits() []conf.Limit {
	var refusals []conf.Limit
	if refusal := writeRefusal(s.pool.View().Record); refusal != "" {
		refusals = append(refusals, conf.Limit{WriteRefusal: refusal})
	}
	for _, other := range s.pool.plane.Pools() {
		if refusal := writeRefusal(other.View().Record); refusal != "" && other != s.pool && s.pool.routesAway() {
			refusals = append(refusals, conf.Limit{WriteRefusal: refusal, Keys: routedKeys{s.pool, other}})
		}
	}
	return append(refusals, s.RunTimeLimits()...)
}

// routedKeys are those that routes take from one pool to another.
type routedKeys struct{ from, to *Pool }

func (r routedKeys) Has(key []byte) bool {
	pool := r.from
	for placement := pool.Placement(); placement.Shard(key) < 0; placement = pool.Placement() {
		var err error
		if pool, err = pool.plane.Pool(placement.Locate(key).Pool); err != nil {
			return false
		}
	}
	return pool == r.to
}
