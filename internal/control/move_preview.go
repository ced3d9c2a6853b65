package control

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/misplaced"
	"keyway/internal/control/planning"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/process/embedded"
	"keyway/router"
)

// Preview is what a move would do.
type Preview struct {
	*router.Plan
	// Keys and Bytes estimate what moves, from a sample. They are 0 if none was taken.
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
	// Flows are given for a change of routes, whose keys are counted rather than sampled.
	Flows []Flow `json:"flows,omitempty"`
	// Refusal is why the shards would not allow it at present.
	Refusal string `json:"refusal,omitempty"`
}

// Flow is the keys that one shard would give another.
type Flow struct {
	From string `json:"from"`
	To   string `json:"to"`
	Keys int64  `json:"keys"`
}

// Preview is [Pool.Move] that changes nothing.
func (p *Pool) Preview(ctx context.Context, change planning.Change, load planning.Weigher) (Preview, error) {
	proposal, planned, plan, err := p.propose(ctx, change, load)
	if err != nil {
		return Preview{}, err
	}
	if slices.ContainsFunc(proposal.Added, isEmbedded) {
		stop, err := p.tryEmbedded(ctx, &proposal)
		if err != nil {
			return Preview{}, err
		}
		defer stop()
	}
	dryRun := p.newDryRun(state.Job{Description: proposal.Description, Move: planned}, proposal.Added)
	defer dryRun.links.Close()
	mover := newMover(dryRun, proposal.From)
	estimate, err := mover.check(ctx)
	preview := Preview{Plan: plan, Keys: estimate.Keys, Bytes: estimate.Bytes}
	if err == nil && proposal.Kind == planning.KindRoute {
		err = preview.count(ctx, mover, estimate)
	}
	if dryRun.warn(ctx, conns.Timeout, plan); err != nil {
		preview.Refusal = err.Error()
	}
	// The shards that take no part may be down, and the move leaves their keys alone.
	others := slices.DeleteFunc(proposal.From.Shards(), func(shard string) bool { return slices.Contains(mover.cutover.fenced, shard) })
	if found, ok := errors.AsType[misplaced.Error](dryRun.keyspace().Refuse(ctx, others)); ok {
		plan.Warnings = append(plan.Warnings, found.Error())
	}
	return preview, nil
}

// count replaces the sample's figures with those of a scan.
func (p *Preview) count(ctx context.Context, m *mover, estimate transfer.Estimate) error {
	counts, err := transfer.Count(ctx, m.plan())
	if err != nil {
		return err
	}
	p.Keys, p.Bytes = 0, 0
	for source, byTarget := range counts {
		for target, keys := range byTarget {
			if keys > 0 {
				p.Flows = append(p.Flows, Flow{From: m.move.Sources[source], To: m.move.Targets[target], Keys: keys})
				p.Keys, p.Bytes = p.Keys+keys, p.Bytes+int64(float64(keys)*estimate.BytesPerKey[source])
			}
		}
	}
	return nil
}

// newDryRun returns a task that has no stored job, and may only look at the shards.
func (p *Pool) newDryRun(job state.Job, added []conf.Shard) *Task {
	task := p.newTask(state.Record{Job: &job})
	task.shards = maps.Clone(p.served.Load().shards)
	for _, shard := range added {
		task.shards[shard.Name] = shard
	}
	return task
}

func (t *Task) isDryRun() bool { return t.job.Term == 0 }

// warn adds to a plan's warnings those of targets that are less safe than their sources.
func (t *Task) warn(ctx context.Context, timeout time.Duration, plan *router.Plan) {
	targetsBySource := map[string][]string{}
	for _, source := range plan.Sources() {
		targetsBySource[source] = plan.Targets(source)
	}
	plan.Warnings = append(plan.Warnings, t.shortfalls(ctx, timeout, targetsBySource)...)
}

// tryEmbedded starts a proposal's new shards for a dry run, and gives them their addresses.
// They get the folders that the move would use, since an earlier shard may have left keys there.
func (p *Pool) tryEmbedded(ctx context.Context, proposal *planning.Proposal) (stop func(), err error) {
	p.trying.Lock()
	children := embedded.New(p.plane.config.DataDir, p.plane.config.IODriver, p.logger)
	stop = func() {
		_, _ = children.Keep(p.settings(), nil) // It starts none, so it cannot fail.
		p.trying.Unlock()
	}
	var names []string
	for _, shard := range proposal.Added {
		names = append(names, shard.Name)
	}
	var sockets map[string]conf.Address
	if record := p.View().Record; record.Job != nil || record.Placement.Epoch() != proposal.From.Epoch() {
		err = errChanged
	} else if sockets, err = children.Keep(p.settings(), names); err == nil {
		err = children.AwaitReady(ctx)
	}
	if err != nil {
		stop()
		return nil, err
	}
	for i, name := range names {
		proposal.Added[i].Primary = sockets[name]
	}
	return stop, nil
}
