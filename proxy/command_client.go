package proxy

import (
	"cmp"
	"fmt"
	"net"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// The CLIENT command. A client sees those of its own pool.
func addClientCommands(table handlerTable) {
	table.add(atOnce(func(c *client, _ call) []byte { return intReply(c.id) }), "client|id")
	table.add(atOnce((*client).getName), "client|getname")
	table.add(atOnce((*client).setName), "client|setname")
	table.add(atOnce((*client).setInfo), "client|setinfo")
	table.add(atOnce((*client).setReplies), "client|reply")
	table.add(atOnce(func(c *client, cmd call) []byte {
		c.lastCommand, c.lastActive = cmd.spec, c.now()
		return resp.AppendVerbatim(nil, c.lane.protocol, c.describe())
	}), "client|info")
	table.add(asTask((*task).listClients), "client|list")
	table.add(asTask((*task).killClients), "client|kill")
	table.add(asTask((*task).unblockClient), "client|unblock")
	table.add(atOnce(setConnectionFlag), "client|no-evict", "client|no-touch")

	table.add(asTask((*task).setTracking), "client|tracking")
	table.add(atOnce((*client).setCaching), "client|caching")
	table.add(atOnce((*client).trackingInfo), "client|trackinginfo")
	table.add(atOnce(func(c *client, _ call) []byte { return intReply(c.trackingOptions().RedirectID()) }), "client|getredir")
}

func (c *client) getName(call) []byte {
	if c.name == "" {
		return resp.AppendNull(nil, c.lane.protocol)
	}
	return appendStrings(nil, c.name)
}

func (c *client) setName(cmd call) []byte {
	if !command.IsPlainWord(cmd.args[2]) {
		return errorReply(command.ErrClientName)
	}
	c.name = string(cmd.args[2])
	return replyOK
}

func (c *client) setInfo(cmd call) []byte {
	attribute, value, field := cmd.args[2], cmd.args[3], &c.libraryName
	switch {
	case command.Is(attribute, "lib-ver"):
		field = &c.libraryVersion
	case !command.Is(attribute, "lib-name"):
		return errorReply(fmt.Sprintf("ERR Unrecognized option '%s'", attribute))
	}
	if !command.IsPlainWord(value) {
		return errorReply(fmt.Sprintf("ERR %s cannot contain spaces, newlines or special characters.", attribute))
	}
	*field = string(value)
	return replyOK
}

func (c *client) setReplies(cmd call) []byte {
	switch choice := cmd.args[2]; {
	case command.Is(choice, "on"):
		c.modes &^= modeMuted | modeSkipping
	case command.Is(choice, "off"):
		c.modes |= modeMuted
	case command.Is(choice, "skip"):
		c.modes |= modeSkipping
	default:
		return errorReply(command.ErrSyntax)
	}
	return replyOK
}

// setConnectionFlag takes NO-EVICT, since the proxy evicts no client anyway.
func setConnectionFlag(_ *client, cmd call) []byte {
	switch on := command.Is(cmd.args[2], "on"); {
	case !on && !command.Is(cmd.args[2], "off"):
		return errorReply(command.ErrSyntax)
	case on && cmd.spec.Name == "client|no-touch":
		return errorReply("ERR CLIENT NO-TOUCH ON is refused by Keyway, because clients share their connections to the shards")
	}
	return replyOK
}

// addressText spells an address as Redis does.
func addressText(address, listener net.Addr) string {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.String()
	}
	return listener.String() + ":0"
}

func (c *client) address() string {
	return addressText(c.conn.RemoteAddr(), c.pool.listener.Load().Addr())
}

func (c *client) localAddress() string {
	return addressText(c.conn.LocalAddr(), c.pool.listener.Load().Addr())
}

func (c *client) isBlocked() bool { return c.task != nil && c.task.blocked != nil }

// describe is the client's line in CLIENT LIST.
func (c *client) describe() string {
	var flags []byte
	for i, set := range []bool{c.monitoring, c.subscriber != nil, c.transaction != nil, c.isBlocked(), c.tracker != nil} {
		if set {
			flags = append(flags, "OPxbt"[i])
		}
	}
	subscriptions, queued, queuedBytes, lastCommand := cmp.Or(c.subscriber, new(subscriber)), -1, 0, "NULL"
	if c.transaction != nil {
		queued, queuedBytes = len(c.transaction.queued), c.transaction.sizeBytes
	}
	if c.lastCommand != nil {
		lastCommand = c.lastCommand.Name
	}
	inputBytes, outputBytes := c.conn.Unconsumed(), c.conn.Unsent()+c.parkedBytes
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=%d name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=0 argv-mem=0 multi-mem=%d rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r cmd=%s "+
		"user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.address(), c.localAddress(), c.conn.FD(), c.name,
		int((c.now() - c.connectedAt).Seconds()), int(c.quietFor().Seconds()),
		cmp.Or(string(flags), "N"), c.lane.database,
		len(subscriptions[kindChannel]), len(subscriptions[kindPattern]), len(subscriptions[kindShardChannel]), queued,
		inputBytes, queuedBytes, outputBytes, inputBytes+queuedBytes+outputBytes, lastCommand,
		c.userName(), c.trackingOptions().RedirectID(), c.lane.protocol, c.libraryName, c.libraryVersion)
}
