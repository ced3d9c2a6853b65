package control

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"keyway/conf"
	"keyway/internal/control/failover"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

// AddReplica starts a job that attaches an empty server to a shard, and waits for its copy.
func (p *Pool) AddReplica(ctx context.Context, shard, address string) (job uint64, err error) {
	if address, err = p.checkRoleChange(ctx, shard, address, false); err != nil {
		return 0, err
	}
	return p.Start(ctx, "replica", fmt.Sprintf("replica add %s %s", shard, address), func(ctx context.Context, task *Task) error {
		if err := task.addReplica(ctx, shard, address); err != nil {
			return err
		}
		_, err := p.roles.AwaitReplica(ctx, shard, address, task.Report)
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
		reports[slices.Index(both, name)], err = roles.ReadReport(client)
		return err
	})
	if err != nil {
		return err
	}
	survey := failover.Survey{
		Address: t.shards[shard].Primary.Addr, Primary: reports[0], Reports: reports[1:],
		Group: state.Group{Replicas: []state.Replica{{Address: address, State: state.Listed}}},
	}
	if err := survey.CheckReplica(0); err != nil {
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

// RemoveReplica takes a replica from its shard, and reports whether it was told to stop following.
func (p *Pool) RemoveReplica(ctx context.Context, shard, address string) (detached bool, err error) {
	if address, err = p.checkRoleChange(ctx, shard, address, false); err != nil {
		return false, err
	}
	detached, err = p.roles.RemoveReplica(ctx, shard, address)
	return detached, cmp.Or(err, p.Sync(ctx))
}
