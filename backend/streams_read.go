package backend

import (
	"slices"
	"time"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

// xReadRequest is the arguments of XREAD or XREADGROUP.
type xReadRequest struct {
	keys, ids       [][]byte
	limit           int
	blocks          bool
	timeout         time.Duration
	hasGroup, noAck bool
	group, consumer []byte
}

func (c *client) parseXReadRequest(args [][]byte, forGroup bool) (request xReadRequest, err error) {
	const misplaced = "ERR The %s option is only supported by XREADGROUP. You called XREAD instead."
	o, count := options{args[1:]}, 0
	for err == nil && !o.with("streams", 1) {
		switch {
		case o.with("block", 1):
			if c.origin() != c {
				return request, reply.Errorf("ERR %s command is not allowed with BLOCK option from scripts", args[0])
			}
			request.blocks = true
			request.timeout, err = c.parseTimeoutMillis(o.next())
		case o.with("count", 1):
			count, err = parseIndex(o.next())
		case o.with("group", 2):
			request.hasGroup, request.group, request.consumer = true, o.next(), o.next()
			if !forGroup {
				err = reply.Errorf(misplaced, "GROUP")
			}
		case o.flag("noack"):
			request.noAck = true
			if !forGroup {
				err = reply.Errorf(misplaced, "NOACK")
			}
		default:
			err = errSyntax
		}
	}
	const unbalanced = "ERR Unbalanced '%s' list of streams: for each stream key an ID or '%s' must be specified."
	switch {
	case err != nil:
	case len(o.rest)%2 != 0 && forGroup:
		err = reply.Errorf(unbalanced, c.spec.Name, ">")
	case len(o.rest)%2 != 0:
		err = reply.Errorf(unbalanced, c.spec.Name, "$")
	case forGroup && !request.hasGroup:
		err = resp.ServerError("ERR Missing GROUP option for XREADGROUP")
	}
	request.keys, request.ids, request.limit = o.rest[:len(o.rest)/2], o.rest[len(o.rest)/2:], limitOf(count)
	return request, err
}

// streamsReply collects the answer of a read: a map from keys to their entries,
// which in RESP2 is an array of pairs.
type streamsReply struct {
	*reply.Writer
	start   reply.Mark
	streams int
}

func (r *streamsReply) beginStream(key []byte) {
	r.streams++
	if r.Protocol == resp.RESP2 {
		r.Array(2)
	}
	r.Bulk(key)
}

// finish reports false, having written nothing, if there is nothing to answer.
func (r *streamsReply) finish() bool {
	switch {
	case r.streams == 0:
		return false
	case r.Protocol == resp.RESP2:
		r.ArrayAt(r.start, r.streams)
	default:
		r.MapAt(r.start, r.streams)
	}
	return true
}

func xRead(c *client, args [][]byte) error {
	request, err := c.parseXReadRequest(args, false)
	if err != nil {
		return err
	}
	positions := make([]stream.ID, len(request.keys))
	for i, key := range request.keys {
		s, err := keyspace.Read[stream.Stream](c.db, key)
		if err == nil {
			positions[i], err = parseReadPosition(request.ids[i], s)
		}
		if err != nil {
			return err
		}
	}
	answer := streamsReply{Writer: &c.reply, start: c.reply.Mark()}
	for i, key := range request.keys { // Redis too counts two lookups for each key.
		if s, err := keyspace.Read[stream.Stream](c.db, key); err == nil && s.HasAfter(positions[i]) {
			first, _ := positions[i].Next()
			answer.beginStream(key)
			replyWithEach(c, atMost(request.limit, s.Ascend(first, stream.MaxID())), c.replyWithStreamEntry)
		}
	}
	switch {
	case answer.finish():
	case request.blocks:
		retry := slices.Clone(args[:len(args)-len(positions)])
		for _, position := range positions { // By then $ would mean a later entry.
			retry = append(retry, position.AppendTo(nil))
		}
		c.block(blockOn{keys: request.keys, valueType: stream.Type, timeout: request.timeout, retry: retry})
	default:
		c.reply.NullArray()
	}
	return nil
}

func parseReadPosition(arg []byte, s *stream.Stream) (stream.ID, error) {
	switch {
	case spells(arg, "$"):
		return s.LastID, nil
	case spells(arg, ">"):
		return stream.ID{}, resp.ServerError("ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.")
	}
	return parseID(arg)
}

// parseGroupPosition reads > as the highest ID, which no history can follow.
func parseGroupPosition(arg []byte) (stream.ID, error) {
	switch {
	case spells(arg, "$"):
		return stream.ID{}, resp.ServerError("ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this " +
			"consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just return an empty result set.")
	case spells(arg, ">"):
		return stream.MaxID(), nil
	}
	return parseID(arg)
}

func xReadGroup(c *client, args [][]byte) error {
	request, err := c.parseXReadRequest(args, true)
	if err != nil {
		return err
	}
	groups, positions := make([]groupDraft, len(request.keys)), make([]stream.ID, len(request.keys))
	for i, key := range request.keys {
		if groups[i], err = c.openGroup(key, request.group); err != nil {
			return err
		}
		if groups[i].group == nil {
			return reply.Errorf("%s in XREADGROUP with GROUP option", errNoKeyOrGroup(key, request.group))
		}
		if positions[i], err = parseGroupPosition(request.ids[i]); err != nil {
			return err
		}
	}
	answer := streamsReply{Writer: &c.reply, start: c.reply.Mark()}
	for i, draft := range groups {
		consumer, answered := c.meetConsumer(&draft, request.consumer), answer.streams
		if first, wantsHistory := positions[i].Next(); wantsHistory {
			answer.beginStream(request.keys[i])
			c.deliverAgain(&draft, consumer, first, request.limit)
		} else if draft.Value.HasAfter(draft.group.LastID) {
			answer.beginStream(request.keys[i])
			c.deliverNew(&draft, consumer, &request)
		}
		draft.CommitChanges(bookkeeping(""), answer.streams-answered)
	}
	switch {
	case answer.finish():
	case request.blocks:
		c.block(blockOn{keys: request.keys, valueType: stream.Type, orAnyChange: true, timeout: request.timeout, retry: args})
	default:
		c.reply.NullArray()
	}
	return nil
}

func (c *client) deliverNew(draft *groupDraft, consumer *stream.Consumer, request *xReadRequest) {
	nowMillis := c.server.keyspace.NowMillis
	first, _ := draft.group.LastID.Next()
	replyWithEach(c, atMost(request.limit, draft.Value.Ascend(first, stream.MaxID())), func(entry stream.Entry) {
		c.replyWithStreamEntry(entry)
		draft.group.Advance(entry.ID)
		if !request.noAck {
			delivery := draft.group.Assign(entry.ID, consumer)
			delivery.AtMillis, delivery.Count, consumer.ActiveMillis = nowMillis, 1, nowMillis
			c.propagateDelivery(draft, delivery)
		}
	})
	c.propagatePosition(draft)
}

func (c *client) deliverAgain(draft *groupDraft, consumer *stream.Consumer, first stream.ID, limit int) {
	replyWithEach(c, atMost(limit, consumer.Pending.From(first)), func(delivery *stream.Delivery) {
		entry, found := draft.Value.Find(delivery.ID)
		if !found {
			c.reply.Array(2)
			c.replyWithID(delivery.ID)
			c.reply.NullArray()
			return
		}
		c.replyWithStreamEntry(entry)
		delivery.AtMillis = c.server.keyspace.NowMillis
		delivery.Count++
		c.propagateDelivery(draft, delivery)
	})
}
