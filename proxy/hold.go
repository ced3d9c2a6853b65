package proxy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"keyway/conf"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
	"keyway/router"
)

const drainPollInterval = time.Millisecond

// Hold keeps back the commands for some of a pool's keys, so that their owner
// can change: [Server.Hold], [Hold.Drain], [Hold.Switch], [Hold.Release].
//
// A hold never ends by itself, because only its maker knows who owns the keys.
// After ten seconds it refuses the commands instead of keeping them waiting.
type Hold struct{ pool *frontendShared }

// Hold starts keeping back commands on the keys for which moving holds, and
// those on the whole keyspace. moving is called from every loop. A pool has one
// hold at a time.
func (s *Server) Hold(poolName string, moving func(key []byte) bool) (*Hold, error) {
	return s.hold(poolName, func(f *frontend) { f.startHold(moving, false) })
}

// HoldShard is [Server.Hold] for all that may write to one shard, so that its primary
// can change: the commands on its keys, and those without keys, such as PUBLISH.
func (s *Server) HoldShard(poolName, shardName string) (*Hold, error) {
	return s.hold(poolName, func(f *frontend) {
		f.startHold(func(key []byte) bool {
			index := f.pool.Placement.Shard(key)
			return index >= 0 && f.pool.Shards[index].Name == shardName
		}, true)
	})
}

func (s *Server) hold(poolName string, start func(*frontend)) (*Hold, error) {
	shared, err := s.frontend(poolName)
	if err != nil {
		return nil, err
	}
	if shared.holding.Swap(true) {
		return nil, fmt.Errorf("pool %q is already held", poolName)
	}
	if !shared.onEveryLoop(start) {
		return nil, link.ErrStopping
	}
	return &Hold{pool: shared}, nil
}

// Drain waits until the shards have answered every command that was sent before
// the hold. One that timed out counts as answered, although it may still run.
func (h *Hold) Drain(ctx context.Context) error { return h.await(ctx, (*frontend).drained) }

// Settle waits for the part of [Hold.Drain] that closing the links cannot stand in for: the
// commands of several steps. They would go on over new links, or stay half done.
func (h *Hold) Settle(ctx context.Context) error { return h.await(ctx, (*frontend).settled) }

// Settled reports whether [Hold.Settle] would return at once.
func (h *Hold) Settled() bool {
	settled := true
	return h.pool.onEveryLoop(func(f *frontend) { settled = settled && f.settled() }) && settled
}

func (h *Hold) await(ctx context.Context, condition func(*frontend) bool) error {
	for {
		met := true
		if !h.pool.onEveryLoop(func(f *frontend) { met = met && condition(f) }) {
			return link.ErrStopping
		}
		if met {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(drainPollInterval):
		}
	}
}

// Switch serves the pool by a new placement, which may differ from the present
// one only in keys that are held. Its epoch may not be lower. A command that
// [Hold.Settle] would still wait for fails, since it may have looked its keys' owners up.
func (h *Hold) Switch(placement *router.Placement, shards []conf.Shard) error {
	shared := h.pool
	if shared.Settings().Eject != nil {
		return errors.New("a pool with auto_eject_hosts cannot change its placement")
	}
	if present := shared.Latest().Placement.Epoch(); placement.Epoch() < present {
		return fmt.Errorf("epoch %d is older than %d, which is being served", placement.Epoch(), present)
	}
	shared.onEveryLoop((*frontend).outdateUnsettled)
	return shared.change(placement, shards)
}

// Release lets the held commands go on, and ends the hold. Call it once.
func (h *Hold) Release() {
	h.pool.onEveryLoop((*frontend).endHold)
	h.pool.holding.Store(false)
}

func (f *frontend) startHold(moving func(key []byte) bool, keyless bool) {
	w, hold := f.worker, &pool.Hold{Moving: moving, Keyless: keyless, Waiting: link.Waiters{}}
	w.hot.RecallCopyReads() // Later, they would ask an owner that Drain has not waited for.
	w.holds++
	f.pool.BeginHold(hold)
	f.holdTimer.Reset(maxHoldWait)
	f.heldTasks = slices.Collect(maps.Keys(w.tasks))
	for _, t := range f.heldTasks {
		if t.Pool().HoldOn(t.Cmd) == hold {
			t.Interrupt(task.ByHold)
		}
	}
}

func (f *frontend) expireHold() {
	f.pool.Hold.Overdue = true
	f.wakeHeld(f.pool.Hold)
}

func (f *frontend) endHold() {
	hold := f.pool.Hold
	f.pool.Hold, f.heldTasks = nil, nil
	f.worker.holds--
	f.holdTimer.Stop()
	f.wakeHeld(hold)
}

func (f *frontend) wakeHeld(hold *pool.Hold) {
	hold.Waiting.ResumeAll()
	for t := range f.worker.tasks {
		t.Wake()
	}
}

// drained does not wait for a task that is parked by the hold, or blocked on other keys.
func (f *frontend) drained() bool {
	heldAt := f.pool.HeldAt()
	return f.settled() && f.pool.Drained() && f.worker.combiner.Drained(heldAt) && f.coordinator.Drained(heldAt) &&
		!slices.ContainsFunc(f.heldTasks, f.isUnderWay)
}

func (f *frontend) settled() bool {
	if hold := f.pool.Hold; hold == nil || hold.Keyless { // A shard's next primary has all that a command has left on this one.
		return true
	}
	// A dead proxy's part is applied where its intent lies, so its keys must stay there.
	return !f.claims.Recovering() && f.coordinator.Drained(f.pool.HeldAt()) && !slices.ContainsFunc(f.heldTasks, f.usesHeldKeys)
}

func (f *frontend) isUnderWay(t *task.Task) bool {
	rests := t.Blocked != nil && (t.Blocked.Parked || t.Blocked.Resting && t.Pool().HoldOn(t.Cmd) != f.pool.Hold)
	return f.worker.tasks[t] != nil && !rests
}

// usesHeldKeys leaves out a blocking task, which asks for holds and owners before each attempt.
func (f *frontend) usesHeldKeys(t *task.Task) bool {
	return t.Blocked == nil && f.isUnderWay(t) && t.Pool().HoldOn(t.Cmd) == f.pool.Hold
}

func (f *frontend) outdateUnsettled() {
	f.coordinator.Outdate(f.pool.HeldAt())
	for _, t := range f.heldTasks {
		t.Outdated = t.Outdated || f.usesHeldKeys(t)
	}
}
