package proxy

import (
	"bytes"

	"keyway/internal/command"
)

// noConnection is the number of no connection, and so voids a watch.
const noConnection = -1

// watch is a client's WATCH: a private link to the shard of the watched keys.
// Only WATCH and the transaction take it, each behind the barrier.
type watch struct {
	link *link
	key  []byte // the first one watched
	// The watch is void once the link's connection or the placement is another.
	connection int
	epoch      uint64
	// failure is set if a key could not be watched, and dooms the transaction.
	failure string
}

func (c *client) startWatch(cmd call) verdict {
	if c.transaction != nil {
		return c.refuse(cmd, command.ErrWatchInMulti.Error())
	}
	return c.startTask(cmd, (*task).addWatch)
}

func (t *task) addWatch(cmd call) []byte {
	if t.watch == nil {
		key := bytes.Clone(cmd.args[1])
		owner := t.pool.owner(key)
		l := t.linkTo(owner) // A tracking client's links are private already, and must see its reads.
		if t.tracker == nil {
			l = owner.borrowLink(t.lane)
		}
		t.watch = &watch{link: l, key: key, connection: l.failures, epoch: owner.pool.placement.Epoch()}
	}
	w := t.watch
	for _, key := range cmd.args[1:] {
		if !t.pool.together(w.key, key) {
			w.failure = errorSpans
			return errorReply(errorKeysApart)
		}
	}
	if w.link.discarded { // EXEC will find the watch void.
		return replyOK
	}
	w.link.moveTo(t.lane)
	t.send(w.link, cmd.words()...)
	reply := t.collect()[0]
	if reply.Err() != nil {
		w.connection = noConnection
	}
	if isSlotMoving(reply.Raw) { // EXEC will have the client try again.
		return replyOK
	}
	return reply.Raw
}

// holds reports whether the shard would still notice a change of the watched keys.
func (w *watch) holds(c *client) bool {
	owner := c.pool.owner(w.key)
	// A cluster's node counts a key's migration as a change.
	placed := owner.pool.placement.Epoch() == w.epoch || owner.pool.cluster != nil
	return w.link.failures == w.connection && w.link.shard == owner && placed
}

func (c *client) unwatch() {
	if c.watch == nil {
		return
	}
	l := c.watch.link
	c.watch = nil
	if l.conn != nil {
		l.tell("UNWATCH")
	}
	if l.listener == nil {
		l.shard.returnLink(l)
	}
}
