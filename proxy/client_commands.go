package proxy

import (
	"net"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/tracking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
	"keyway/proxy/internal/tracker"
)

// The CLIENT command. A client sees those of its own pool.
func addClientCommands(table handlerTable) {
	table.add(atOnce(func(c *client, _ *call.Call) outcome.Reply { return outcome.Int(c.id) }), "client|id")
	table.add(atOnce(getName), "client|getname")
	table.add(atOnce(setName), "client|setname")
	table.add(atOnce(setInfo), "client|setinfo")
	table.add(atOnce(setReplies), "client|reply")
	table.add(atOnce(func(c *client, cmd *call.Call) outcome.Reply {
		c.lastCommand, c.lastActive = cmd.Spec, c.worker.loop.Elapsed()
		return outcome.Of(resp.AppendVerbatim(nil, c.state.Protocol, describe(c, cmd)))
	}), "client|info")
	table.add(inTask(listClients), "client|list")
	table.add(inTask(killClients), "client|kill")
	table.add(inTask(unblockClient), "client|unblock")
	table.add(inTask(pauseClients), "client|pause")
	table.add(inTask(unpauseClients), "client|unpause")
	table.add(atOnce(setConnectionFlag), "client|no-evict", "client|no-touch")

	table.add(inTask(setTracking), "client|tracking")
	table.add(atOnce(setCaching), "client|caching")
	table.add(atOnce(trackingInfo), "client|trackinginfo")
	table.add(atOnce(func(c *client, _ *call.Call) outcome.Reply { return outcome.Int(c.trackingOptions().RedirectID()) }), "client|getredir")
}

func getName(c *client, _ *call.Call) outcome.Reply {
	if c.name == "" {
		return outcome.Of(resp.AppendNull(nil, c.state.Protocol))
	}
	return outcome.Of(resp.AppendStrings(nil, c.name))
}

func setName(c *client, cmd *call.Call) outcome.Reply {
	if !command.IsPlainWord(cmd.Args[2]) {
		return outcome.Error(command.ErrClientName)
	}
	c.name = string(cmd.Args[2])
	return outcome.OK
}

func setInfo(c *client, cmd *call.Call) outcome.Reply {
	attribute, value, field := cmd.Args[2], cmd.Args[3], &c.libraryName
	switch {
	case command.Is(attribute, "lib-ver"):
		field = &c.libraryVersion
	case !command.Is(attribute, "lib-name"):
		return outcome.Errorf("ERR Unrecognized option '%s'", attribute)
	}
	if !command.IsPlainWord(value) {
		return outcome.Errorf("ERR %s cannot contain spaces, newlines or special characters.", attribute)
	}
	*field = string(value)
	return outcome.OK
}

func setReplies(c *client, cmd *call.Call) outcome.Reply {
	switch choice := cmd.Args[2]; {
	case command.Is(choice, "on"):
		c.modes &^= modeMuted | modeSkipping
	case command.Is(choice, "off"):
		c.modes |= modeMuted
	case command.Is(choice, "skip"):
		c.modes |= modeSkipping
	default:
		return outcome.Error(command.ErrSyntax)
	}
	return outcome.OK
}

// setConnectionFlag accepts NO-EVICT and exempts nobody: any client could otherwise lift the bound on memory.
func setConnectionFlag(_ *client, cmd *call.Call) outcome.Reply {
	switch on := command.Is(cmd.Args[2], "on"); {
	case !on && !command.Is(cmd.Args[2], "off"):
		return outcome.Error(command.ErrSyntax)
	case on && cmd.Spec.Name == "client|no-touch":
		return outcome.Errorf("ERR CLIENT NO-TOUCH ON is refused by Keyway, because clients share their connections to the shards")
	}
	return outcome.OK
}

// spell writes a client's or its socket's own address as Redis does.
func (f *frontend) spell(address net.Addr) string {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.String()
	}
	return f.listener.Load().Addr().String() + ":0"
}

// address asks the kernel once, since under overload every request enters the slow log.
func (c *client) address() string {
	if c.spelledAddress == "" {
		c.spelledAddress = c.front.spell(c.conn.RemoteAddr())
	}
	return c.spelledAddress
}

// trackingOptions is nil unless the client has turned tracking on.
func (s *session) trackingOptions() *tracking.Options {
	if s.tracker == nil {
		return nil
	}
	return &s.tracker.Options
}

// setTracking fails only if no shard can track.
func setTracking(c *client, t *task.Task, cmd *call.Call) outcome.Reply {
	target := c
	options, err := tracking.Parse(cmd.Args[3:], func(id int64) bool {
		target = findClient(c, t, id, func(*client) {})
		return target != nil
	})
	switch {
	case err != nil:
		return outcome.Error(err)
	case command.Is(cmd.Args[2], "off"):
		c.stopTracking()
		return outcome.OK
	case !command.Is(cmd.Args[2], "on"):
		return outcome.Error(command.ErrSyntax)
	}
	if err := options.Check(c.trackingOptions(), maxTrackedPrefixes); err != nil {
		return outcome.Error(err)
	}
	if options.Broadcast && len(c.pool.Neighbours()) > 0 {
		return outcome.Error(errBroadcastShared)
	}
	if options.Broadcast && options.Prefixes == nil {
		options.Prefixes = []string{""}
	}
	if c.tracker != nil {
		c.tracker.Change(target, options)
		return outcome.OK
	}
	c.tracker = tracker.New(c, target, options)
	if c.watch != nil {
		c.watch.Void() // Its link would not track the transaction's reads.
	}
	if replies := t.Broadcast("PING"); !replies.AnySucceeded() {
		c.stopTracking()
		return replies[0].Reply()
	}
	return outcome.OK
}

func (c *client) stopTracking() {
	if stopped := c.tracker; stopped != nil {
		c.tracker = nil
		c.endCaching()
		stopped.Stop()
	}
}

func setCaching(c *client, cmd *call.Call) outcome.Reply {
	if err := c.trackingOptions().CheckCaching(cmd.Args[2]); err != nil {
		return outcome.Error(err)
	}
	if c.modes, c.sender.Caching = c.modes|modeCaching, link.CachingNo; c.tracker.Options.OptIn {
		c.sender.Caching = link.CachingYes
	}
	return outcome.OK
}

func trackingInfo(c *client, _ *call.Call) outcome.Reply {
	return outcome.Of(c.trackingOptions().AppendInfo(nil, c.state.Protocol, c.modes&modeCaching != 0))
}
