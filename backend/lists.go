package backend

import (
	"math"

	"keyway/backend/internal/container/quicklist"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/list"
	"keyway/internal/listpack"
	"keyway/internal/resp"
)

const (
	listHead = listEnd(quicklist.Head)
	listTail = listEnd(quicklist.Tail)
)

func listCommands() family {
	return family{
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
		"llen":       reading(tellLength[*list.List]),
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

func (s *Server) listLimit() quicklist.Limit { return quicklist.Limit(s.settings.ListNodeSize) }

func (end listEnd) push(c *client, args [][]byte) error { return end.pushTo(c, args, true) }

func (end listEnd) pushIfPresent(c *client, args [][]byte) error { return end.pushTo(c, args, false) }

func (end listEnd) pushTo(c *client, args [][]byte, mayCreate bool) error {
	draft, err := keyspace.Open[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	if mayCreate || draft.Exists() {
		draft.Value.Push(c.server.listLimit(), quicklist.End(end), args[2:]...)
		draft.CommitChanges(end.event("lpush", "rpush"), len(args[2:]))
	}
	c.reply.Int(draft.Value.Len())
	return nil
}

// parseListIndex reads an index that counts from the end if it is negative.
func parseListIndex(arg []byte, length int) (index int, exists bool, err error) {
	if index, err = parseIndex(arg); index < 0 {
		index += length
	}
	return index, index >= 0 && index < length, err
}

func lIndex(c *client, args [][]byte) error {
	l, err := keyspace.Read[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	switch index, exists, err := parseListIndex(args[2], l.Len()); {
	case err != nil && !l.Empty():
		return err
	case exists:
		c.reply.Entry(l.At(index))
	default:
		c.reply.Null()
	}
	return nil
}

func lRange(c *client, args [][]byte) error {
	first, last, err := parseIndexes(args[2], args[3])
	if err != nil {
		return err
	}
	l, err := keyspace.Read[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	from, to := clampRange(first, last, l.Len())
	c.reply.Array(to - from)
	for element := range l.Range(quicklist.Head, from, to-from) {
		c.reply.Entry(element)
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
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case o.with("rank", 1):
			if q.rank, err = parseBetween(o.next(), -math.MaxInt64, math.MaxInt64); err == nil && q.rank == 0 {
				err = errRankZero
			}
		case o.with("count", 1):
			q.count, err = parseAtLeast(o.next(), 0, "ERR COUNT can't be negative")
			q.wantsArray = true
		case o.with("maxlen", 1):
			q.maxLength, err = parseAtLeast(o.next(), 0, "ERR MAXLEN can't be negative")
		default:
			err = errSyntax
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

func lPos(c *client, args [][]byte) error {
	query, err := parsePositionQuery(args[3:])
	if err != nil {
		return err
	}
	l, err := keyspace.Read[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	positions := query.find(l, args[2])
	if query.wantsArray {
		c.reply.Array(len(positions))
	} else if len(positions) == 0 {
		c.reply.Null()
	}
	for _, position := range positions {
		c.reply.Int(position)
	}
	return nil
}

func lSet(c *client, args [][]byte) error {
	draft, err := keyspace.Open[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	index, exists, err := parseListIndex(args[2], draft.Value.Len())
	switch {
	case !draft.Exists():
		return errNoSuchKey
	case err != nil:
		return err
	case !exists:
		return resp.ServerError("ERR index out of range")
	}
	draft.Value.Set(c.server.listLimit(), index, args[3])
	draft.Commit(keyspace.List.Event("lset"))
	c.reply.OK()
	return nil
}

func lInsert(c *client, args [][]byte) error {
	distance := 0
	if is(args[2], "after") {
		distance = 1
	} else if !is(args[2], "before") {
		return errSyntax
	}
	draft, err := keyspace.Open[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	switch pivots := (positionQuery{rank: 1, count: 1}).find(draft.Value, args[3]); {
	case len(pivots) > 0:
		draft.Value.Insert(c.server.listLimit(), pivots[0]+distance, args[4])
		draft.Commit(keyspace.List.Event("linsert"))
	case draft.Exists():
		c.reply.Int(-1)
		return nil
	}
	c.reply.Int(draft.Value.Len())
	return nil
}

func lRem(c *client, args [][]byte) error {
	count, err := parseIndex(args[2])
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	from := quicklist.Head
	if count < 0 {
		from, count = quicklist.Tail, -max(count, -math.MaxInt)
	} else if count == 0 {
		count = math.MaxInt
	}
	removed := draft.Value.Remove(c.server.listLimit(), from, args[3], count)
	if removed > 0 {
		draft.CommitChanges(keyspace.List.Event("lrem"), removed)
	}
	c.reply.Int(removed)
	return nil
}

func lTrim(c *client, args [][]byte) error {
	first, last, err := parseIndexes(args[2], args[3])
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	if l := draft.Value; draft.Exists() {
		from, to := clampRange(first, last, l.Len())
		removed := l.Len() - (to - from)
		l.Drop(c.server.listLimit(), quicklist.Tail, l.Len()-to)
		l.Drop(c.server.listLimit(), quicklist.Head, from)
		draft.CommitChanges(keyspace.List.Event("ltrim"), removed)
	}
	c.reply.OK()
	return nil
}
