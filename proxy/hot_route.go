package proxy

import (
	"slices"
	"strings"

	"keyway/internal/command"
)

const (
	// maxDetours is how many reads a client that never pauses sends to originals
	// before it waits for them, to get back to the copies.
	maxDetours = 256
	// maxRelievedPerCommand bounds the requests that hot keys add to an MGET.
	maxRelievedPerCommand = 8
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
	case spec.ID == command.Other || spec.Group == "scripting" && spec.HasKeys():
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

// hotPaths keeps a client's commands in order for each hot key. A copy's answer
// is the value at the time of dispatch, the original's is from later, and a copy
// may send its read to the original after all. So while any of its commands for
// a key is on one path, none takes the other.
type hotPaths struct {
	// set is the one that the masks' bits belong to.
	set                    *hotSet
	viaCopies, viaOriginal uint64
	detours                uint16
	listed                 bool // in the worker's copyReaders
	// The reads from copies that may still have to be repeated, oldest first.
	first, last *copyRead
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
			if len(keys) == 0 || slices.ContainsFunc(keys, reaches) || spec.ID == command.Other && spec.Flags.Has(command.MovableKeys) {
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

// routeByHeat is route while some key is hot. lease, if set, takes a GET's reply.
func (c *client) routeByHeat(cmd call, lease *leasedRead) verdict {
	w, paths := c.pool.worker, &c.hot
	if c.head == nil {
		*paths = hotPaths{set: w.hot, listed: paths.listed}
	} else if paths.set != w.hot {
		return c.wait(waitBarrier)
	}
	if w.touches = w.touches[:0]; w.hot != nil {
		w.touches = c.touches(w.touches, cmd)
	}
	if len(w.touches) == 0 {
		return c.routeOriginal(cmd, lease)
	}

	var original uint64
	w.reliefs = w.reliefs[:0]
	w.touches = onePerKey(w.touches)
	for _, t := range w.touches {
		if relief, found := c.reliefFor(cmd, t); found {
			w.reliefs = append(w.reliefs, relief)
		} else if t.writes || t.view.Database == c.lane.database {
			original |= t.view.bit()
		}
	}
	if paths.first != nil && original&paths.viaCopies != 0 || paths.detours > maxDetours {
		return c.wait(waitBarrier)
	}
	paths.viaOriginal |= original

	switch {
	case len(w.reliefs) == 0:
		w.effects.written = writtenKeys(w.effects.written, w.touches)
		return c.routeOriginal(cmd, lease)
	case cmd.spec.Route == command.RouteFanOut && len(cmd.args) > 2:
		return c.fanOutRelieved(cmd, w.reliefs)
	}
	relief := w.reliefs[0]
	c.readRelieved(relief, cmd.args, cmd.encoded, lease.receiverFor(c.accept(cmd)), 0)
	return taken
}

func (c *client) routeOriginal(cmd call, lease *leasedRead) verdict {
	if lease == nil {
		return c.routeByTable(cmd)
	}
	l := c.linkTo(c.pool.owner(cmd.args[1]))
	if l.congested() {
		return l.stall(c)
	}
	l.ask(lease.receiverFor(c.accept(cmd)), 0, false, cmd.encoded)
	return taken
}

// relief is a way to read a hot key that spares its shard.
type relief struct {
	touch
	generation *generation
	// A split key is read from copy, over link.
	copy *hotCopy
	link *link
}

func (c *client) reliefFor(cmd call, t touch) (found relief, ok bool) {
	w, view := c.pool.worker, t.view
	switch how := w.server.handlers[cmd.spec.ID].access; {
	case how != accessCached && (how != accessSpread || view.cached),
		view.Database != c.lane.database || t.repeated,
		// A shard must see the reads of a client that watches or tracks.
		c.watch != nil || c.tracker != nil,
		len(w.pools) > 1 && c.pool.home(cmd.args[t.index]).index != view.pool,
		cmd.spec.Route == command.RouteFanOut && len(cmd.args) > 2 && !c.mayLeaveFanOut(cmd, t.index):
		return found, false
	}
	found = relief{touch: t, generation: w.usable(view.hotKey)}
	switch {
	case found.generation == nil:
		return found, false
	case c.hot.viaOriginal&view.bit() != 0:
		if !view.cached || view.cachedBytes > 0 {
			c.hot.detours++
		}
		return found, false
	case view.cached:
		return found, !c.linkTo(c.pool.owner(cmd.args[t.index])).congested()
	}
	found.copy, found.link = w.pickCopy(view, found.generation, c.lane.protocol)
	return found, found.copy != nil
}

// mayLeaveFanOut keeps a key with those that share its tag, which one shard reads atomically.
func (c *client) mayLeaveFanOut(cmd call, index int) bool {
	if cmd.spec.Merge != command.MergeArray || len(c.pool.worker.reliefs) == maxRelievedPerCommand {
		return false
	}
	for other := 1; other < len(cmd.args); other++ {
		if other != index && c.pool.together(cmd.args[index], cmd.args[other]) {
			return false
		}
	}
	return true
}

func (c *client) readRelieved(by relief, args [][]byte, encoded []byte, to receiver, part int) {
	if by.view.cached {
		c.readCached(by, args[1], encoded, to, part)
	} else {
		c.readCopy(by, args, encoded, to, part)
	}
}

// fanOutRelieved gives each relieved key of an MGET a part of its own.
func (c *client) fanOutRelieved(cmd call, reliefs []relief) verdict {
	w := c.pool.worker
	slices.SortFunc(reliefs, func(a, b relief) int { return a.index - b.index })
	f, from := w.newFanOut(), 1
	for _, by := range reliefs {
		f.plan(c, cmd.args[from:by.index], 1, false)
		f.keys, from = append(f.keys, fanOutKey{}), by.index+1
	}
	f.plan(c, cmd.args[from:], 1, false)
	if l := f.congestedLink(); l != nil {
		w.freeFanOut(f)
		return l.stall(c)
	}
	plain := len(f.parts)
	for _, by := range reliefs {
		size := encodedSize(cmd.args[by.index : by.index+1])
		f.keys[by.index-1] = fanOutKey{int32(len(f.parts)), int32(size)}
		f.parts = append(f.parts, fanOutPart{link: c.linkTo(c.pool.owner(cmd.args[by.index])), keys: 1, end: size})
	}

	requests, start := f.begin(c, cmd, 1), 0
	for i := range f.parts { // A cached reply to the last part ends the fan-out.
		part := f.parts[i]
		if i < plain {
			part.link.ask(f, i, false, requests[start:part.end])
		} else {
			by := reliefs[i-plain]
			c.readRelieved(by, [][]byte{cmd.args[0], cmd.args[by.index]}, requests[start:part.end], f, i)
		}
		start = part.end
	}
	return taken
}
