package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control/misplaced"
	"keyway/internal/control/state"
	"keyway/internal/embedded"
	"keyway/router"
)

var errChanged = errors.New("the pool has changed meanwhile; try again")

// Proposal is a move that the operator has asked for.
type Proposal struct {
	Kind, Description string
	// From is the placement that To was derived from.
	From, To *router.Placement
	// Added are To's new shards. One without an address is embedded.
	Added []conf.Shard
	// Loads weighs From's partitions in the plan's figures, and may be nil.
	Loads []float64
	state.MoveOptions
}

// Preview is what a move would do.
type Preview struct {
	*router.Plan
	// Keys and Bytes estimate what moves, from a sample. They are 0 if none was taken.
	Keys  int64 `json:"keys"`
	Bytes int64 `json:"bytes"`
	// Refusal is why the shards would not allow it at present.
	Refusal string `json:"refusal,omitempty"`
}

// Idle returns the newest placement of a pool that has no job, to derive a proposal from.
func (p *Pool) Idle(ctx context.Context) (*router.Placement, error) {
	if p.stateless != nil {
		return nil, p.stateless
	}
	if err := p.Sync(ctx); err != nil {
		return nil, err
	}
	record := p.served.Load().record
	return record.Placement, refuseIfBusy(record)
}

// Move stores a move for the controller to carry out, and returns the job's ID, which
// is 0 if there is nothing to do. What the shards refuse becomes the job's outcome.
func (p *Pool) Move(ctx context.Context, proposal Proposal) (job uint64, plan *router.Plan, err error) {
	planned, plan, err := p.resolve(ctx, &proposal)
	if err != nil || len(planned.Sources) == 0 && reflect.DeepEqual(proposal.From.Spec(), proposal.To.Spec()) {
		return 0, plan, err
	}
	trial := p.newTrial(state.Job{Description: proposal.Description}, proposal.Added)
	defer trial.links.close()
	trial.warn(ctx, answerTimeout, plan)

	p.trying.Lock()
	defer p.trying.Unlock()
	record, err := p.state.Update(ctx, func(r *state.Record) error {
		if err := startJob(r, proposal.Kind, proposal.Description); err != nil {
			return err
		}
		if r.Placement.Epoch() != proposal.From.Epoch() {
			return errChanged
		}
		r.Job.Move = planned
		if p.settings().Failover.BySentinels() {
			return nil // Their shards go by name.
		}
		for _, shard := range proposal.Added {
			r.Seat(state.Seat{Name: shard.Name, Address: shard.Primary.String()})
			for _, replica := range shard.Replicas {
				r.List(state.Seat{Name: shard.Name, Address: replica.String()})
			}
		}
		return nil
	})
	if err != nil {
		return 0, nil, err
	}
	return record.Job.ID, plan, nil
}

// Preview is [Pool.Move] that changes nothing.
func (p *Pool) Preview(ctx context.Context, proposal Proposal) (Preview, error) {
	planned, plan, err := p.resolve(ctx, &proposal)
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
	trial := p.newTrial(state.Job{Description: proposal.Description, Move: planned}, proposal.Added)
	defer trial.links.close()
	mover := newMover(trial, proposal.From)
	estimate, err := mover.check(ctx)
	preview := Preview{Plan: plan, Keys: estimate.Keys, Bytes: estimate.Bytes}
	if trial.warn(ctx, shardTimeout, plan); err != nil {
		preview.Refusal = err.Error()
	}
	// The shards that take no part may be down, and the move leaves their keys alone.
	others := slices.DeleteFunc(proposal.From.Shards(), func(shard string) bool { return slices.Contains(mover.cutover.fenced, shard) })
	if found, ok := errors.AsType[misplaced.Error](trial.keyspace().Refuse(ctx, others)); ok {
		plan.Warnings = append(plan.Warnings, found.Error())
	}
	return preview, nil
}

// newTrial returns a task that has no stored job, and may only look at the shards.
func (p *Pool) newTrial(job state.Job, added []conf.Shard) *Task {
	task := p.newTask(state.Record{Job: &job})
	task.shards = maps.Clone(p.served.Load().shards)
	for _, shard := range added {
		task.shards[shard.Name] = shard
	}
	return task
}

func (t *Task) isTrial() bool { return t.job.Term == 0 }

// warn adds to a plan's warnings those of targets that are less safe than their sources.
func (t *Task) warn(ctx context.Context, patience time.Duration, plan *router.Plan) {
	targetsBySource := map[string][]string{}
	for _, source := range plan.Sources() {
		targetsBySource[source] = plan.Targets(source)
	}
	plan.Warnings = append(plan.Warnings, t.shortfalls(ctx, patience, targetsBySource)...)
}

// tryEmbedded starts a proposal's new shards for a dry run, and gives them their addresses.
// They get the folders that the move would use, since an earlier shard may have left keys there.
func (p *Pool) tryEmbedded(ctx context.Context, proposal *Proposal) (stop func(), err error) {
	p.trying.Lock()
	children := embedded.New(p.plane.config.DataDir, p.logger)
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

func isEmbedded(shard conf.Shard) bool { return shard.Primary == conf.Address{} }

// place checks the servers of a new shard, or has the Sentinels name them.
func (p *Pool) place(ctx context.Context, shard *conf.Shard) error {
	switch steered := p.settings().Failover.ByKeyway() && !isEmbedded(*shard); {
	case len(shard.Replicas) > 0 && !steered:
		return errors.New("--replica is for a shard with an address, in a pool that Keyway fails over")
	case len(shard.Replicas) > conf.MaxReplicas:
		return fmt.Errorf("a shard can have at most %d replicas", conf.MaxReplicas)
	case len(shard.Replicas) > 0 && slices.ContainsFunc(shard.Servers(), func(a conf.Address) bool { return a.Network != conf.TCP }):
		return errors.New("a shard with replicas needs host:port for each of its servers")
	case len(shard.Replicas) == 0 && steered && p.settings().WriteAck.Any():
		return errors.New("the pool has write_ack: replica, so the new shard needs a --replica")
	case p.sentinels == nil && !p.settings().Embedded && isEmbedded(*shard):
		return errors.New("give the new shard's address; only a pool of embedded shards starts one itself")
	case p.sentinels == nil:
		return nil
	case !isEmbedded(*shard):
		return errors.New("give no address; the Sentinels know the shard by its name")
	}
	found, err := p.sentinels.Find(ctx, []string{shard.Name})
	*shard = found[shard.Name]
	return err
}

func (p *Pool) resolve(ctx context.Context, proposal *Proposal) (*state.Move, *router.Plan, error) {
	switch limit := proposal.CutoverLimit; {
	case limit < 0 || limit > MaxCutoverLimit:
		return nil, nil, fmt.Errorf("the cut-over's time limit may be up to %v, not %v", MaxCutoverLimit, limit)
	case proposal.BytesPerSecond < 0:
		return nil, nil, errors.New("the bandwidth limit is negative")
	}
	proposal.Added = slices.Clone(proposal.Added)
	for i := range proposal.Added {
		if err := p.place(ctx, &proposal.Added[i]); err != nil {
			return nil, nil, err
		}
	}
	if err := p.refuseSharedServers(proposal.Added); err != nil {
		return nil, nil, err
	}
	plan := router.Compare(proposal.From, proposal.To, proposal.Loads)
	planned := &state.Move{To: proposal.To, Sources: plan.Sources(), MoveOptions: proposal.MoveOptions}
	targets := map[string]bool{}
	for _, source := range planned.Sources {
		for _, target := range plan.Targets(source) {
			targets[target] = true
		}
	}
	for _, shard := range proposal.Added {
		targets[shard.Name], planned.Outside = true, append(planned.Outside, shard.Name)
	}
	planned.Targets = slices.Sorted(maps.Keys(targets))
	if len(planned.Sources) == 0 && len(planned.Targets) > 0 {
		planned.Sources = proposal.From.Shards()[:1] // A new shard needs the function libraries, if no keys.
	}
	return planned, plan, nil
}
