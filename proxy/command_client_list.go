package proxy

import (
	"maps"
	"slices"
	"strings"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// The subcommands of CLIENT that reach other clients, on any loop.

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
	return nil, errorReply(command.UnknownClientType(name))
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
				return errorReply(command.ErrInvalidClientID)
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
		return errorReply(command.ErrNoSuchClient)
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
				return nil, errorReply(command.ErrClientIDTooSmall)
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
			return nil, errorReply(command.NoSuchUser(value))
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
