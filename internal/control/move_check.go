package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/identity"
	"keyway/internal/control/misplaced"
	"keyway/internal/control/safety"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// check refuses a move that cannot work, and writes nothing. It is the dry run too.
func (m *mover) check(ctx context.Context) (estimate transfer.Estimate, err error) {
	if err := m.checkShards(ctx, m.move.Sources, m.move.Targets, m.move.AllowForeignWriters); err != nil {
		return estimate, err
	}
	err = m.links.Each(ctx, m.cutover.fenced, func(_ string, client *resp.Client) error { return m.excuseFull(fence.Check(client)) })
	if err != nil || len(m.move.Targets) == 0 {
		return estimate, err
	}
	plan := m.plan()
	if estimate, err = transfer.Check(ctx, plan); err != nil {
		return estimate, err
	}
	var loggedBytes int64
	if settings := m.pool.settings(); settings.Embedded && !settings.ShardsInMemory {
		loggedBytes = estimate.Bytes
	}
	if err := transfer.CheckDisk(ctx, plan, loggedBytes); err != nil {
		return estimate, err
	}
	return estimate, m.checkPlacement(ctx)
}

// checkPlacement scans the targets, where the copy could replace a misplaced key, or the
// commit reveal one. The sources' keys go by in the copy, so they are scanned only if
// there will be none, or for a complete count.
func (m *mover) checkPlacement(ctx context.Context) error {
	inPool := func(shards []string) []string {
		return slices.DeleteFunc(slices.Clone(shards), func(shard string) bool { return slices.Contains(m.move.Outside, shard) })
	}
	if !m.isDryRun() {
		err := m.keyspace().Refuse(ctx, inPool(m.move.Targets))
		if _, found := errors.AsType[misplaced.Error](err); !found {
			return err
		}
	}
	return m.keyspace().Refuse(ctx, inPool(m.cutover.fenced))
}

// checkShards refuses shards between which keys cannot be copied, made safe and deleted.
func (t *Task) checkShards(ctx context.Context, sources, targets []string, allowForeignWriters bool) error {
	if err := t.warmLinks(ctx, t.unswept(t.pool.View().Record)); err != nil {
		return mustSweepFirst(err)
	}
	err := t.checkServers(ctx, sortedSet(sources, targets), func(shard string, client *resp.Client) error {
		connections, err := conns.List(client)
		if err != nil {
			return err
		}
		isSource := slices.Contains(sources, shard)
		if err := conns.RefuseForeign(connections, t.pool.plane.fleet, allowForeignWriters || !isSource); err != nil {
			return err
		}
		profile, err := safety.Inspect(client)
		if err = cmp.Or(err, profile.Fault); err != nil {
			return err
		}
		profile.Replicas += len(t.shards[shard].Replicas)
		needed := append(profile.Commands(), []string{"SCAN", "0"}, []string{"UNLINK", "key"})
		if isSource {
			needed = append(needed, []string{"DUMP", "key"}, []string{"PEXPIRETIME", "key"})
		}
		if slices.Contains(targets, shard) {
			needed = append(needed, []string{"SET", "key", ""}, []string{"RESTORE", "key", "0", ""}, []string{"TIME"})
		}
		return refuseDenied(client, needed, isSource)
	})
	if err != nil {
		return err
	}
	return conns.EachShard(targets, func(target string) error {
		_, err := t.pool.roles.UsableReplicas(ctx, t.shards[target])
		return err
	})
}

// refuseDenied queues commands in a transaction, where a server checks them, and runs none.
// A server that needs no MULTI and denies it goes unchecked.
func refuseDenied(client *resp.Client, commands [][]string, needsMulti bool) error {
	switch _, err := client.Do("MULTI"); {
	case resp.IsDenial(err) && !needsMulti:
		return nil
	case err != nil:
		return fmt.Errorf("it must allow MULTI: %w", err)
	}
	for _, args := range commands {
		// A full server is judged elsewhere, and the key's name is made up.
		if _, err := client.Do(args...); resp.IsDenial(err) && resp.RefusalSays(err, "command") || err != nil && !resp.IsRefusal(err) {
			return fmt.Errorf("it must allow %s: %w", args[0], err)
		}
	}
	_, err := client.Do("DISCARD")
	return err
}

// refuseForeign minds foreign writers only where keys leave.
func (m *mover) refuseForeign(shard string, connections []resp.ListedClient) error {
	return conns.RefuseForeign(connections, m.pool.plane.fleet, m.move.AllowForeignWriters || !slices.Contains(m.move.Sources, shard))
}

// checkServers makes sure that each of the needed shards is a server of its own, which
// no other pool has labelled and no other state fenced, and then inspects it. Two names for one server would
// have each sweep away the other's keys.
func (t *Task) checkServers(ctx context.Context, needed []string, inspect func(string, *resp.Client) error) error {
	var mutex sync.Mutex
	shardByRunID, poolByRunID := map[string]string{}, t.pool.rivalServers(ctx)
	identify := func(shard string, client *resp.Client) error {
		reply, err := client.Do("INFO")
		if err != nil {
			return fmt.Errorf("INFO: %w", err)
		}
		info := resp.InfoFields(reply.String())
		mutex.Lock()
		defer mutex.Unlock()
		switch other, seen := shardByRunID[info["run_id"]]; {
		case info["keyway_epoch"] != "":
			return errors.New("it is a Keyway proxy, and a shard must be a server")
		case poolByRunID[info["run_id"]] != "":
			return fmt.Errorf("it is the same server as a shard of pool %q", poolByRunID[info["run_id"]])
		case seen && other != shard && info["run_id"] != "":
			return fmt.Errorf("it is the same server as shard %q", other)
		}
		shardByRunID[info["run_id"]] = shard
		return nil
	}
	// A shard that takes no part may be down.
	others, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	_ = t.links.Each(others, slices.DeleteFunc(t.pool.Placement().Shards(), func(shard string) bool { return slices.Contains(needed, shard) }), identify)
	if err := t.links.Each(ctx, needed, identify); err != nil {
		return err
	}
	return t.links.Each(ctx, needed, func(shard string, client *resp.Client) error {
		record := t.pool.View().Record
		marks, err := fence.Inspect(client)
		if err != nil && !errors.Is(err, fence.ErrDenied) {
			return err
		}
		if slices.Contains(record.Placement.Shards(), shard) {
			t.pool.noteLabels(marks.Labels)
		}
		if err := identity.RefuseMember(marks, record, shard, t.pool.mayShareWith); err != nil {
			return err
		}
		if theirs, _ := marks.Fence(t.pool.Name()); theirs > record.Fence {
			return errors.New("it has served a pool of this name under other state; only if it is empty and that pool has let it go, " +
				"delete its libraries named keyway_fence_* with FUNCTION DELETE")
		}
		return inspect(shard, client)
	})
}

// rivals are the pools whose keys could not be told from this one's on a server of both.
func (p *Pool) rivals() []*Pool {
	return slices.DeleteFunc(p.plane.Pools(), func(other *Pool) bool {
		return other == p || p.mayShareWith(other.settings().Database)
	})
}

// rivalServers names the pool of each of their primaries that answers, by run_id.
func (p *Pool) rivalServers(ctx context.Context) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	var mutex sync.Mutex
	var asking sync.WaitGroup
	poolByRunID := map[string]string{}
	for _, rival := range p.rivals() {
		for _, shard := range rival.Config().Shards {
			asking.Go(func() {
				if runID := rival.roles.RunID(ctx, shard.Primary.Addr); runID != "" {
					mutex.Lock()
					defer mutex.Unlock()
					poolByRunID[runID] = rival.Name()
				}
			})
		}
	}
	asking.Wait()
	return poolByRunID
}

// SharedWith names another pool that keeps its keys on one of this one's servers, in a
// database that this one uses, or is "".
func (p *Pool) SharedWith() string {
	ours := map[conf.Address]bool{}
	for _, shard := range p.Config().Shards {
		ours[shard.Primary] = true
	}
	for _, other := range p.rivals() {
		inOurDatabases := p.Databases() == nil || p.settings().Database == other.settings().Database
		if inOurDatabases && slices.ContainsFunc(other.Config().Shards, func(shard conf.Shard) bool { return ours[shard.Primary] }) {
			return other.Name()
		}
	}
	return ""
}

// refuseSharedServers keeps a move from carrying off or sweeping another pool's keys.
func (p *Pool) refuseSharedServers(added []conf.Shard) error {
	ours := map[conf.Address]string{}
	for _, shard := range slices.Concat(p.Config().Shards, added) {
		for _, address := range shard.Servers() {
			if other, taken := ours[address]; taken {
				return fmt.Errorf("%s is already the address of shard %q", address, other)
			}
			ours[address] = shard.Name
		}
	}
	for _, other := range p.rivals() {
		for _, shard := range other.Config().Shards {
			if name, shared := ours[shard.Primary]; shared {
				return fmt.Errorf("shard %q is also a shard of pool %q; "+
					"a move may leave two pools on one server only if each keeps to a database of its own already",
					name, other.Name())
			}
		}
	}
	return nil
}
