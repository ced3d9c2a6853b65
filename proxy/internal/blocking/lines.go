package blocking

import (
	"container/list"
	"sync"

	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// Lines keeps a process's waiters in the order of their arrival, whichever loops they are on.
//
// Only the first of a line looks at the key, so a change costs the shard the same however many
// wait. When it leaves, the next looks, until one finds nothing and the line is settled.
//
// A newcomer tries at once if nobody waits, so a queue that has elements serves its clients side by
// side. Otherwise it holds back until the line has settled, or those who waited have been served.
// A waiter joins all its lines at one instant and waits only for older ones, so none waits in a circle.
type Lines struct {
	mutex sync.Mutex // guards the lines, their places, and what other loops may change of a waiter
	lines map[lineID]*line
	byKey map[keyID]map[*line]struct{}
	keys  keyFilter
}

type keyID struct {
	home     *pool.Shared
	database int
	key      string
}

// lineID tells apart the waiters that do not compete.
type lineID struct {
	keyID
	kind  kind
	group string
}

type line struct {
	lineID
	places list.List // of *place, oldest first
	// waiting counts the places that a newcomer may not overtake.
	waiting int
	// changes counts the reasons to look at the key. Nothing was there after settledAt of them.
	changes, settledAt uint64
	// unsettled are the places that want to hear when the line has settled.
	unsettled map[*place]struct{}
	// wrongType means that the key held another type then.
	wrongType bool
	// served counts the waiters that have had an element since.
	served int
	yields []yield // oldest first
}

// place is a waiter's in one line.
type place struct {
	waiter  *waiter
	line    *line
	element *list.Element
	waits   bool
	// askedAt is the line's changes when the place last asked for a look.
	askedAt uint64
	// A reader of a stream wants the entries after an ID, and is called when there are some.
	after  streamID
	called bool
}

func (p *place) isFirst() bool { return p.line.places.Front() == p.element }

func (p *place) isSettled() bool { return p.askedAt > 0 && p.line.settledAt >= p.askedAt }

// mayTake reports whether taking from the key would overtake nobody.
func (p *place) mayTake() bool {
	return p.line.kind == readsStream || p.line.waiting == 0 || p.isFirst()
}

func (p *place) beginWaiting() {
	if !p.waits {
		p.waits = true
		p.line.waiting++
	}
}

func (p *place) askForLook() {
	p.line.noteChange()
	p.askedAt, p.line.unsettled[p] = p.line.changes, struct{}{}
}

func (l *line) noteChange() {
	l.changes++
	if first := l.places.Front().Value.(*place); first.askedAt > 0 && l.changes == l.settledAt+1 {
		first.waiter.wake()
	}
}

func (ls *Lines) open(id lineID) *line {
	if ls.lines == nil {
		ls.lines, ls.byKey = map[lineID]*line{}, map[keyID]map[*line]struct{}{}
	}
	if ls.byKey[id.keyID] == nil {
		ls.byKey[id.keyID] = map[*line]struct{}{}
	}
	l := &line{lineID: id, unsettled: map[*place]struct{}{}}
	ls.lines[id], ls.byKey[id.keyID][l] = l, struct{}{}
	ls.keys.count(l.key, +1)
	return l
}

func (ls *Lines) close(l *line) {
	delete(ls.lines, l.lineID)
	if delete(ls.byKey[l.keyID], l); len(ls.byKey[l.keyID]) == 0 {
		delete(ls.byKey, l.keyID)
	}
	ls.keys.count(l.key, -1)
}

// join puts a waiter at the end of some lines, and has those looked at in which others wait.
func (ls *Lines) join(w *waiter, wanted []want) (places []*place) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, each := range wanted {
		l := ls.lines[each.lineID]
		if l == nil {
			l = ls.open(each.lineID)
		} else if last := l.places.Back().Value.(*place); last.waiter == w { // The key is named twice.
			if each.after.before(last.after) {
				last.after = each.after
			}
			continue
		}
		p := &place{waiter: w, line: l, after: each.after}
		if p.element, places = l.places.PushBack(p), append(places, p); !p.mayTake() {
			p.askForLook()
		}
	}
	return places
}

// opening returns the places whose keys a newcomer may try, once that is known of all.
func (ls *Lines) opening(w *waiter) (open []*place, known bool) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, p := range w.places {
		switch {
		case p.mayTake(), p.isSettled() && p.line.wrongType: // Trying the latter gives the error.
			open = append(open, p)
		case !p.isSettled():
			if p.askedAt == 0 {
				p.askForLook()
			}
			return nil, false
		}
	}
	return open, true
}

// wait is for places whose keys have been tried in vain.
func (ls *Lines) wait(places []*place) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, p := range places {
		p.beginWaiting()
		p.askForLook()
	}
}

// signal says that the keys of some places may have changed.
func (ls *Lines) signal(places ...*place) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, p := range places {
		p.line.noteChange()
	}
}

// turn is what a waiter has to do next.
type turn struct {
	// looks are at all the lines that it is first in, if any of them has changed.
	looks []look
	// called means that a stream has entries for it.
	called bool
	// verdict is an error that ends its wait.
	verdict outcome.Reply
	// settled means that every key has been found empty and will signal.
	settled bool
	// result is what the first of a line has popped for it, and reserved means that one is about to.
	result   outcome.Reply
	reserved bool
}

func (t turn) isDue() bool {
	return len(t.looks) > 0 || t.called || t.verdict.Raw != nil || t.result.Raw != nil
}

// look is what the first of a line finds at the key.
type look struct {
	*place
	changes uint64 // the line's, before the look
	// ready means that there may be something to take.
	ready, wrongType bool
	last             streamID
}

// nextTurn leaves the waiter idle if it has nothing to do, unless it is about to leave.
func (ls *Lines) nextTurn(w *waiter, leaving bool) turn {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	if w.reserved {
		return turn{reserved: true}
	}
	next, changed := turn{verdict: w.verdict, result: w.result, settled: true}, false
	for _, p := range w.places {
		next.called, next.settled = next.called || p.called, next.settled && p.isSettled()
		if p.called = false; p.isFirst() {
			next.looks = append(next.looks, look{place: p, changes: p.line.changes})
			changed = changed || p.line.changes > p.line.settledAt
		}
	}
	if !changed {
		next.looks = nil
	}
	w.idle = !leaving && !next.isDue()
	return next
}

// settle records looks that have left nothing to take, and calls the readers that have entries.
func (ls *Lines) settle(looks []look) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, seen := range looks {
		l := seen.line
		l.settledAt, l.wrongType, l.served = seen.changes, seen.wrongType, 0
		l.releaseYields()
		for p := range l.unsettled {
			if p.isSettled() {
				delete(l.unsettled, p)
				p.beginWaiting()
				p.waiter.wake()
			}
		}
		for e := l.places.Front(); e != nil && l.kind == readsStream; e = e.Next() {
			if p := e.Value.(*place); p.waits && !p.called && p.after.before(seen.last) {
				p.called = true
				p.waiter.wake()
			}
		}
	}
}

// dismiss ends every wait in a place's line with an error that each would otherwise meet in turn.
func (ls *Lines) dismiss(first *place, verdict outcome.Reply) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for e := first.element; e != nil; e = e.Next() {
		if p := e.Value.(*place); p.waits {
			p.waiter.verdict = verdict
			p.waiter.wake()
		}
	}
}

func (ls *Lines) leave(w *waiter) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, p := range w.places {
		l, wasFirst := p.line, p.isFirst()
		l.places.Remove(p.element)
		delete(l.unsettled, p)
		if p.waits {
			l.waiting--
			l.releaseYields()
		}
		if l.places.Len() == 0 {
			ls.close(l)
			continue
		}
		if next := l.places.Front().Value.(*place); wasFirst { // The signals came to the one that leaves.
			if l.changes++; next.askedAt > 0 {
				next.waiter.wake()
			}
		}
		if p.waits && l.waiting == 0 {
			for newcomer := range l.unsettled {
				newcomer.waiter.wake()
			}
		}
	}
}

// NoteSwap says that a pool's databases have changed places, which tracking does not signal.
func (ls *Lines) NoteSwap(home *pool.Pool) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for _, l := range ls.lines {
		if l.home == home.Shared {
			l.noteChange()
		}
	}
}

// NoteGroupGone says that a stream's group has been destroyed, which tracking does not signal.
func (ls *Lines) NoteGroupGone(home *pool.Pool, database int, key, group string) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	if l := ls.lines[lineID{keyID{home.Shared, database, key}, readsGroup, group}]; l != nil {
		l.noteChange()
	}
}
