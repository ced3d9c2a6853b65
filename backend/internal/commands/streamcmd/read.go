package streamcmd

import (
	"slices"
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// xReadRequest is the arguments of XREAD or XREADGROUP.
type xReadRequest struct {
	keys, ids       [][]byte
	limit           int
	blocks          bool
	timeout         time.Duration
	hasGroup, noAck bool
	group, consumer []byte
	// claims is CLAIM: the reader first takes over what has been pending for minIdleMillis.
	claims        bool
	minIdleMillis int64
}

func parseXReadRequest(c *commands.Context, args [][]byte, forGroup bool) (request xReadRequest, err error) {
	const misplaced = "ERR The %s option is only supported by XREADGROUP. You called XREAD instead."
	o, count := parse.Options(args[1:]), 0
	for err == nil && !o.With("streams", 1) {
		switch {
		case o.With("block", 1):
			if c.InScript {
				return request, reply.Errorf("ERR %s command is not allowed with BLOCK option from scripts", args[0])
			}
			request.blocks = true
			request.timeout, err = c.ParseTimeoutMillis(o.Next())
		case o.With("count", 1):
			count, err = parse.Index(o.Next())
		case o.With("group", 2):
			request.hasGroup, request.group, request.consumer = true, o.Next(), o.Next()
			if !forGroup {
				err = reply.Errorf(misplaced, "GROUP")
			}
		case o.With("claim", 1):
			request.claims = true
			if request.minIdleMillis, err = parseClaimTime(o.Next()); !forGroup {
				err = reply.Errorf(misplaced, "CLAIM")
			}
		case o.Flag("noack"):
			request.noAck = true
			if !forGroup {
				err = reply.Errorf(misplaced, "NOACK")
			}
		default:
			err = command.ErrSyntax
		}
	}
	const unbalanced = "ERR Unbalanced '%s' list of streams: for each stream key an ID or '%s' must be specified."
	switch {
	case err != nil:
	case len(o)%2 != 0 && forGroup:
		err = reply.Errorf(unbalanced, c.Spec.Name, ">")
	case len(o)%2 != 0:
		err = reply.Errorf(unbalanced, c.Spec.Name, "$")
	case forGroup && !request.hasGroup:
		err = resp.ServerError("ERR Missing GROUP option for XREADGROUP")
	}
	request.keys, request.ids, request.limit = o[:len(o)/2], o[len(o)/2:], commands.LimitOf(count)
	return request, err
}

func parseClaimTime(arg []byte) (millis int64, err error) {
	millis, ok := resp.ParseInt(arg)
	switch {
	case !ok:
		return 0, resp.ServerError("ERR min-idle-time is not an integer or out of range")
	case millis < 0:
		return 0, resp.ServerError("ERR min-idle-time must be a positive integer")
	}
	return millis, nil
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

func xRead(c *commands.Context, args [][]byte) error {
	request, err := parseXReadRequest(c, args, false)
	if err != nil {
		return err
	}
	positions := make([]stream.ID, len(request.keys))
	for i, key := range request.keys {
		s, err := keyspace.Read[stream.Stream](c.DB, key)
		if err == nil {
			positions[i], err = parseReadPosition(request.ids[i], s)
		}
		if err != nil {
			return err
		}
	}
	answer := streamsReply{Writer: &c.Reply, start: c.Reply.Mark()}
	for i, key := range request.keys { // Redis too counts two lookups for each key.
		if s, err := keyspace.Read[stream.Stream](c.DB, key); err == nil && s.HasAfter(positions[i]) {
			first, _ := positions[i].Next()
			answer.beginStream(key)
			replyWithEntries(c, atMost(request.limit, s.Ascend(first, stream.MaxID())))
		}
	}
	switch {
	case answer.finish():
	case request.blocks:
		retry := slices.Clone(args[:len(args)-len(positions)])
		for _, position := range positions { // By then $ would mean a later entry.
			retry = append(retry, position.AppendTo(nil))
		}
		c.Client.Block(commands.Wait{Keys: request.keys, Type: stream.Type, Timeout: request.timeout, Retry: retry})
	default:
		c.Reply.NullArray()
	}
	return nil
}

func parseReadPosition(arg []byte, s *stream.Stream) (stream.ID, error) {
	switch {
	case isSymbol(arg, "$"):
		return s.LastID, nil
	case isSymbol(arg, ">"):
		return stream.ID{}, resp.ServerError("ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.")
	}
	return parseID(arg)
}

// parseGroupPosition reads > as the highest ID, which no history can follow.
func parseGroupPosition(arg []byte) (stream.ID, error) {
	switch {
	case isSymbol(arg, "$"):
		return stream.ID{}, resp.ServerError("ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this " +
			"consumer by specifying a proper ID, or use the > ID to get new messages. The $ ID would just return an empty result set.")
	case isSymbol(arg, ">"):
		return stream.MaxID(), nil
	}
	return parseID(arg)
}

func xReadGroup(c *commands.Context, args [][]byte) error {
	request, err := parseXReadRequest(c, args, true)
	if err != nil {
		return err
	}
	groups, positions := make([]groupDraft, len(request.keys)), make([]stream.ID, len(request.keys))
	for i, key := range request.keys {
		if groups[i], err = openGroup(c, key, request.group); err != nil {
			return err
		}
		if groups[i].group == nil {
			return reply.Errorf("%s in XREADGROUP with GROUP option", errNoKeyOrGroup(key, request.group))
		}
		if positions[i], err = parseGroupPosition(request.ids[i]); err != nil {
			return err
		}
	}
	answer := streamsReply{Writer: &c.Reply, start: c.Reply.Mark()}
	wait := commands.Wait{Keys: request.keys, Type: stream.Type, OrAnyChange: true, Timeout: request.timeout, Retry: args}
	for i, draft := range groups {
		consumer, answered := useConsumer(c, &draft, request.consumer), answer.streams
		if first, wantsHistory := positions[i].Next(); wantsHistory {
			answer.beginStream(request.keys[i])
			deliverAgain(c, &draft, consumer, first, request.limit)
		} else if overdue := request.overdue(c, draft.group, &wait); overdue != nil || draft.Value.HasAfter(draft.group.LastID) {
			answer.beginStream(request.keys[i])
			mark := c.Reply.Mark()
			deliverOverdue(c, &draft, consumer, overdue)
			c.Reply.ArrayAt(mark, len(overdue)+deliverNew(c, &draft, consumer, &request, request.limit-len(overdue)))
		}
		draft.CommitChanges(metadataEvent(""), answer.streams-answered)
	}
	switch {
	case answer.finish():
	case request.blocks:
		c.Client.Block(wait)
	default:
		c.Reply.NullArray()
	}
	return nil
}

// overdue returns the deliveries that CLAIM takes over. Should the reader block, it
// has the wait end in time for the next, of which no change to the key would tell.
func (r *xReadRequest) overdue(c *commands.Context, group *stream.Group, wait *commands.Wait) []*stream.Delivery {
	if !r.claims {
		return nil
	}
	// A delivery that is yet to be made cannot fall due sooner than minIdleMillis from now. The
	// bounds keep a reader from spinning, and let it notice one that XCLAIM has backdated.
	const leastPauseMillis, mostPauseMillis = 100, 1000
	untilMillis := c.Keyspace.NowMillis - r.minIdleMillis
	overdue, nextMillis := group.Overdue(untilMillis, r.limit)
	pauseMillis := min(max(r.minIdleMillis, leastPauseMillis), mostPauseMillis)
	pause := time.Duration(min(nextMillis, untilMillis+pauseMillis)-untilMillis) * time.Millisecond
	if wait.RetryAfter == 0 || pause < wait.RetryAfter {
		wait.RetryAfter = pause
	}
	return overdue
}

// replyWithHistory is an entry in the reply to CLAIM, which also tells of its earlier deliveries.
func replyWithHistory(c *commands.Context, entry stream.Entry, idleMillis, deliveries int64) {
	c.Reply.Array(4)
	replyWithIDAndFields(c, entry)
	c.Reply.Int64(idleMillis)
	c.Reply.Int64(deliveries)
}

func deliverOverdue(c *commands.Context, draft *groupDraft, consumer *stream.Consumer, overdue []*stream.Delivery) {
	nowMillis := c.Keyspace.NowMillis
	for _, delivery := range overdue {
		entry, _ := draft.Value.Find(delivery.ID)
		replyWithHistory(c, entry, nowMillis-delivery.AtMillis, delivery.Count)
		draft.group.Assign(delivery.ID, consumer)
		delivery.AtMillis, consumer.ActiveMillis = nowMillis, nowMillis
		delivery.Count++
		propagateDelivery(c, draft, delivery)
	}
}

func deliverNew(c *commands.Context, draft *groupDraft, consumer *stream.Consumer, request *xReadRequest, limit int) (delivered int) {
	nowMillis := c.Keyspace.NowMillis
	first, hasNext := draft.group.LastID.Next()
	if !hasNext {
		return 0
	}
	for entry := range atMost(limit, draft.Value.Ascend(first, stream.MaxID())) {
		if delivered++; request.claims {
			replyWithHistory(c, entry, 0, 0)
		} else {
			replyWithStreamEntry(c, entry)
		}
		draft.group.Advance(entry.ID)
		if !request.noAck {
			delivery := draft.group.Assign(entry.ID, consumer)
			delivery.AtMillis, delivery.Count, consumer.ActiveMillis = nowMillis, 1, nowMillis
			propagateDelivery(c, draft, delivery)
		}
	}
	if delivered > 0 {
		propagatePosition(c, draft)
	}
	return delivered
}

func deliverAgain(c *commands.Context, draft *groupDraft, consumer *stream.Consumer, first stream.ID, limit int) {
	replyWithEach(c, atMost(limit, consumer.Pending.From(first)), func(delivery *stream.Delivery) {
		entry, found := draft.Value.Find(delivery.ID)
		if !found {
			c.Reply.Array(2)
			replyWithID(c, delivery.ID)
			c.Reply.NullArray()
			return
		}
		replyWithStreamEntry(c, entry)
		delivery.AtMillis = c.Keyspace.NowMillis
		delivery.Count++
		propagateDelivery(c, draft, delivery)
	})
}
