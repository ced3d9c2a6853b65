package proxy

import (
	"time"

	"keyway/internal/fence"
	"keyway/internal/resp"
)

// waitForReplicas is WAIT and WAITAOF: the lowest counts of any shard. The
// client's writes took other links, so a PUBLISH, which is replicated, first
// brings the private link's offset past them.
func (t *task) waitForReplicas(cmd call) []byte {
	t.beginBlocking()
	var links []*link
	var markers []*aside
	for _, s := range t.pool.shards {
		l := s.borrowLink(t.lane)
		l.blockFor, links = parseTimeout(cmd.args[len(cmd.args)-1], time.Millisecond), append(links, l)
		if t.pool.cluster == nil {
			l.tell("PUBLISH", fence.QuietChannel, "")
		} else {
			markers = append(markers, t.replicateNothing(l))
		}
		t.send(l, cmd.words()...)
	}
	t.blocked.resting = true
	t.await(func() bool {
		// Waiting takes nothing, so it goes on for a client that has only stopped sending.
		cause := t.blocked.interruption
		return t.missing == 0 || t.gone || cause > interruptedByHold && cause != interruptedByHangUp
	})
	for _, l := range links {
		if l.head != nil {
			l.hangUp()
		}
	}
	replies := t.collect()
	for _, l := range links {
		l.shard.returnLink(l)
	}
	for _, marker := range markers {
		if marker.reply.Err() != nil {
			replies = append(replies, marker.reply)
		}
	}
	if failure := firstError(replies); failure != nil {
		if t.blocked.interruption > interruptedByTimeout {
			return t.endWithoutResult()
		}
		return failure
	}
	if cmd.spec.Name == "wait" {
		return intReply(lowest(replies, func(v resp.Value) int64 { return v.Int }))
	}
	reply := resp.AppendArrayHeader(nil, 2)
	for i := range 2 {
		reply = resp.AppendInt(reply, lowest(replies, func(v resp.Value) int64 { return elementAt(v, i).Int }))
	}
	return reply
}

// replicateNothing stands in for PUBLISH, which a cluster does not replicate. A key
// would need a slot of the node's; a library that comes and goes needs none.
func (t *task) replicateNothing(l *link) *aside {
	l.tell("MULTI")
	l.tell("FUNCTION", "LOAD", "#!lua name=keyway_wait\nredis.register_function('keyway_wait', function() end)")
	l.tell("FUNCTION", "DELETE", "keyway_wait")
	return t.askAside(l, "EXEC")
}
