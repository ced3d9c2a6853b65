package backend

import (
	"strconv"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/stream"
)

func xAck(c *client, args [][]byte) error {
	draft, err := c.openGroup(args[1], args[2])
	if err != nil || draft.group == nil {
		c.reply.Int(0)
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
		draft.CommitChanges(bookkeeping(""), acknowledged)
	}
	c.reply.Int(acknowledged)
	return nil
}

// hasIdled reports whether a delivery is at least so old. A minimum of zero also
// passes one whose time lies ahead, as after a step of the clock.
func (c *client) hasIdled(delivery *stream.Delivery, minMillis int64) bool {
	return minMillis == 0 || c.server.keyspace.NowMillis-delivery.AtMillis >= minMillis
}

// pendingQuery is the long form of XPENDING.
type pendingQuery struct {
	minIdleMillis int64
	first, last   stream.ID
	count         int
	consumer      [][]byte // at most one counts
}

func parsePendingQuery(o options) (query pendingQuery, err error) {
	const required, most = 3, 6
	if len(o.rest) < required || len(o.rest) > most {
		return query, errSyntax
	}
	if o.flag("idle") {
		if query.minIdleMillis, err = parseInt(o.next()); err != nil {
			return query, err
		}
		if len(o.rest) < required {
			return query, errSyntax
		}
	}
	if query.count, err = parseIndex(o.rest[2]); err == nil {
		query.first, query.last, err = parseIDInterval(o.rest[0], o.rest[1])
	}
	query.consumer = o.rest[required:]
	return query, err
}

func xPending(c *client, args [][]byte) (err error) {
	var query pendingQuery
	wantsSummary := len(args) == 3
	if !wantsSummary {
		if query, err = parsePendingQuery(options{args[3:]}); err != nil {
			return err
		}
	}
	s, err := keyspace.Read[stream.Stream](c.db, args[1])
	if err != nil {
		return err
	}
	switch group := s.Group(args[2]); {
	case group == nil:
		return errNoKeyOrGroup(args[1], args[2])
	case wantsSummary:
		c.summarizePending(group)
	case len(query.consumer) == 0:
		c.listPending(&group.Pending, query)
	case group.Consumer(query.consumer[0]) == nil:
		c.reply.Array(0)
	default:
		c.listPending(&group.Consumer(query.consumer[0]).Pending, query)
	}
	return nil
}

func (c *client) summarizePending(group *stream.Group) {
	c.reply.Array(4)
	c.reply.Int(group.Pending.Len())
	if group.Pending.Len() == 0 {
		c.reply.Null()
		c.reply.Null()
		c.reply.NullArray()
		return
	}
	c.replyWithID(group.Pending.Ceiling(stream.ID{}).ID)
	c.replyWithID(group.Pending.Last().ID)
	mark, owners := c.reply.Mark(), 0
	for consumer := range group.Consumers() {
		if held := consumer.Pending.Len(); held > 0 {
			c.reply.Strings(consumer.Name, strconv.Itoa(held))
			owners++
		}
	}
	c.reply.ArrayAt(mark, owners)
}

func (c *client) listPending(list *stream.PendingList, query pendingQuery) {
	mark, listed := c.reply.Mark(), 0
	for delivery := range list.From(query.first) {
		if listed >= query.count || query.last.Before(delivery.ID) {
			break
		}
		if c.hasIdled(delivery, query.minIdleMillis) {
			c.reply.Array(4)
			c.replyWithID(delivery.ID)
			c.reply.String(delivery.Owner().Name)
			c.reply.Int64(max(c.server.keyspace.NowMillis-delivery.AtMillis, 0))
			c.reply.Int64(delivery.Count)
			listed++
		}
	}
	c.reply.ArrayAt(mark, listed)
}
