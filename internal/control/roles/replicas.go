package roles

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
)

const (
	syncPollInterval = 20 * time.Millisecond
	// maxLinkWait is how long a replica may go without even beginning to copy its primary.
	maxLinkWait = time.Minute
)

// AwaitReplica points a replica at its primary if need be, and returns once it is close behind.
func (d *Driver) AwaitReplica(ctx context.Context, shard, address string, progress func(state.Progress)) (survey failover.Survey, err error) {
	servers := d.newServers(conns.NamePrefix, nil)
	defer servers.Close()
	var earlier failover.Report
	for busyAt := time.Now(); ctx.Err() == nil; parallel.Sleep(ctx, syncPollInterval) {
		survey = d.surveyPatiently(ctx, servers, func() state.Record { return d.view().Record }, shard, func(r state.Replica) bool { return r.Address == address })
		replica := survey.Index(address)
		if err := refuseUnlessHealthy(survey); err != nil {
			return survey, err
		}
		if replica < 0 {
			return survey, failover.ErrOvertaken
		}
		report := survey.Reports[replica]
		if err = report.Problem; err == nil {
			err = survey.CheckReplica(replica)
		}
		if err != nil {
			return survey, fmt.Errorf("replica %s: %w", address, err)
		}
		switch group, misdirected := survey.Reconcile(); {
		case slices.Contains(misdirected, replica):
			if err := d.storeGroup(ctx, shard, survey, group, true); err != nil && !errors.Is(err, failover.ErrOvertaken) {
				return survey, err
			}
		case report.InStep(survey.Primary) || report.InStep(earlier):
			return survey, nil
		case report.Linked:
			busyAt = time.Now()
			progress(state.Progress{Stage: "catching up", LagBytes: survey.Primary.Offset - report.Offset})
		case survey.Diverged(replica) && !d.rescues.of(address).running && time.Since(busyAt) > maxLinkWait:
			return survey, fmt.Errorf("replica %s: %s", address, divergedProblem(d.view().Events, address))
		case report.Syncing || report.Loading || d.rescues.of(address).running:
			busyAt = time.Now()
			progress(state.Progress{Stage: "copying"})
		case time.Since(busyAt) > maxLinkWait:
			return survey, fmt.Errorf("replica %s has not reached %s within %v; its log says why", address, survey.Address, maxLinkWait)
		}
		earlier = survey.Primary
	}
	return survey, context.Cause(ctx)
}

// AwaitPromotable also waits for the record, in which a replica that took long over its
// first copy is lapsed until the monitor has seen it in step, and has yet to join the in-sync set.
func (d *Driver) AwaitPromotable(ctx context.Context, shard, address string, progress func(state.Progress)) error {
	survey, err := d.AwaitReplica(ctx, shard, address, progress)
	if err != nil {
		return err
	}
	joins := d.ack().Mode == conf.AckInSync && survey.Reports[survey.Index(address)].Priority > 0
	ctx, cancel := context.WithTimeout(ctx, maxLinkWait)
	defer cancel()
	_, err = d.pool.State.Await(ctx, func(view state.View) bool {
		return slices.ContainsFunc(view.Groups[shard].Replicas, func(replica state.Replica) bool {
			return replica.Address == address && replica.State == state.Attached && (!joins || replica.Sync == state.InSync)
		})
	})
	if err != nil {
		return fmt.Errorf("replica %s is not yet fit to be promoted: %w", address, err)
	}
	return nil
}

// AwaitSuccessors returns once no failover could lose what the shard's primary held at a report of it.
func (d *Driver) AwaitSuccessors(ctx context.Context, shard string, mark failover.Report) error {
	if _, err := d.pool.State.Read(ctx); err != nil { // An older record could lack a replica that has joined.
		return err
	}
	servers := d.newServers(conns.NamePrefix, nil)
	defer servers.Close()
	for began := time.Now(); ctx.Err() == nil; parallel.Sleep(ctx, syncPollInterval) {
		survey := d.surveyPatiently(ctx, servers, func() state.Record { return d.view().Record }, shard, func(state.Replica) bool { return false })
		if !survey.Primary.Answered() {
			return survey.Primary.Problem
		}
		if survey.Primary.RunID == mark.RunID && survey.Primary.History != mark.History { // Redis begins one for its first replica.
			mark = survey.Primary
		}
		switch lagging := survey.LaggingSuccessor(d.ack(), mark); {
		case survey.Primary.Reach(mark.History) < mark.Offset:
			return errors.New("its primary has been replaced, or has restarted")
		case lagging < 0:
			return nil
		case time.Since(began) > maxLinkWait:
			return fmt.Errorf("replica %s could take over, and has not caught up within %v", survey.Replicas[lagging].Address, maxLinkWait)
		}
	}
	return context.Cause(ctx)
}

// UsableReplicas lists those of a shard's replicas that follow it, or can be made to. If
// Keyway fails the shard over, there must be one, and a new shard needs all that it was given.
func (d *Driver) UsableReplicas(ctx context.Context, shard conf.Shard) (addresses []string, err error) {
	record, name := d.view().Record, shard.Name
	if len(shard.Replicas) == 0 {
		return nil, nil
	}
	if _, listed := record.Groups[name]; !listed {
		record = state.Record{Addresses: map[string]string{name: shard.Primary.Addr}, Placement: record.Placement}
		for _, replica := range shard.Replicas {
			record.AddReplica(state.Server{Name: name, Address: replica.Addr})
		}
	}
	servers := d.newServers(conns.NamePrefix, nil)
	defer servers.Close()
	survey := d.surveyPatiently(ctx, servers, func() state.Record { return record }, name, func(state.Replica) bool { return true })
	managed := d.pool.Settings().Failover.ByKeyway()
	var obstacle error
	for i, replica := range survey.Replicas {
		if problem := unusable(survey, i, managed); problem == nil {
			addresses = append(addresses, replica.Address)
		} else {
			obstacle = cmp.Or(obstacle, fmt.Errorf("replica %s of shard %q: %w", replica.Address, name, problem))
		}
	}
	switch {
	case obstacle == nil || !managed:
	case !slices.Contains(record.Placement.Shards(), name):
		return nil, obstacle
	case len(addresses) == 0:
		return nil, fmt.Errorf("%w; keys that go to the shard would have no replica, so bring that one back, or replace it with `keyway replica add`", obstacle)
	}
	return addresses, nil
}

func unusable(survey failover.Survey, replica int, managed bool) error {
	switch report := survey.Reports[replica]; {
	case !report.Answered():
		return report.Problem
	case managed:
		return survey.CheckReplica(replica)
	case report.Follows != survey.Address && report.History != survey.Primary.History:
		return errors.New("it does not follow the primary")
	}
	return nil
}

// RemoveReplica takes a replica from its shard. If it answers, it is first detached, since
// it would otherwise confirm writes that no failover looks for. It keeps its data, and
// one that has only ever followed another primary goes on with that.
func (d *Driver) RemoveReplica(ctx context.Context, shard, address string) (detached bool, err error) {
	survey := unsurveyed(d.view().Record, shard)
	switch replica := survey.Index(address); {
	case replica < 0:
		return false, fmt.Errorf("%s is not a replica of shard %q", address, shard)
	case len(survey.Replicas) == 1 && d.pool.Settings().WriteAck.Any():
		return false, fmt.Errorf("%s is the last replica of shard %q, and write_ack needs one; add another first", address, shard)
	}
	group := survey.Group
	group.Replicas = slices.Clone(group.Replicas)
	group.Replicas[group.Index(address)].Leave() // Or else writes would wait for it once it is detached.
	c, err := d.beginChange(ctx, shard, survey, group, false)
	if err != nil {
		return false, err
	}
	defer c.release(ctx)
	report, listed := c.ask(ctx, address, c.timeout), c.Replicas[c.Index(address)].State == state.Listed
	if foreign := listed && report.Follows != c.Address && report.Reach(c.History) < 0; report.Follows != "" && !foreign {
		detached, c.changed = c.ask(ctx, address, c.timeout, detachCommand()).Answered(), []string{address}
	}
	_, err = d.pool.State.Update(ctx, func(r *state.Record) error {
		if err := c.Current(*r, shard); err != nil {
			return err
		}
		r.RemoveReplica(state.Server{Name: shard, Address: address})
		return nil
	})
	return detached, err
}

func refuseUnlessHealthy(survey failover.Survey) error {
	if health := survey.Health(); health != failover.Healthy {
		return fmt.Errorf("the primary %s; a lost one is replaced by failover, or by `keyway failover promote`", health)
	}
	return nil
}
