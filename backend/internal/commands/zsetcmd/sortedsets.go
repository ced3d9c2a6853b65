// Package zsetcmd has the commands for sorted sets, and for the geo indexes that are kept in them.
package zsetcmd

import (
	"math"
	"strconv"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

const (
	fromLowest  = zsetEnd(zset.Ascending)
	fromHighest = zsetEnd(zset.Descending)
)

// Table returns the commands.
func Table() commands.Table {
	return commands.Table{
		"zadd":        zAdd,
		"zincrby":     zIncrBy,
		"zrem":        commands.RemoveMembers((*zset.Set).Remove, keyspace.SortedSet.Event("zrem")),
		"zcard":       commands.Reading(commands.ReplyWithLength[*zset.Set]),
		"zscore":      commands.Reading(zScore),
		"zmscore":     commands.Reading(zmScore),
		"zrank":       fromLowest.rank,
		"zrevrank":    fromHighest.rank,
		"zpopmin":     fromLowest.pop,
		"zpopmax":     fromHighest.pop,
		"bzpopmin":    fromLowest.blockingPop,
		"bzpopmax":    fromHighest.blockingPop,
		"zmpop":       zmPop,
		"bzmpop":      bzmPop,
		"zrandmember": zRandMember,
		"zscan":       zScan,

		"zunion":      combination{operation: union}.answer,
		"zinter":      combination{operation: intersection}.answer,
		"zdiff":       combination{operation: difference}.answer,
		"zunionstore": combination{operation: union, stores: true}.store,
		"zinterstore": combination{operation: intersection, stores: true}.store,
		"zdiffstore":  combination{operation: difference, stores: true}.store,
		"zintercard":  combination{operation: intersection, counts: true}.count,

		"zrange":           rangeQuery{isGeneral: true}.answer,
		"zrangestore":      zRangeStore,
		"zrevrange":        rangeQuery{direction: zset.Descending}.answer,
		"zrangebyscore":    rangeQuery{by: byScore}.answer,
		"zrevrangebyscore": rangeQuery{by: byScore, direction: zset.Descending}.answer,
		"zrangebylex":      rangeQuery{by: byName}.answer,
		"zrevrangebylex":   rangeQuery{by: byName, direction: zset.Descending}.answer,
		"zcount":           byScore.count,
		"zlexcount":        byName.count,
		"zremrangebyrank":  byRank.remove,
		"zremrangebyscore": byScore.remove,
		"zremrangebylex":   byName.remove,

		"geoadd":               geoAdd,
		"geopos":               commands.Reading(geoPos),
		"geohash":              commands.Reading(geoHash),
		"geodist":              geoDist,
		"georadius":            geoSyntax{center: leadingPoint, mayStore: true}.search,
		"georadius_ro":         geoSyntax{center: leadingPoint}.search,
		"georadiusbymember":    geoSyntax{center: leadingMember, mayStore: true}.search,
		"georadiusbymember_ro": geoSyntax{center: leadingMember}.search,
		"geosearch":            geoSyntax{center: amongOptions}.search,
		"geosearchstore":       geoSyntax{center: amongOptions, mayStore: true}.search,
	}
}

type zsetDraft = keyspace.Draft[*zset.Set]

// zAddOptions is the options of ZADD.
type zAddOptions struct {
	ifMissing, ifPresent, ifGreater, ifLess bool
	countChanged, increment                 bool
}

func zAdd(c *commands.Context, args [][]byte) error {
	var a zAddOptions
	o := parse.Options(args[2:])
	for {
		switch {
		case o.Flag("nx"):
			a.ifMissing = true
		case o.Flag("xx"):
			a.ifPresent = true
		case o.Flag("gt"):
			a.ifGreater = true
		case o.Flag("lt"):
			a.ifLess = true
		case o.Flag("ch"):
			a.countChanged = true
		case o.Flag("incr"):
			a.increment = true
		default:
			return a.run(c, args[1], o)
		}
	}
}

func zIncrBy(c *commands.Context, args [][]byte) error {
	return zAddOptions{increment: true}.run(c, args[1], args[2:])
}

func (a zAddOptions) check(pairs [][]byte) error {
	switch {
	case len(pairs) == 0 || len(pairs)%2 != 0:
		return command.ErrSyntax
	case a.ifMissing && a.ifPresent:
		return resp.ServerError("ERR XX and NX options at the same time are not compatible")
	case a.ifMissing && (a.ifGreater || a.ifLess) || a.ifGreater && a.ifLess:
		return resp.ServerError("ERR GT, LT, and/or NX options at the same time are not compatible")
	case a.increment && len(pairs) > 2:
		return resp.ServerError("ERR INCR option supports a single increment-element pair")
	}
	return nil
}

// allows reports whether a member may be given a score.
func (a zAddOptions) allows(score, old float64, found bool) bool {
	if !found {
		return !a.ifPresent
	}
	return !a.ifMissing && (!a.ifGreater || score > old) && (!a.ifLess || score < old)
}

// run takes pairs of a score and a member.
func (a zAddOptions) run(c *commands.Context, key []byte, pairs [][]byte) error {
	if err := a.check(pairs); err != nil {
		return err
	}
	const usualScores = 128 // So many stay on the stack, and filling a small set makes no garbage.
	scores := make([]float64, 0, usualScores)
	for i := 0; i < len(pairs); i += 2 {
		score, err := parse.Double(pairs[i])
		if err != nil {
			return err
		}
		scores = append(scores, score)
	}
	draft, err := keyspace.Open[zset.Set](c.DB, key)
	if err != nil {
		return err
	}
	if a.increment {
		return a.incrementScore(c, &draft, pairs[1], scores[0])
	}
	draft.Value.Expect(len(scores), c.Settings.Sorted)
	before, changed := draft.Value.Len(), 0
	for i, score := range scores {
		member := pairs[2*i+1]
		if old, found := draft.Value.Score(member); a.allows(score, old, found) && (!found || score != old) {
			draft.Value.Put(member, score, c.Settings.Sorted)
			changed++
		}
	}
	if changed > 0 {
		draft.CommitChanges(keyspace.SortedSet.Event("zadd"), changed)
	} else if !draft.Value.Packed() {
		draft.CommitEncoding()
	}
	if !a.countChanged {
		changed = draft.Value.Len() - before
	}
	c.Reply.Int(changed)
	return nil
}

func (a zAddOptions) incrementScore(c *commands.Context, draft *zsetDraft, member []byte, score float64) error {
	old, found := draft.Value.Score(member)
	if found {
		score += old
	}
	switch {
	case math.IsNaN(score) && !a.ifMissing:
		return resp.ServerError("ERR resulting score is not a number (NaN)")
	case !a.allows(score, old, found):
		c.Reply.Null()
		return nil
	case !found || score != old:
		draft.Value.Put(member, score, c.Settings.Sorted)
		draft.Commit(keyspace.SortedSet.Event("zincr"))
	}
	c.Reply.Double(score)
	return nil
}

func replyWithScore(c *commands.Context, z *zset.Set, member []byte) {
	if score, found := z.Score(member); found {
		c.Reply.Double(score)
	} else {
		c.Reply.Null()
	}
}

func zScore(c *commands.Context, z *zset.Set, args [][]byte) { replyWithScore(c, z, args[2]) }

func zmScore(c *commands.Context, z *zset.Set, args [][]byte) {
	c.Reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		replyWithScore(c, z, member)
	}
}

// zsetEnd is the end of a sorted set from which a command counts or pops.
type zsetEnd zset.Direction

func (end zsetEnd) rank(c *commands.Context, args [][]byte) error {
	withScore := len(args) == 4
	if len(args) > 4 {
		return command.WrongArity(c.Spec)
	}
	if withScore && !command.Is(args[3], "withscore") {
		return command.ErrSyntax
	}
	z, err := keyspace.Read[zset.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	rank, score, found := z.Rank(args[2])
	if end == fromHighest {
		rank = z.Len() - 1 - rank
	}
	switch {
	case found && withScore:
		c.Reply.Array(2)
		c.Reply.Int(rank)
		c.Reply.Double(score)
	case found:
		c.Reply.Int(rank)
	case withScore:
		c.Reply.NullArray()
	default:
		c.Reply.Null()
	}
	return nil
}

// replyWithMember writes one element of a list of members.
func replyWithMember(c *commands.Context, member []byte, score float64, withScore bool) {
	if !withScore {
		c.Reply.Bulk(member)
		return
	}
	c.Reply.Pair()
	c.Reply.Bulk(member)
	c.Reply.Double(score)
}

func zRandMember(c *commands.Context, args [][]byte) error {
	request, err := commands.ParsePick(args, "withscores")
	if err != nil {
		return err
	}
	z, err := keyspace.Read[zset.Set](c.DB, args[1])
	if err != nil {
		return err
	}
	return request.Answer(c, z.Len(), func(proceed func() bool) {
		z.Pick(request.Count)(func(member []byte, score float64) bool {
			replyWithMember(c, member, score, request.WithValues)
			return proceed()
		})
	})
}

func zScan(c *commands.Context, args [][]byte) error {
	return commands.ScanCollection(c, args, func(z *zset.Set, cursor uint64, o commands.ScanOptions) (next uint64, written int) {
		next = z.Scan(cursor, o.Count, func(member []byte, score float64) {
			if o.Filter.Passes(member) {
				c.Reply.Bulk(member)
				if z.Packed() || math.IsInf(score, 0) {
					c.Reply.Bulk(resp.FormatDouble(nil, score))
				} else {
					c.Reply.String(strconv.FormatFloat(score, 'g', 17, 64)) // as Redis does here, and nowhere else
				}
				written += 2
			}
		})
		return next, written
	})
}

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
