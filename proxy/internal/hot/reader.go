package hot

import (
	"bytes"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	// maxUnrelievedReads is how many reads a client that never pauses sends to originals
	// before it waits for them, to get back to the copies.
	maxUnrelievedReads = 256
	// maxRelievedPerCommand bounds the requests that hot keys add to an MGET.
	maxRelievedPerCommand = 8
	maxKeptTouches        = 4 << 10
	// maxListings are kept in step: three commands, each in two spellings.
	maxListings = 6
	// cachedOverheadBytes is roughly what a reply costs to keep, beyond its bytes.
	cachedOverheadBytes = 96
)

// Reader keeps a client's commands in order for each hot key. A copy's answer
// is the value at the time of dispatch, the original's is from later, and a copy
// may send its read to the original after all. So while any of its commands for
// a key is on one path, none takes the other.
type Reader struct {
	loop   *Loop
	client task.Session
	pool   *pool.Pool
	state  link.State
	// set is the one that the masks' bits belong to.
	set                    *keySet
	viaCopies, viaOriginal uint64
	unrelieved             uint16
	listed                 bool // in the loop's copyReaders
	// The reads from copies that may still have to be repeated, oldest first.
	first, last *copyRead
}

// NewReader returns a client's.
func (l *Loop) NewReader(client task.Session) *Reader {
	return &Reader{loop: l, client: client, pool: client.Pool()}
}

// Relief is a way to read a hot key that spares its shard.
type Relief struct {
	touch
	generation *generation
	// A split key is read from copy, over link.
	copy *keyCopy
	link *copyLink
}

// Index is the key's place among the command's arguments.
func (r *Relief) Index() int { return r.index }

// Plan returns the keys of a command that can be relieved, in scratch space, and appends those that it
// writes. It reports false if the command must wait until the client is idle, which means that
// it has nothing unanswered. exact is for a client whose reads a shard must see.
func (r *Reader) Plan(cmd *call.Call, idle, exact bool, written *[]*Key) (reliefs []Relief, ok bool) {
	l := r.loop
	if idle {
		r.set, r.viaCopies, r.viaOriginal, r.unrelieved = l.set, 0, 0, 0
	} else if r.set != l.set {
		return nil, false
	}
	touches := l.touchesOf(r.pool, cmd)
	if len(touches) == 0 {
		return nil, true
	}
	if cap(touches) > maxKeptTouches {
		l.touches = nil
	}

	var original uint64
	r.state, l.reliefs, touches = r.client.State(), l.reliefs[:0], onePerKey(touches)
	for _, t := range touches {
		if relief, found := r.reliefFor(cmd, t, exact); found {
			l.reliefs = append(l.reliefs, relief)
		} else if t.writes || t.view.Database == r.state.Database {
			original |= t.view.bit()
		}
	}
	if r.first != nil && original&r.viaCopies != 0 || r.unrelieved > maxUnrelievedReads {
		return nil, false
	}
	r.viaOriginal |= original
	*written = appendWritten(*written, touches)
	return l.reliefs, true
}

func (r *Reader) reliefFor(cmd *call.Call, t touch, exact bool) (found Relief, ok bool) {
	l, view := r.loop, t.view
	how := l.manager.access[cmd.Spec.ID]
	kept := view.cached || how == accessListing
	switch {
	case exact, !view.relieved, how != accessCached && how != accessListing && (how != accessSpread || kept),
		view.Database != r.state.Database || t.repeated,
		len(l.sides) > 1 && r.pool.Home(cmd.Args[t.index]).Index != view.pool,
		cmd.Spec.Route == command.RouteFanOut && len(cmd.Args) > 2 && !r.mayLeaveFanOut(cmd, t.index):
		return found, false
	}
	found = Relief{touch: t, generation: l.usable(view.Key)}
	switch {
	case found.generation == nil:
		return found, false
	case r.viaOriginal&view.bit() != 0:
		if !kept || view.cachedBytes > 0 {
			r.unrelieved++
		}
		return found, false
	case kept && r.first != nil && r.viaCopies&view.bit() != 0: // Those may yet go to the original.
		return found, false
	case kept:
		return found, !r.client.LinkTo(r.pool.Owner(cmd.Args[t.index])).Congested()
	}
	found.copy, found.link = l.pickCopy(view, found.generation, r.state.Protocol)
	return found, found.copy != nil
}

// mayLeaveFanOut keeps a key with those that share its tag, which one shard reads atomically.
func (r *Reader) mayLeaveFanOut(cmd *call.Call, index int) bool {
	if cmd.Spec.Merge != command.MergeArray || len(r.loop.reliefs) == maxRelievedPerCommand {
		return false
	}
	for other := 1; other < len(cmd.Args); other++ {
		if other != index && r.pool.Together(cmd.Args[index], cmd.Args[other]) {
			return false
		}
	}
	return true
}

// Read runs a command whose one key is its first argument. A reply from memory arrives before it returns.
func (r *Reader) Read(by Relief, cmd *call.Call, to link.Receiver, part int) {
	view := by.view
	if view.reads++; by.copy != nil {
		r.readCopy(by, cmd, to, part)
		return
	}
	if view.cachedFor != by.generation {
		view.forgetReplies(r.loop)
		view.cachedFor = by.generation
	}
	if reply, kept := view.replies[r.state.Protocol-resp.RESP2][string(cmd.Encoded)]; kept {
		r.pool.Stats.HotKeys.CacheReads++
		to.Receive(part, outcome.Of(reply))
		return
	}
	if r.loop.manager.access[cmd.Spec.ID] == accessListing {
		r.refreshListings(by)
	}
	r.readOriginal(view, cmd, &cacheFill{loop: r.loop, Relief: by, protocol: r.state.Protocol, cmd: cmd.Clone(), to: to}, part)
}

// refreshListings reads the kept ones again beside a new one. Reads alone can change the order of
// a hash that has lately grown, and HKEYS from before that would not match HVALS from after.
func (r *Reader) refreshListings(by Relief) {
	to := r.client.LinkTo(r.pool.Owner([]byte(by.view.Name)))
	for _, kept := range by.view.listings[r.state.Protocol-resp.RESP2] {
		to.Send(nil, &cacheFill{loop: r.loop, Relief: by, protocol: r.state.Protocol, cmd: kept}, 0, kept)
	}
}

func (r *Reader) readOriginal(view *keyView, cmd *call.Call, to link.Receiver, part int) {
	r.viaOriginal |= view.bit()
	r.client.LinkTo(r.pool.Owner([]byte(view.Name))).Send(r.client.Sender(), to, part, cmd)
}

// cacheFill is a client's own read on its way into the cache.
type cacheFill struct {
	loop *Loop
	Relief
	protocol resp.Protocol
	cmd      *call.Call
	to       link.Receiver // nil for a refresh
}

func (f *cacheFill) Receive(part int, reply outcome.Reply) {
	l, view := f.loop, f.view
	p, replies := l.sides[view.pool], &view.replies[f.protocol-resp.RESP2]
	_, kept := (*replies)[string(f.cmd.Encoded)]
	size := len(f.cmd.Encoded) + len(reply.Raw) + cachedOverheadBytes
	switch {
	// A generation that still holds has held since before the read was sent.
	case reply.IsError() || view.cachedFor != f.generation || !f.generation.holds(view.Key, l.Process.Clock()):
	case kept: // It differs in order at most.
		(*replies)[string(f.cmd.Encoded)] = bytes.Clone(reply.Raw)
	case p.cachedBytes+size > p.heat.settings.CacheBytes/len(l.manager.loops):
		p.Stats.HotKeys.CacheRefusals++
	default:
		if *replies == nil {
			*replies = map[string][]byte{}
		}
		(*replies)[string(f.cmd.Encoded)] = bytes.Clone(reply.Raw)
		view.cachedBytes, p.cachedBytes = view.cachedBytes+size, p.cachedBytes+size
		if listings := &view.listings[f.protocol-resp.RESP2]; l.manager.access[f.cmd.Spec.ID] == accessListing && len(*listings) < maxListings {
			*listings = append(*listings, f.cmd)
		}
	}
	if f.to != nil {
		f.to.Receive(part, reply)
	}
}

func (v *keyView) forgetReplies(l *Loop) {
	l.sides[v.pool].cachedBytes -= v.cachedBytes
	v.replies, v.listings, v.cachedFor, v.cachedBytes = [2]map[string][]byte{}, [2][]*call.Call{}, nil, 0
}
