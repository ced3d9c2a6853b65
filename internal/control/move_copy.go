package control

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"keyway/internal/control/conns"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/shard/fence"
)

func (m *mover) startCopy(ctx context.Context) error {
	m.dropCopy()
	m.links.Close()
	m.Report(state.Progress{Stage: "preparing"})
	if err := m.raise(ctx, m.cutover.fenced); err != nil {
		return err
	}
	m.spreadFence(ctx, m.cutover.fenced...)

	if err := m.deleteEarlierCopy(ctx); err != nil || len(m.move.Targets) == 0 {
		return err
	}
	if err := m.NoteCopySettings(ctx); err != nil {
		return err
	}
	if err := m.tuneTargets(ctx); err != nil {
		return err
	}
	started, err := transfer.Start(ctx, m.plan())
	if err != nil {
		return err
	}
	m.copy = started
	var reporter sync.WaitGroup
	reporter.Go(func() { m.reportCopy(started) })
	m.stopReports = reporter.Wait
	return nil
}

// deleteEarlierCopy keeps a key that has been deleted since from coming back with the commit.
func (m *mover) deleteEarlierCopy(ctx context.Context) error {
	if m.untouched {
		m.untouched = false
		return nil
	}
	record := m.pool.View().Record
	return conns.EachShard(m.move.Targets, func(target string) error {
		_, err := m.deleteLeftovers(ctx, record, target)
		return err
	})
}

// catchUp stops at the first sign of a misplaced key, rather than after a copy of hours.
// Only a scan can tell, since the copy also sees keys that are gone again.
func (m *mover) catchUp(ctx context.Context) error {
	if m.copy == nil {
		return nil
	}
	caughtUp := make(chan error, 1)
	ctx, cancel := context.WithCancel(ctx)
	var waiter sync.WaitGroup
	defer waiter.Wait()
	defer cancel()
	waiter.Go(func() { caughtUp <- m.copy.CatchUp(ctx) })
	var err error
	select {
	case err = <-caughtUp:
	case <-m.suspects:
		if err = m.refuseMisplaced(ctx); err == nil {
			err = <-caughtUp
		}
	}
	if err != nil || len(m.suspects) == 0 {
		return err
	}
	<-m.suspects
	return m.refuseMisplaced(ctx)
}

func (m *mover) refuseMisplaced(ctx context.Context) error {
	err := m.keyspace().Refuse(ctx, m.move.Sources)
	if err != nil {
		m.suspect() // A scan that has failed is owed again.
	}
	return err
}

func (m *mover) reportCopy(running *transfer.Transfer) {
	for ended := false; !ended; {
		select {
		case <-running.Done():
			ended = true
		case <-time.After(reportInterval / 2):
		}
		now, stage := running.Progress(), "catching up"
		if now.Phase == transfer.Copying {
			stage = "copying"
		}
		m.Report(state.Progress{
			Stage: stage, Keys: now.Keys, TotalKeys: cmp.Or(now.EstimatedKeys, m.estimate.Keys),
			Bytes: now.Bytes, TotalBytes: m.estimate.Bytes, LagBytes: now.LagBytes,
		})
	}
}

func (m *mover) dropCopy() {
	if m.copy != nil {
		m.copy.Close()
		m.stopReports()
		m.copy = nil
	}
}

func (m *mover) plan() transfer.Plan {
	from, to := m.from, m.move.To
	plan := transfer.Plan{
		Databases: m.pool.Databases(), SpoolDir: m.pool.plane.config.DataDir,
		BytesPerSecond: int(m.move.BytesPerSecond), AllowEviction: m.move.AllowEviction, Shares: m.estimate.Shares,
	}
	before, after := from.Shards(), to.Shards()
	targetOf := slices.Repeat([]int{transfer.Stays}, len(after))
	for index, name := range m.move.Targets {
		added := slices.Contains(m.move.Outside, name)
		plan.Targets = append(plan.Targets, transfer.Target{Server: m.Server(name), Fresh: added, Libraries: added})
		targetOf[slices.Index(after, name)] = index
	}
	var was, stays []int
	for _, name := range m.move.Sources {
		plan.Sources = append(plan.Sources, m.Server(name))
		was, stays = append(was, slices.Index(before, name)), append(stays, slices.Index(after, name))
	}
	plan.Route = func(source int, key []byte) int {
		next := to.Shard(key)
		switch {
		case next < 0 || next == stays[source]: // A source that gains such a key is a target, and has been scanned.
		case from.Shard(key) == was[source]:
			return targetOf[next]
		case !fence.IsReserved(key):
			m.suspect()
		}
		return transfer.Stays
	}
	return plan
}

func (m *mover) suspect() {
	select {
	case m.suspects <- struct{}{}:
	default:
	}
}
