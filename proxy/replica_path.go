package proxy

import (
	"slices"
	"strings"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/command"
)

// path is the kind of shared link that a client's commands take. Each will do for
// the commands of those before it, so only a step up has to pass the barrier.
type path int8

const (
	toReplica path = iota - 1
	toPrimary      // the zero value
	toConfirming
)

// pathState is a client's part in write_ack and read_from.
type pathState struct {
	path path
	// confirms says that the writes of the command being dispatched wait for a replica.
	confirms bool
	// wroteBy is a time by which all of the client's writes had been applied.
	wroteBy time.Duration
}

// choosePath reports whether the command may go on. If not, it waits at the barrier.
func (c *client) choosePath(cmd call) bool {
	writes, needed := mayWrite(cmd.spec), toPrimary
	if c.confirms = writes && c.needsConfirming(cmd); c.confirms {
		needed = toConfirming
	} else if c.mayReadReplica(cmd) {
		needed = toReplica
	}
	if needed > c.path && !c.barrier() {
		return false
	}
	if c.head == nil {
		c.path, c.wroteBy = needed, min(c.wroteBy, c.pool.worker.clock())
	}
	if writes {
		c.wroteBy = forever
	}
	return true
}

func (c *client) needsConfirming(cmd call) bool {
	if cmd.spec.Name == "exec" && c.transaction != nil {
		return slices.ContainsFunc(c.transaction.queued, func(queued queuedCall) bool {
			return mayWrite(queued.spec) && c.needsConfirming(queued.call)
		})
	}
	if cmd.spec.Route == command.RouteTransaction || cmd.spec.Route == command.RoutePubSub {
		return false
	}
	keys := c.keyIndexes(cmd)
	return len(keys) == 0 && c.pool.config.WriteAck.Covers(nil) || slices.ContainsFunc(keys, func(index int) bool {
		return c.pool.home(cmd.args[index]).config.WriteAck.Covers(cmd.args[index])
	})
}

// suitsReplicas leaves out the reads whose cursor, or whose effect on eviction, belongs to one server.
func suitsReplicas(spec *command.Spec) bool {
	return spec.Flags.Has(command.ReadOnly) && spec.HasKeys() && (spec.Route == command.RouteKeys || spec.Route == command.RouteFanOut) &&
		!strings.HasSuffix(spec.Name, "scan") && spec.Name != "touch"
}

// mayReadReplica keeps on the primary what is promised more than a replica can give:
// watched and tracked reads, hot keys, and leased keys.
func (c *client) mayReadReplica(cmd call) bool {
	w := c.pool.worker
	if !w.server.handlers[cmd.spec.ID].anyReplica || c.watch != nil || c.tracker != nil {
		return false
	}
	if w.hot != nil {
		if w.touches = c.touches(w.touches[:0], cmd); len(w.touches) > 0 {
			return false
		}
	}
	keys := c.keyIndexes(cmd)
	return len(keys) > 0 && c.pool.home(cmd.args[keys[0]]).config.ReadFrom != conf.ReadPrimary &&
		hotkey.GuardFor(c.pool.config.Guards, cmd.args[keys[0]]).MissLease == 0
}

// sharedLinkTo returns the shared link to a shard on the client's path.
func (c *client) sharedLinkTo(s *shard) *link {
	if c.path == toPrimary {
		return s.sharedLink(c.lane)
	}
	if c.path == toConfirming {
		return s.confirming.in(c.lane, s, nil)
	}
	if r := s.replicaFor(c); r != nil {
		s.stats.ReplicaReads++
		return r.shared.in(c.lane, s, r)
	}
	return s.sharedLink(c.lane)
}
