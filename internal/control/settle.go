package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"keyway/conf"
	"keyway/internal/control/state"
)

// settle leaves in the data folder the record that the pool is to be served by, unless
// that is the stored one or the config's seed. all are the config's pools.
func (p *Pool) settle(ctx context.Context, all []conf.Pool) error {
	config, store := p.settings(), p.plane.store
	known, stored, err := store.Load(ctx, config.Name)
	if errors.Is(err, state.ErrUnsettled) {
		return nil // Joining deals with that, and each link still checks its server.
	}
	if err == nil && !stored {
		known, stored, err = p.inherit(ctx, all)
	}
	if err == nil && !stored {
		known, err = state.Seed(config)
	}
	if err != nil {
		return err
	}
	record, err := p.servers(config, all).Settle(ctx, known, stored)
	if err != nil || record.Identity == known.Identity && record.Revision() == known.Revision() {
		return err
	}
	if former := record.Identity.Name; former != config.Name && former != "" {
		if err := p.plane.refuseIfServed(ctx, former); err != nil {
			return err
		}
		if old, found, _ := store.Load(ctx, former); found && old.Identity.ID == record.Identity.ID {
			return p.rename(ctx, former, record)
		}
	}
	if record.Identity.ID != "" && (!stored || record.Revision().Ahead(known.Revision())) {
		p.logger.Warn("read the pool's state back from its shards", "epoch", record.Placement.Epoch())
	}
	return store.Keep(config.Name, record)
}

// inherit gives a pool without a record what the data folder has under its former name, if it had one.
func (p *Pool) inherit(ctx context.Context, all []conf.Pool) (record state.Record, found bool, err error) {
	folders, err := p.plane.embedded.Stored()
	if err != nil {
		return record, false, err
	}
	names, err := p.plane.store.Names()
	if err != nil {
		return record, false, err
	}
	var orphans []orphan
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(names, maps.Keys(folders))))) {
		if slices.ContainsFunc(all, func(pool conf.Pool) bool { return pool.Name == name }) {
			continue
		}
		o := orphan{name: name, folders: folders[name]}
		if o.record, o.stored, err = p.plane.store.Load(ctx, name); err == nil {
			orphans = append(orphans, o)
		}
	}
	former, err := formerSelf(p.settings(), folders[p.Name()], orphans, len(all) == 1, p.plane.Shared())
	if former == nil {
		return record, false, err
	}
	if err := p.plane.refuseIfServed(ctx, former.name); err != nil {
		return record, false, err
	}
	if err := p.plane.embedded.Rename(former.name, p.Name()); err != nil || !former.stored {
		return record, false, err
	}
	return former.record, true, p.rename(ctx, former.name, former.record)
}

func (p *Pool) rename(ctx context.Context, former string, record state.Record) error {
	p.logger.Warn("the pool has been renamed, and keeps its data", "from", former)
	if err := p.plane.store.Keep(p.Name(), record); err != nil {
		return err
	}
	return p.plane.store.Forget(ctx, former)
}

// refuseIfServed keeps one pool from being served under two names, whose proxies would not wait for each other.
func (p *Plane) refuseIfServed(ctx context.Context, former string) error {
	served, err := p.store.Served(ctx, former)
	if served || slices.ContainsFunc(p.Pools(), func(pool *Pool) bool { return pool.Name() == former }) {
		return fmt.Errorf("its shards are being served as pool %q; to rename that, stop all its proxies first", former)
	}
	return err
}

// orphan is a pool that the data folder knows, and the config does not list.
type orphan struct {
	name    string
	record  state.Record
	stored  bool
	folders []string
}

// formerSelf returns the orphan that a pool without a record has been renamed from, or nil.
// folders are the embedded shards that it has already, and sole says that it is the only pool.
func formerSelf(pool conf.Pool, folders []string, orphans []orphan, sole, shared bool) (*orphan, error) {
	first := func(matches func(orphan) bool) *orphan {
		if index := slices.IndexFunc(orphans, matches); index >= 0 {
			return &orphans[index]
		}
		return nil
	}
	if !pool.Embedded {
		return first(func(o orphan) bool {
			if !o.stored || !o.sharesServerWith(pool) {
				return false
			}
			_, err := state.Admit(o.record, pool, shared)
			return err == nil
		}), nil
	}
	orphans = slices.DeleteFunc(slices.Clone(orphans), func(o orphan) bool {
		isEmbedded := len(o.folders) > 0 || o.record.Identity.Listen != ""
		return !isEmbedded || slices.ContainsFunc(o.folders, func(name string) bool { return slices.Contains(folders, name) })
	})
	if same := first(func(o orphan) bool { return o.record.Identity.Listen == pool.Listen.String() }); same != nil {
		return same, nil
	}
	if sole && len(orphans) == 1 {
		return &orphans[0], nil
	}
	if unknown := first(func(o orphan) bool { return o.stored && o.record.Outdated() }); unknown != nil {
		return nil, fmt.Errorf("the data folder has the shards of pool %q, which the config lacks, and cannot tell whether this is that pool renamed. "+
			"Start once with that pool in the config; it can be renamed or left out afterwards", unknown.name)
	}
	return nil, nil
}

func (o orphan) sharesServerWith(pool conf.Pool) bool {
	for name := range o.record.Addresses {
		for _, shard := range pool.Shards {
			if slices.Contains(o.record.Servers(name), shard.Primary.String()) {
				return true
			}
		}
	}
	return false
}

// Reseed takes a config's word over that of the stored state and the labels, for a pool that
// no proxy serves: about the server of one shard, or if shard is empty about everything.
func Reseed(ctx context.Context, config *conf.Config, settings conf.Pool, shard string, logger *slog.Logger) (err error) {
	switch {
	case config.Twemproxy:
		return errNoState
	case settings.IsCluster():
		return ErrCluster
	}
	plane := newPlane(config, "", logger)
	defer plane.Close()
	if err := plane.openStore(nil); err != nil {
		return err
	}
	if err := plane.refuseIfServed(ctx, settings.Name); err != nil {
		return fmt.Errorf("stop the pool's proxies first: %w", err)
	}
	pool := plane.newPool(settings)
	defer pool.labelLinks.close()
	known, stored, err := plane.store.Load(ctx, settings.Name)
	if err == nil && !stored {
		known, err = state.Seed(settings)
	}
	if err != nil {
		return err
	}
	servers := pool.servers(settings, config.Pools)
	var record state.Record
	if shard == "" {
		record, err = servers.Reseed(ctx, known)
	} else {
		record, err = servers.ReseedShard(ctx, known, shard)
	}
	if err == nil && record.Origin != known.Origin {
		err = plane.store.Forget(ctx, settings.Name)
	}
	if err != nil {
		return err
	}
	return plane.store.Keep(settings.Name, record)
}

func inOrder(shards map[string]conf.Shard) []conf.Shard {
	return slices.SortedFunc(maps.Values(shards), func(a, b conf.Shard) int { return cmp.Compare(a.Name, b.Name) })
}
