package backend

import (
	"math"
	"strconv"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/zset"
	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	fromLowest  = zsetEnd(zset.Ascending)
	fromHighest = zsetEnd(zset.Descending)
)

func sortedSetCommands() family {
	return family{
		"zadd":        zAdd,
		"zincrby":     zIncrBy,
		"zrem":        removeMembers((*zset.Set).Remove, keyspace.SortedSet.Event("zrem")),
		"zcard":       reading(tellLength[*zset.Set]),
		"zscore":      reading(zScore),
		"zmscore":     reading(zmScore),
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
	}
}

type zsetDraft = keyspace.Draft[*zset.Set]

// zAddOptions is the options of ZADD.
type zAddOptions struct {
	ifMissing, ifPresent, ifGreater, ifLess bool
	countChanged, increment                 bool
}

func zAdd(c *client, args [][]byte) error {
	var a zAddOptions
	o := options{args[2:]}
	for {
		switch {
		case o.flag("nx"):
			a.ifMissing = true
		case o.flag("xx"):
			a.ifPresent = true
		case o.flag("gt"):
			a.ifGreater = true
		case o.flag("lt"):
			a.ifLess = true
		case o.flag("ch"):
			a.countChanged = true
		case o.flag("incr"):
			a.increment = true
		default:
			return a.run(c, args[1], o.rest)
		}
	}
}

func zIncrBy(c *client, args [][]byte) error {
	return zAddOptions{increment: true}.run(c, args[1], args[2:])
}

func (a zAddOptions) check(pairs [][]byte) error {
	switch {
	case len(pairs) == 0 || len(pairs)%2 != 0:
		return errSyntax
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
func (a zAddOptions) run(c *client, key []byte, pairs [][]byte) error {
	if err := a.check(pairs); err != nil {
		return err
	}
	scores := make([]float64, 0, 8)
	for i := 0; i < len(pairs); i += 2 {
		score, err := parseDouble(pairs[i])
		if err != nil {
			return err
		}
		scores = append(scores, score)
	}
	draft, err := keyspace.Open[zset.Set](c.db, key)
	if err != nil {
		return err
	}
	if a.increment {
		return a.incrementScore(c, &draft, pairs[1], scores[0])
	}
	draft.Value.Expect(len(scores), c.server.settings.Sorted)
	before, changed := draft.Value.Len(), 0
	for i, score := range scores {
		member := pairs[2*i+1]
		if old, found := draft.Value.Score(member); a.allows(score, old, found) && (!found || score != old) {
			draft.Value.Put(member, score, c.server.settings.Sorted)
			changed++
		}
	}
	if changed > 0 {
		draft.CommitChanges(keyspace.SortedSet.Event("zadd"), changed)
	}
	if !a.countChanged {
		changed = draft.Value.Len() - before
	}
	c.reply.Int(changed)
	return nil
}

func (a zAddOptions) incrementScore(c *client, draft *zsetDraft, member []byte, score float64) error {
	old, found := draft.Value.Score(member)
	if found {
		score += old
	}
	switch {
	case math.IsNaN(score) && !a.ifMissing:
		return resp.ServerError("ERR resulting score is not a number (NaN)")
	case !a.allows(score, old, found):
		c.reply.Null()
		return nil
	case !found || score != old:
		draft.Value.Put(member, score, c.server.settings.Sorted)
		draft.Commit(keyspace.SortedSet.Event("zincr"))
	}
	c.reply.Double(score)
	return nil
}

func (c *client) replyWithScore(z *zset.Set, member []byte) {
	if score, found := z.Score(member); found {
		c.reply.Double(score)
	} else {
		c.reply.Null()
	}
}

func zScore(c *client, z *zset.Set, args [][]byte) { c.replyWithScore(z, args[2]) }

func zmScore(c *client, z *zset.Set, args [][]byte) {
	c.reply.Array(len(args) - 2)
	for _, member := range args[2:] {
		c.replyWithScore(z, member)
	}
}

// zsetEnd is the end of a sorted set from which a command counts or pops.
type zsetEnd zset.Direction

func (end zsetEnd) rank(c *client, args [][]byte) error {
	withScore := len(args) == 4
	if len(args) > 4 {
		return command.WrongArity(c.spec)
	}
	if withScore && !is(args[3], "withscore") {
		return errSyntax
	}
	z, err := keyspace.Read[zset.Set](c.db, args[1])
	if err != nil {
		return err
	}
	rank, score, found := z.Rank(args[2])
	if end == fromHighest {
		rank = z.Len() - 1 - rank
	}
	switch {
	case found && withScore:
		c.reply.Array(2)
		c.reply.Int(rank)
		c.reply.Double(score)
	case found:
		c.reply.Int(rank)
	case withScore:
		c.reply.NullArray()
	default:
		c.reply.Null()
	}
	return nil
}

// replyWithMember writes one element of a list of members.
func (c *client) replyWithMember(member []byte, score float64, withScore bool) {
	if !withScore {
		c.reply.Bulk(member)
		return
	}
	c.reply.Pair()
	c.reply.Bulk(member)
	c.reply.Double(score)
}

func zRandMember(c *client, args [][]byte) error {
	request, err := parsePick(args, "withscores")
	if err != nil {
		return err
	}
	z, err := keyspace.Read[zset.Set](c.db, args[1])
	if err != nil {
		return err
	}
	return request.answer(c, z.Len(), func(proceed func() bool) {
		z.Pick(request.count)(func(member []byte, score float64) bool {
			c.replyWithMember(member, score, request.withValues)
			return proceed()
		})
	})
}

func zScan(c *client, args [][]byte) error {
	return scanCollection(c, args, func(z *zset.Set, cursor uint64, o scanOptions) (next uint64, written int) {
		next = z.Scan(cursor, o.count, func(member []byte, score float64) {
			if o.filter.passes(member) {
				c.reply.Bulk(member)
				if z.Packed() || math.IsInf(score, 0) {
					c.reply.Bulk(resp.FormatDouble(nil, score))
				} else {
					c.reply.String(strconv.FormatFloat(score, 'g', 17, 64)) // as Redis does here, and nowhere else
				}
				written += 2
			}
		})
		return next, written
	})
}
