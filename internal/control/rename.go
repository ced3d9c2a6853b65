package control

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"keyway/conf"
	"keyway/internal/control/state"
)

// inherit gives a pool without a record what the data folder has under its former name, if it had one.
func (p *Pool) inherit(ctx context.Context, all []conf.Pool) (none state.Stored, err error) {
	folders, err := p.plane.embedded.Stored()
	if err != nil {
		return none, err
	}
	names, err := p.plane.store.Names()
	if err != nil {
		return none, err
	}
	var orphans []orphan
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(names, maps.Keys(folders))))) {
		if slices.ContainsFunc(all, func(pool conf.Pool) bool { return pool.Name == name }) {
			continue
		}
		o := orphan{name: name, folders: folders[name]}
		if o.Stored, err = p.plane.store.Load(ctx, name); err == nil {
			orphans = append(orphans, o)
		}
	}
	former, err := formerSelf(p.settings(), folders[p.Name()], orphans, len(all) == 1)
	if former == nil {
		return none, err
	}
	if err := p.plane.refuseIfServed(ctx, former.name); err != nil {
		return none, err
	}
	if err := p.plane.embedded.Rename(former.name, p.Name()); err != nil || !former.Found {
		return none, err
	}
	return state.Stored{Record: former.Record, Found: true}, p.rename(ctx, former.name, former.Record)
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
	name string
	state.Stored
	folders []string
}

// formerSelf returns the orphan that a pool without a record has been renamed from, or nil.
// folders are the embedded shards that it has already, and sole says that it is the only pool.
func formerSelf(pool conf.Pool, folders []string, orphans []orphan, sole bool) (*orphan, error) {
	first := func(matches func(orphan) bool) *orphan {
		if index := slices.IndexFunc(orphans, matches); index >= 0 {
			return &orphans[index]
		}
		return nil
	}
	if !pool.Embedded {
		return first(func(o orphan) bool {
			if !o.Found || !o.sharesServerWith(pool) {
				return false
			}
			_, err := state.Admit(o.Record, pool, false)
			return err == nil
		}), nil
	}
	orphans = slices.DeleteFunc(slices.Clone(orphans), func(o orphan) bool {
		isEmbedded := len(o.folders) > 0 || o.Identity.Listen != ""
		return !isEmbedded || slices.ContainsFunc(o.folders, func(name string) bool { return slices.Contains(folders, name) })
	})
	if same := first(func(o orphan) bool { return o.Identity.Listen == pool.Listen.String() }); same != nil {
		return same, nil
	}
	if sole && len(orphans) == 1 {
		return &orphans[0], nil
	}
	if unknown := first(func(o orphan) bool { return !o.Found || o.Outdated() }); unknown != nil {
		return nil, fmt.Errorf("the data folder has the shards of pool %q, which the config lacks, and cannot tell whether this is that pool renamed. "+
			"Start once with that pool in the config; it can be renamed or left out afterwards", unknown.name)
	}
	return nil, nil
}

func (o orphan) sharesServerWith(pool conf.Pool) bool {
	for name := range o.Addresses {
		for _, shard := range pool.Shards {
			if slices.Contains(o.Servers(name), shard.Primary.String()) {
				return true
			}
		}
	}
	return false
}

// refuseUnclearNames finds a new pool of embedded shards at the address that another has
// left. That may be the other one renamed, with a newcomer under its name.
func (p *Plane) refuseUnclearNames(ctx context.Context, pools []conf.Pool) error {
	var fresh []conf.Pool
	formerly := map[string]string{}
	for _, pool := range pools {
		if !pool.Embedded {
			continue
		}
		if stored, err := p.store.Load(ctx, pool.Name); err == nil && stored.Found {
			formerly[stored.Identity.Listen] = pool.Name
		} else if err == nil {
			fresh = append(fresh, pool)
		}
	}
	for _, pool := range fresh {
		if other, taken := formerly[pool.Listen.String()]; taken {
			return fmt.Errorf("pool %q is new and has the address that pool %q had, so it is unclear which of them has that pool's data; "+
				"rename or move the old pool at one start, and add the new one at the next", pool.Name, other)
		}
	}
	return nil
}
