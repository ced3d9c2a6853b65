package control

import (
	"context"
	"maps"
	"sync"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/tuning"
)

const (
	tuneInterval = 2 * time.Second
	// storeTuningTimeout bounds how long CONFIG SET waits for etcd.
	storeTuningTimeout = 2 * time.Second
)

// tuner keeps what CONFIG SET has set in the pool's record, and on the servers that no link reaches.
//
// Applications send CONFIG SET as they start, so it must not need the store. While etcd is
// away, or an older proxy keeps the record at version 3, a change waits here to be stored.
type tuner struct {
	*tuning.Tuner
	pool  *Pool
	links conns.Cache // by address

	// mutex is held from reading the record until the Tuner has what was read.
	mutex    sync.Mutex
	unstored state.Tuning
}

func newTuner(pool *Pool) *tuner {
	t := &tuner{pool: pool}
	t.Tuner = tuning.New(pool.logger, t.keep)
	t.links.Dial = func(ctx context.Context, address string) (*resp.Client, error) {
		return pool.dialAs(ctx, address, conns.NamePrefix)
	}
	return t
}

// keep returns once the servers that answer have a client's change.
func (t *tuner) keep(ctx context.Context, values tuning.Values) {
	err := t.store(ctx, func(stored state.Tuning) state.Tuning { return stored.With(values, time.Now()) })
	t.mutex.Lock()
	if err != nil {
		t.pool.logger.Warn("what CONFIG SET has set is known only to this proxy, until it can be stored", "error", err)
		t.unstored = t.latest().With(values, time.Now())
	}
	latest := t.latest().Values()
	t.Use(latest)
	maps.DeleteFunc(latest, func(name, _ string) bool { _, set := values[name]; return !set })
	t.Renew(latest)
	t.mutex.Unlock()
	t.tuneServers(ctx)
}

// latest needs the mutex.
func (t *tuner) latest() state.Tuning { return t.pool.View().Switches.Tuning.Merge(t.unstored) }

// apply takes on what other proxies have stored.
func (t *tuner) apply() state.Tuning {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	latest := t.latest()
	t.Use(latest.Values())
	return latest
}

// store puts into the record all that waits for it, and what edit makes of that.
func (t *tuner) store(ctx context.Context, edit func(state.Tuning) state.Tuning) error {
	if outage := t.pool.View().Outage; outage != nil {
		return outage
	}
	ctx, cancel := context.WithTimeout(ctx, storeTuningTimeout)
	defer cancel()
	known := t.apply()
	_, err := t.pool.state.Update(ctx, func(r *state.Record) error {
		next := edit(r.Switches.Tuning.Merge(known))
		if maps.Equal(next, r.Switches.Tuning) {
			return state.ErrUnchanged
		}
		r.Switches.Tuning = next
		return nil
	})
	return err
}

// run stores what has had to wait, and looks for servers that are new or have restarted.
func (t *tuner) run(ctx context.Context) {
	for parallel.Sleep(ctx, tuneInterval) {
		if view := t.pool.View(); !view.Outdated() && !maps.Equal(view.Switches.Tuning, t.apply()) {
			_ = t.store(ctx, func(all state.Tuning) state.Tuning { return all }) // The log has told of it, and the next round tries again.
		}
		t.tuneServers(ctx)
	}
}

// tuneServers leaves out a server that is away, and one that is not what the pool takes it for.
func (t *tuner) tuneServers(ctx context.Context) {
	if t.IsIdle() {
		return
	}
	var addresses []string
	visits := map[string]func(context.Context, *resp.Client) error{}
	for _, shard := range t.pool.Config().Shards {
		for _, server := range shard.Servers() {
			addresses = append(addresses, server.Addr)
			visits[server.Addr] = func(ctx context.Context, client *resp.Client) error { return t.tuneMember(ctx, shard, server, client) }
		}
	}
	defer t.links.KeepOnly(addresses)
	_ = conns.EachShard(addresses, func(address string) error {
		ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
		defer cancel()
		visit := func(_ string, client *resp.Client) error { return visits[address](ctx, client) }
		err := t.links.Use(ctx, address, visit)
		if conns.IsHangUp(err) { // The connection may be from before a restart.
			err = t.links.Use(ctx, address, visit)
		}
		return err
	})
}

func (t *tuner) tuneMember(ctx context.Context, shard conf.Shard, server conf.Address, client *resp.Client) error {
	if server == shard.Primary {
		if err := t.pool.labels.recognize(ctx, shard.Name, client); err != nil {
			return err
		}
	} else if role, err := client.Do("ROLE"); role.At(0).String() != "slave" {
		return err
	}
	return t.tune(ctx, server, client)
}

func (t *tuner) tune(ctx context.Context, address conf.Address, client *resp.Client) error {
	return t.Tune(ctx, address, client, len(t.pool.withNeighbours(t.pool.settings()).Neighbours) > 0)
}

// Tuning returns what CONFIG SET has set, as far as this proxy knows.
func (p *Pool) Tuning() map[string]string { return p.tuner.apply().Values() }

// tuneTargets comes before the copy, since a server encodes and evicts keys by the settings that it has as they arrive.
func (m *mover) tuneTargets(ctx context.Context) error {
	if m.pool.tuner.apply(); m.pool.tuner.IsIdle() {
		return nil
	}
	if err := m.lookForNeighbours(ctx, m.move.Targets...); err != nil {
		return err
	}
	return m.links.Each(ctx, m.move.Targets, func(target string, client *resp.Client) error {
		return m.pool.tuner.tune(ctx, m.shards[target].Primary, client)
	})
}
