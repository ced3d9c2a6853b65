package zsetcmd

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/zset"
	"keyway/internal/command"
)

func parseZsetEnd(arg []byte) (zsetEnd, error) {
	if !command.Is(arg, "min") && !command.Is(arg, "max") {
		return fromLowest, command.ErrSyntax
	}
	return zsetEnd(command.Is(arg, "max")), nil
}

// take removes count members, which must exist. It writes each with its score,
// after calling announce.
func (end zsetEnd) take(c *commands.Context, draft *zsetDraft, count int, announce func()) {
	if count == 0 {
		return
	}
	span := zset.Span{To: draft.Value.Len()}.Limit(zset.Direction(end), 0, count)
	for member, score := range draft.Value.Range(span, zset.Direction(end)) {
		announce()
		c.Reply.Bulk(member)
		c.Reply.Double(score)
	}
	draft.Value.RemoveSpan(span)
	if end == fromLowest {
		draft.CommitChanges(keyspace.SortedSet.Event("zpopmin"), count)
	} else {
		draft.CommitChanges(keyspace.SortedSet.Event("zpopmax"), count)
	}
}

func (end zsetEnd) pop(c *commands.Context, args [][]byte) error {
	count, hasCount, err := parse.PopCount(args)
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[zset.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	count = min(count, draft.Value.Len())
	if hasCount {
		c.Reply.Pairs(count)
		end.take(c, &draft, count, c.Reply.Pair)
	} else {
		c.Reply.Array(2 * count)
		end.take(c, &draft, count, func() {})
	}
	return nil
}

func (end zsetEnd) blockingPop(c *commands.Context, args [][]byte) error {
	return commands.PopFirst(c, commands.BlockingPopOf(args), zset.Type, func(key []byte, draft *zsetDraft) {
		end.take(c, draft, 1, func() {
			c.Reply.Array(3)
			c.Reply.Bulk(key)
		})
		c.PropagateAs(end.popName(), key)
	})
}

func (end zsetEnd) popName() string {
	if end == fromLowest {
		return "ZPOPMIN"
	}
	return "ZPOPMAX"
}

func zmPop(c *commands.Context, args [][]byte) error {
	return popSortedSets(c, commands.PopRequest{}, args[1:])
}

func bzmPop(c *commands.Context, args [][]byte) error {
	return popSortedSets(c, commands.PopRequest{Timeout: args[1], Retry: args}, args[2:])
}

func popSortedSets(c *commands.Context, request commands.PopRequest, args [][]byte) error {
	end, count, err := commands.ParseMultiPop(&request, args, parseZsetEnd)
	if err != nil {
		return err
	}
	return commands.PopFirst(c, request, zset.Type, func(key []byte, draft *zsetDraft) {
		count = min(count, draft.Value.Len())
		c.Reply.Array(2)
		c.Reply.Bulk(key)
		c.Reply.Array(count)
		end.take(c, draft, count, func() { c.Reply.Array(2) })
		c.PropagateAs(end.popName(), key, commands.Decimal(count))
	})
}
