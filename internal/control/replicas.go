package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/resp"
)

const (
	syncPollInterval = 20 * time.Millisecond
	// maxLinkWait is how long a replica may go without even beginning to copy its primary.
	maxLinkWait = time.Minute
)

// AddReplica starts a job that attaches an empty server to a shard, and waits for its copy.
func (p *Pool) AddReplica(ctx context.Context, shard, address string) (job uint64, err error) {
	if _, err = p.steerable(ctx, shard); err == nil {
		address, err = parseServer(shard, address)
	}
	if err != nil {
		return 0, err
	}
	return p.Start(ctx, "replica", fmt.Sprintf("replica add %s %s", shard, address), func(ctx context.Context, task *Task) error {
		if err := task.addReplica(ctx, shard, address); err != nil {
			return err
		}
		servers := p.newServers(taskNamePrefix, nil)
		defer servers.close()
		_, err := task.awaitReplica(ctx, servers, shard, address)
		return err
	})
}

// addReplica makes a server one of a shard's replicas, unless that would erase or share anything.
func (t *Task) addReplica(ctx context.Context, shard, address string) error {
	const candidate = "(the new server)"
	p, server := t.pool, conf.Shard{Name: candidate, Primary: conf.Address{Network: conf.TCP, Addr: address}}
	if len(p.View().Groups[shard].Replicas) >= conf.MaxReplicas {
		return fmt.Errorf("a shard can have at most %d replicas", conf.MaxReplicas)
	}
	if err := p.refuseSharedServers([]conf.Shard{server}); err != nil {
		return err
	}
	if err := p.refuseSharedPrimary(t.shards[shard]); err != nil {
		return err
	}
	t.shards = maps.Clone(t.shards)
	t.shards[candidate] = server
	reports := []failover.Report{{}, {}}
	both := []string{shard, candidate}
	err := t.checkServers(ctx, both, func(name string, client *resp.Client) (err error) {
		reports[slices.Index(both, name)], err = readReport(client)
		return err
	})
	if err != nil {
		return err
	}
	trial := failover.Survey{
		Address: t.shards[shard].Primary.Addr, Primary: reports[0], Reports: reports[1:],
		Group: state.Group{Replicas: []state.Replica{{Address: address, State: state.Listed}}},
	}
	if err := trial.CheckReplica(0); err != nil {
		return fmt.Errorf("%s: %w", address, err)
	}
	_, err = t.update(ctx, func(r *state.Record) { r.AddReplica(state.Server{Name: shard, Address: address}) })
	return err
}

// refuseSharedPrimary keeps a failover from leaving another pool behind on the old server.
func (p *Pool) refuseSharedPrimary(shard conf.Shard) error {
	for _, other := range p.plane.Pools() {
		if other != p && slices.ContainsFunc(other.Config().Shards, func(theirs conf.Shard) bool { return theirs.Primary == shard.Primary }) {
			return fmt.Errorf("%s also serves pool %q, and a server that Keyway fails over can serve only one", shard.Primary, other.Name())
		}
	}
	return nil
}

// awaitReplica points a replica at its primary if need be, and returns once it is close behind.
func (t *Task) awaitReplica(ctx context.Context, servers *servers, shard, address string) (survey failover.Survey, err error) {
	var earlier failover.Report
	for busyAt := time.Now(); ctx.Err() == nil; sleep(ctx, syncPollInterval) {
		survey = servers.survey(ctx, t.pool.View().Record, shard, true)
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
			if err := t.pool.regroup(ctx, shard, survey, group, true); err != nil && !errors.Is(err, failover.ErrOvertaken) {
				return survey, err
			}
		case report.InStep(survey.Primary) || report.InStep(earlier):
			return survey, nil
		case report.Linked:
			busyAt = time.Now()
			t.Report(state.Progress{Stage: "catching up", LagBytes: survey.Primary.Offset - report.Offset})
		case report.Syncing || report.Loading:
			busyAt = time.Now()
			t.Report(state.Progress{Stage: "copying"})
		case time.Since(busyAt) > maxLinkWait:
			return survey, fmt.Errorf("replica %s has not reached %s within %v; its log says why", address, survey.Address, maxLinkWait)
		}
		earlier = survey.Primary
	}
	return survey, context.Cause(ctx)
}

// RemoveReplica takes a replica from its shard. If it answers, it is first detached, since
// it would otherwise confirm writes that no failover looks for. It keeps its data, and
// one that has only ever followed another primary goes on with that.
func (p *Pool) RemoveReplica(ctx context.Context, shard, address string) (detached bool, err error) {
	if _, err = p.steerable(ctx, shard); err == nil {
		address, err = parseServer(shard, address)
	}
	if err != nil {
		return false, err
	}
	survey := unsurveyed(p.View().Record, shard)
	switch replica := survey.Index(address); {
	case replica < 0:
		return false, fmt.Errorf("%s is not a replica of shard %q", address, shard)
	case len(survey.Replicas) == 1 && p.settings().WriteAck.Any():
		return false, fmt.Errorf("%s is the last replica of shard %q, and write_ack needs one; add another first", address, shard)
	}
	h, err := p.takeHelm(ctx, shard, survey, survey.Group, false)
	if err != nil {
		return false, err
	}
	defer h.release(ctx)
	report, listed := h.ask(ctx, address, h.timeout), h.Replicas[h.Index(address)].State == state.Listed
	if foreign := listed && report.Follows != h.Address && report.Reach(h.History) < 0; report.Follows != "" && !foreign {
		detached, h.changed = h.ask(ctx, address, h.timeout, detachOrder()).Answered(), []string{address}
	}
	_, err = p.state.Update(ctx, func(r *state.Record) error {
		if err := h.Current(*r, shard); err != nil {
			return err
		}
		r.RemoveReplica(state.Server{Name: shard, Address: address})
		return nil
	})
	return detached, errors.Join(err, p.Sync(ctx))
}
