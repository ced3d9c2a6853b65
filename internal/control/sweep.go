package control

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/control/state"
	"keyway/internal/transfer"
	"keyway/router"
)

// sweepStrays clears each stray shard that it can reach.
func (t *Task) sweepStrays(ctx context.Context) error {
	record := t.pool.View().Record
	t.mutex.Lock()
	progress := t.progress
	t.mutex.Unlock()
	t.Report(state.Progress{Stage: "sweeping", Keys: progress.Keys, TotalKeys: progress.Keys, Bytes: progress.Bytes, TotalBytes: progress.Bytes})

	err := eachShard(t.unswept(record), func(shard string) error {
		if err := t.sweep(ctx, shard, record.Placement); err != nil {
			return err
		}
		t.mutex.Lock()
		defer t.mutex.Unlock()
		t.swept = append(t.swept, shard)
		return nil
	})
	var summary string
	if left := t.unswept(record); len(left) > 0 {
		summary = fmt.Sprintf("keys that are owned elsewhere are left on %s; a shard of the pool is swept once it answers, and any other must be flushed by hand",
			strings.Join(left, ", "))
	}
	t.SetSummary(summary)
	return err
}

func (t *Task) unswept(record state.Record) []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(record.Strays), func(shard string) bool { return slices.Contains(t.swept, shard) })
}

// sweep deletes the keys of a shard that a placement gives to another of its shards.
func (t *Task) sweep(ctx context.Context, shard string, placement *router.Placement) error {
	index := slices.Index(placement.Shards(), shard)
	_, err := transfer.Sweep(ctx, t.Server(shard), transfer.SweepOptions{Databases: t.pool.Databases(), Keep: func(key []byte) bool {
		owner := placement.Shard(key)
		return owner < 0 || owner == index
	}})
	return err
}
