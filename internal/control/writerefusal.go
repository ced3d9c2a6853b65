package control

import (
	"context"
	"errors"
	"slices"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/router"
)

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
func (p *Pool) applyWriteRefusal() (err error) {
	for _, other := range p.plane.Pools() {
		if other != p && other.routesAway() {
			err = errors.Join(err, other.applyLimits())
		}
	}
	return errors.Join(err, p.applyLimits())
}

func (p *Pool) routesAway() bool {
	return slices.ContainsFunc(p.Config().Routing.Routes, func(route router.Route) bool { return route.Pool != "" })
}

func (p *Pool) applyLimits() error {
	p.limiting.Lock()
	defer p.limiting.Unlock()
	return p.plane.proxy.SetLimits(p.Name(), p.limits())
}

// limits are the refusals of writes, and then the operator's run-time limits.
func (p *Pool) limits() []conf.Limit {
	var refusals []conf.Limit
	if refusal := writeRefusal(p.View().Record); refusal != "" {
		refusals = append(refusals, conf.Limit{WriteRefusal: refusal})
	}
	for _, other := range p.plane.Pools() {
		if refusal := writeRefusal(other.View().Record); refusal != "" && other != p && p.routesAway() {
			refusals = append(refusals, conf.Limit{WriteRefusal: refusal, Keys: routedKeys{p, other}})
		}
	}
	return append(refusals, p.View().Switches.Limits...)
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
