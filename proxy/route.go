package proxy

import (
	"strings"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/redis/cluster"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/introspect"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// route sends an admitted command the way that its handler, or else the command table, says.
func (c *client) route(cmd *call.Call) verdict {
	spec := cmd.Spec
	if dispatch := c.worker.handlers[spec.ID].dispatch; dispatch != nil {
		return dispatch(c, cmd)
	}
	switch spec.Route {
	case command.RouteKeys:
		if spec.SingleKey() {
			return c.forward(c.pool.Owner(cmd.Args[1]), cmd)
		}
		return forwardTogether(c, cmd)
	case command.RouteFanOut:
		if coordinator := coordinatorFor(c, cmd); coordinator != nil {
			return runAtomically(c, cmd, coordinator)
		}
		return c.fanOut(cmd)
	case command.RouteBlocking:
		return routeBlocking(c, cmd)
	default:
		return c.refuse(cmd, introspect.Refused(spec))
	}
}

// forward passes a command to a shard as it is, and the reply back as it is.
func (c *client) forward(s *pool.Shard, cmd *call.Call) verdict {
	l := c.LinkTo(s)
	if l.Congested() {
		return c.waitIn(l.Stalled())
	}
	r := c.accept(cmd)
	r.From = &c.sender
	l.Forward(&r.Unit, cmd)
	return taken
}

// forwardTo is forward with a receiver, made for the command's request, that comes between the two.
func (c *client) forwardTo(s *pool.Shard, cmd *call.Call, receiver func(*request) link.Receiver) verdict {
	l := c.LinkTo(s)
	if l.Congested() {
		return c.waitIn(l.Stalled())
	}
	l.Send(&c.sender, receiver(c.accept(cmd)), 0, cmd)
	return taken
}

// answer replies to a command without a shard, in its turn.
func (c *client) answer(cmd *call.Call, reply outcome.Reply) verdict {
	c.accept(cmd).complete(reply)
	return taken
}

func (c *client) refuse(cmd *call.Call, err error) verdict { return c.answer(cmd, outcome.Error(err)) }

// startTask has run compute the reply to cmd, behind the barrier.
func (c *client) startTask(cmd *call.Call, run task.Func) verdict {
	if c.head != nil {
		return c.wait(waitBarrier)
	}
	r := c.accept(cmd)
	t := c.newTask(cmd.Clone())
	t.Start(func() {
		reply := run(t, t.Cmd)
		c.endTask(t)
		r.complete(reply)
	})
	return taken
}

// newTask bars the client's later commands, for a command that owns its bytes.
func (c *client) newTask(cmd *call.Call) *task.Task {
	t := &task.Task{Session: c, Cmd: cmd, Gate: c.worker.gates}
	c.task, c.barred, c.worker.tasks[t] = t, true, c
	t.Gate.Pass(t)
	return t
}

// endTask comes just before the task's reply.
func (c *client) endTask(t *task.Task) {
	t.Release()
	t.Gate.Leave(t)
	delete(c.worker.tasks, t)
	c.afterTask()
}

// forwardTogether forwards a command whose keys share a shard, and computes one
// whose keys do not, if that can be done.
func forwardTogether(c *client, cmd *call.Call) verdict {
	if call.HidesKeys(cmd.Spec) {
		return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply {
			owner, refusal := moduleOwner(c, t, cmd)
			if owner == nil {
				return refusal
			}
			return t.Exchange(t.LinkTo(owner), cmd)
		})
	}
	if coordinator := coordinatorFor(c, cmd); coordinator != nil {
		return runAtomically(c, cmd, coordinator)
	}
	if owner := c.pool.CommonOwner(cmd); owner != nil {
		return c.forward(owner, cmd)
	}
	apart, refusal := wayApart(c, cmd)
	if apart == nil {
		return c.refuse(cmd, refusal)
	}
	if spanned, _ := commit.Home(c.pool, cmd, nil); spanned == nil && c.worker.handlers[cmd.Spec.ID].mayClaim { // Its keys happen to be on one shard.
		return c.forward(c.pool.Owner(cmd.Args[cmd.KeyIndexes()[0]]), cmd)
	}
	return c.startTask(cmd, apart)
}

// wayApart returns what computes a command whose keys may not share it, or why nothing may.
func wayApart(c *client, cmd *call.Call) (task.Func, error) {
	switch way := c.worker.handlers[cmd.Spec.ID].apart; {
	case way == nil:
		return nil, c.pool.KeysApart(cmd)
	case way.Run != nil:
		return way.Run, nil
	case len(cmd.KeyIndexes()) == 0: // It is malformed, and any shard will say so.
		return nil, pool.ErrKeysApart
	}
	if refusal := refuseApart(c, cmd); refusal != nil {
		return nil, refusal
	}
	return tryAtomically(c), nil
}

func routeBlocking(c *client, cmd *call.Call) verdict {
	isModules := cmd.Spec.ID == command.Other
	if !cmd.Blocks() && !isModules { // XREAD without BLOCK
		return forwardTogether(c, cmd)
	}
	apart, refusal := wayApart(c, cmd)
	if apart == nil && c.pool.CommonOwner(cmd) == nil {
		return c.refuse(cmd, refusal)
	}
	return startBlocking(c, cmd, func(t *task.Task, cmd *call.Call) outcome.Reply {
		if !isModules {
			return c.worker.waits.Run(t, apart)
		}
		// Nobody knows where its timeout is, or whether trying twice is safe.
		owner, refusal := moduleOwner(c, t, cmd)
		if owner == nil {
			return refusal
		}
		return blocking.WaitOnShard(t, owner, cmd, pool.Forever)
	})
}

// startBlocking is startTask for a command that may wait without limit, and has no reply if it is interrupted.
func startBlocking(c *client, cmd *call.Call, run task.Func) verdict {
	return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply {
		t.Blocked, t.YieldsToPushes = new(task.Blocked), true
		if c.conn.InputEnded() {
			t.Blocked.Interruption = task.ByHangUp
		} else if c.front.ending() {
			t.Blocked.Interruption = task.ByStop
		}
		reply := run(t, cmd)
		switch cause := t.Blocked.Interruption; {
		case reply.Raw != nil:
		case cause == task.ByHandOver && c.leaving: // The next process runs it.
			c.front.unfinished[c] = t.Cmd.Encoded
		case cause == task.ByHandOver, cause >= task.ByStop:
			c.quit()
		case cause == task.ByUnblock:
			if refusal := c.front.writeRefusal(cmd); refusal != nil {
				return outcome.Error(refusal)
			}
			return outcome.Errorf("UNBLOCKED client unblocked via CLIENT UNBLOCK")
		default:
			return outcome.Of(resp.AppendNullArray(nil, c.state.Protocol))
		}
		return reply
	})
}

// path is the kind of shared link that a client's commands take. Each will do for
// the commands of those before it, so only a step up has to pass the barrier.
type path int8

const (
	toReplica path = iota - 1
	toPrimary      // the zero value
	toConfirming
)

// LinkTo returns the link that the client's plain commands take to a shard.
func (c *client) LinkTo(s *pool.Shard) *link.Link {
	if c.tracker != nil {
		return c.tracker.LinkTo(s)
	}
	return c.SharedLinkTo(s)
}

// SharedLinkTo returns the shared link to a shard on the client's path.
func (c *client) SharedLinkTo(s *pool.Shard) *link.Link {
	switch c.path {
	case toConfirming:
		return s.Confirming(c.state)
	case toReplica:
		if r := s.ReplicaFor(c.id, c.wroteBy); r != nil {
			s.Stats.ReplicaReads++
			return s.SharedOn(r, c.state)
		}
	}
	return s.Shared(c.state)
}

// choosePath applies write_ack and read_from. It reports false if the command must wait at the barrier.
func choosePath(c *client, cmd *call.Call) bool {
	writes, needed := cmd.Writes(), toPrimary
	if c.sender.Confirms = writes && needsConfirming(c.pool, cmd); c.sender.Confirms {
		needed = toConfirming
	} else if mayReadReplica(c, cmd) {
		needed = toReplica
	}
	if c.head == nil {
		c.path, c.wroteBy = needed, min(c.wroteBy, c.worker.loop.Clock())
	} else if needed > c.path {
		return false
	}
	if writes {
		c.wroteBy = pool.Forever
	}
	return true
}

func needsConfirming(p *pool.Pool, cmd *call.Call) bool {
	for each := range cmd.Commands() {
		if !each.Writes() || each.Spec.Route == command.RouteTransaction || each.Spec.Route == command.RoutePubSub {
			continue
		}
		if len(each.KeyIndexes()) == 0 && p.Config.WriteAck.Covers(nil) {
			return true
		}
		for _, key := range each.Keys() {
			if p.Home(key).Config.WriteAck.Covers(key) {
				return true
			}
		}
	}
	return false
}

// suitsReplicas leaves out the reads whose cursor, or whose effect on eviction, belongs to one server.
func suitsReplicas(spec *command.Spec) bool {
	return spec.Flags.Has(command.ReadOnly) && spec.HasKeys() && (spec.Route == command.RouteKeys || spec.Route == command.RouteFanOut) &&
		!strings.HasSuffix(spec.Name, "scan") && spec.Name != "touch"
}

// mayReadReplica keeps on the primary what is promised more than a replica can give:
// watched and tracked reads, hot keys, leased keys, and reads of several shards.
func mayReadReplica(c *client, cmd *call.Call) bool {
	if !c.worker.handlers[cmd.Spec.ID].anyReplica || c.readsExactly() || c.worker.hot.Touches(c.pool, cmd) {
		return false
	}
	keys := cmd.KeyIndexes()
	if len(keys) > 1 && c.pool.Home(cmd.Args[keys[0]]).IsCluster && !cluster.ShowsEachKey(cmd.Spec) {
		return false // A replica would take a key that has migrated for missing, and nobody could tell.
	}
	if len(keys) > 1 && c.front.obstacle() == nil { // Two replicas may each have another half of a transaction.
		if spanned, _ := commit.Home(c.pool, cmd, nil); spanned != nil {
			return false
		}
	}
	return len(keys) > 0 && c.pool.Home(cmd.Args[keys[0]]).Config.ReadFrom != conf.ReadPrimary &&
		hotkey.ProtectionFor(c.front.config.Protections, cmd.Args[keys[0]]).MissLease == 0
}
