// Package listcmd has the commands for lists.
package listcmd

import (
	"math"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/container/quicklist"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/list"
	"keyway/internal/redis/command"
	"keyway/internal/redis/listpack"
	"keyway/internal/redis/resp"
)

const (
	listHead = listEnd(quicklist.Head)
	listTail = listEnd(quicklist.Tail)
)

// Table returns the commands.
func Table() commands.Table {
	return commands.Table{
		"lpush":      listHead.push,
		"rpush":      listTail.push,
		"lpushx":     listHead.pushIfPresent,
		"rpushx":     listTail.pushIfPresent,
		"lpop":       listHead.pop,
		"rpop":       listTail.pop,
		"blpop":      listHead.blockingPop,
		"brpop":      listTail.blockingPop,
		"lmpop":      lmPop,
		"blmpop":     blmPop,
		"lmove":      lMove,
		"blmove":     blMove,
		"rpoplpush":  rPopLPush,
		"brpoplpush": brPopLPush,
		"llen":       commands.Reading(commands.ReplyWithLength[*list.List]),
		"lindex":     lIndex,
		"lrange":     lRange,
		"lpos":       lPos,
		"lset":       lSet,
		"linsert":    lInsert,
		"lrem":       lRem,
		"ltrim":      lTrim,
	}
}

type listDraft = keyspace.Draft[*list.List]

// listEnd is LEFT or RIGHT.
type listEnd quicklist.End

func (end listEnd) event(atHead, atTail string) keyspace.Event {
	if end == listHead {
		return keyspace.List.Event(atHead)
	}
	return keyspace.List.Event(atTail)
}

func (end listEnd) push(c *commands.Context, args [][]byte) error { return end.pushTo(c, args, true) }

func (end listEnd) pushIfPresent(c *commands.Context, args [][]byte) error {
	return end.pushTo(c, args, false)
}

func (end listEnd) pushTo(c *commands.Context, args [][]byte, mayCreate bool) error {
	draft, err := keyspace.Open[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	if mayCreate || draft.Exists() {
		draft.Value.Push(c.Settings.ListLimit(), quicklist.End(end), args[2:]...)
		draft.CommitChanges(end.event("lpush", "rpush"), len(args[2:]))
	}
	c.Reply.Int(draft.Value.Len())
	return nil
}

// parseListIndex reads an index that counts from the end if it is negative.
func parseListIndex(arg []byte, length int) (index int, exists bool, err error) {
	if index, err = parse.Index(arg); index < 0 {
		index += length
	}
	return index, index >= 0 && index < length, err
}

func lIndex(c *commands.Context, args [][]byte) error {
	l, err := keyspace.Read[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	switch index, exists, err := parseListIndex(args[2], l.Len()); {
	case err != nil && !l.Empty():
		return err
	case exists:
		c.Reply.Entry(l.At(index))
	default:
		c.Reply.Null()
	}
	return nil
}

func lRange(c *commands.Context, args [][]byte) error {
	first, last, err := parse.Indexes(args[2], args[3])
	if err != nil {
		return err
	}
	l, err := keyspace.Read[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	from, to := commands.ClampRange(first, last, l.Len())
	c.Reply.Array(to - from)
	for element := range l.Range(quicklist.Head, from, to-from) {
		c.Reply.Entry(element)
	}
	return nil
}

// positionQuery is the options of LPOS. A count or maxLength of 0 is no limit.
type positionQuery struct {
	rank, count, maxLength int
	wantsArray             bool
}

func parsePositionQuery(args [][]byte) (q positionQuery, err error) {
	const errRankZero = resp.ServerError("ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list")
	q = positionQuery{rank: 1, count: 1}
	for o := parse.Options(args); o.More() && err == nil; {
		switch {
		case o.With("rank", 1):
			if q.rank, err = parse.Between(o.Next(), -math.MaxInt64, math.MaxInt64); err == nil && q.rank == 0 {
				err = errRankZero
			}
		case o.With("count", 1):
			q.count, err = parse.AtLeast(o.Next(), 0, "ERR COUNT can't be negative")
			q.wantsArray = true
		case o.With("maxlen", 1):
			q.maxLength, err = parse.AtLeast(o.Next(), 0, "ERR MAXLEN can't be negative")
		default:
			err = command.ErrSyntax
		}
	}
	return q, err
}

func (q positionQuery) find(l *list.List, element []byte) (positions []int) {
	from, position, step, skip := quicklist.Head, 0, 1, q.rank-1
	if q.rank < 0 {
		from, position, step, skip = quicklist.Tail, l.Len()-1, -1, -q.rank-1
	}
	length, wanted := l.Len(), listpack.Text(element)
	if q.maxLength > 0 {
		length = min(length, q.maxLength)
	}
	for entry := range l.Range(from, 0, length) {
		switch {
		case !entry.Equal(wanted):
		case skip > 0:
			skip--
		default:
			if positions = append(positions, position); len(positions) == q.count {
				return positions
			}
		}
		position += step
	}
	return positions
}

func lPos(c *commands.Context, args [][]byte) error {
	query, err := parsePositionQuery(args[3:])
	if err != nil {
		return err
	}
	l, err := keyspace.Read[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	positions := query.find(l, args[2])
	if query.wantsArray {
		c.Reply.Array(len(positions))
	} else if len(positions) == 0 {
		c.Reply.Null()
	}
	for _, position := range positions {
		c.Reply.Int(position)
	}
	return nil
}

func lSet(c *commands.Context, args [][]byte) error {
	draft, err := keyspace.Open[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	index, exists, err := parseListIndex(args[2], draft.Value.Len())
	switch {
	case !draft.Exists():
		return commands.ErrNoSuchKey
	case err != nil:
		return err
	case !exists:
		return resp.ServerError("ERR index out of range")
	}
	draft.Value.Set(c.Settings.ListLimit(), index, args[3])
	draft.Commit(keyspace.List.Event("lset"))
	c.Reply.OK()
	return nil
}

func lInsert(c *commands.Context, args [][]byte) error {
	distance := 0
	if command.Is(args[2], "after") {
		distance = 1
	} else if !command.Is(args[2], "before") {
		return command.ErrSyntax
	}
	draft, err := keyspace.Open[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	switch pivots := (positionQuery{rank: 1, count: 1}).find(draft.Value, args[3]); {
	case len(pivots) > 0:
		draft.Value.Insert(c.Settings.ListLimit(), pivots[0]+distance, args[4])
		draft.Commit(keyspace.List.Event("linsert"))
	case draft.Exists():
		c.Reply.Int(-1)
		return nil
	}
	c.Reply.Int(draft.Value.Len())
	return nil
}

func lRem(c *commands.Context, args [][]byte) error {
	count, err := parse.Index(args[2])
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	from := quicklist.Head
	if count < 0 {
		from, count = quicklist.Tail, -max(count, -math.MaxInt)
	} else if count == 0 {
		count = math.MaxInt
	}
	removed := draft.Value.Remove(c.Settings.ListLimit(), from, args[3], count)
	if removed > 0 {
		draft.CommitChanges(keyspace.List.Event("lrem"), removed)
	}
	c.Reply.Int(removed)
	return nil
}

func lTrim(c *commands.Context, args [][]byte) error {
	first, last, err := parse.Indexes(args[2], args[3])
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	if l := draft.Value; draft.Exists() {
		from, to := commands.ClampRange(first, last, l.Len())
		removed := l.Len() - (to - from)
		l.Drop(c.Settings.ListLimit(), quicklist.Tail, l.Len()-to)
		l.Drop(c.Settings.ListLimit(), quicklist.Head, from)
		draft.CommitChanges(keyspace.List.Event("ltrim"), removed)
	}
	c.Reply.OK()
	return nil
}
