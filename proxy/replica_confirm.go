package proxy

import (
	"cmp"
	"errors"
	"time"

	"keyway/internal/fence"
	"keyway/internal/resp"
)

// minWait is the shortest time that WAIT does not take for "without limit".
const minWait = time.Millisecond

var errUnconfirmed = errors.New("no replica has confirmed the write")

// unconfirmed holds a link's replies from the first write that a replica must
// have, until the reply to a WAIT. That WAIT joins the end of the queue, so one
// covers every write that is under way.
type unconfirmed struct {
	requests []*request
	replies  []byte
}

// confirmLast has the write just sent on l wait for a replica, if the client's command must.
func (c *client) confirmLast(l *link) { l.tail.confirms = c.confirms && l.tail.writes }

func (l *link) holdForReplica(r *request, reply []byte) {
	if _, isWait := r.receiver.(*confirmation); isWait {
		l.hand(r, reply)
		return
	}
	u := &l.unconfirmed
	if len(u.requests) == 0 {
		// A shard without replicas must answer before it is taken for silent.
		patience := cmp.Or(l.timeout(), defaultDialTimeout) * 3 / 4
		// WAIT covers only its own link's changes. A write that changes nothing may rest on another's.
		if l.shard.pool.cluster == nil { // A cluster would send this to every node, and not to the replica.
			l.tell("PUBLISH", fence.QuietChannel, "")
		}
		l.ask((*confirmation)(l), 0, false, resp.AppendCommand(nil, "WAIT", "1", milliseconds(max(patience, minWait))))
	}
	u.requests, u.replies = append(u.requests, r), append(u.replies, reply...)
}

// confirmation receives the reply to WAIT.
type confirmation link

func (c *confirmation) receive(_ int, reply []byte) {
	if resp.Kind(reply[0]) == resp.KindInt && reply[1] != '0' {
		(*link)(c).releaseUnconfirmed(nil)
	} else {
		(*link)(c).releaseUnconfirmed(errUnconfirmed)
	}
}

// releaseUnconfirmed hands on the held replies, or the doubt in place of a write's.
func (l *link) releaseUnconfirmed(doubt error) {
	held := l.unconfirmed
	l.unconfirmed = unconfirmed{}
	replies := held.replies
	for _, r := range held.requests {
		var reply []byte
		if reply, replies = resp.Next(replies); doubt != nil && r.confirms && !resp.IsError(reply) {
			reply = shardFailure(l.shard, doubt, true, true)
			l.shard.stats.Unconfirmed++
		}
		l.hand(r, reply)
	}
	if cap(held.replies) <= maxKeptJournalBytes {
		clear(held.requests)
		l.unconfirmed = unconfirmed{held.requests[:0], held.replies[:0]}
	}
}
