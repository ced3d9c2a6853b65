package link

import (
	"errors"

	"keyway/internal/base/descriptors"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
)

// A client may keep a borrowed link for ever, by a WATCH without EXEC or a WAIT without a timeout.
// So when the proxy's descriptors or a shard's connections run out, the loop closes the one that has
// been out longest. Its transaction then aborts, or its WAIT fails, as if the shard had closed it.

var errReclaimed = errors.New("connections are short, and its connection was needed for another client")

// noteConnected puts a borrowed link last among those that may be reclaimed.
func (l *Link) noteConnected() {
	if l.Role == Private && l.Use != descriptors.Own {
		l.lent = l.group.Loop.lent.PushBack(l)
	}
}

func (l *Link) noteDisconnected() {
	if l.lent != nil {
		l.group.Loop.lent.Remove(l.lent)
		l.lent = nil
	}
}

// isReclaimable reports whether closing a borrowed link would leave no write in doubt.
func (l *Link) isReclaimable() bool {
	_, holdsWrite := l.unreplicated.oldest()
	waits := l.head != nil && l.tail.Spec != nil && call.Has(l.tail.Spec, call.WaitsForReplicas) && l.head == l.tail
	return l.Use == descriptors.Borrowed && (l.head == nil || waits) && !holdsWrite && len(l.unconfirmed.units) == 0
}

// makeRoom reports whether it has closed another link, for lack of which an attempt has failed.
// A link that is to last gets no room: it could not be reclaimed in its turn.
func (l *Link) makeRoom(cause error) bool {
	shardIsFull := resp.IsOutOfClients(cause)
	if l.DescriptorUse() == descriptors.Lasting || l.Replica != nil || !shardIsFull && !errors.Is(cause, descriptors.ErrScarce) {
		return false
	}
	for e := l.group.Loop.lent.Front(); e != nil; e = e.Next() {
		if other := e.Value.(*Link); other.isReclaimable() && (!shardIsFull || other.group == l.group) {
			other.fail(errReclaimed)
			return true
		}
	}
	return false
}
