package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"keyway/internal/control/state"
)

// take writes a backup into dir, which must be missing or empty.
func (p *Pool) take(ctx context.Context, dir string) (*manifest, error) {
	if err := p.checkLasting(dir); err != nil {
		return nil, err
	}
	sizeBytes, err := p.estimateBackup(ctx)
	if err == nil {
		err = checkFreeSpace(dir, sizeBytes)
	}
	if err != nil {
		return nil, err
	}
	m, err := p.save(ctx, dir, withMisplaced)
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return nil, fmt.Errorf("%w; the proxy writes the backup, so give a folder that is open to its user and its systemd unit", err)
	} else if err != nil {
		return nil, err
	}
	var misplaced int64
	for _, shard := range m.Shards {
		if shard.Misplaced != nil {
			misplaced += shard.Misplaced.Keys
		}
	}
	if misplaced > 0 {
		p.note("%d more keys were on shards that do not own them, and are in misplaced-N.rdb", misplaced)
	}
	return m, nil
}

// save writes a backup's folder. One that fails leaves nothing behind.
func (p *Pool) save(ctx context.Context, dir string, scope scope) (_ *manifest, err error) {
	abandon, err := claimFolder(dir, len(p.Shards))
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			abandon()
		}
	}()
	p.Report(state.Progress{Stage: "starting snapshots"})
	snapshots, taken, err := p.beginSnapshots(ctx)
	if err != nil {
		return nil, err
	}
	defer closeAll(snapshots)

	m := &manifest{
		Version: manifestVersion, Pool: p.Name, Taken: taken.Truncate(time.Millisecond).UTC(), Placement: p.Placement,
		Shards: make([]shardFile, len(p.Shards)),
	}
	var savers []*saver
	for index, shard := range p.Shards {
		savers = append(savers, &saver{pool: p, shard: index, scope: scope, isLeftover: p.Leftovers(shard.Name)})
	}
	progress := func() state.Progress {
		now := state.Progress{Stage: "saving"}
		for index, s := range savers {
			now.Keys += s.owned.keys.Load()
			now.Bytes += s.owned.sizeBytes.Load()
			now.TotalKeys += snapshots[index].keys - s.foreignKeys.Load() - s.misplaced.keys.Load()
		}
		return now
	}
	err = p.reporting(progress, func() error {
		return p.allShards(ctx, func(ctx context.Context, shard int) error {
			link := snapshots[shard].link
			defer context.AfterFunc(ctx, func() { link.Close() })()
			defer link.Close()
			snapshot, _, err := link.Snapshot()
			if err == nil {
				m.Shards[shard], err = savers[shard].save(dir, snapshot)
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return m, m.seal(dir)
}
