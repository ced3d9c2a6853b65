package blocking

import (
	"bytes"
	"slices"

	"keyway/internal/base/budget"
	"keyway/proxy/internal/outcome"
)

// One by one, a burst of elements would cost two round trips for each waiter. So the first of a line also
// pops for those right behind it, in one pipeline. It does so for as many as have been served since the
// line last settled, which makes the pops in vain no more than those that succeed.

// maxFollowers bounds the replies that the first of a line has in its account for others.
const maxFollowers = 31

// serve tries the keys of some places that the waiter is first in.
func (w *waiter) serve(tried []*place) outcome.Reply {
	t, cmd := w.task, narrow(w.cmd, tried)
	if refusal, granted := awaitAccess(t); !granted {
		return refusal
	}
	owner := t.Pool().CommonOwner(cmd)
	plain, named := plainForm(cmd)
	if len(tried) > 1 || owner == nil || plain == nil || kindOf(cmd) == readsStream {
		return w.try(cmd)
	}
	followers, l := w.lines.reserve(tried[0]), t.SharedLinkTo(owner)
	t.Forward(l, plain)
	for _, follower := range followers {
		theirs, _ := plainForm(narrow(follower.cmd, tried))
		t.Forward(l, theirs)
	}
	replies := t.CollectRaw()
	for i, reply := range replies {
		if named {
			replies[i] = withKey(cmd.Args[1], reply)
		}
	}
	w.lines.handOut(tried[0], followers, replies)
	return replies[0]
}

// canServe reports whether another waiter's pop needs the same access, and takes the same link.
// It reads only what is fixed once a waiter is in line.
func (w *waiter) canServe(other *waiter) bool {
	sameKey := func(ours, theirs int) bool { return bytes.Equal(w.cmd.Args[ours], other.cmd.Args[theirs]) }
	return other.wellFormed && other.front == w.front && other.state == w.state && other.cmd.Spec == w.cmd.Spec &&
		slices.EqualFunc(w.cmd.KeyIndexes(), other.cmd.KeyIndexes(), sameKey)
}

// reserve returns the waiters to pop for. Nothing ends their waits before [Lines.handOut].
func (ls *Lines) reserve(first *place) (followers []*waiter) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for e := first.element.Next(); e != nil && len(followers) < min(first.line.served, maxFollowers); e = e.Next() {
		next := e.Value.(*place).waiter
		if !next.idle || next.verdict.Raw != nil || !first.waiter.canServe(next) {
			break
		}
		next.idle, next.reserved, followers = false, true, append(followers, next)
	}
	return followers
}

// handOut takes the replies for the first of a line and its followers. Those without a result go on waiting.
func (ls *Lines) handOut(first *place, followers []*waiter, replies []outcome.Reply) {
	ls.mutex.Lock()
	defer ls.mutex.Unlock()
	for i, reply := range replies {
		result := !reply.IsNull() && !isPassing(reply)
		if len(reply.Raw) >= budget.StepBytes {
			first.line.served = 0
		} else if result {
			first.line.served++
		}
		if i == 0 {
			continue
		}
		follower := followers[i-1]
		if follower.reserved = false; result {
			follower.result = reply
		}
		follower.wake()
	}
}
