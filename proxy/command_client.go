package proxy

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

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
	table.add(atOnce(func(c *client, _ call) []byte { return intReply(c.redirect()) }), "client|getredir")
}

func (c *client) getName(call) []byte {
	if c.name == "" {
		return resp.AppendNull(nil, c.lane.protocol)
	}
	return appendStrings(nil, c.name)
}

func (c *client) setName(cmd call) []byte {
	if !isPlainWord(cmd.args[2]) {
		return errorReply(errorClientName)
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
	if !isPlainWord(value) {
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
		int((c.now() - c.connectedAt).Seconds()), int((c.now() - max(c.lastActive, c.connectedAt)).Seconds()),
		cmp.Or(string(flags), "N"), c.lane.database,
		len(subscriptions[kindChannel]), len(subscriptions[kindPattern]), len(subscriptions[kindShardChannel]), queued,
		inputBytes, queuedBytes, outputBytes, inputBytes+queuedBytes+outputBytes, lastCommand,
		c.userName(), c.redirect(), c.lane.protocol, c.libraryName, c.libraryVersion)
}

// clientFilter selects clients. It runs on the client's loop.
type clientFilter func(*client) bool

func typeFilter(name []byte) (clientFilter, []byte) {
	switch strings.ToLower(string(name)) {
	case "normal":
		return func(c *client) bool { return c.subscriber == nil }, nil
	case "pubsub":
		return func(c *client) bool { return c.subscriber != nil }, nil
	case "master", "replica", "slave":
		return func(*client) bool { return false }, nil
	}
	return nil, errorReply(fmt.Sprintf("ERR Unknown client type '%s'", name))
}

// eachClient calls visit, on its own loop, for every open client that passes the filters.
func (t *task) eachClient(filters []clientFilter, visit func(*client)) {
	t.onEveryLoop(func(p *pool) {
		for _, c := range p.clients {
			if !c.conn.Closed() && !slices.ContainsFunc(filters, func(passes clientFilter) bool { return !passes(c) }) {
				visit(c)
			}
		}
	})
}

// findClient calls visit, on its own loop, for the client with an id, and returns it or nil.
func (t *task) findClient(id int64, visit func(*client)) (found *client) {
	t.onEveryLoop(func(p *pool) {
		if c := p.clients[id]; c != nil {
			found = c
			visit(c)
		}
	})
	return found
}

func (t *task) listClients(cmd call) []byte {
	var filters []clientFilter
	switch options := cmd.args[2:]; {
	case len(options) == 0:
	case len(options) == 2 && command.Is(options[0], "type"):
		filter, failure := typeFilter(options[1])
		if failure != nil {
			return failure
		}
		filters = append(filters, filter)
	case len(options) > 1 && command.Is(options[0], "id"):
		wanted := map[int64]bool{}
		for _, text := range options[1:] {
			id, ok := resp.ParseInt(text)
			if !ok {
				return errorReply("ERR Invalid client ID")
			}
			wanted[id] = true
		}
		filters = append(filters, func(c *client) bool { return wanted[c.id] })
	default:
		return errorReply(command.ErrSyntax)
	}
	lines := map[int64]string{}
	t.eachClient(filters, func(c *client) { lines[c.id] = c.describe() })
	var list strings.Builder
	for _, id := range slices.Sorted(maps.Keys(lines)) {
		list.WriteString(lines[id])
	}
	return resp.AppendVerbatim(nil, t.lane.protocol, list.String())
}

func (t *task) killClients(cmd call) []byte {
	options := cmd.args[2:]
	byAddress := len(options) == 1 // the old form
	if byAddress {
		options = [][]byte{[]byte("addr"), options[0], []byte("skipme"), []byte("no")}
	}
	filters, failure := t.killFilters(options)
	if failure != nil {
		return failure
	}
	killed := 0
	t.eachClient(filters, func(c *client) {
		killed++
		if c.quit(); c != t.client {
			c.conn.Close()
		}
	})
	switch {
	case !byAddress:
		return intReply(killed)
	case killed == 0:
		return errorReply("ERR No such client")
	}
	return replyOK
}

func (t *task) killFilters(options [][]byte) (filters []clientFilter, failure []byte) {
	skipSelf := true
	for ; len(options) >= 2; options = options[2:] {
		var filter clientFilter
		switch name, value := options[0], options[1]; {
		case command.Is(name, "id"):
			id, ok := resp.ParseInt(value)
			if !ok || id < 1 {
				return nil, errorReply("ERR client-id should be greater than 0")
			}
			filter = func(c *client) bool { return c.id == id }
		case command.Is(name, "type"):
			if filter, failure = typeFilter(value); failure != nil {
				return nil, failure
			}
		case command.Is(name, "addr"):
			filter = func(c *client) bool { return c.address() == string(value) }
		case command.Is(name, "laddr"):
			filter = func(c *client) bool { return c.localAddress() == string(value) }
		case command.Is(name, "user") && t.pool.users.Named(string(value)) == nil:
			return nil, errorReply(fmt.Sprintf("ERR No such user '%s'", value))
		case command.Is(name, "user"):
			filter = func(c *client) bool { return c.userName() == string(value) }
		case command.Is(name, "skipme") && (command.Is(value, "yes") || command.Is(value, "no")):
			skipSelf = command.Is(value, "yes")
			continue
		default:
			return nil, errorReply(command.ErrSyntax)
		}
		filters = append(filters, filter)
	}
	if len(options) > 0 {
		return nil, errorReply(command.ErrSyntax)
	}
	return append(filters, func(c *client) bool { return !skipSelf || c != t.client }), nil
}

func (t *task) unblockClient(cmd call) []byte {
	cause := interruptedByTimeout
	switch reasons := cmd.args[3:]; {
	case len(reasons) > 1:
		return errorReply(command.BadSubcommand(cmd.spec, cmd.args).Error())
	case len(reasons) == 0 || command.Is(reasons[0], "timeout"):
	case command.Is(reasons[0], "error"):
		cause = interruptedByUnblock
	default:
		return errorReply("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, ok := resp.ParseInt(cmd.args[2])
	if !ok {
		return errorReply(command.ErrNotInteger)
	}
	unblocked := false
	t.findClient(id, func(c *client) { unblocked = c.interrupt(cause) })
	return resp.AppendBool(nil, resp.RESP2, unblocked)
}
