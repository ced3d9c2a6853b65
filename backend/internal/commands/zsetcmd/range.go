package zsetcmd

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// rangeKind says what the two ends of a range are.
type rangeKind uint8

const (
	byRank rangeKind = iota
	byScore
	byName
)

// rankInterval counts from the highest member if it is descending.
type rankInterval struct {
	first, last int
	direction   zset.Direction
}

func (i rankInterval) SpanIn(z *zset.Set) zset.Span {
	from, to := commands.ClampRange(i.first, i.last, z.Len())
	return zset.Span{To: z.Len()}.Limit(i.direction, from, to-from)
}

// parse reads the ends of a range in the order in which it is walked.
func (kind rangeKind) parse(start, stop []byte, direction zset.Direction) (zset.Interval, error) {
	if kind == byRank {
		first, last, err := parse.Indexes(start, stop)
		return rankInterval{first, last, direction}, err
	}
	if direction == zset.Descending {
		start, stop = stop, start
	}
	if kind == byScore {
		if interval, ok := zset.ParseScoreInterval(start, stop); ok {
			return interval, nil
		}
		return nil, resp.ServerError("ERR min or max is not a float")
	}
	if interval, ok := zset.ParseNameInterval(start, stop); ok {
		return interval, nil
	}
	return nil, resp.ServerError("ERR min or max not valid string range item")
}

func (kind rangeKind) count(c *commands.Context, args [][]byte) error {
	interval, err := kind.parse(args[2], args[3], zset.Ascending)
	if err != nil {
		return err
	}
	z, err := keyspace.Read[zset.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	c.Reply.Int(interval.SpanIn(z).Len())
	return nil
}

func (kind rangeKind) remove(c *commands.Context, args [][]byte) error {
	interval, err := kind.parse(args[2], args[3], zset.Ascending)
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[zset.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	span := interval.SpanIn(draft.Value)
	if span.Len() > 0 {
		draft.Value.RemoveSpan(span)
		draft.CommitChanges(keyspace.SortedSet.Event(c.Spec.Name), span.Len())
	}
	c.Reply.Int(span.Len())
	return nil
}

// rangeQuery is ZRANGE, or an older command that is ZRANGE with options built in.
type rangeQuery struct {
	by        rangeKind
	direction zset.Direction
	// isGeneral lets options choose by and direction.
	isGeneral     bool
	stores        bool
	withScores    bool
	offset, count int
}

func (q *rangeQuery) parseOptions(args [][]byte) (err error) {
	const noLimit = -1
	q.count = noLimit
	for o := parse.Options(args); o.More() && err == nil; {
		switch {
		case !q.stores && o.Flag("withscores"):
			q.withScores = true
		case o.With("limit", 2):
			q.offset, q.count, err = parse.Indexes(o.Next(), o.Next())
		case q.isGeneral && q.direction == zset.Ascending && o.Flag("rev"):
			q.direction = zset.Descending
		case q.isGeneral && q.by == byRank && o.Flag("byscore"):
			q.by = byScore
		case q.isGeneral && q.by == byRank && o.Flag("bylex"):
			q.by = byName
		default:
			err = command.ErrSyntax
		}
	}
	switch {
	case err != nil:
	case q.by == byRank && q.count != noLimit:
		err = resp.ServerError("ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX")
	case q.by == byName && q.withScores:
		err = resp.ServerError("ERR syntax error, WITHSCORES not supported in combination with BYLEX")
	case q.by == byRank:
		q.offset = 0
	}
	return err
}

// find reads: key start stop [option ...].
func (q *rangeQuery) find(c *commands.Context, args [][]byte) (z *zset.Set, span zset.Span, err error) {
	if err := q.parseOptions(args[3:]); err != nil {
		return nil, span, err
	}
	interval, err := q.by.parse(args[1], args[2], q.direction)
	if err != nil {
		return nil, span, err
	}
	if z, err = keyspace.Read[zset.Set](c.DB, args[0]); err != nil {
		return nil, span, err
	}
	return z, interval.SpanIn(z).Limit(q.direction, q.offset, q.count), nil
}

func (q rangeQuery) answer(c *commands.Context, args [][]byte) error {
	z, span, err := q.find(c, args[1:])
	if err == nil {
		replyWithSpan(c, z, span, q.direction, q.withScores)
	}
	return err
}

func replyWithSpan(c *commands.Context, z *zset.Set, span zset.Span, direction zset.Direction, withScores bool) {
	if withScores {
		c.Reply.Pairs(span.Len())
	} else {
		c.Reply.Array(span.Len())
	}
	for member, score := range z.Range(span, direction) {
		replyWithMember(c, member, score, withScores)
	}
}

func zRangeStore(c *commands.Context, args [][]byte) error {
	q := rangeQuery{isGeneral: true, stores: true}
	z, span, err := q.find(c, args[2:])
	if err != nil {
		return err
	}
	result := new(zset.Set)
	if q.by == byRank {
		result.Expect(span.Len(), c.Settings.Sorted)
	}
	for member, score := range z.Range(span, zset.Ascending) {
		result.Put(member, score, c.Settings.Sorted)
	}
	c.StoreResult(args[1], result, keyspace.SortedSet.Event("zrangestore"))
	c.Reply.Int(result.Len())
	return nil
}
