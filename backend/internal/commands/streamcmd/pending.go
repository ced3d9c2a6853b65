package streamcmd

import (
	"strconv"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
)

func xAck(c *commands.Context, args [][]byte) error {
	draft, err := openGroup(c, args[1], args[2])
	if err != nil || draft.group == nil {
		c.Reply.Int(0)
		return err
	}
	ids, err := parseIDs(args[3:])
	if err != nil {
		return err
	}
	acknowledged := 0
	for _, id := range ids {
		if draft.group.Acknowledge(id) {
			acknowledged++
		}
	}
	if acknowledged > 0 {
		draft.CommitChanges(metadataEvent(""), acknowledged)
	}
	c.Reply.Int(acknowledged)
	return nil
}

// hasIdled reports whether a delivery is at least so old. A minimum of zero also
// passes one whose time lies ahead, as after a step of the clock.
func hasIdled(c *commands.Context, delivery *stream.Delivery, minMillis int64) bool {
	return minMillis == 0 || c.Keyspace.NowMillis-delivery.AtMillis >= minMillis
}

// pendingQuery is the long form of XPENDING.
type pendingQuery struct {
	minIdleMillis int64
	first, last   stream.ID
	count         int
	consumer      [][]byte // at most one counts
}

func parsePendingQuery(o parse.Options) (query pendingQuery, err error) {
	const required, most = 3, 6
	if len(o) < required || len(o) > most {
		return query, command.ErrSyntax
	}
	if o.Flag("idle") {
		if query.minIdleMillis, err = parse.Int(o.Next()); err != nil {
			return query, err
		}
		if len(o) < required {
			return query, command.ErrSyntax
		}
	}
	if query.count, err = parse.Index(o[2]); err == nil {
		query.first, query.last, err = parseIDInterval(o[0], o[1])
	}
	query.consumer = o[required:]
	return query, err
}

func xPending(c *commands.Context, args [][]byte) (err error) {
	var query pendingQuery
	wantsSummary := len(args) == 3
	if !wantsSummary {
		if query, err = parsePendingQuery(parse.Options(args[3:])); err != nil {
			return err
		}
	}
	s, err := keyspace.Read[stream.Stream](c.DB, args[1])
	if err != nil {
		return err
	}
	switch group := s.Group(args[2]); {
	case group == nil:
		return errNoKeyOrGroup(args[1], args[2])
	case wantsSummary:
		summarizePending(c, group)
	case len(query.consumer) == 0:
		listPending(c, &group.Pending, query)
	case group.Consumer(query.consumer[0]) == nil:
		c.Reply.Array(0)
	default:
		listPending(c, &group.Consumer(query.consumer[0]).Pending, query)
	}
	return nil
}

func summarizePending(c *commands.Context, group *stream.Group) {
	c.Reply.Array(4)
	c.Reply.Int(group.Pending.Len())
	if group.Pending.Len() == 0 {
		c.Reply.Null()
		c.Reply.Null()
		c.Reply.NullArray()
		return
	}
	replyWithID(c, group.Pending.Ceiling(stream.ID{}).ID)
	replyWithID(c, group.Pending.Last().ID)
	mark, owners := c.Reply.Mark(), 0
	for consumer := range group.Consumers() {
		if held := consumer.Pending.Len(); held > 0 {
			c.Reply.Strings(consumer.Name, strconv.Itoa(held))
			owners++
		}
	}
	c.Reply.ArrayAt(mark, owners)
}

func listPending(c *commands.Context, list *stream.PendingList, query pendingQuery) {
	mark, listed := c.Reply.Mark(), 0
	for delivery := range list.From(query.first) {
		if listed >= query.count || query.last.Before(delivery.ID) {
			break
		}
		if hasIdled(c, delivery, query.minIdleMillis) {
			c.Reply.Array(4)
			replyWithID(c, delivery.ID)
			c.Reply.String(delivery.Owner().Name)
			c.Reply.Int64(max(c.Keyspace.NowMillis-delivery.AtMillis, 0))
			c.Reply.Int64(delivery.Count)
			listed++
		}
	}
	c.Reply.ArrayAt(mark, listed)
}
