package link

import (
	"cmp"
	"errors"
	"strconv"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
)

// minWait is the shortest time that WAIT does not take for "without limit".
const minWait = time.Millisecond

var errUnconfirmed = errors.New("no replica has confirmed the write")

// unconfirmed holds a link's replies from the first write that a replica must
// have, until the reply to a WAIT. That WAIT joins the end of the queue, so one
// covers every write that is under way.
type unconfirmed struct {
	units   []*Unit
	replies []byte
	askedAt time.Duration
}

func (l *Link) holdForReplica(u *Unit, raw []byte) {
	if _, isWait := u.To.(*confirmation); isWait {
		l.Hand(u, outcome.Of(raw))
		return
	}
	held := &l.unconfirmed
	if len(held.units) == 0 {
		// WAIT covers only its own link's changes. A write that changes nothing may rest on another's.
		if !l.group.InCluster { // A cluster would send this to every node, and not to the replica.
			l.Tell("PUBLISH", fence.QuietChannel, "")
		}
		l.sendWait()
	}
	held.units, held.replies = append(held.units, u), append(held.replies, raw...)
}

func (l *Link) sendWait() {
	// A shard without replicas must answer before it is taken for silent.
	limit := max(cmp.Or(l.timeout(), DefaultTimeout)*3/4, minWait)
	l.unconfirmed.askedAt = l.loop.Elapsed()
	l.Send(nil, (*confirmation)(l), 0, call.New("WAIT", "1", strconv.FormatInt(limit.Milliseconds(), 10)))
}

// waitWasDelayed reports whether a slow command has kept the shard from ending WAIT in time,
// and so perhaps from reading a confirmation.
func (l *Link) waitWasDelayed() bool {
	held, now := &l.unconfirmed, l.loop.Elapsed()
	return l.conn != nil && len(held.units) > 0 && now-held.askedAt > l.timeout()*7/8 && now-held.units[0].Started < l.busyTimeout()
}

// confirmation receives the reply to WAIT.
type confirmation Link

func (c *confirmation) Receive(_ int, reply outcome.Reply) {
	switch l, counted := (*Link)(c), resp.Kind(reply.Raw[0]) == resp.KindInt; {
	case counted && reply.Raw[1] != '0':
		l.releaseUnconfirmed(nil)
	case counted && l.waitWasDelayed():
		l.sendWait()
	default:
		l.releaseUnconfirmed(errUnconfirmed)
	}
}

// releaseUnconfirmed hands on the held replies. With a cause, the writes among them fail.
func (l *Link) releaseUnconfirmed(cause error) {
	held := l.unconfirmed
	l.unconfirmed = unconfirmed{}
	rest := held.replies
	for _, u := range held.units {
		var reply outcome.Reply
		if reply.Raw, rest = resp.Next(rest); cause != nil && u.confirms && !reply.IsError() {
			reply = outcome.Unavailable(l.group.Name, cause, outcome.MaybeApplied)
			l.group.Stats.Unconfirmed++
		}
		l.Hand(u, reply)
	}
	if cap(held.replies) <= maxKeptJournalBytes {
		clear(held.units)
		l.unconfirmed = unconfirmed{units: held.units[:0], replies: held.replies[:0]}
	}
}
