package claim

import (
	"cmp"
	"slices"
)

// Stamp orders a pool's claims, and names each.
type Stamp struct {
	Clock uint64
	Proxy string
}

func (s Stamp) compare(other Stamp) int {
	return cmp.Or(cmp.Compare(s.Clock, other.Clock), cmp.Compare(s.Proxy, other.Proxy))
}

// Claim is a request for keys, as every loop sees it.
type Claim struct {
	Stamp
	Keys *Keys
	// Granted means that it is in use already, so a proxy that hears of it only now may not put it off.
	Granted bool
}

// goesFirst reports whether the claim waits for no other on a loop.
func (c Claim) goesFirst() bool { return c.Granted || c.Keys.Widens }

// Queue is one loop's claims, and the turns of the commands that wait for them. T is what the loop keeps with each.
//
// A turn keeps a command from starving between rival claims. It counts as later than every claim
// that the loop has seen, and holds up only those that are later still.
type Queue[T any] struct {
	claims []*Place[T]
	shares []*Place[T]
	turns  map[*Place[T]]struct{}
	latest Stamp
	due    []*Place[T]
}

// Place is that of a claim or a turn in a [Queue].
type Place[T any] struct {
	Claim
	Value T

	isTurn bool
	// ahead counts the places that it waits for, and behind are those that wait for it.
	ahead  int
	behind []*Place[T]
	state  placeState
}

type placeState uint8

const (
	queued placeState = iota
	inForce
	removed
)

// IsTurn tells a turn from a claim.
func (p *Place[T]) IsTurn() bool { return p.isTurn }

// InForce reports whether [Queue.Next] has returned the place, and it is still in the queue.
func (p *Place[T]) InForce() bool { return p.state == inForce }

func (p *Place[T]) waitFor(other *Place[T]) {
	p.ahead++
	other.behind = append(other.behind, p)
}

// Claims are all that have been added and not removed, but for shares. The caller must not change the list.
func (q *Queue[T]) Claims() []*Place[T] { return q.claims }

// Add queues a claim.
func (q *Queue[T]) Add(claim Claim) *Place[T] {
	p := &Place[T]{Claim: claim}
	if claim.Keys.Shared {
		q.addShare(p)
		return p
	}
	order := func(other *Place[T]) {
		// A turn in force waits for nothing and ends at once, so even an earlier claim can wait for it.
		first := other.compare(p.Stamp) < 0 || other.isTurn && other.state == inForce
		switch {
		case !p.Keys.Rivals(other.Keys):
		case first && !claim.goesFirst():
			p.waitFor(other)
		case other.state == queued && !other.goesFirst(): // Or the keys that only it has would be free meanwhile.
			other.waitFor(p)
		}
	}
	for _, other := range q.claims {
		order(other)
	}
	for other := range q.turns {
		order(other)
	}
	if q.claims = append(q.claims, p); q.latest.compare(p.Stamp) < 0 {
		q.latest = p.Stamp
	}
	q.due = append(q.due, p)
	return p
}

// Wait queues a command's turn.
func (q *Queue[T]) Wait(keys *Keys) *Place[T] {
	p := &Place[T]{Claim: Claim{Stamp: q.latest, Keys: keys}, isTurn: true}
	for _, others := range [][]*Place[T]{q.claims, q.shares} {
		for _, other := range others {
			if keys.conflicts(other.Keys) {
				p.waitFor(other)
			}
		}
	}
	if q.turns == nil {
		q.turns = map[*Place[T]]struct{}{}
	}
	q.turns[p], q.due = struct{}{}, append(q.due, p)
	return p
}

// Find returns the place of a claim, or nil.
func (q *Queue[T]) Find(stamp Stamp) *Place[T] {
	has := func(p *Place[T]) bool { return p.Stamp == stamp }
	if p := find(q.claims, has); p != nil {
		return p
	}
	return find(q.shares, has)
}

// Narrow leaves a claim with only some of its keys.
func (q *Queue[T]) Narrow(p *Place[T], keys *Keys) {
	p.Keys = keys
	p.behind = slices.DeleteFunc(p.behind, func(other *Place[T]) bool {
		passes := !keys.conflicts(other.Keys)
		if passes {
			q.letPass(other)
		}
		return passes
	})
}

// Remove ends a claim or a turn, in force or not. Doing so twice is harmless.
func (q *Queue[T]) Remove(p *Place[T]) {
	switch is := func(other *Place[T]) bool { return other == p }; {
	case p.isTurn:
		delete(q.turns, p)
	case p.Keys.Shared:
		q.shares = slices.DeleteFunc(q.shares, is)
	default:
		q.claims = slices.DeleteFunc(q.claims, is)
	}
	for _, other := range p.behind {
		q.letPass(other)
	}
	p.state, p.behind = removed, nil
}

func (q *Queue[T]) letPass(p *Place[T]) {
	if p.ahead--; p.ahead == 0 {
		q.due = append(q.due, p)
	}
}

// Next puts in force a place that waits for no other, and returns it, or nil if there is none.
// For a claim, the loop then holds back commands on its keys, drains, and agrees. For a turn,
// it dispatches the command and removes the turn.
func (q *Queue[T]) Next() *Place[T] {
	for len(q.due) > 0 {
		p := q.due[0]
		if q.due[0], q.due = nil, q.due[1:]; p.state == queued && p.ahead == 0 {
			p.state = inForce
			return p
		}
	}
	return nil
}
