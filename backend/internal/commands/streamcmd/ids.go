package streamcmd

import (
	"bytes"
	"math"
	"strconv"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/types/stream"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

const errInvalidID = resp.ServerError("ERR Invalid stream ID specified as stream command argument")

// isSymbol reports whether an argument is a symbol such as $, where Redis reads it
// as a C string.
func isSymbol(arg []byte, symbol string) bool { return string(command.Echoed(arg)) == symbol }

// parseID reads "millis-sequence", or "millis" for sequence 0.
func parseID(arg []byte) (stream.ID, error) { return parseIDWith(arg, 0) }

func parseIDWith(arg []byte, defaultSequence uint64) (stream.ID, error) {
	const maxIDBytes = 127
	millisText, sequenceText, hasSequence := bytes.Cut(command.Echoed(arg), []byte("-"))
	millis, ok := parseIDPart(millisText)
	id := stream.ID{Millis: millis, Sequence: defaultSequence}
	if ok && hasSequence {
		id.Sequence, ok = parseIDPart(sequenceText)
	}
	if !ok || len(arg) > maxIDBytes {
		return stream.ID{}, errInvalidID
	}
	return id, nil
}

// parseIDPart takes what C's strtoull does, but for a plain negative number.
func parseIDPart(text []byte) (uint64, bool) {
	if number, ok := resp.ParseInt(text); ok {
		return uint64(number), number >= 0
	}
	digits, isNegative := bytes.CutPrefix(bytes.TrimLeft(text, " \t\n\v\f\r"), []byte("-"))
	if !isNegative {
		digits = bytes.TrimPrefix(digits, []byte("+"))
	}
	number, err := strconv.ParseUint(string(digits), 10, 64)
	if isNegative {
		number = -number
	}
	return number, err == nil
}

func parseIDs(args [][]byte) (ids []stream.ID, err error) {
	ids = make([]stream.ID, len(args))
	for i := 0; i < len(args) && err == nil; i++ {
		ids[i], err = parseID(args[i])
	}
	return ids, err
}

// parseIDOrExtreme also takes - and +.
func parseIDOrExtreme(arg []byte, defaultSequence uint64) (stream.ID, error) {
	switch {
	case isSymbol(arg, "-"):
		return stream.ID{}, nil
	case isSymbol(arg, "+"):
		return stream.MaxID(), nil
	}
	return parseIDWith(arg, defaultSequence)
}

// idBound is one end of an interval, which a leading ( excludes.
type idBound struct {
	id       stream.ID
	excluded bool
}

func parseIDBound(arg []byte, defaultSequence uint64) (bound idBound, err error) {
	if arg, bound.excluded = bytes.CutPrefix(arg, []byte("(")); bound.excluded {
		bound.id, err = parseIDWith(arg, defaultSequence)
	} else {
		bound.id, err = parseIDOrExtreme(arg, defaultSequence)
	}
	return bound, err
}

// parseFirstID returns the lowest ID that the start of an interval includes.
func parseFirstID(arg []byte) (stream.ID, error) {
	bound, err := parseIDBound(arg, 0)
	if err != nil || !bound.excluded {
		return bound.id, err
	}
	if next, ok := bound.id.Next(); ok {
		return next, nil
	}
	return bound.id, resp.ServerError("ERR invalid start ID for the interval")
}

// parseLastID returns the highest ID that the end of an interval includes.
func parseLastID(arg []byte) (stream.ID, error) {
	bound, err := parseIDBound(arg, math.MaxUint64)
	if err != nil || !bound.excluded {
		return bound.id, err
	}
	if previous, ok := bound.id.Previous(); ok {
		return previous, nil
	}
	return bound.id, resp.ServerError("ERR invalid end ID for the interval")
}

func parseIDInterval(firstArg, lastArg []byte) (first, last stream.ID, err error) {
	if first, err = parseFirstID(firstArg); err == nil {
		last, err = parseLastID(lastArg)
	}
	return first, last, err
}

func replyWithID(c *commands.Context, id stream.ID) {
	var text [stream.MaxIDTextBytes]byte
	c.Reply.Bulk(id.AppendTo(text[:0]))
}

func replyWithIDs(c *commands.Context, ids []stream.ID) {
	c.Reply.Array(len(ids))
	for _, id := range ids {
		replyWithID(c, id)
	}
}
