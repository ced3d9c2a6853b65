package proxy

import (
	"sync/atomic"
	"time"

	"keyway/hotkey"
	"keyway/internal/resp"
)

// hotKey is a key whose reads are being relieved. All loops share it.
type hotKey struct {
	hotkey.ID
	pool int
	// cached tells a key that is held in the proxy from one that is split.
	cached bool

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

	kept // by the keeper's loop alone
}

// generation is one look at a hot key, and the copies of what was seen.
type generation struct {
	hotkey.Version
	topology *topology
	// missing means that there is no such key, and so no copy either: reading
	// the copies' names gives the right answer.
	missing bool
	copies  []*hotCopy // by shard index
}

// hotCopy is a copy on one shard. Its name is restored only once, so if it is
// there now, it was there for every read since it became ready.
type hotCopy struct {
	of    *hotKey
	name  string
	ready atomic.Bool

	shard     *shard // the keeper's
	expiresAt time.Duration
}

// hotSet is one loop's index of the hot keys of every pool. Writes find them by
// name alone, which covers those that cross databases or come through a route.
type hotSet struct {
	views  []*hotView // the hottest first
	byName map[string]*hotView
}

// hotView is one loop's side of a hot key.
type hotView struct {
	*hotKey
	namesake *hotView
	rank     int
	nextCopy int

	// replies, by protocol and request, hold while cachedFor does.
	replies     [2]map[string][]byte
	cachedFor   *generation
	cachedBytes int
}

// bit stands for the key in a client's masks. Keys that share one only cost it a wait.
func (v *hotView) bit() uint64 { return 1 << (v.rank % 64) }

// useHotKeys replaces the loop's hot set. The gates of the fresh keys are shut
// until every loop has done so.
func (w *worker) useHotKeys(keys, fresh []*hotKey) {
	previous := map[*hotKey]*hotView{}
	if w.hot != nil {
		for _, view := range w.hot.views {
			previous[view.hotKey] = view
		}
	}
	w.hot = nil
	if len(keys) > 0 {
		w.hot = &hotSet{byName: make(map[string]*hotView, len(keys))}
	}
	for rank, key := range keys {
		view := previous[key]
		if delete(previous, key); view == nil {
			view = &hotView{hotKey: key}
		}
		view.rank, view.namesake = rank, w.hot.byName[string(key.Name)]
		w.hot.views, w.hot.byName[string(key.Name)] = append(w.hot.views, view), view
	}
	for _, view := range previous {
		view.forgetReplies(w)
	}
	if len(fresh) > 0 {
		w.awaitEarlierWrites(fresh)
	}
}

// awaitEarlierWrites keeps the gates of fresh keys shut for whatever was sent
// before they were known to be hot. Which keys that was for is no longer known,
// so a PING behind it on each link to their shards stands in for the write.
func (w *worker) awaitEarlierWrites(fresh []*hotKey) {
	byOwner := map[*shard]markedKeys{}
	for _, key := range fresh {
		owner := w.pools[key.pool].owner([]byte(key.Name))
		byOwner[owner] = append(byOwner[owner], key)
	}
	for owner, keys := range byOwner {
		for l := range owner.links {
			if l.head != nil && l.blockFor == 0 && !l.hungUp {
				beginWrites(keys)
				l.ask(keys, 0, false, resp.AppendCommand(nil, "PING"))
			}
		}
	}
	for t := range w.tasks {
		written := fresh // EXEC has already let go of its queue.
		if t.cmd.spec.Name != "exec" {
			written = writtenKeys(nil, t.touches(nil, t.cmd))
		}
		beginWrites(written)
		followUp := t.request.follow()
		followUp.written = append(followUp.written, written...)
	}
}

type markedKeys []*hotKey

func (keys markedKeys) receive(int, []byte) { endWrites(keys) }

func beginWrites(keys []*hotKey) {
	for _, key := range keys {
		key.gate.BeginWrite()
	}
}

func endWrites(keys []*hotKey) {
	for _, key := range keys {
		key.gate.EndWrite()
	}
}

// usable returns the generation that is the key's value at this instant, if any,
// and asks for the next in good time.
func (w *worker) usable(key *hotKey) *generation {
	current, now := key.current.Load(), w.server.clock()
	holds := current != nil && current.Holds(&key.gate, now) && current.topology == w.pools[key.pool].served
	if !holds || current.Due(now) {
		w.wantFill(key)
	}
	if !holds {
		return nil
	}
	return current
}

func (w *worker) wantFill(key *hotKey) {
	if _, quiet := key.gate.Stamp(); !quiet || key.wanted.Load() || key.wanted.Swap(true) {
		return
	}
	if keeper := w.server.keeper; keeper.worker == w {
		keeper.fill(key)
	} else {
		keeper.worker.loop.Post(func() { keeper.fill(key) })
	}
}
