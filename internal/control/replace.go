package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/identity"
	"keyway/internal/control/state"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// Replace starts a job that puts a new server in the place of a shard's lost one. No
// key moves. Unless keepData is set, the new server must be empty.
func (p *Pool) Replace(ctx context.Context, successor conf.Shard, keepData bool) (job uint64, err error) {
	placement, err := p.Idle(ctx)
	if err != nil {
		return 0, err
	}
	served := p.served.Load()
	switch lost, known := served.shards[successor.Name]; {
	case !known:
		return 0, fmt.Errorf("there is no shard %q; the shards are %q", successor.Name, placement.Shards())
	case p.settings().Failover.BySentinels():
		return 0, errors.New("the Sentinels say where this pool's shards are; have them monitor the new server")
	case served.record.Groups[successor.Name].Index(successor.Primary.Addr) >= 0:
		return 0, fmt.Errorf("%s is a replica of the shard; `keyway failover promote` makes it the primary", successor.Primary)
	case isEmbedded(successor):
		return 0, errors.New("give the new server's address")
	case served.record.Addresses[successor.Name] == "":
		return 0, fmt.Errorf("shard %q is embedded, and is restarted if it dies", successor.Name)
	case p.serves(ctx, lost):
		return 0, fmt.Errorf("shard %q still answers at %s, and its keys would be lost; move them with `keyway shard add` and `shard remove`",
			lost.Name, lost.Primary)
	}
	if err := p.refuseSharedServers([]conf.Shard{successor}); err != nil {
		return 0, err
	}
	description := fmt.Sprintf("shard replace %s %s", successor.Name, successor.Primary)
	return p.Start(ctx, "replace", description, func(ctx context.Context, task *Task) error {
		return task.replace(ctx, successor, keepData)
	})
}

// serves reports whether a shard's address leads to that shard, and not to another's server.
func (p *Pool) serves(ctx context.Context, shard conf.Shard) bool {
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	client, err := conns.Dial(ctx, p.settings(), shard.Primary, conns.NamePrefix)
	if err != nil {
		return false
	}
	defer client.Close()
	_, isAnother := errors.AsType[*identity.MismatchError](conns.Within(ctx, client, func() error { return p.labels.recognize(ctx, shard.Name, client) }))
	return !isAnother
}

func (t *Task) replace(ctx context.Context, successor conf.Shard, keepData bool) error {
	t.shards = maps.Clone(t.shards)
	t.shards[successor.Name] = successor
	libraries := t.dumpLibraries(ctx, successor.Name)
	err := t.checkServers(ctx, []string{successor.Name}, func(_ string, client *resp.Client) error {
		if err := t.refuseSuccessor(client, keepData); err != nil {
			return err
		}
		// With its label, nobody takes the new server for the old one come back empty.
		if err := identity.WriteLabel(client, t.pool.View().Record, successor.Name); err != nil && !errors.Is(err, fence.ErrDenied) {
			return err
		}
		if libraries == "" {
			return nil
		}
		// Servers of different versions may refuse each other's dumps, and still do.
		if _, err := client.Do("FUNCTION", "RESTORE", libraries, "REPLACE"); err != nil {
			t.SetSummary("load the function libraries again, since the new server has refused them: " + err.Error())
		}
		return nil
	})
	if err != nil {
		return err
	}
	record, err := t.update(ctx, func(r *state.Record) {
		r.Replace(state.Server{Name: successor.Name, Address: successor.Primary.String()})
	})
	if err != nil {
		return err
	}
	// The lost server cannot be fenced, but this makes a proxy that has missed the change ask.
	t.fence = record.Fence
	t.spreadFence(ctx)
	return t.pool.Sync(ctx)
}

func (t *Task) refuseSuccessor(client *resp.Client, keepData bool) error {
	reply, err := client.Do("INFO")
	if err != nil {
		return err
	}
	info := resp.InfoFields(reply.String())
	if info["role"] != "master" {
		return errors.New("it is a replica; promote it first, with REPLICAOF NO ONE")
	}
	for _, number := range slices.Sorted(maps.Keys(resp.InfoDatabases(info))) {
		if ours := t.pool.Databases(); !keepData && (ours == nil || slices.Contains(ours, number)) {
			return fmt.Errorf("it holds data (db%d); if that is this shard's, as from a replica or a backup, say --keep-data", number)
		}
	}
	return nil
}

// dumpLibraries returns the users' function libraries from another shard, or nothing.
func (t *Task) dumpLibraries(ctx context.Context, except string) (dump string) {
	ctx, cancel := context.WithTimeout(ctx, conns.Timeout)
	defer cancel()
	for _, shard := range slices.DeleteFunc(t.pool.Placement().Shards(), func(name string) bool { return name == except }) {
		err := t.links.Use(ctx, shard, func(_ string, client *resp.Client) error {
			reply, err := client.Do("FUNCTION", "DUMP")
			if err != nil {
				return err
			}
			sources, err := rdb.UnsealLibraries(reply.Text)
			dump = string(rdb.SealLibraries(slices.DeleteFunc(sources, fence.IsSource)))
			return err
		})
		if err == nil {
			return dump
		}
	}
	return ""
}
