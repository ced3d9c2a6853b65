package control

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"keyway/internal/control/conns"
	"keyway/internal/control/misplaced"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
	"keyway/router"
)

// Shards are swept in about so many waves. All at once, those that share a host would leave no processor for the clients.
const sweepWaves = 2

// sweeper deletes a move's leftovers from the record's stray shards, in three steps:
// secureOwners, sweep and secureSwept.
type sweeper struct {
	*Task
	// from is the placement that the task's move started from, if it has one. A record
	// of version 3 does not keep it.
	from *router.Placement

	// unsecured has the run_id of each shard that has been swept. The task's mutex guards both.
	unsecured map[string]string
	found     misplaced.Tallies
}

func newSweeper(task *Task, from *router.Placement) *sweeper {
	return &sweeper{Task: task, from: from, unsecured: map[string]string{}, found: misplaced.Tallies{}}
}

func (s *sweeper) record() state.Record {
	record := s.pool.View().Record
	if record.Former == nil && s.from != nil && s.from.Epoch() < record.Placement.Epoch() {
		record.Former = s.from
	}
	return record
}

// run takes all three steps.
func (s *sweeper) run(ctx context.Context) error {
	if err := s.secureOwners(ctx); err != nil {
		return err
	}
	err := s.sweep(ctx)
	if securing := s.secureSwept(ctx); err == nil {
		err = securing
	}
	return err
}

// secureOwners secures the shards that have the leftovers' keys now. After an undo
// those have had them all along.
func (s *sweeper) secureOwners(ctx context.Context) error {
	defer s.summarize()
	record := s.record()
	other := record.OtherPlacement()
	if other == nil || other.Epoch() > record.Placement.Epoch() {
		return nil
	}
	s.reportStage("saving")
	var owners []string
	plan := router.Compare(other, record.Placement, nil)
	for _, stray := range s.unswept(record) {
		owners = append(owners, plan.Targets(stray)...)
	}
	if err := s.pool.Sync(ctx); err != nil {
		return err
	}
	return conns.EachShard(sortedSet(owners), func(owner string) error {
		if err := s.label(ctx, owner); err != nil {
			return err
		}
		_, err := s.secure(ctx, owner, 0)
		return err
	})
}

// label gives a shard the record before anything is deleted by it. State that is read back
// from the shards is then never from before the commit, and would not copy from a swept
// source. An owner that has come back empty is noticed here too, which calls the sweep off.
func (s *sweeper) label(ctx context.Context, shard string) error {
	if err := s.pool.labels.labeler.Publish(ctx, s.pool.View().Record, s.shards[shard], false); s.excuseFull(err) != nil {
		return fmt.Errorf("shard %q: %w", shard, err)
	}
	return nil
}

// sweep clears each stray shard that it can reach.
func (s *sweeper) sweep(ctx context.Context) error {
	s.reportStage("sweeping")
	record := s.record()
	shards := s.unswept(record)
	turns := make(chan struct{}, max(len(shards)/sweepWaves, 1))
	return conns.EachShard(shards, func(shard string) error {
		var runID string
		err := s.warmLinks(ctx, []string{shard})
		if err == nil {
			err = s.label(ctx, shard)
		}
		if err == nil {
			err = s.links.Each(ctx, []string{shard}, func(_ string, client *resp.Client) error {
				report, err := roles.ReadReport(client)
				runID = report.RunID
				return err
			})
		}
		if err != nil {
			return err
		}
		turns <- struct{}{}
		found, err := s.deleteLeftovers(ctx, record, shard)
		<-turns
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if err == nil {
			s.unsecured[shard] = runID
		}
		if found.Keys > 0 {
			s.found[shard] = found
		}
		return err
	})
}

// deleteLeftovers also returns the misplaced keys that it has seen, and left.
func (t *Task) deleteLeftovers(ctx context.Context, record state.Record, shard string) (found misplaced.Tally, err error) {
	if err := t.lookForNeighbours(ctx, shard); err != nil {
		return found, err
	}
	isLeftover, isMisplaced := record.Leftovers(shard), misplaced.Test(record, shard)
	_, err = transfer.Sweep(ctx, t.Server(shard), transfer.SweepOptions{Databases: t.pool.Databases(), Keep: func(key []byte) bool {
		if isLeftover(key) {
			return false
		}
		if isMisplaced(key) {
			found.Add(0, key)
		}
		return true
	}})
	return found, err
}

func (s *sweeper) secureSwept(ctx context.Context) error {
	defer s.summarize()
	return conns.EachShard(s.unswept(s.record()), func(shard string) error {
		s.mutex.Lock()
		runID, swept := s.unsecured[shard]
		s.mutex.Unlock()
		if !swept {
			return nil
		}
		profile, err := s.secure(ctx, shard, 0)
		if err != nil {
			return err
		}
		if profile.RunID != runID {
			return fmt.Errorf("shard %q has restarted since its sweep", shard)
		}
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.swept = append(s.swept, shard)
		return nil
	})
}

func (s *sweeper) summarize() {
	record := s.record()
	var notes, inPool, outside []string
	for _, shard := range s.unswept(record) {
		if slices.Contains(record.Placement.Shards(), shard) {
			inPool = append(inPool, shard)
		} else {
			outside = append(outside, shard)
		}
	}
	if len(inPool) > 0 {
		notes = append(notes, fmt.Sprintf("old copies of keys are left on %s, and are deleted once the shards answer and have saved", strings.Join(inPool, ", ")))
	}
	if len(outside) > 0 {
		notes = append(notes, fmt.Sprintf("old copies of keys are left on %s, outside the pool", strings.Join(outside, ", ")))
	}
	if len(s.found) > 0 {
		notes = append(notes, misplaced.Error{Found: s.found}.Error())
	}
	s.SetSummary(strings.Join(notes, "; "))
}

func (t *Task) unswept(record state.Record) []string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.DeleteFunc(slices.Clone(record.Strays), func(shard string) bool { return slices.Contains(t.swept, shard) })
}

// reportStage keeps the figures of the copy.
func (t *Task) reportStage(stage string) {
	t.mutex.Lock()
	progress := t.progress
	t.mutex.Unlock()
	t.Report(state.Progress{Stage: stage, Keys: progress.Keys, TotalKeys: progress.Keys, Bytes: progress.Bytes, TotalBytes: progress.Bytes})
}

// sweepEarlier deals with the strays of an earlier move, ahead of work that needs them gone.
func (t *Task) sweepEarlier(ctx context.Context) error {
	if len(t.unswept(t.pool.View().Record)) == 0 {
		return nil
	}
	defer t.SetSummary("")
	if err := newSweeper(t, nil).run(ctx); err != nil {
		return mustSweepFirst(err)
	}
	return nil
}

func mustSweepFirst(cause error) error {
	return fmt.Errorf("what an earlier move left behind must be swept first: %w", cause)
}
