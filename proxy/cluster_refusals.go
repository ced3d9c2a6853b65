package proxy

import (
	"bytes"
	"errors"
	"slices"

	"keyway/internal/cluster"
	"keyway/internal/command"
	"keyway/internal/resp"
)

var (
	errSlotMoving = errors.New("the key's slot is changing hands")
	errOvertaken  = errors.New("it refused the command, and then ran a later one on the same key")
)

// screen is the state of a link to a cluster's node, whose every reply may be a
// refusal: MOVED, ASK, TRYAGAIN or CLUSTERDOWN. The journal has the commands.
//
//	link.onReply -> takesReply -> detour.errands -> errand.send -> link.hand
//
// These rules keep a client's commands in order for each key:
//   - All that it has under way for one slot is on one link. After any change of the
//     topology, and after a refusal, it dispatches nothing until all is answered.
//   - Refused commands wait in a detour until that link has answered the client's
//     others, and are then sent on one at a time.
//   - A node that refuses a command on one key goes on refusing those on that key.
//     That is not so for several keys, so nothing follows those closely: see keyOrder.
//   - If a later command on the key has run all the same, the refused one fails.
type screen struct {
	// steps are those of a transaction that has not been answered to its end.
	steps []step
	// detours are those that still gather this link's refusals.
	detours map[*client]*detour
	// leaving means that the connection ends with the queue: see link.leave. A shared
	// link stays so, since only a task that still has it in hand can use it again.
	leaving bool
}

// step is a request that has left its link, with its command and the node's reply.
type step struct {
	*request
	encoded, reply []byte
}

func (s step) clone() step { return step{s.request, bytes.Clone(s.encoded), bytes.Clone(s.reply)} }

// takesReply reports whether the request, which has just left the queue, is to be
// answered otherwise than by this reply. A transaction is judged as a whole.
func (l *link) takesReply(r *request, reply []byte) bool {
	switch r.receiver.(type) {
	case *detour, *errand: // They judge their replies themselves.
		return false
	}
	last := step{r, l.kept[len(l.kept)-int(l.offset-r.offset):][:r.size], reply}
	if string(last.encoded) == encodedMulti || len(l.steps) > 0 && string(last.encoded) != encodedExec {
		l.steps = append(l.steps, last.clone())
		return true
	}
	if len(l.steps)+len(l.detours) == 0 && !resp.IsError(reply) {
		return false
	}

	steps := append(l.steps, last)
	l.steps = nil
	c := r.sender()
	refusal, refused := refusalAmong(steps)
	switch {
	case !refused:
		if d := l.detours[c]; d != nil {
			d.overtake(newErrand(d, steps))
		}
		l.handSteps(steps[:len(steps)-1])
		return false
	case l.redirectsFor(c):
		steps[len(steps)-1] = last.clone()
		l.detourOf(c).add(steps, refusal)
	default:
		if _, listens := l.listener.(hubEar); !listens { // The hub offers a shard channel to every node.
			l.shard.pool.cluster.doubt(refusal.Address)
		}
		l.failSteps(steps, errSlotMoving)
	}
	return true
}

func refusalAmong(steps []step) (refusal cluster.Refusal, refused bool) {
	for _, s := range steps {
		if refusal, refused = cluster.ParseRefusal(s.reply); refused {
			break
		}
	}
	return refusal, refused
}

// redirectsFor reports whether what a client has sent on the link would mean the same on another.
func (l *link) redirectsFor(c *client) bool {
	switch {
	case c == nil:
		return false
	case c.watch != nil && c.task != nil && c.task.cmd.spec.Route == command.RouteTransaction:
		return false
	case c.tracker != nil && l.listener == listener(c.tracker):
		return true
	}
	return l.stateless && l.listener == nil
}

func (l *link) handSteps(steps []step) {
	for _, s := range steps {
		l.hand(s.request, s.reply)
	}
}

func (l *link) failSteps(steps []step, cause error) {
	l.shard.pool.stats.ForwardErrors++
	for _, s := range steps {
		l.hand(s.request, shardFailure(l.shard, cause, s.writes, false))
	}
}

// isSlotMoving tells the failure that stands for a refusal on a private link.
func isSlotMoving(reply []byte) bool {
	return isShardFailure(reply) && bytes.Contains(reply, []byte(errSlotMoving.Error()))
}

// leave has a link to a node that is no longer its shard's primary, but still
// answers, hear out what it has been sent. It reports false if there is nothing to hear.
// Closing it would leave writes in doubt that the node is about to refuse.
func (l *link) leave() bool {
	_, tracks := l.listener.(*tracker)
	if l.conn == nil || l.head == nil || l.blockFor > 0 || l.listener != nil && !tracks {
		return false
	}
	l.leaving = true
	for _, links := range []sharedLinks{l.shard.shared, l.shard.confirming} {
		if index := slices.Index(links, l); index >= 0 {
			links[index] = nil
		}
	}
	return true
}
