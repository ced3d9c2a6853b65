package pubsub

import (
	"bytes"
	"slices"

	"keyway/proxy/internal/pool"
)

const (
	// MaxUnreadBytes of messages disconnect a subscriber, as in Redis.
	MaxUnreadBytes = 32 << 20
	// heldMessageBytes is roughly what a message costs to keep, beyond its bytes.
	heldMessageBytes = 64
)

// backlog places the messages that arrive while a subscriber's changes are under way.
//
// A shard's answer to a change marks that change's place among the shard's messages. So a message belongs just
// before the first change that its shard has yet to answer, and is delivered if its topic is subscribed to there.
// One for a confirmed topic may come earlier, as long as it passes no other.
type backlog struct {
	// unanswered holds each shard's changes, oldest first.
	unanswered map[*pool.Shard][]*change
	bytes      int
}

type heldMessage struct {
	// topic is nil for a message that any subscription lets through.
	topic *topic
	bytes []byte
}

func (m heldMessage) size() int { return len(m.bytes) + heldMessageBytes }

// await notes that a shard is asked about a change. The first question and its answer are the mark.
func (b *backlog) await(shard *pool.Shard, c *change) {
	waiting := b.unanswered[shard]
	if len(c.wanted) > maxBatch || len(waiting) > 0 && waiting[len(waiting)-1] == c {
		return
	}
	if b.unanswered == nil {
		b.unanswered = map[*pool.Shard][]*change{}
	}
	b.unanswered[shard] = append(waiting, c)
}

func (b *backlog) answer(shard *pool.Shard, c *change) {
	waiting := b.unanswered[shard]
	switch index := slices.Index(waiting, c); {
	case index < 0:
	case len(waiting) == 1:
		delete(b.unanswered, shard)
	default:
		b.unanswered[shard] = slices.Delete(waiting, index, index+1)
	}
}

// takesAtOnce reports whether a message is to be pushed now. If not, it has been held or is not meant for the subscriber.
// from is nil for a message of the proxy's own, which belongs behind all changes.
func (s *Subscriber) takesAtOnce(from *pool.Shard, about *topic, message []byte) bool {
	follows := s.lastChange()
	if follows == nil {
		return true
	}
	if waiting := s.backlog.unanswered[from]; len(waiting) > 0 {
		follows = waiting[0].previous
	}
	switch hears := s.hears(about); {
	case follows == nil:
		return hears
	case hears && s.backlog.bytes == 0 && !s.changes.queue[0].settled:
		return true
	case follows.settled && !hears, s.client.Gone():
	case s.backlog.bytes > MaxUnreadBytes:
		s.client.Disconnect()
	default:
		held := heldMessage{about, bytes.Clone(message)}
		follows.messages = append(follows.messages, held)
		s.backlog.bytes += held.size()
		s.client.Memory().Add(held.size())
	}
	return false
}

func (s *Subscriber) hears(about *topic) bool {
	if about == nil {
		return s.Active()
	}
	return s.has(about.kind, about.name)
}

// PushIfSubscribed sends a message of the proxy's own to a client that has any subscription, or is about to.
func (s *Subscriber) PushIfSubscribed(message []byte) {
	if s != nil && s.takesAtOnce(nil, nil, message) && s.Active() {
		s.client.Push(message)
	}
}

// sift drops the messages that are not meant for the subscriber as a change has just left it.
func (s *Subscriber) sift(c *change) {
	c.messages = slices.DeleteFunc(c.messages, func(message heldMessage) bool {
		unwanted := !s.hears(message.topic)
		if unwanted {
			s.uncount(message)
		}
		return unwanted
	})
}

// DropBacklog is for a closed client, whose changes may take long to be answered.
func (s *Subscriber) DropBacklog() {
	if s == nil {
		return
	}
	for _, c := range s.changes.queue {
		c.messages = nil
	}
	s.client.Memory().Resize(&s.backlog.bytes, 0)
}

func (s *Subscriber) uncount(message heldMessage) {
	s.backlog.bytes -= message.size()
	s.client.Memory().Add(-message.size())
}
