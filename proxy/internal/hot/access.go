package hot

import (
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/pool"
)

// access is how a command bears on hot keys.
type access uint8

const (
	// accessByKeys reads or writes the originals of the keys that it names.
	accessByKeys access = iota
	// accessSpread can be answered from a copy, and accessCached from a kept reply too.
	accessSpread
	accessCached
	// accessListing can only be answered from a kept reply, since each copy has its members in another order.
	accessListing
	// accessByTag may also reach every key that could share a command with those.
	accessByTag
	accessAll
	accessNone
)

func accessOf(spec *command.Spec) access {
	relievable := slices.Contains([]string{"string", "bitmap", "hash", "set", "sorted-set", "list", "geo"}, spec.Group) && spec.SingleKey() ||
		slices.Contains([]string{"mget", "exists", "type", "xrange", "xrevrange", "xlen"}, spec.Name)
	switch {
	case call.IsOpaque(spec):
		return accessByTag
	case call.Has(spec, call.CoversKeyspace) && spec.Flags.Has(command.Write):
		return accessAll
	case !spec.HasKeys():
		return accessNone
	case !relievable || !spec.Flags.Has(command.ReadOnly):
		return accessByKeys
	case strings.HasSuffix(spec.Name, "scan"), strings.HasSuffix(spec.Name, "ttl"):
		return accessByKeys // A cursor belongs to one table, and a field's time runs on.
	case slices.Contains([]string{"hkeys", "hvals", "hgetall", "smembers"}, spec.Name):
		return accessListing
	case strings.Contains(spec.Name, "rand"):
		return accessSpread
	}
	return accessCached
}

// touch is a hot key that a command may read or write.
type touch struct {
	view     *keyView
	writes   bool
	index    int  // of the argument that names it, or 0
	repeated bool // by other arguments
}

// touchesOf returns the hot keys that a command bears on, in scratch space.
func (l *Loop) touchesOf(p *pool.Pool, cmd *call.Call) []touch {
	l.touches = l.touches[:0]
	if l.set == nil {
		return nil
	}
	for each := range cmd.Commands() {
		if l.touches = l.appendTouches(l.touches, p, each); len(l.touches) > 4*len(l.set.views) {
			l.touches = onePerKey(l.touches)
		}
	}
	return l.touches
}

func (l *Loop) appendTouches(dst []touch, p *pool.Pool, cmd *call.Call) []touch {
	set, spec := l.set, cmd.Spec
	switch how := l.manager.access[spec.ID]; {
	case how == accessNone:
	case how == accessByTag || how == accessAll:
		keys, writes := cmd.KeyIndexes(), !spec.Flags.Has(command.ReadOnly)
		for _, view := range set.views {
			reaches := func(index int) bool { return p.Together(cmd.Args[index], []byte(view.Name)) }
			if len(keys) == 0 || slices.ContainsFunc(keys, reaches) || call.HidesKeys(spec) {
				dst = append(dst, touch{view: view, writes: writes})
			}
		}
	case spec.SingleKey():
		dst = set.named(dst, cmd.Args, 1, call.MayWrite(spec))
	case spec.Route == command.RouteFanOut:
		for index, writes := 1, call.MayWrite(spec); index < len(cmd.Args); index += spec.KeyStep {
			dst = set.named(dst, cmd.Args, index, writes)
		}
	default:
		for index, use := range spec.Keys(cmd.Args) {
			dst = set.named(dst, cmd.Args, index, use.Writes())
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

func (s *keySet) named(dst []touch, args [][]byte, index int, writes bool) []touch {
	for view := s.byName[string(args[index])]; view != nil; view = view.namesake {
		dst = append(dst, touch{view: view, writes: writes, index: index})
	}
	return dst
}
