package backend

import (
	"strconv"
	"strings"

	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
	"keyway/internal/glob"
	"keyway/internal/resp"
)

// nameFilter is the pattern of KEYS or of MATCH. The zero value passes all.
type nameFilter struct {
	pattern []byte
	active  bool
}

func newNameFilter(pattern []byte) nameFilter { return nameFilter{pattern, string(pattern) != "*"} }

func (f nameFilter) passes(name []byte) bool { return !f.active || glob.Match(f.pattern, name, false) }

// scanOptions is what follows the cursor in SCAN and its relatives.
type scanOptions struct {
	count     int
	filter    nameFilter
	valueType []byte // nil for any
}

func parseCursor(arg []byte) (uint64, error) {
	cursor, ok := resp.ParseCursor(arg)
	if !ok {
		return 0, command.ErrInvalidCursor
	}
	return cursor, nil
}

func (c *client) parseScanOptions(args [][]byte) (parsed scanOptions, err error) {
	const defaultCount = 10
	parsed.count = defaultCount
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case o.with("count", 1):
			if parsed.count, err = parseIndex(o.next()); err == nil && parsed.count < 1 {
				err = errSyntax
			}
		case o.with("match", 1):
			parsed.filter = newNameFilter(o.next())
		case c.spec.Name == "scan" && o.with("type", 1):
			parsed.valueType = append([]byte{}, o.next()...)
		default:
			err = errSyntax
		}
	}
	return parsed, err
}

// replyWithScan answers with the cursor that walk returns and the strings that
// it has written, which it counts.
func (c *client) replyWithScan(walk func() (next uint64, written int)) {
	c.reply.Array(2)
	mark := c.reply.Mark()
	next, written := walk()
	c.reply.ArrayAt(mark, written)
	c.reply.StringAt(mark, strconv.FormatUint(next, 10))
}

func scan(c *client, args [][]byte) error {
	cursor, err := parseCursor(args[1])
	if err != nil {
		return err
	}
	o, err := c.parseScanOptions(args[2:])
	if err != nil {
		return err
	}
	c.replyWithScan(func() (next uint64, written int) {
		next = c.db.Scan(cursor, o.count, func(entry *keyspace.Entry) {
			if o.filter.passes(entry.Key()) && (o.valueType == nil || strings.EqualFold(string(o.valueType), string(entry.Type()))) {
				c.reply.Bulk(entry.Key())
				written++
			}
		})
		return next, written
	})
	return nil
}
