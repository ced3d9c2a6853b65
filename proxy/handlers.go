package proxy

import (
	"fmt"
	"strconv"

	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/crossshard"
	"keyway/proxy/internal/introspect"
	"keyway/proxy/internal/keyspace"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/task"
)

// handler is what the proxy does for a command beyond the route in the table.
type handler struct {
	// dispatch replaces the table's route.
	dispatch func(*client, *call.Call) verdict
	// run computes the reply inside a task, such as a transaction's. It is nil
	// for a command that only a shard can answer.
	run func(*client, *task.Task, *call.Call) outcome.Reply
	// apart computes the reply when the keys may not share a command.
	apart *crossshard.Way
	// mayClaim means that it goes to a coordinator then, if the pool can make claims.
	mayClaim bool
	// anyReplica means that a replica can answer the command.
	anyReplica bool
}

// atOnce is for a command that needs no shard.
func atOnce(answer func(*client, *call.Call) outcome.Reply) handler {
	return handler{
		dispatch: func(c *client, cmd *call.Call) verdict { return c.answer(cmd, answer(c, cmd)) },
		run:      func(c *client, _ *task.Task, cmd *call.Call) outcome.Reply { return answer(c, cmd) },
	}
}

// encoded is atOnce for an answer in bytes.
func encoded(answer func(*client, *call.Call) []byte) handler {
	return atOnce(func(c *client, cmd *call.Call) outcome.Reply { return outcome.Of(answer(c, cmd)) })
}

// afterBarrier is for one that changes which links the client's commands take.
func afterBarrier(answer func(*client, *call.Call) outcome.Reply) handler {
	h := atOnce(answer)
	h.dispatch = func(c *client, cmd *call.Call) verdict {
		if c.head != nil {
			return c.wait(waitBarrier)
		}
		return c.answer(cmd, answer(c, cmd))
	}
	return h
}

// inTask is for one that takes several steps.
func inTask(run func(*client, *task.Task, *call.Call) outcome.Reply) handler {
	return handler{run: run, dispatch: func(c *client, cmd *call.Call) verdict {
		return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply { return run(c, t, cmd) })
	}}
}

// feature is inTask for one that needs no more of the client than its session.
func feature(run task.Func) handler {
	return inTask(func(_ *client, t *task.Task, cmd *call.Call) outcome.Reply { return run(t, cmd) })
}

// featureOf is feature for a method, whose receiver is found through the client.
func featureOf[T any](receiver func(*client) T, method func(T, *task.Task, *call.Call) outcome.Reply) handler {
	return inTask(func(c *client, t *task.Task, cmd *call.Call) outcome.Reply { return method(receiver(c), t, cmd) })
}

func routed(dispatch func(*client, *call.Call) verdict) handler { return handler{dispatch: dispatch} }

// handlerTable is indexed by command ID.
type handlerTable []handler

func (table handlerTable) add(h handler, names ...string) {
	for _, name := range names {
		table[command.Named(name).ID] = h
	}
}

func newHandlers() handlerTable {
	table := make(handlerTable, command.Count())
	addSessionCommands(table)
	addClientCommands(table)
	addTransactionCommands(table)
	addScriptCommands(table)
	addServerCommands(table)

	table.add(feature(keyspace.Scan), "scan")
	table.add(feature(keyspace.Keys), "keys")
	table.add(feature(keyspace.Size), "dbsize")
	table.add(feature(keyspace.RandomKey), "randomkey")
	table.add(inTask(changeEveryShard), "flushdb", "flushall", "swapdb")
	table.add(routed(forwardIfAllowed), "sort", "sort_ro", "move", "copy")
	table.add(routed(destroyGroup), "xgroup|destroy")
	table.add(routed(objectFrequency), "object|freq")
	table.add(routed(func(c *client, cmd *call.Call) verdict { return startBlocking(c, cmd, blocking.WaitForReplicas) }), "wait", "waitaof")

	table.add(routed(gatherChange), "subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe", "sunsubscribe")
	table.add(routed(publish), "publish", "spublish")
	table.add(encoded(func(c *client, cmd *call.Call) []byte { return c.front.audience.Describe(cmd) }),
		"pubsub|channels", "pubsub|shardchannels", "pubsub|numsub", "pubsub|shardnumsub", "pubsub|numpat")

	for _, way := range crossshard.Ways() {
		for _, name := range way.Commands {
			table[command.Named(name).ID].apart = &way
		}
	}
	for spec := range command.All() {
		h := &table[spec.ID]
		h.anyReplica = h.dispatch == nil && suitsReplicas(spec)
		h.mayClaim = spec == call.Exec || h.apart != nil && h.apart.Run == nil ||
			spec.Flags.Has(command.Write) && (spec.Route == command.RouteFanOut || call.Has(spec, call.CoversKeyspace))
	}
	return table
}

// addServerCommands adds what makes the pool look like one standalone server.
func addServerCommands(table handlerTable) {
	catalog := command.Catalog{
		Has:   func(spec *command.Spec) bool { return spec.Route != command.RouteRefused },
		Match: func(pattern, name []byte) bool { return glob.Match(pattern, name, true) },
	}
	for spec := range command.All() {
		if spec.Group == "cluster" && spec.Subcommands == nil {
			table.add(atOnce(func(*client, *call.Call) outcome.Reply { return outcome.Error(command.ErrNoCluster) }), spec.Name)
		} else if introspect.DependsOnShards(spec) {
			table.add(feature(introspect.Commands{Table: catalog}.Describe), spec.Name)
		} else if command.Answers(spec) {
			table.add(encoded(func(c *client, cmd *call.Call) []byte {
				return catalog.AppendReply(nil, c.state.Protocol, cmd.Spec, cmd.Args)
			}), spec.Name)
		}
	}
	table.add(feature(introspect.AskAnyShard), "module|list")
	table.add(feature(introspect.LastSave), "lastsave")
	table.add(featureOf(serverOf, introspect.Server.Info), "info")
	table.add(featureOf(serverOf, introspect.Server.GetConfig), "config|get")
	table.add(feature(introspect.SetConfig), "config|set")
	table.add(featureOf(serverOf, introspect.Server.ResetStats), "config|resetstat")
	table.add(feature(introspect.SaveInBackground), "bgsave", "bgrewriteaof")
	table.add(feature(introspect.LatestSpikes), "latency|latest")
	table.add(feature(introspect.SpikeHistory), "latency|history")
	table.add(feature(introspect.ResetSpikes), "latency|reset")
	table.add(feature(introspect.DescribeSpikes), "latency|doctor", "latency|graph")
	table.add(featureOf(serverOf, introspect.Server.Histogram), "latency|histogram")
	table.add(atOnce(func(c *client, _ *call.Call) outcome.Reply {
		if c.monitor == nil {
			c.monitor = c.front.monitors.Add(c)
		}
		return outcome.OK
	}), "monitor")
	table.add(encoded(func(c *client, cmd *call.Call) []byte { return c.front.slowLog.Reply(cmd.Spec, cmd.Args) }),
		"slowlog|get", "slowlog|len", "slowlog|reset")
	table.add(encoded(func(c *client, _ *call.Call) []byte {
		now := c.worker.loop.Now()
		return resp.AppendCommand(nil, strconv.FormatInt(now.Unix(), 10), strconv.Itoa(now.Nanosecond()/1000))
	}), "time")
	table.add(featureOf(serverOf, introspect.Server.Role), "role")
	table.add(featureOf(serverOf, introspect.Server.MemoryStats), "memory|stats")
	table.add(feature(introspect.QuoteEveryShard), "memory|doctor", "memory|malloc-stats")
	table.add(encoded(func(c *client, cmd *call.Call) []byte {
		return c.front.users.AppendReply(nil, c.state.Protocol, c.user, cmd.Spec, cmd.Args)
	}), "acl|whoami", "acl|users", "acl|list", "acl|getuser", "acl|cat", "acl|dryrun", "acl|genpass")
}

func publish(c *client, cmd *call.Call) verdict {
	// A message often announces an earlier write, so it must not overtake one.
	if c.head != nil && c.tail.Spec != cmd.Spec {
		return c.wait(waitBarrier)
	}
	through, err := pubsub.Route(c.pool, cmd)
	switch {
	case err != nil:
		return c.refuse(cmd, err)
	case c.Subscribed():
		return c.startTask(cmd, func(t *task.Task, cmd *call.Call) outcome.Reply { return c.subscriber.Publish(t, cmd, through) })
	}
	return c.forwardTo(through, cmd, func(r *request) link.Receiver { return c.front.audience.Counting(cmd, r) })
}

func changeEveryShard(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	if refusal := c.front.checkReach(cmd); refusal != nil {
		return outcome.Error(refusal)
	}
	if cmd.Spec == call.SwapDB {
		defer keyspace.DropSwappedCopies(t, cmd)
		defer c.worker.server.lines.NoteSwap(c.pool)
	}
	if coordinator := coordinatorFor(c, cmd); coordinator != nil {
		return runAlone(c, t, cmd, coordinator)
	}
	return keyspace.ChangeEveryShard(t, cmd)
}

// destroyGroup tells the group's waiters at once.
func destroyGroup(c *client, cmd *call.Call) verdict {
	owner, database, key, group := c.pool.Owner(cmd.Args[2]), c.state.Database, string(cmd.Args[2]), string(cmd.Args[3])
	return c.forwardTo(owner, cmd, func(r *request) link.Receiver {
		return link.ReceiverFunc(func(reply outcome.Reply) {
			c.worker.server.lines.NoteGroupGone(owner.Pool, database, key, group)
			r.complete(reply)
		})
	})
}

func forwardIfAllowed(c *client, cmd *call.Call) verdict {
	if refusal := c.front.checkReach(cmd); refusal != nil {
		return c.refuse(cmd, refusal)
	}
	if c.pool.ReachesAnyKey(cmd) {
		if obstacle := c.front.obstacle(); obstacle != nil {
			return c.refuse(cmd, fmt.Errorf("%w; they could be apart, but %w", errPatternsApart, obstacle))
		}
		return runAtomically(c, cmd, c.front.coordinator)
	}
	return forwardTogether(c, cmd)
}

var errPatternsApart = fmt.Errorf("%w, and put it before the * of a BY or GET pattern", pool.ErrKeysApart)

// checkReach refuses a command that reaches other databases, where it may not.
func (f *frontend) checkReach(cmd *call.Call) error {
	var databases [][]byte
	switch name := cmd.Spec.Name; {
	case name == "swapdb":
		databases = cmd.Args[1:]
	case cmd.Spec == call.Move:
		databases = cmd.Args[2:]
	case cmd.LeavesDatabase():
		databases = cmd.Args[3:]
	case name != "flushall":
		return nil
	}
	if f.HasOneDatabase() {
		return errOneDatabase(f.pool)
	}
	for _, number := range databases {
		f.heat.NoteUse(number, cmd.Spec == call.SwapDB)
	}
	return nil
}
