package proxy

import (
	"slices"

	"keyway/internal/command"
)

const (
	// maxUnrelievedReads is how many reads a client that never pauses sends to originals
	// before it waits for them, to get back to the copies.
	maxUnrelievedReads = 256
	// maxRelievedPerCommand bounds the requests that hot keys add to an MGET.
	maxRelievedPerCommand = 8
)

// hotPaths keeps a client's commands in order for each hot key. A copy's answer
// is the value at the time of dispatch, the original's is from later, and a copy
// may send its read to the original after all. So while any of its commands for
// a key is on one path, none takes the other.
type hotPaths struct {
	// set is the one that the masks' bits belong to.
	set                    *hotSet
	viaCopies, viaOriginal uint64
	unrelieved             uint16
	listed                 bool // in the worker's copyReaders
	// The reads from copies that may still have to be repeated, oldest first.
	first, last *copyRead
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
	if paths.first != nil && original&paths.viaCopies != 0 || paths.unrelieved > maxUnrelievedReads {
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
			c.hot.unrelieved++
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
