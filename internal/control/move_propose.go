package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/planning"
	"keyway/internal/control/state"
	"keyway/internal/control/survey"
	"keyway/router"
)

var errChanged = errors.New("the pool has changed meanwhile; try again")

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
// load measures the fleet's requests, which only the admin layer can gather.
func (p *Pool) Move(ctx context.Context, change planning.Change, load planning.Weigher) (job uint64, plan *router.Plan, err error) {
	return p.move(ctx, change, load, func(*state.Record) error { return nil })
}

// move lets note add to the record that starts the job, or refuse it.
func (p *Pool) move(ctx context.Context, change planning.Change, load planning.Weigher, note func(*state.Record) error) (job uint64, plan *router.Plan, err error) {
	proposal, planned, plan, err := p.propose(ctx, change, load)
	if err != nil || len(planned.Sources) == 0 && reflect.DeepEqual(proposal.From.Spec(), proposal.To.Spec()) {
		return 0, plan, err
	}
	dryRun := p.newDryRun(state.Job{Description: proposal.Description}, proposal.Added)
	defer dryRun.links.Close()
	dryRun.warn(ctx, conns.ShortTimeout, plan)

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
		if err := note(r); err != nil {
			return err
		}
		if p.settings().Failover.BySentinels() {
			return nil // Their shards go by name.
		}
		for _, shard := range proposal.Added {
			r.SetPrimary(state.Server{Name: shard.Name, Address: shard.Primary.String()})
			for _, replica := range shard.Replicas {
				r.AddReplica(state.Server{Name: shard.Name, Address: replica.String()})
			}
		}
		return nil
	})
	if err != nil {
		return 0, nil, err
	}
	return record.Job.ID, plan, nil
}

func isEmbedded(shard conf.Shard) bool { return shard.Primary == conf.Address{} }

// place checks the servers of a new shard, or has the Sentinels name them.
func (p *Pool) place(ctx context.Context, shard *conf.Shard) error {
	switch managed := p.settings().Failover.ByKeyway() && !isEmbedded(*shard); {
	case len(shard.Replicas) > 0 && !managed:
		return errors.New("--replica is for a shard with an address, in a pool that Keyway fails over")
	case len(shard.Replicas) > conf.MaxReplicas:
		return fmt.Errorf("a shard can have at most %d replicas", conf.MaxReplicas)
	case len(shard.Replicas) > 0 && slices.ContainsFunc(shard.Servers(), func(a conf.Address) bool { return a.Network != conf.TCP }):
		return errors.New("a shard with replicas needs host:port for each of its servers")
	case len(shard.Replicas) == 0 && managed && p.settings().WriteAck.Any():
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

// refusePoolAsShard explains why a command cannot add the route to a pool that a config can have.
func (p *Pool) refusePoolAsShard(from *router.Placement, name string) error {
	isPool := slices.ContainsFunc(p.plane.Pools(), func(pool *Pool) bool { return pool.Name() == name })
	if !isPool || slices.Contains(from.Shards(), name) {
		return nil
	}
	return fmt.Errorf("%q is a pool, and no move takes keys from one pool to another; the shards are %q", name, from.Shards())
}

// propose works a change out against the newest placement, and refuses what needs no look at the shards.
func (p *Pool) propose(ctx context.Context, change planning.Change, load planning.Weigher) (proposal planning.Proposal, _ *state.Move, _ *router.Plan, _ error) {
	from, err := p.Idle(ctx)
	if err == nil && change.AddRoute != nil {
		err = p.refusePoolAsShard(from, change.AddRoute.Shard)
	}
	if err == nil {
		err = p.advise(ctx, &change)
	}
	if err == nil {
		memory := func(placement *router.Placement) ([]float64, error) {
			return survey.Memory(ctx, p.Config(), placement, survey.Options{})
		}
		proposal, err = change.Propose(from, memory, load)
	}
	switch limit := proposal.CutoverLimit; {
	case err != nil:
		return proposal, nil, nil, err
	case limit < 0 || limit > MaxCutoverLimit:
		return proposal, nil, nil, fmt.Errorf("the cut-over's time limit may be up to %v, not %v", MaxCutoverLimit, limit)
	case proposal.BytesPerSecond < 0:
		return proposal, nil, nil, errors.New("the bandwidth limit is negative")
	}
	for i := range proposal.Added {
		if err := p.place(ctx, &proposal.Added[i]); err != nil {
			return proposal, nil, nil, err
		}
	}
	if err := p.refuseSharedServers(proposal.Added); err != nil {
		return proposal, nil, nil, err
	}
	plan := proposal.Compare()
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
	return proposal, planned, plan, nil
}
