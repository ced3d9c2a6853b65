package proxy

import (
	"maps"
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/task"
)

// The subcommands of CLIENT that reach other clients, on any loop.

// clientFilter selects clients. It runs on the client's loop.
type clientFilter func(*client) bool

func typeFilter(name []byte) (clientFilter, error) {
	switch strings.ToLower(string(command.Echoed(name))) {
	case "normal":
		return func(c *client) bool { return !c.Subscribed() }, nil
	case "pubsub":
		return func(c *client) bool { return c.Subscribed() }, nil
	case "master", "replica", "slave":
		return func(*client) bool { return false }, nil
	}
	return nil, command.UnknownClientType(name)
}

// eachClient calls visit, on its own loop, for every open client that passes the filters.
func eachClient(asker *client, t *task.Task, filters []clientFilter, visit func(*client)) {
	asker.front.visitSides(t, func(f *frontend) {
		for _, c := range f.clients {
			if !c.conn.Closed() && !slices.ContainsFunc(filters, func(passes clientFilter) bool { return !passes(c) }) {
				visit(c)
			}
		}
	})
}

// findClient calls visit, on its own loop, for the client with an id, and returns it or nil.
func findClient(asker *client, t *task.Task, id int64, visit func(*client)) (found *client) {
	asker.front.visitSides(t, func(f *frontend) {
		if c := f.clients[id]; c != nil {
			found = c
			visit(c)
		}
	})
	return found
}

func listClients(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	var filters []clientFilter
	switch options := cmd.Args[2:]; {
	case len(options) == 0:
	case len(options) == 2 && command.Is(options[0], "type"):
		filter, failure := typeFilter(options[1])
		if failure != nil {
			return outcome.Error(failure)
		}
		filters = append(filters, filter)
	case len(options) > 1 && command.Is(options[0], "id"):
		wanted := map[int64]bool{}
		for _, text := range options[1:] {
			id, ok := resp.ParseInt(text)
			if !ok {
				return outcome.Error(command.ErrInvalidClientID)
			}
			wanted[id] = true
		}
		filters = append(filters, func(c *client) bool { return wanted[c.id] })
	default:
		return outcome.Error(command.ErrSyntax)
	}
	lines := map[int64]string{}
	eachClient(c, t, filters, func(c *client) { lines[c.id] = describe(c, c.running()) })
	var list strings.Builder
	for _, id := range slices.Sorted(maps.Keys(lines)) {
		list.WriteString(lines[id])
	}
	return outcome.Of(resp.AppendVerbatim(nil, c.state.Protocol, list.String()))
}

// running returns the command of the client's task, or nil.
func (c *client) running() *call.Call {
	if c.task == nil {
		return nil
	}
	return c.task.Cmd
}

// describe is the client's line in CLIENT LIST. running may be nil.
func describe(c *client, running *call.Call) string {
	buffers, topics := c.conn.Buffers(), c.subscriber.Topics
	line := info.Client{
		ID: c.id, Address: c.address(), LocalAddress: c.front.spell(c.conn.LocalAddr()), FD: c.conn.FD(),
		Name: c.name, LibraryName: c.libraryName, LibraryVersion: c.libraryVersion, User: c.user.Name(),
		Age: c.worker.loop.Elapsed() - c.connectedAt, Idle: c.quietFor(), Flags: flagLetters(c),
		Protocol: c.state.Protocol, Database: c.state.Database, Redirect: c.trackingOptions().RedirectID(),
		Channels: len(topics(pubsub.Channel)), Patterns: len(topics(pubsub.Pattern)), ShardChannels: len(topics(pubsub.ShardChannel)),
		Queued: -1, LastCommand: c.lastCommand,
		InputBytes: c.conn.Unconsumed(), InputFreeBytes: buffers.InputFreeBytes,
		OutputBytes: c.outputBytes(), OutputChunks: buffers.OutputChunks, IsBackedUp: buffers.IsBackedUp,
		HeldBytes: c.heldBytes(),
	}
	if c.transaction != nil {
		line.Queued, line.QueuedBytes = len(c.transaction.Commands), c.transaction.SizeBytes
	}
	if running != nil {
		line.Running = running.Args
	}
	return line.String()
}

func flagLetters(c *client) (letters string) {
	tracking := c.trackingOptions()
	for i, isSet := range []bool{
		c.monitor != nil, c.Subscribed(), c.transaction != nil, c.showsBlocked(),
		tracking != nil, tracking != nil && tracking.RedirectBroken, tracking != nil && tracking.Broadcast, !c.peer.IsValid(),
	} {
		if isSet {
			letters += "OPxbtRBU"[i : i+1]
		}
	}
	return letters
}

func killClients(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	options := cmd.Args[2:]
	byAddress := len(options) == 1 // the old form
	if byAddress {
		options = [][]byte{[]byte("addr"), options[0], []byte("skipme"), []byte("no")}
	}
	filters, failure := killFilters(c, options)
	if failure != nil {
		return outcome.Error(failure)
	}
	killed := 0
	eachClient(c, t, filters, func(victim *client) {
		killed++
		if victim.quit(); victim != c {
			victim.conn.Close()
		}
	})
	switch {
	case !byAddress:
		return outcome.Int(killed)
	case killed == 0:
		return outcome.Error(command.ErrNoSuchClient)
	}
	return outcome.OK
}

func killFilters(killer *client, options [][]byte) (filters []clientFilter, failure error) {
	skipSelf := true
	for ; len(options) >= 2; options = options[2:] {
		var filter clientFilter
		switch name, value := options[0], options[1]; {
		case command.Is(name, "id"):
			id, ok := resp.ParseInt(value)
			if !ok || id < 1 {
				return nil, command.ErrClientIDTooSmall
			}
			filter = func(c *client) bool { return c.id == id }
		case command.Is(name, "type"):
			if filter, failure = typeFilter(value); failure != nil {
				return nil, failure
			}
		case command.Is(name, "addr"):
			filter = func(c *client) bool { return c.address() == string(value) }
		case command.Is(name, "laddr"):
			filter = func(c *client) bool { return c.front.spell(c.conn.LocalAddr()) == string(value) }
		case command.Is(name, "user") && killer.front.users.Named(string(value)) == nil:
			return nil, command.NoSuchUser(value)
		case command.Is(name, "user"):
			filter = func(c *client) bool { return c.user.Name() == string(value) }
		case command.Is(name, "skipme") && (command.Is(value, "yes") || command.Is(value, "no")):
			skipSelf = command.Is(value, "yes")
			continue
		default:
			return nil, command.ErrSyntax
		}
		filters = append(filters, filter)
	}
	if len(options) > 0 {
		return nil, command.ErrSyntax
	}
	return append(filters, func(c *client) bool { return !skipSelf || c != killer }), nil
}

func unblockClient(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	cause := task.ByTimeout
	switch reasons := cmd.Args[3:]; {
	case len(reasons) > 1:
		return outcome.Error(command.BadSubcommand(cmd.Spec, cmd.Args))
	case len(reasons) == 0 || command.Is(reasons[0], "timeout"):
	case command.Is(reasons[0], "error"):
		cause = task.ByUnblock
	default:
		return outcome.Errorf("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, ok := resp.ParseInt(cmd.Args[2])
	if !ok {
		return outcome.Error(command.ErrNotInteger)
	}
	unblocked := false
	findClient(c, t, id, func(c *client) { unblocked = c.task.Interrupt(cause) })
	return outcome.Of(resp.AppendBool(nil, resp.RESP2, unblocked))
}

// visitSides is [task.Task.OnEveryLoop] for frontends.
func (f *frontendShared) visitSides(t *task.Task, visit func(*frontend)) {
	t.OnEveryLoop(func(p *pool.Pool) { visit(f.sides[slices.Index(f.Sides, p)]) })
}
