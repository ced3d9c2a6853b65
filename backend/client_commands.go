package backend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"keyway/internal/command"
	"keyway/internal/resp"
)

func clientCommands() family {
	return family{
		"client|id":       clientID,
		"client|getname":  clientGetName,
		"client|setname":  clientSetName,
		"client|setinfo":  clientSetInfo,
		"client|info":     clientInfo,
		"client|list":     clientList,
		"client|kill":     clientKill,
		"client|reply":    clientReply,
		"client|unblock":  clientUnblock,
		"client|pause":    clientPause,
		"client|unpause":  clientUnpause,
		"client|no-evict": func(c *client, args [][]byte) error { return c.setSwitch(&c.noEvict, args[2]) },
		"client|no-touch": func(c *client, args [][]byte) error { return c.setSwitch(&c.noTouch, args[2]) },
	}
}

func clientID(c *client, _ [][]byte) error {
	c.reply.Int64(c.id)
	return nil
}

func clientGetName(c *client, _ [][]byte) error {
	c.reply.BulkOrNull([]byte(c.name), c.name != "")
	return nil
}

func clientSetName(c *client, args [][]byte) error {
	if !command.IsPlainWord(args[2]) {
		return command.ErrClientName
	}
	c.name = string(args[2])
	c.reply.OK()
	return nil
}

func clientSetInfo(c *client, args [][]byte) error {
	attribute := &c.libraryName
	switch {
	case is(args[2], "lib-ver"):
		attribute = &c.libraryVersion
	case !is(args[2], "lib-name"):
		return errorf("ERR Unrecognized option '%s'", command.Echoed(args[2]))
	}
	if !command.IsPlainWord(args[3]) {
		return errorf("ERR %s cannot contain spaces, newlines or special characters.", args[2])
	}
	*attribute = string(args[3])
	c.reply.OK()
	return nil
}

func (c *client) setSwitch(setting *bool, arg []byte) error {
	if !is(arg, "on") && !is(arg, "off") {
		return errSyntax
	}
	*setting = is(arg, "on")
	c.reply.OK()
	return nil
}

func clientReply(c *client, args [][]byte) error {
	switch {
	case is(args[2], "on"):
		c.replyMode = replyOn
		c.reply.OK()
	case is(args[2], "off"):
		c.replyMode = replyOff
	case !is(args[2], "skip"):
		return errSyntax
	case c.replyMode != replyOff:
		c.replyMode = replySkipNext
	}
	return nil
}

func clientUnblock(c *client, args [][]byte) error {
	var cause error
	switch {
	case len(args) > 4:
		return command.BadSubcommand(c.spec, args)
	case len(args) == 3 || is(args[3], "timeout"):
	case is(args[3], "error"):
		cause = resp.ServerError("UNBLOCKED client unblocked via CLIENT UNBLOCK")
	default:
		return resp.ServerError("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, err := parseInt(args[2])
	if err != nil {
		return err
	}
	target := c.server.clients[id]
	isBlocked := target != nil && target.wait != nil && !target.wait.isUninterruptible
	if isBlocked {
		target.unblock(cause)
	}
	c.reply.Flag(isBlocked)
	return nil
}

// clientFilter selects clients for CLIENT LIST and CLIENT KILL.
type clientFilter func(*client) bool

// findClients returns the open connections that pass every filter, oldest first.
func (s *Server) findClients(filters ...clientFilter) []*client {
	all := slices.SortedFunc(maps.Values(s.clients), func(a, b *client) int { return cmp.Compare(a.id, b.id) })
	return slices.DeleteFunc(all, func(c *client) bool {
		return c.conn.Closed() || slices.ContainsFunc(filters, func(passes clientFilter) bool { return !passes(c) })
	})
}

func parseClientType(arg []byte) (clientFilter, error) {
	switch {
	case is(arg, "normal"):
		return func(c *client) bool { return c.subscriptions.total == 0 && !c.isReplaying && !c.isAttachedReplica() }, nil
	case is(arg, "pubsub"):
		return func(c *client) bool { return c.subscriptions.total > 0 }, nil
	case is(arg, "master"):
		return func(c *client) bool { return c.isReplaying }, nil
	case is(arg, "replica"), is(arg, "slave"):
		return (*client).isAttachedReplica, nil
	}
	return nil, errorf("ERR Unknown client type '%s'", command.Echoed(arg))
}

func clientInfo(c *client, _ [][]byte) error {
	c.reply.Verbatim(c.describe())
	return nil
}

func clientList(c *client, args [][]byte) error {
	var listed []*client
	switch {
	case len(args) == 2:
		listed = c.server.findClients()
	case len(args) == 4 && is(args[2], "type"):
		filter, err := parseClientType(args[3])
		if err != nil {
			return err
		}
		listed = c.server.findClients(filter)
	case len(args) > 3 && is(args[2], "id"):
		for _, arg := range args[3:] {
			id, ok := resp.ParseInt(arg)
			if !ok {
				return resp.ServerError("ERR Invalid client ID")
			}
			if other := c.server.clients[id]; other != nil {
				listed = append(listed, other)
			}
		}
	default:
		return errSyntax
	}
	var text strings.Builder
	for _, other := range listed {
		text.WriteString(other.describe())
	}
	c.reply.Verbatim(text.String())
	return nil
}

// describe returns the client's line in CLIENT LIST. The fields about Redis's
// fixed buffers are there for parsers, and are 0: an idle client has no buffer.
func (c *client) describe() string {
	now, topics := c.server.clock.elapsed, &c.subscriptions.topics
	queued, lastCommand := -1, "NULL"
	if c.transaction.state != noTransaction {
		queued = len(c.transaction.queue)
	}
	if c.spec != nil {
		lastCommand = c.spec.Name
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=%d name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=0 argv-mem=0 multi-mem=%d rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r "+
		"cmd=%s user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.address(), c.localAddress(), c.conn.FD(), c.name, (now-c.connectedAt)/time.Second, (now-c.activeAt)/time.Second,
		c.flagLetters(), c.db.Index(), len(topics[channelTopic]), len(topics[patternTopic]), len(topics[shardTopic]), queued,
		c.conn.Unconsumed(), c.transaction.queuedBytes, c.conn.Unsent(), c.bufferedBytes(),
		lastCommand, defaultUser, c.tracking.inForce().RedirectID(), c.reply.Protocol, c.libraryName, c.libraryVersion)
}

func (c *client) bufferedBytes() int {
	return c.conn.Unconsumed() + c.conn.Unsent() + c.transaction.queuedBytes
}

func (c *client) flagLetters() string {
	tracked := c.tracking != nil
	_, isPostponed := c.server.pause.postponed[c]
	letters := namesOf([]namedFlag{
		{"O", c.monitoring}, {"S", c.isAttachedReplica()}, {"M", c.isReplaying},
		{"P", c.subscriptions.total > 0}, {"x", c.transaction.state != noTransaction},
		{"b", c.wait != nil || isPostponed}, {"t", tracked}, {"R", tracked && c.tracking.RedirectBroken},
		{"B", tracked && c.tracking.Broadcast}, {"d", c.transaction.spoiled}, {"U", c.isOnUnixSocket()},
		{"e", c.noEvict}, {"T", c.noTouch},
	})
	return cmp.Or(strings.Join(letters, ""), "N")
}

type namedFlag struct {
	name  string
	isSet bool
}

func namesOf(flags []namedFlag) (names []string) {
	for _, flag := range flags {
		if flag.isSet {
			names = append(names, flag.name)
		}
	}
	return names
}

func clientKill(c *client, args [][]byte) error {
	if len(args) == 3 {
		if c.kill(func(other *client) bool { return other.address() == string(args[2]) }) == 0 {
			return resp.ServerError("ERR No such client")
		}
		c.reply.OK()
		return nil
	}
	filters, err := c.parseKillFilters(args[2:])
	if err != nil {
		return err
	}
	c.reply.Int(c.kill(filters...))
	return nil
}

func (c *client) parseKillFilters(args [][]byte) (filters []clientFilter, err error) {
	skipSelf := true
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case o.with("id", 1):
			var id int
			id, err = parseAtLeast(o.next(), 1, "ERR client-id should be greater than 0")
			filters = append(filters, func(other *client) bool { return other.id == int64(id) })
		case o.with("type", 1):
			var filter clientFilter
			filter, err = parseClientType(o.next())
			filters = append(filters, filter)
		case o.with("addr", 1):
			address := string(o.next())
			filters = append(filters, func(other *client) bool { return other.address() == address })
		case o.with("laddr", 1):
			address := string(o.next())
			filters = append(filters, func(other *client) bool { return other.localAddress() == address })
		case o.with("user", 1):
			if user := o.next(); string(user) != defaultUser {
				err = errorf("ERR No such user '%s'", command.Echoed(user))
			}
		case o.with("skipme", 1):
			answer := o.next()
			if skipSelf = is(answer, "yes"); !skipSelf && !is(answer, "no") {
				err = errSyntax
			}
		default:
			err = errSyntax
		}
	}
	return append(filters, func(other *client) bool { return other != c || !skipSelf }), err
}

func (c *client) kill(filters ...clientFilter) (killed int) {
	victims := c.server.findClients(filters...)
	for _, victim := range victims {
		if victim == c {
			c.closing = true
		} else {
			victim.conn.Close()
		}
	}
	return len(victims)
}
