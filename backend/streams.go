package backend

import (
	"iter"
	"math"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/stream"
	"keyway/internal/resp"
)

func streamCommands() family {
	return family{
		"xadd":                  xAdd,
		"xtrim":                 xTrim,
		"xlen":                  reading(tellLength[*stream.Stream]),
		"xrange":                xRange,
		"xrevrange":             xRevRange,
		"xdel":                  xDel,
		"xsetid":                xSetID,
		"xread":                 xRead,
		"xreadgroup":            xReadGroup,
		"xgroup|create":         xGroupCreate,
		"xgroup|setid":          xGroupSetID,
		"xgroup|destroy":        xGroupDestroy,
		"xgroup|createconsumer": xGroupCreateConsumer,
		"xgroup|delconsumer":    xGroupDelConsumer,
		"xack":                  xAck,
		"xpending":              xPending,
		"xclaim":                xClaim,
		"xautoclaim":            xAutoClaim,
		"xinfo|stream":          xInfoStream,
		"xinfo|groups":          xInfoGroups,
		"xinfo|consumers":       xInfoConsumers,
	}
}

type streamDraft = keyspace.Draft[*stream.Stream]

// bookkeeping is the event for a change that leaves a stream's entries as they
// are. It is announced only if it has a name.
func bookkeeping(name string) keyspace.Event {
	if name == "" {
		return keyspace.Unwatched.Event("")
	}
	return (keyspace.Stream | keyspace.Unwatched).Event(name)
}

// atMost yields the first items of a sequence.
func atMost[T any](limit int, items iter.Seq[T]) iter.Seq[T] {
	return func(yield func(T) bool) {
		left := limit
		if left <= 0 {
			return
		}
		for item := range items {
			if left--; !yield(item) || left == 0 {
				return
			}
		}
	}
}

// replyWithEach writes an array with one element for each item.
func replyWithEach[T any](c *client, items iter.Seq[T], write func(T)) {
	mark, length := c.reply.Mark(), 0
	for item := range items {
		write(item)
		length++
	}
	c.reply.ArrayAt(mark, length)
}

func (c *client) replyWithStreamEntry(entry stream.Entry) {
	c.reply.Array(2)
	c.replyWithID(entry.ID)
	c.reply.Array(2 * entry.Fields)
	for field, value := range entry.Pairs() {
		c.reply.Entry(field)
		c.reply.Entry(value)
	}
}

func xRange(c *client, args [][]byte) error {
	return c.replyWithStreamRange(args[1], args[2], args[3], options{args[4:]}, (*stream.Stream).Ascend)
}

func xRevRange(c *client, args [][]byte) error {
	return c.replyWithStreamRange(args[1], args[3], args[2], options{args[4:]}, (*stream.Stream).Descend)
}

type streamWalk func(s *stream.Stream, first, last stream.ID) iter.Seq[stream.Entry]

func (c *client) replyWithStreamRange(key, firstArg, lastArg []byte, o options, walk streamWalk) error {
	first, last, err := parseIDInterval(firstArg, lastArg)
	count := math.MaxInt
	for err == nil && o.more() {
		if !o.with("count", 1) {
			return errSyntax
		}
		count, err = parseIndex(o.next())
	}
	if err != nil {
		return err
	}
	switch s, err := keyspace.Lookup[stream.Stream](c.db, key); {
	case err != nil:
		return err
	case s == nil:
		c.reply.Array(0)
	case count <= 0:
		c.reply.NullArray()
	default:
		replyWithEach(c, atMost(count, walk(s, first, last)), c.replyWithStreamEntry)
	}
	return nil
}

func xDel(c *client, args [][]byte) error {
	draft, err := keyspace.Open[stream.Stream](c.db, args[1])
	if err != nil || !draft.Exists() {
		c.reply.Int(0)
		return err
	}
	ids, err := parseIDs(args[2:])
	if err != nil {
		return err
	}
	deleted := 0
	for _, id := range ids {
		if draft.Value.Delete(id) {
			deleted++
		}
	}
	if deleted > 0 {
		draft.CommitChanges(keyspace.Stream.Event("xdel"), deleted)
	}
	c.reply.Int(deleted)
	return nil
}

// streamMarks are the arguments of XSETID.
type streamMarks struct {
	lastID, maxDeletedID stream.ID
	added                int64
}

func parseStreamMarks(idArg []byte, o options) (marks streamMarks, err error) {
	marks.added = stream.Unknown
	marks.lastID, err = parseID(idArg)
	for err == nil && o.more() {
		switch {
		case o.with("entriesadded", 1):
			if marks.added, err = parseInt(o.next()); marks.added < 0 {
				err = resp.ServerError("ERR entries_added must be positive")
			}
		case o.with("maxdeletedid", 1):
			if marks.maxDeletedID, err = parseID(o.next()); marks.lastID.Before(marks.maxDeletedID) {
				err = resp.ServerError("ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id")
			}
		default:
			err = errSyntax
		}
	}
	return marks, err
}

func xSetID(c *client, args [][]byte) error {
	marks, err := parseStreamMarks(args[2], options{args[3:]})
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[stream.Stream](c.db, args[1])
	s := draft.Value
	switch {
	case err != nil:
		return err
	case !draft.Exists():
		return errNoSuchKey
	case marks.lastID.Before(s.MaxDeletedID):
		return resp.ServerError("ERR The ID specified in XSETID is smaller than current max_deleted_entry_id")
	case s.HasAfter(marks.lastID):
		return resp.ServerError("ERR The ID specified in XSETID is smaller than the target stream top item")
	case marks.added != stream.Unknown && marks.added < int64(s.Len()):
		return resp.ServerError("ERR The entries_added specified in XSETID is smaller than the target stream length")
	}
	s.LastID = marks.lastID
	if marks.added != stream.Unknown {
		s.Added = marks.added
	}
	if !marks.maxDeletedID.IsZero() {
		s.MaxDeletedID = marks.maxDeletedID
	}
	draft.Commit(bookkeeping("xsetid"))
	c.reply.OK()
	return nil
}
