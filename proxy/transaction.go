package proxy

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/introspect"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/scripts"
	"keyway/proxy/internal/stampede"
	"keyway/proxy/internal/task"
	"keyway/proxy/internal/transaction"
)

var replyQueued = outcome.Of([]byte("+QUEUED\r\n"))

func addTransactionCommands(table handlerTable) {
	table.add(atOnce(func(c *client, _ *call.Call) outcome.Reply {
		if c.transaction != nil {
			return outcome.Error(command.ErrNestedMulti)
		}
		c.transaction, c.modes = transaction.Begin(c.watch), c.modes|modeQueueing
		return outcome.OK
	}), "multi")
	table.add(routed(exec), "exec")
	table.add(atOnce(func(c *client, _ *call.Call) outcome.Reply {
		if c.transaction == nil {
			return outcome.Error(command.ErrDiscardAlone)
		}
		c.discardTransaction()
		return outcome.OK
	}), "discard")
	table.add(routed(watch), "watch")
	table.add(atOnce(func(c *client, _ *call.Call) outcome.Reply {
		c.unwatch()
		return outcome.OK
	}), "unwatch")
}

func (s *session) endTransaction() { s.transaction, s.modes = nil, s.modes&^modeQueueing }

func (s *session) discardTransaction() {
	if s.transaction != nil {
		s.endTransaction()
		s.unwatch()
	}
}

func (s *session) unwatch() {
	if ended := s.watch; ended != nil {
		s.watch = nil
		ended.End()
	}
}

func watch(c *client, cmd *call.Call) verdict {
	if c.transaction != nil {
		return c.refuse(cmd, command.ErrWatchInMulti)
	}
	return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply {
		if c.watch == nil {
			c.watch = new(transaction.Watch)
		}
		return c.watch.Add(t, cmd)
	})
}

func queue(c *client, cmd *call.Call) verdict {
	atProxy, refusal := placeInTransaction(c, cmd)
	if refusal == nil {
		queued := stampede.Jitter(c.front.config.Protections, cmd).Clone()
		queued.AtProxy, queued.InPlace = atProxy, cmd.Spec == call.Scan && !atProxy
		refusal = c.transaction.Add(queued)
	}
	if refusal != nil {
		return c.reject(cmd, refusal)
	}
	return c.answer(cmd, replyQueued)
}

// placeInTransaction decides who runs a queued command, or says why nobody can. The
// proxy runs its own right after the shard has run the others. Keys that are apart
// are for EXEC to refuse, since some clients ignore an error that comes before.
func placeInTransaction(c *client, cmd *call.Call) (atProxy bool, refusal error) {
	spec, f := cmd.Spec, c.front
	run := c.worker.handlers[spec.ID].run
	switch {
	case spec.Flags.Has(command.NoMulti), spec.Name == "monitor", call.Has(spec, call.Subscribes), call.HidesKeys(spec):
		return false, command.ErrNotInTransaction
	case spec.Route == command.RouteRefused && run == nil:
		return false, introspect.Refused(spec)
	case spec == call.Select:
		f.heat.NoteUse(cmd.Args[1], false)
		return f.HasOneDatabase(), nil
	case spec == call.Scan:
		return c.pool.Placement.RoutesToPools() || f.obstacle() != nil, nil
	case spec.HasKeys(), call.Has(spec, call.CoversKeyspace):
		return false, f.checkReach(cmd)
	}
	return run != nil, nil
}

func exec(c *client, cmd *call.Call) verdict {
	queued := c.transaction
	if queued == nil {
		return c.refuse(cmd, command.ErrExecAlone)
	}
	if queued.Failure == nil && !c.front.scripts.ArePlain((*scriptCaller)(c), cmd) {
		return startPlanning(c, cmd, execWithScripts)
	}
	if queued.Failure == nil && !queued.StaysTogether(c.pool, c.watch) {
		home := homeOf(c, queued.FirstKey)
		if obstacle := home.obstacle(); obstacle != nil {
			return refuseExec(c, cmd, home, obstacle)
		}
		return execAcrossShards(c, cmd, home.coordinator)
	}
	owner := queued.Owner(c.pool)
	switch {
	case queued.Failure != nil:
		c.discardTransaction()
		cmd.Queued = nil
		return c.refuse(cmd, queued.Failure)
	case !queued.NeedsTask:
		result := c.forward(owner, cmd)
		if result == taken {
			c.endTransaction()
		}
		return result
	}
	return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply {
		c.endTransaction()
		scripts.ProvideFunctions(t, cmd, owner)
		return completeExec(c, t, queued, transaction.Exec(t, cmd, owner, c.watch))
	})
}

// refuseExec ends a transaction across shards in a pool that cannot run one.
func refuseExec(c *client, cmd *call.Call, home *frontend, obstacle error) verdict {
	reply := execRefusal(c, cmd, home, obstacle)
	c.discardTransaction()
	cmd.Queued = nil
	return c.answer(cmd, reply)
}

// execRefusal says CROSSSLOT if trying again will not help.
func execRefusal(c *client, cmd *call.Call, home *frontend, obstacle error) outcome.Reply {
	refused := (*commit.Transaction).Refused
	if !home.config.CrossShardWrites {
		refused = (*commit.Transaction).Forbidden
	}
	c.pool.Stats.Transactions.Refused++
	return refused(transactionOf(c, cmd), c.pool, obstacle)
}

func transactionOf(c *client, exec *call.Call) *commit.Transaction {
	x := &commit.Transaction{Cmd: exec, User: c.user.Name()}
	if c.watch != nil {
		x.Watch = c.watch
	}
	return x
}

func execAcrossShards(c *client, cmd *call.Call, coordinator *commit.Coordinator) verdict {
	queued := c.transaction
	if !queued.NeedsTask {
		result := runAtomically(c, cmd, coordinator)
		if result == taken {
			c.endTransaction()
		}
		return result
	}
	return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply {
		c.endTransaction()
		return completeExec(c, t, queued, commitExec(c, t, cmd, coordinator))
	})
}

func commitExec(c *client, t *task.Task, cmd *call.Call, coordinator *commit.Coordinator) outcome.Reply {
	x := transactionOf(c, cmd)
	if slices.ContainsFunc(cmd.Queued, func(each *call.Call) bool { return each.Spec == call.Select }) {
		x.Databases = int(countDatabases(c, t))
	}
	return coordinator.Run(t, x)
}

// completeExec does the proxy's part of a transaction, once the shards have done theirs.
func completeExec(c *client, t *task.Task, queued *transaction.Queue, executed outcome.Reply) outcome.Reply {
	c.unwatch()
	return queued.Complete(executed, func(each *call.Call, result []byte) []byte {
		switch {
		case each.AtProxy, each.Spec == call.Select:
			return c.worker.handlers[each.Spec.ID].run(c, t, each).Raw
		case each.Spec == call.SwapDB: // Tracking tells blocked clients of neither this nor the next.
			c.worker.server.lines.NoteSwap(c.pool)
		case each.Spec == call.DestroyGroup:
			c.worker.server.lines.NoteGroupGone(c.pool.Home(each.Args[2]), c.state.Database, string(each.Args[2]), string(each.Args[3]))
		case each.Spec.Route == command.RoutePubSub:
			return outcome.Int(c.front.audience.Receivers(each)).Raw
		}
		return result
	})
}
