package hot

import (
	"sync/atomic"
	"time"

	"keyway/hotkey"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// Key is a key whose reads are being relieved, or whose writes are being combined. All loops share it.
type Key struct {
	hotkey.ID
	pool int
	// relieved says that its reads are, and cached that this is done in the proxy rather than by copies.
	relieved, cached bool
	combined         atomic.Bool

	gate    hotkey.Gate
	current atomic.Pointer[generation]
	// wanted is set from the time that a loop asks for a fill until that has ended.
	wanted atomic.Bool
	pinned atomic.Bool

	// allowanceBytes is the size up to which it may be copied.
	allowanceBytes atomic.Int64
	sizeBytes      atomic.Int64
	// changes counts the fills that were not mere renewals.
	changes atomic.Int64
	// reads counts those that the original has been spared, and has not been told of yet.
	reads atomic.Int64

	fillState // the first loop's alone
}

// generation is one read of a hot key, and the copies of what was seen.
type generation struct {
	hotkey.Version
	topology *pool.Topology
	// share keeps other proxies from writing the key, and listener hears of those who do it anyway.
	share    *gate.Share
	listener *listener
	// missing means that there is no such key, and so no copy either: reading
	// the copies' names gives the right answer.
	missing bool
	copies  []*keyCopy // by shard index
}

// holds reports whether no proxy has written the key since the generation was read.
func (g *generation) holds(key *Key, now time.Duration) bool {
	return g.Holds(&key.gate, now) && g.share.Holds()
}

// keyCopy is a copy on one shard. Its name is restored only once, so if it is
// there now, it was there for every read since it became ready.
type keyCopy struct {
	of    *Key
	name  string
	ready atomic.Bool

	shard     *pool.Shard // the first loop's
	expiresAt time.Duration
}

// keySet is one loop's index of the hot keys of every pool. Writes find them by
// name alone, which covers those that cross databases or come through a route.
type keySet struct {
	views  []*keyView // the hottest first
	byName map[string]*keyView
}

// keyView is one loop's side of a hot key.
type keyView struct {
	*Key
	namesake *keyView
	rank     int
	nextCopy int
	reads    int64 // since they were last added to the key's

	// replies, by protocol and request, hold while cachedFor does.
	replies     [2]map[string][]byte
	listings    [2][]*call.Call // some of those requests
	cachedFor   *generation
	cachedBytes int
}

// bit stands for the key in a client's masks. Keys that share one only cost it a wait.
func (v *keyView) bit() uint64 { return 1 << (v.rank % 64) }

// useHotKeys replaces the loop's hot set. The gates of the fresh keys are shut
// until every loop has done so.
func (l *Loop) useHotKeys(keys, fresh []*Key) {
	previous := map[*Key]*keyView{}
	if l.set != nil {
		for _, view := range l.set.views {
			previous[view.Key] = view
		}
	}
	l.set = nil
	if len(keys) > 0 {
		l.set = &keySet{byName: make(map[string]*keyView, len(keys))}
	}
	for rank, key := range keys {
		view := previous[key]
		if delete(previous, key); view == nil {
			view = &keyView{Key: key}
		}
		view.rank, view.namesake = rank, l.set.byName[string(key.Name)]
		l.set.views, l.set.byName[string(key.Name)] = append(l.set.views, view), view
	}
	for _, view := range previous {
		view.forgetReplies(l)
	}
	if len(fresh) > 0 {
		l.awaitEarlierWrites(fresh)
	}
}

func (l *Loop) countReads() {
	for i := 0; l.set != nil && i < len(l.set.views); i++ {
		view := l.set.views[i]
		view.Key.reads.Add(view.reads)
		view.reads = 0
	}
}

// awaitEarlierWrites keeps the gates of fresh keys shut for whatever was sent
// before they were known to be hot. Which keys that was for is no longer known,
// so a PING behind it on each link to their shards stands in for the write.
func (l *Loop) awaitEarlierWrites(fresh []*Key) {
	byOwner := map[*pool.Shard][]*Key{}
	for _, key := range fresh {
		owner := l.sides[key.pool].Owner([]byte(key.Name))
		byOwner[owner] = append(byOwner[owner], key)
	}
	for owner, keys := range byOwner {
		for busy := range owner.Busy() {
			BeginWrites(keys)
			busy.Ask(func(outcome.Reply) { EndWrites(keys) }, "PING")
		}
	}
	l.onFreshKeys()
}

// AppendWritten appends the hot keys that a command may write.
func (l *Loop) AppendWritten(dst []*Key, p *pool.Pool, cmd *call.Call) []*Key {
	return appendWritten(dst, l.touchesOf(p, cmd))
}

func appendWritten(dst []*Key, touches []touch) []*Key {
	for _, t := range touches {
		if t.writes {
			dst = append(dst, t.view.Key)
		}
	}
	return dst
}

// Touches reports whether a command bears on any hot key.
func (l *Loop) Touches(p *pool.Pool, cmd *call.Call) bool { return len(l.touchesOf(p, cmd)) > 0 }

// Combines reports whether the writes to a key, as a client of some pool names it, are to be combined.
func (l *Loop) Combines(p *pool.Pool, key []byte, database int) bool {
	for view := l.set.byName[string(key)]; view != nil; view = view.namesake {
		if view.combined.Load() && view.Database == database && view.pool == p.Home(key).Index {
			return true
		}
	}
	return false
}

// NoteUntrackedWrite drops what is kept of the hot keys that a command may have
// changed on a server whose changes nobody was listening for.
func (l *Loop) NoteUntrackedWrite(p *pool.Pool, cmd *call.Call) {
	written := l.AppendWritten(nil, p, cmd)
	BeginWrites(written)
	EndWrites(written)
}

// BeginWrites stops the relief of keys, before a write to them is sent.
func BeginWrites(keys []*Key) {
	for _, key := range keys {
		key.gate.BeginWrite()
	}
}

// EndWrites undoes [BeginWrites], before the write's reply is released.
func EndWrites(keys []*Key) {
	for _, key := range keys {
		key.gate.EndWrite()
	}
}

// usable returns the generation that is the key's value at this instant, if any,
// and asks for the next in good time.
func (l *Loop) usable(key *Key) *generation {
	current, now := key.current.Load(), l.Process.Clock()
	holds := current != nil && current.holds(key, now) && current.topology == l.sides[key.pool].Topology
	if !holds || current.Due(now) {
		l.wantFill(key)
	}
	if !holds || !current.listener.isHeard(now) {
		return nil
	}
	return current
}

func (l *Loop) wantFill(key *Key) {
	if _, quiet := key.gate.Stamp(); !quiet || key.wanted.Load() || key.wanted.Swap(true) {
		return
	}
	if first := l.manager.loops[0]; first == l {
		l.fill(key)
	} else {
		first.Post(func() { first.fill(key) })
	}
}
