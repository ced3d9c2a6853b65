package backend

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/info"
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

func clientInfo(c *client, args [][]byte) error {
	c.Reply.Verbatim(c.describe(c, args))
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
		text.WriteString(other.describe(c, args))
	}
	c.Reply.Verbatim(text.String())
	return nil
}

// describe returns the client's line in CLIENT LIST, for an asker that has sent args.
func (c *client) describe(asker *client, args [][]byte) string {
	now, topics, buffers := c.server.clock.Elapsed, &c.subscriptions.topics, c.conn.Buffers()
	line := info.Client{
		ID: c.id, Address: c.address(), LocalAddress: c.localAddress(), FD: c.conn.FD(),
		Name: c.name, LibraryName: c.libraryName, LibraryVersion: c.libraryVersion, User: defaultUser,
		Age: now - c.connectedAt, Idle: now - c.activeAt, Flags: c.flagLetters(),
		Protocol: c.Reply.Protocol, Database: c.DB.Index(), Redirect: c.tracking.inForce().RedirectID(),
		Channels: len(topics[channelTopic]), Patterns: len(topics[patternTopic]), ShardChannels: len(topics[shardTopic]),
		Queued: -1, QueuedBytes: c.transaction.queuedBytes, LastCommand: c.Spec,
		InputBytes: c.conn.Unconsumed(), InputFreeBytes: buffers.InputFreeBytes,
		OutputBytes: c.conn.Unsent(), OutputChunks: buffers.OutputChunks, IsBackedUp: buffers.IsBackedUp,
		HeldBytes: c.bufferedBytes(),
	}
	if c.transaction.state != noTransaction {
		line.Queued = len(c.transaction.queue)
	}
	if c == asker {
		line.Running = args
	} else if c.wait != nil {
		line.Running = c.wait.Retry
	}
	return line.String()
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
	return strings.Join(letters, "")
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
