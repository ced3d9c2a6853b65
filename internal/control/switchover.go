package control

import (
	"context"
	"fmt"

	"keyway/internal/control/move"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
)

// Switchover starts a job that makes a replica the shard's primary, and loses no write.
// to is the best replica if it is empty, and is attached first if it is new.
func (p *Pool) Switchover(ctx context.Context, shard, to string) (job uint64, err error) {
	if to, err = p.checkRoleChange(ctx, shard, to, true); err != nil {
		return 0, err
	}
	description := "switchover " + shard
	switch record := p.View().Record; {
	case to == record.Addresses[shard]:
		return 0, fmt.Errorf("%s is the primary of shard %q already", to, shard)
	case to != "":
		description += " --to " + to
	case len(record.Groups[shard].Replicas) == 0:
		return 0, fmt.Errorf("shard %q has no replica; name an empty server with --to", shard)
	}
	return p.supervisor.start(ctx, state.Job{Kind: "switchover", Description: description, Shard: shard}, func(ctx context.Context, task *Task) error {
		return task.switchOver(ctx, shard, to)
	})
}

// switchOver is a hold on one shard, in which its replica catches up and is promoted.
func (t *Task) switchOver(ctx context.Context, shard, to string) (err error) {
	record := t.pool.View().Record
	if to == "" {
		to, err = t.pool.roles.BestReplica(ctx, shard)
	} else if record.Groups[shard].Index(to) < 0 {
		if err = t.addReplica(ctx, shard, to); err == nil {
			t.SetSummary(fmt.Sprintf("%s stays a replica of the shard", to))
		}
	}
	if err != nil {
		return err
	}
	s := &roles.Switchover{Driver: t.pool.roles, Shard: shard, To: to, Progress: t.Report}
	defer s.Close(ctx)
	stillHeld := func(r state.Record) error {
		if !t.owns(r) || !holds(r) {
			return move.ErrDeposed
		}
		return nil
	}
	held := cutover{Task: t, fenced: []string{shard}, limit: DefaultCutoverLimit, keepsData: true}
	if err := held.hold(ctx, s.Prepare, func(ctx context.Context) error { return s.Swap(ctx, held.limit, stillHeld) }); err != nil {
		return err
	}
	t.SetSummary(fmt.Sprintf("the primary is %s; %s is its replica, until `keyway replica remove %s %[2]s`", to, record.Addresses[shard], shard))
	t.links.Close()
	t.spreadFence(ctx, shard)
	return nil
}
