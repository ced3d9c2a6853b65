package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/router"
)

const drainPollInterval = time.Millisecond

// Hold keeps back the commands for some of a pool's keys, so that their owner
// can change: [Server.Hold], [Hold.Drain], [Hold.Switch], [Hold.Release].
//
// A hold never ends by itself, because only its maker knows who owns the keys.
// After ten seconds it refuses the commands instead of keeping them waiting.
type Hold struct {
	server *Server
	pool   *poolShared
}

// Hold starts keeping back commands on the keys for which moving holds, and
// those on the whole keyspace. moving is called from every loop. A pool has one
// hold at a time.
func (s *Server) Hold(poolName string, moving func(key []byte) bool) (*Hold, error) {
	return s.hold(poolName, func(p *pool) { p.startHold(moving, false) })
}

// HoldShard is [Server.Hold] for all that may write to one shard, so that its primary
// can change: the commands on its keys, and those without keys, such as PUBLISH.
func (s *Server) HoldShard(poolName, shardName string) (*Hold, error) {
	return s.hold(poolName, func(p *pool) {
		p.startHold(func(key []byte) bool {
			index := p.placement.Shard(key)
			return index >= 0 && p.shards[index].name == shardName
		}, true)
	})
}

func (s *Server) hold(poolName string, start func(*pool)) (*Hold, error) {
	shared, err := s.pool(poolName)
	if err != nil {
		return nil, err
	}
	if shared.holding.Swap(true) {
		return nil, fmt.Errorf("pool %q is already held", poolName)
	}
	if !s.onEveryLoop(shared.index, start) {
		return nil, errStopping
	}
	return &Hold{server: s, pool: shared}, nil
}

// Drain waits until the shards have answered every command that was sent before
// the hold. One that timed out counts as answered, although it may still run.
func (h *Hold) Drain(ctx context.Context) error {
	for {
		drained := true
		if !h.server.onEveryLoop(h.pool.index, func(p *pool) { drained = drained && p.hold.drained() }) {
			return errStopping
		}
		if drained {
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
// one only in keys that are held. Its epoch may not be lower.
func (h *Hold) Switch(placement *router.Placement, shards []conf.Shard) error {
	shared := h.pool
	if shared.ejector != nil {
		return errors.New("a pool with auto_eject_hosts cannot change its placement")
	}
	if present := shared.topology.Load().placement.Epoch(); placement.Epoch() < present {
		return fmt.Errorf("epoch %d is older than %d, which is being served", placement.Epoch(), present)
	}
	return h.server.change(h.pool, placement, shards)
}

// Release lets the held commands go on, and ends the hold. Call it once.
func (h *Hold) Release() {
	h.server.onEveryLoop(h.pool.index, (*pool).endHold)
	h.pool.holding.Store(false)
}

// poolHold is one loop's side of a hold.
type poolHold struct {
	pool   *pool
	moving func(key []byte) bool
	// keyless means that writes without keys are kept back too.
	keyless bool
	since   time.Duration
	// earlier are the tasks that were under way when the hold began.
	earlier []*task
	waiting map[*client]struct{}
	timer   *eventloop.Timer
	overdue bool
}

func (p *pool) startHold(moving func(key []byte) bool, keyless bool) {
	w := p.worker
	for _, c := range w.copyReaders { // Later, they would ask an owner that Drain has not waited for.
		c.recallCopyReads()
	}
	h := &poolHold{pool: p, moving: moving, keyless: keyless, since: w.loop.Elapsed(), waiting: map[*client]struct{}{}}
	h.timer = w.loop.NewTimer(func() {
		h.overdue = true
		h.wakeAll()
	})
	h.timer.Reset(maxHoldWait)
	p.hold, p.lastHeldAt, w.holds = h, h.since, append(w.holds, h)
	for t := range w.tasks {
		h.earlier = append(h.earlier, t)
	}
	for _, t := range h.earlier {
		if t.holdOn(t.cmd) == h {
			t.interrupt(interruptedByHold)
		}
	}
}

func (p *pool) endHold() {
	h := p.hold
	p.hold, p.worker.holds = nil, slices.DeleteFunc(p.worker.holds, func(other *poolHold) bool { return other == h })
	h.timer.Stop()
	h.wakeAll()
}

func (h *poolHold) wakeAll() {
	resumeAll(h.waiting)
	for t := range h.pool.worker.tasks {
		t.wake()
	}
}

func (h *poolHold) drained() bool {
	for _, t := range h.earlier {
		if t.task == t && !t.restsDuring(h) {
			return false
		}
	}
	for _, s := range h.pool.shards {
		for l := range s.links {
			if l.head != nil && l.head.started <= h.since && l.blockFor == 0 && !l.suspect {
				return false
			}
			if held := l.unconfirmed.requests; len(held) > 0 && held[0].started <= h.since {
				return false
			}
		}
	}
	return true
}

// holdOn returns the hold that keeps a command back, if any.
func (c *client) holdOn(cmd call) *poolHold {
	switch {
	case cmd.spec.Route == command.RouteEveryShard && cmd.spec.Flags.Has(command.Write|command.ReadOnly), hidesKeys(cmd.spec):
		return c.pool.hold
	case cmd.spec.Name == "exec" && c.transaction != nil:
		for _, queued := range c.transaction.queued {
			if hold := c.holdOn(queued.call); hold != nil {
				return hold
			}
		}
	}
	keys := c.keyIndexes(cmd)
	if hold := c.pool.hold; hold != nil && hold.keyless && len(keys) == 0 && mayWrite(cmd.spec) && cmd.spec.Route != command.RouteTransaction {
		return hold
	}
	for _, index := range keys {
		key := cmd.args[index]
		if hold := c.pool.home(key).hold; hold != nil && hold.moving(key) {
			return hold
		}
	}
	return nil
}

func (h *poolHold) keep(c *client, cmd call) verdict {
	if h.overdue {
		return c.reject(cmd, errorHeldTooLong)
	}
	return c.waitIn(h.waiting)
}
