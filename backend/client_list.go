package backend

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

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
	case command.Is(arg, "normal"):
		return func(c *client) bool { return c.subscriptions.total == 0 && !c.IsReplaying && !c.replica.IsAttached() }, nil
	case command.Is(arg, "pubsub"):
		return func(c *client) bool { return c.subscriptions.total > 0 }, nil
	case command.Is(arg, "master"):
		return func(c *client) bool { return c.IsReplaying }, nil
	case command.Is(arg, "replica"), command.Is(arg, "slave"):
		return func(c *client) bool { return c.replica.IsAttached() }, nil
	}
	return nil, command.UnknownClientType(arg)
}

func clientInfo(c *client, _ [][]byte) error {
	c.Reply.Verbatim(c.describe())
	return nil
}

func clientList(c *client, args [][]byte) error {
	var listed []*client
	switch {
	case len(args) == 2:
		listed = c.server.findClients()
	case len(args) == 4 && command.Is(args[2], "type"):
		filter, err := parseClientType(args[3])
		if err != nil {
			return err
		}
		listed = c.server.findClients(filter)
	case len(args) > 3 && command.Is(args[2], "id"):
		for _, arg := range args[3:] {
			id, ok := resp.ParseInt(arg)
			if !ok {
				return command.ErrInvalidClientID
			}
			if other := c.server.clients[id]; other != nil {
				listed = append(listed, other)
			}
		}
	default:
		return command.ErrSyntax
	}
	var text strings.Builder
	for _, other := range listed {
		text.WriteString(other.describe())
	}
	c.Reply.Verbatim(text.String())
	return nil
}

// describe returns the client's line in CLIENT LIST. The fields about Redis's
// fixed buffers are there for parsers, and are 0: an idle client has no buffer.
func (c *client) describe() string {
	now, topics := c.server.clock.Elapsed, &c.subscriptions.topics
	queued, lastCommand := -1, "NULL"
	if c.transaction.state != noTransaction {
		queued = len(c.transaction.queue)
	}
	if c.Spec != nil {
		lastCommand = c.Spec.Name
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=%d name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=0 argv-mem=0 multi-mem=%d rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=r "+
		"cmd=%s user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.id, c.address(), c.localAddress(), c.conn.FD(), c.name, (now-c.connectedAt)/time.Second, (now-c.activeAt)/time.Second,
		c.flagLetters(), c.DB.Index(), len(topics[channelTopic]), len(topics[patternTopic]), len(topics[shardTopic]), queued,
		c.conn.Unconsumed(), c.transaction.queuedBytes, c.conn.Unsent(), c.bufferedBytes(),
		lastCommand, defaultUser, c.tracking.inForce().RedirectID(), c.Reply.Protocol, c.libraryName, c.libraryVersion)
}

func (c *client) bufferedBytes() int {
	return c.conn.Unconsumed() + c.conn.Unsent() + c.transaction.queuedBytes
}

func (c *client) flagLetters() string {
	tracked := c.tracking != nil
	_, isPostponed := c.server.pause.postponed[c]
	letters := namesOf([]namedFlag{
		{"O", c.monitoring}, {"S", c.replica.IsAttached()}, {"M", c.IsReplaying},
		{"P", c.subscriptions.total > 0}, {"x", c.transaction.state != noTransaction},
		{"b", c.wait != nil || isPostponed}, {"t", tracked}, {"R", tracked && c.tracking.RedirectBroken},
		{"B", tracked && c.tracking.Broadcast}, {"d", c.transaction.isDirty}, {"U", c.isOnUnixSocket()},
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
			return command.ErrNoSuchClient
		}
		c.Reply.OK()
		return nil
	}
	filters, err := c.parseKillFilters(args[2:])
	if err != nil {
		return err
	}
	c.Reply.Int(c.kill(filters...))
	return nil
}

func (c *client) parseKillFilters(args [][]byte) (filters []clientFilter, err error) {
	skipSelf := true
	for o := parse.Options(args); o.More() && err == nil; {
		switch {
		case o.With("id", 1):
			var id int
			id, err = parse.AtLeast(o.Next(), 1, command.ErrClientIDTooSmall)
			filters = append(filters, func(other *client) bool { return other.id == int64(id) })
		case o.With("type", 1):
			var filter clientFilter
			filter, err = parseClientType(o.Next())
			filters = append(filters, filter)
		case o.With("addr", 1):
			address := string(o.Next())
			filters = append(filters, func(other *client) bool { return other.address() == address })
		case o.With("laddr", 1):
			address := string(o.Next())
			filters = append(filters, func(other *client) bool { return other.localAddress() == address })
		case o.With("user", 1):
			if user := o.Next(); string(user) != defaultUser {
				err = command.NoSuchUser(user)
			}
		case o.With("skipme", 1):
			answer := o.Next()
			if skipSelf = command.Is(answer, "yes"); !skipSelf && !command.Is(answer, "no") {
				err = command.ErrSyntax
			}
		default:
			err = command.ErrSyntax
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
