package proxy

import (
	"slices"
	"strings"

	"keyway/internal/command"
)

// access is how a command bears on hot keys.
type access uint8

const (
	// accessByKeys reads or writes the originals of the keys that it names.
	accessByKeys access = iota
	// accessSpread can be answered from a copy, and accessCached from a kept reply too.
	accessSpread
	accessCached
	// accessByTag may also reach every key that could share a command with those.
	accessByTag
	accessAll
	accessNone
)

func accessOf(spec *command.Spec) access {
	relievable := slices.Contains([]string{"string", "bitmap", "hash", "set", "sorted-set", "list", "geo"}, spec.Group) && spec.SingleKey() ||
		slices.Contains([]string{"mget", "exists", "type", "xrange", "xrevrange", "xlen"}, spec.Name)
	switch {
	case isOpaque(spec):
		return accessByTag
	case coversKeyspace(spec) && spec.Flags.Has(command.Write):
		return accessAll
	case !spec.HasKeys():
		return accessNone
	case !relievable || !spec.Flags.Has(command.ReadOnly):
		return accessByKeys
	case strings.HasSuffix(spec.Name, "scan"), strings.HasSuffix(spec.Name, "ttl"):
		return accessByKeys // A cursor belongs to one table, and a field's time runs on.
	case strings.Contains(spec.Name, "rand"):
		return accessSpread
	}
	return accessCached
}

// touch is a hot key that a command may read or write.
type touch struct {
	view     *hotView
	writes   bool
	index    int  // of the argument that names it, or 0
	repeated bool // by other arguments
}

func writtenKeys(dst []*hotKey, touches []touch) []*hotKey {
	for _, t := range touches {
		if t.writes {
			dst = append(dst, t.view.hotKey)
		}
	}
	return dst
}

// touches appends the hot keys that a command bears on.
func (c *client) touches(dst []touch, cmd call) []touch {
	set, spec := c.pool.worker.hot, cmd.spec
	switch how := c.pool.worker.server.handlers[spec.ID].access; {
	case spec.Route == command.RouteTransaction && spec.Name == "exec" && c.transaction != nil:
		for _, queued := range c.transaction.queued {
			if dst = c.touches(dst, queued.call); len(dst) > 4*len(set.views) {
				dst = onePerKey(dst)
			}
		}
	case how == accessNone:
	case how == accessByTag || how == accessAll:
		keys, writes := c.keyIndexes(cmd), !spec.Flags.Has(command.ReadOnly)
		for _, view := range set.views {
			reaches := func(index int) bool { return c.pool.together(cmd.args[index], []byte(view.Name)) }
			if len(keys) == 0 || slices.ContainsFunc(keys, reaches) || hidesKeys(spec) {
				dst = append(dst, touch{view: view, writes: writes})
			}
		}
	case spec.SingleKey():
		dst = set.named(dst, cmd.args, 1, mayWrite(spec))
	case spec.Route == command.RouteFanOut:
		for index, writes := 1, mayWrite(spec); index < len(cmd.args); index += spec.KeyStep {
			dst = set.named(dst, cmd.args, index, writes)
		}
	default:
		for index, use := range spec.Keys(cmd.args) {
			dst = set.named(dst, cmd.args, index, use.Writes())
		}
	}
	return dst
}

// onePerKey sorts touches by rank, and leaves one of each key, which writes if any did.
func onePerKey(touches []touch) []touch {
	slices.SortFunc(touches, func(a, b touch) int { return a.view.rank - b.view.rank })
	kept := touches[:0]
	for _, t := range touches {
		if last := len(kept) - 1; last >= 0 && kept[last].view == t.view {
			kept[last].writes, kept[last].repeated = kept[last].writes || t.writes, true
		} else {
			kept = append(kept, t)
		}
	}
	return kept
}

func (s *hotSet) named(dst []touch, args [][]byte, index int, writes bool) []touch {
	for view := s.byName[string(args[index])]; view != nil; view = view.namesake {
		dst = append(dst, touch{view: view, writes: writes, index: index})
	}
	return dst
}
