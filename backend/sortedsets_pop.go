package backend

import (
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/zset"
)

func parseZsetEnd(arg []byte) (zsetEnd, error) {
	if !is(arg, "min") && !is(arg, "max") {
		return fromLowest, errSyntax
	}
	return zsetEnd(is(arg, "max")), nil
}

// take removes count members, which must exist. It writes each with its score,
// after calling announce.
func (end zsetEnd) take(c *client, draft *zsetDraft, count int, announce func()) {
	if count == 0 {
		return
	}
	span := zset.Span{To: draft.Value.Len()}.Limit(zset.Direction(end), 0, count)
	for member, score := range draft.Value.Range(span, zset.Direction(end)) {
		announce()
		c.reply.Bulk(member)
		c.reply.Double(score)
	}
	draft.Value.RemoveSpan(span)
	if end == fromLowest {
		draft.CommitChanges(keyspace.SortedSet.Event("zpopmin"), count)
	} else {
		draft.CommitChanges(keyspace.SortedSet.Event("zpopmax"), count)
	}
}

func (end zsetEnd) pop(c *client, args [][]byte) error {
	count, hasCount, err := parsePopCount(args)
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[zset.Set](c.db, args[1])
	if err != nil {
		return err
	}
	count = min(count, draft.Value.Len())
	if hasCount {
		c.reply.Pairs(count)
		end.take(c, &draft, count, c.reply.Pair)
	} else {
		c.reply.Array(2 * count)
		end.take(c, &draft, count, func() {})
	}
	return nil
}

func (end zsetEnd) blockingPop(c *client, args [][]byte) error {
	return popFirst(c, blockingPopOf(args), zset.Type, func(key []byte, draft *zsetDraft) {
		end.take(c, draft, 1, func() {
			c.reply.Array(3)
			c.reply.Bulk(key)
		})
		c.propagateAs(end.popName(), key)
	})
}

func (end zsetEnd) popName() string {
	if end == fromLowest {
		return "ZPOPMIN"
	}
	return "ZPOPMAX"
}

func zmPop(c *client, args [][]byte) error { return popSortedSets(c, popRequest{}, args[1:]) }

func bzmPop(c *client, args [][]byte) error {
	return popSortedSets(c, popRequest{timeout: args[1], retry: args}, args[2:])
}

func popSortedSets(c *client, request popRequest, args [][]byte) error {
	end, count, err := parseMultiPop(&request, args, parseZsetEnd)
	if err != nil {
		return err
	}
	return popFirst(c, request, zset.Type, func(key []byte, draft *zsetDraft) {
		count = min(count, draft.Value.Len())
		c.reply.Array(2)
		c.reply.Bulk(key)
		c.reply.Array(count)
		end.take(c, draft, count, func() { c.reply.Array(2) })
		c.propagateAs(end.popName(), key, decimal(count))
	})
}
