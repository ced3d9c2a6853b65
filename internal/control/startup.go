package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"keyway/conf"
	"keyway/internal/control/state"
)

// settle leaves in the data folder the record that the pool is to be served by, unless
// that is the stored one or the config's seed. all are the config's pools.
func (p *Pool) settle(ctx context.Context, all []conf.Pool) error {
	config, store := p.settings(), p.plane.store
	known, err := store.Load(ctx, config.Name)
	if errors.Is(err, state.ErrUnsettled) {
		return nil // Joining deals with that, and each link still checks its server.
	}
	if err == nil && !known.Found {
		known, err = p.inherit(ctx, all)
	}
	if err == nil && !known.Found {
		known.Record, err = state.Seed(config)
	}
	if err != nil {
		return err
	}
	if !p.plane.Shared() {
		_ = state.Upgrade(&known.Record) // Unchanged will do.
	}
	servers := p.labels.describe(config, all)
	servers.Shared = known.InEtcd
	record, err := servers.Settle(ctx, known.Record, known.Found)
	if err != nil || record.Identity == known.Identity && record.Revision() == known.Revision() {
		return err
	}
	if record.Identity.ID != "" && (!known.Found || record.Revision().Ahead(known.Revision())) {
		p.logger.Warn("read the pool's state back from its shards", "epoch", record.Placement.Epoch())
	}
	if former := record.Identity.Name; former != config.Name && former != "" {
		if old, _ := store.Load(ctx, former); old.Found && old.Identity.ID == record.Identity.ID {
			return p.rename(ctx, former, record)
		}
	}
	return store.Keep(config.Name, record)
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
	defer pool.labels.links.Close()
	stored, err := plane.store.Load(ctx, settings.Name)
	known := stored.Record
	if err == nil && !stored.Found {
		known, err = state.Seed(settings)
	}
	if err != nil {
		return err
	}
	servers := pool.labels.describe(settings, config.Pools)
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
