package proxy

import "keyway/internal/command"

// handler is what the proxy does for a command beyond the route in the table.
type handler struct {
	// dispatch replaces the table's route.
	dispatch func(*client, call) verdict
	// run computes the reply inside a task, such as a transaction's. It is nil
	// for a command that only a shard can answer.
	run func(*task, call) []byte
	// apart computes the reply when the keys may not share a command.
	apart func(*task, call) []byte
	// apartWrites says that apart needs cross_shard_writes.
	apartWrites bool
	access      access
	// anyReplica means that a replica can answer the command.
	anyReplica bool
}

// atOnce is for a command that needs no shard.
func atOnce(answer func(*client, call) []byte) handler {
	return handler{
		dispatch: func(c *client, cmd call) verdict { return c.answer(cmd, answer(c, cmd)) },
		run:      func(t *task, cmd call) []byte { return answer(t.client, cmd) },
	}
}

// afterBarrier is for one that changes which links the client's commands take.
func afterBarrier(answer func(*client, call) []byte) handler {
	h := atOnce(answer)
	h.dispatch = func(c *client, cmd call) verdict {
		if !c.barrier() {
			return deferred
		}
		return c.answer(cmd, answer(c, cmd))
	}
	return h
}

// asTask is for one that takes several steps.
func asTask(run func(*task, call) []byte) handler {
	return handler{dispatch: func(c *client, cmd call) verdict { return c.startTask(cmd, run) }, run: run}
}

func routed(dispatch func(*client, call) verdict) handler { return handler{dispatch: dispatch} }

func whenApart(run func(*task, call) []byte) handler { return handler{apart: run} }

func writeWhenApart(run func(*task, call) []byte) handler {
	return handler{apart: run, apartWrites: true}
}

func always(reply []byte) handler { return atOnce(func(*client, call) []byte { return reply }) }

// handlerTable is indexed by command ID.
type handlerTable []handler

func (table handlerTable) add(h handler, names ...string) {
	for _, name := range names {
		entry := &table[command.Named(name).ID]
		if h.apart != nil {
			entry.apart, entry.apartWrites = h.apart, h.apartWrites
		} else {
			entry.dispatch, entry.run = h.dispatch, h.run
		}
	}
}

func newHandlers() handlerTable {
	table := make(handlerTable, command.Count())
	for _, addFamily := range []func(handlerTable){
		addSessionCommands, addClientCommands, addServerCommands, addKeyspaceCommands, addTransactionCommands,
		addPubSubCommands, addScriptCommands, addFunctionCommands, addCrossShardReads, addCrossShardWrites,
	} {
		addFamily(table)
	}
	table[command.Other].access = accessOf(command.ByID(command.Other))
	for spec := range command.All() {
		table[spec.ID].access = accessOf(spec)
		table[spec.ID].anyReplica = table[spec.ID].dispatch == nil && suitsReplicas(spec)
	}
	return table
}
