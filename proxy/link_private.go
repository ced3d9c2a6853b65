package proxy

import (
	"slices"
	"strconv"

	"keyway/internal/resp"
)

// maxIdlePrivateLinks bounds the private links that a loop keeps open to a
// shard for the next client that needs one.
const maxIdlePrivateLinks = 64

// borrowLink returns a link for one client's use, until returnLink or link.discard.
func (s *shard) borrowLink(l lane) *link {
	for index, candidate := range slices.Backward(s.idle) {
		if candidate.lane == l {
			s.idle = slices.Delete(s.idle, index, index+1)
			return candidate
		}
	}
	return newLink(s, l)
}

// returnLink takes back a private link that is in its lane's plain state.
func (s *shard) returnLink(l *link) {
	l.blockFor = 0
	if s.retired || l.conn == nil || l.hungUp || len(s.idle) == maxIdlePrivateLinks {
		l.discard()
		return
	}
	s.idle = append(s.idle, l)
}

// discard closes a private link for good.
func (l *link) discard() {
	l.discarded = true
	delete(l.shard.links, l)
	l.fail(errLinkDiscarded)
}

// hangUp ends a private link's wait as a client would, by ceasing to send. The
// shard then closes the connection, after any reply that it has already written.
func (l *link) hangUp() {
	l.hungUp, l.blockFor, l.heardAt = true, 0, l.loop.Elapsed()
	if l.conn == nil {
		l.fail(errLinkDiscarded)
	} else {
		l.conn.CloseWrite()
	}
}

// moveTo puts a private link into another lane.
func (l *link) moveTo(next lane) {
	previous := l.lane
	l.lane = next
	if l.conn == nil && l.cancelDial == nil {
		return // The handshake will.
	}
	if next.protocol != previous.protocol {
		l.ask((*laneChange)(l), 0, false, resp.AppendCommand(nil, "HELLO", strconv.Itoa(int(next.protocol))))
	}
	if next.database != previous.database {
		l.ask((*laneChange)(l), 0, false, resp.AppendCommand(nil, "SELECT", strconv.Itoa(l.shard.database(next))))
	}
}

// laneChange breaks a link that could not follow its client.
type laneChange link

func (l *laneChange) receive(_ int, reply []byte) {
	if value, _ := resp.Decode(reply); value.Err() != nil && !isShardFailure(reply) {
		(*link)(l).breakDown(value.Err())
	}
}
