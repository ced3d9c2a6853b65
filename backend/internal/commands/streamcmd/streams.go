// Package streamcmd has the commands for streams and their consumer groups. What they do
// depends on the clock and on where nodes end, so they are propagated as their outcomes.
package streamcmd

import (
	"iter"
	"math"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Table returns the commands.
func Table() commands.Table {
	return commands.Table{
		"xadd":                  xAdd,
		"xtrim":                 xTrim,
		"xlen":                  commands.Reading(commands.ReplyWithLength[*stream.Stream]),
		"xrange":                xRange,
		"xrevrange":             xRevRange,
		"xdel":                  xDel,
		"xdelex":                xDelEx,
		"xackdel":               xAckDel,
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

// metadataEvent is the event for a change that leaves a stream's entries as they
// are. It is announced only if it has a name.
func metadataEvent(name string) keyspace.Event {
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
func replyWithEach[T any](c *commands.Context, items iter.Seq[T], write func(T)) {
	mark, length := c.Reply.Mark(), 0
	for item := range items {
		write(item)
		length++
	}
	c.Reply.ArrayAt(mark, length)
}

func replyWithEntries(c *commands.Context, entries iter.Seq[stream.Entry]) {
	replyWithEach(c, entries, func(entry stream.Entry) { replyWithStreamEntry(c, entry) })
}

func replyWithStreamEntry(c *commands.Context, entry stream.Entry) {
	c.Reply.Array(2)
	replyWithIDAndFields(c, entry)
}

func replyWithIDAndFields(c *commands.Context, entry stream.Entry) {
	replyWithID(c, entry.ID)
	c.Reply.Array(2 * entry.Fields)
	for field, value := range entry.Pairs() {
		c.Reply.Entry(field)
		c.Reply.Entry(value)
	}
}

func xRange(c *commands.Context, args [][]byte) error {
	return replyWithStreamRange(c, args[1], args[2], args[3], parse.Options(args[4:]), (*stream.Stream).Ascend)
}

func xRevRange(c *commands.Context, args [][]byte) error {
	return replyWithStreamRange(c, args[1], args[3], args[2], parse.Options(args[4:]), (*stream.Stream).Descend)
}

type streamWalk func(s *stream.Stream, first, last stream.ID) iter.Seq[stream.Entry]

func replyWithStreamRange(c *commands.Context, key, firstArg, lastArg []byte, o parse.Options, walk streamWalk) error {
	first, last, err := parseIDInterval(firstArg, lastArg)
	count := math.MaxInt
	for err == nil && o.More() {
		if !o.With("count", 1) {
			return command.ErrSyntax
		}
		count, err = parse.Index(o.Next())
	}
	if err != nil {
		return err
	}
	switch s, err := keyspace.Lookup[stream.Stream](c.DB, key); {
	case err != nil:
		return err
	case s == nil:
		c.Reply.Array(0)
	case count <= 0:
		c.Reply.NullArray()
	default:
		replyWithEntries(c, atMost(count, walk(s, first, last)))
	}
	return nil
}

func xDel(c *commands.Context, args [][]byte) error {
	draft, err := keyspace.Open[stream.Stream](c.DB, args[1])
	if err != nil || !draft.Exists() {
		c.Reply.Int(0)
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
	c.Reply.Int(deleted)
	return nil
}

// streamMetadata is the arguments of XSETID.
type streamMetadata struct {
	lastID, maxDeletedID stream.ID
	added                int64
}

func parseStreamMetadata(idArg []byte, o parse.Options) (given streamMetadata, err error) {
	given.added = stream.Unknown
	given.lastID, err = parseID(idArg)
	for err == nil && o.More() {
		switch {
		case o.With("entriesadded", 1):
			if given.added, err = parse.Int(o.Next()); given.added < 0 {
				err = resp.ServerError("ERR entries_added must be positive")
			}
		case o.With("maxdeletedid", 1):
			if given.maxDeletedID, err = parseID(o.Next()); given.lastID.Before(given.maxDeletedID) {
				err = resp.ServerError("ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id")
			}
		default:
			err = command.ErrSyntax
		}
	}
	return given, err
}

func xSetID(c *commands.Context, args [][]byte) error {
	given, err := parseStreamMetadata(args[2], parse.Options(args[3:]))
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[stream.Stream](c.DB, args[1])
	s := draft.Value
	switch {
	case err != nil:
		return err
	case !draft.Exists():
		return commands.ErrNoSuchKey
	case given.lastID.Before(s.MaxDeletedID):
		return resp.ServerError("ERR The ID specified in XSETID is smaller than current max_deleted_entry_id")
	case s.HasAfter(given.lastID):
		return resp.ServerError("ERR The ID specified in XSETID is smaller than the target stream top item")
	case given.added != stream.Unknown && given.added < int64(s.Len()):
		return resp.ServerError("ERR The entries_added specified in XSETID is smaller than the target stream length")
	}
	s.LastID = given.lastID
	if given.added != stream.Unknown {
		s.Added = given.added
	}
	if !given.maxDeletedID.IsZero() {
		s.MaxDeletedID = given.maxDeletedID
	}
	draft.Commit(metadataEvent("xsetid"))
	c.Reply.OK()
	return nil
}
