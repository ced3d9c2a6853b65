package commands

import (
	"strconv"

	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
)

// NameFilter is the pattern of KEYS or of MATCH. The zero value passes all.
type NameFilter struct {
	pattern []byte
	active  bool
}

// NewNameFilter returns the filter for a glob pattern.
func NewNameFilter(pattern []byte) NameFilter { return NameFilter{pattern, string(pattern) != "*"} }

// Passes reports whether a name matches.
func (f NameFilter) Passes(name []byte) bool { return !f.active || glob.Match(f.pattern, name, false) }

// ScanOptions is what follows the cursor in SCAN and its relatives.
type ScanOptions struct {
	Count  int
	Filter NameFilter
	Type   []byte // nil for any
}

// ParseScanOptions takes TYPE only for SCAN itself.
func (c *Context) ParseScanOptions(args [][]byte) (parsed ScanOptions, err error) {
	const defaultCount = 10
	parsed.Count = defaultCount
	for o := parse.Options(args); o.More() && err == nil; {
		switch {
		case o.With("count", 1):
			if parsed.Count, err = parse.Index(o.Next()); err == nil && parsed.Count < 1 {
				err = command.ErrSyntax
			}
		case o.With("match", 1):
			parsed.Filter = NewNameFilter(o.Next())
		case c.Spec.Name == "scan" && o.With("type", 1):
			parsed.Type = append([]byte{}, o.Next()...)
		default:
			err = command.ErrSyntax
		}
	}
	return parsed, err
}

// ReplyWithScan answers with the cursor that walk returns and the strings that
// it has written, which it counts.
func (c *Context) ReplyWithScan(walk func() (next uint64, written int)) {
	c.Reply.Array(2)
	mark := c.Reply.Mark()
	next, written := walk()
	c.Reply.ArrayAt(mark, written)
	c.Reply.StringAt(mark, strconv.FormatUint(next, 10))
}
