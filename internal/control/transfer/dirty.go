package transfer

import "slices"

type keyID struct {
	database int
	name     string
}

// dirtyState is the state of a dirty key. Two keys that keep trading values could
// dirty each other for ever, each while the other is being copied. So a key that
// dirties another during its copy waits for the next round, to be copied together
// with it; but only once, or one that keeps dirtying new keys would never be clean.
type dirtyState uint8

const (
	stale dirtyState = iota
	spreading
	deferred
)

func (f *follower) isDirty(database int, key []byte) bool {
	_, dirty := f.dirty[keyID{database, string(key)}]
	return dirty
}

// markDirty marks a key dirty if it moves, and reports whether it was clean.
func (f *follower) markDirty(database int, key []byte) bool {
	f.noteRewritten(database, key)
	if f.route(database, key) == Stays || f.isDirty(database, key) {
		return false
	}
	f.dirty[keyID{database, string(key)}] = stale
	f.transfer.dirtyKeys.Add(1)
	return true
}

func (f *follower) markWritten(database int, w *write) {
	var origins []keyID
	for _, k := range w.keys {
		if len(w.keys) > 1 && f.isDirty(database, k.name) {
			origins = append(origins, keyID{database, string(k.name)})
		}
	}
	spread := false
	for _, k := range w.keys {
		spread = k.access.Writes() && f.markDirty(database, k.name) || spread
	}
	for _, origin := range origins {
		if spread && f.dirty[origin] == stale {
			f.dirty[origin] = spreading
		}
	}
	// What an owed key held may now be in one of the others.
	if slices.ContainsFunc(origins, func(origin keyID) bool { _, isOwed := f.owed[origin]; return isOwed }) {
		for _, k := range w.keys {
			if f.isDirty(database, k.name) {
				f.owed[keyID{database, string(k.name)}] = stale
			}
		}
	}
}

// review looks again at a command that a target has run: one of its keys may
// have been found dirty since it was sent.
func (f *follower) review(database int, args [][]byte, wrong bool) {
	if !wrong && len(f.dirty) == 0 {
		return
	}
	// The command has passed both steps once already.
	var w write
	spec, _ := f.resolve(args)
	_ = f.describe(&w, database, spec, args)
	if wrong || slices.ContainsFunc(w.keys, func(k routedKey) bool { return f.isDirty(database, k.name) }) {
		f.markWritten(database, &w)
	}
}

// beginRecopy comes before the stream is followed to the point at which keys were read.
func (f *follower) beginRecopy(keys []keyID) {
	for _, key := range keys {
		if f.dirty[key] == spreading {
			f.dirty[key] = stale
		}
	}
}

// postpones reports whether a key that has been read must wait for the next round.
func (f *follower) postpones(key keyID) bool {
	if f.dirty[key] != spreading {
		return false
	}
	f.dirty[key] = deferred
	return true
}

func (f *follower) clean(key keyID) {
	delete(f.dirty, key)
	delete(f.owed, key)
	f.transfer.dirtyKeys.Add(-1)
}

// noteRewritten spoils a reading of the key that is under way.
func (f *follower) noteRewritten(database int, key []byte) {
	if f.rewritten != nil {
		f.rewritten[keyID{database, string(key)}] = true
	}
}
