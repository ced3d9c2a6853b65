package pubsub

import (
	"maps"
	"slices"
	"strings"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// maxBatch bounds the subscriptions that wait for a shard's confirmation.
const maxBatch = 1024

// change is a command that subscribes or unsubscribes, until it is confirmed.
//
// Clients such as Celery never wait for a confirmation, since Redis is done with the command at once. So a change
// goes to the shards as soon as it has been read. It is settled, which alters the subscriber's topics, when they
// have answered it and all before it. It is confirmed when the other proxies know.
type change struct {
	spec    *command.Spec
	names   []string
	confirm func(outcome.Reply)
	// previous is nil for the oldest.
	previous *change

	// wanted are those of a subscription's names that have been sent so far.
	wanted []string
	// missing counts the answers that it waits for.
	missing int
	// refusal is set if the command fails.
	refusal *outcome.Reply

	settled bool
	reply   outcome.Reply
	// messages follow its reply.
	messages []heldMessage
}

func (c *change) unsubscribes() bool { return strings.HasSuffix(c.spec.Name, "unsubscribe") }

func (c *change) refuse(reply outcome.Reply) { c.refusal = &reply }

// changes are a subscriber's, oldest first.
type changes struct {
	queue []*change
	// unsent is how many of them, at the end, have only been gathered.
	unsent    int
	arguments int
	// busy is set from when some are settled until they are confirmed. Later ones wait for that.
	busy bool
}

// Changing reports whether a change has yet to be confirmed.
func (s *Subscriber) Changing() bool { return len(s.changes.queue) > 0 }

// HasRoomFor reports whether a change may join those under way. A large one must be alone.
func (s *Subscriber) HasRoomFor(cmd *call.Call) bool {
	return !s.Changing() || s.changes.arguments+len(cmd.Args) <= maxBatch
}

// Gather takes a command that subscribes or unsubscribes, for [Subscriber.Send]. Replies come in the commands' order.
//
// A subscription is confirmed only once the shards listen, so that no message published after the confirmation
// is missed. A shard that is away does not stop it. Its end is confirmed only after the messages that were published before.
func (s *Subscriber) Gather(cmd *call.Call, confirm func(outcome.Reply)) {
	c := &change{spec: cmd.Spec, names: cmd.Words()[1:], confirm: confirm, previous: s.lastChange()}
	s.changes.queue = append(s.changes.queue, c)
	s.changes.unsent++
	s.changes.arguments += len(cmd.Args)
}

func (s *Subscriber) lastChange() *change {
	if !s.Changing() {
		return nil
	}
	return s.changes.queue[len(s.changes.queue)-1]
}

// Send passes the gathered changes to the shards. They were read together, so one mark serves all that unsubscribe.
func (s *Subscriber) Send() {
	gathered := s.changes.queue[len(s.changes.queue)-s.changes.unsent:]
	s.changes.unsent = 0
	marked := false
	for _, c := range gathered {
		switch {
		case !c.unsubscribes():
			s.subscribe(c)
		case !marked && s.group != nil:
			marked = true
			for _, shard := range s.hub.pool.Shards {
				if s.group.linkTo(shard).Connected() {
					s.ask(c, shard, func(outcome.Reply) {}, "PING")
				}
			}
		}
	}
	s.advance()
}

// ask sends a shard a command that the change then waits for.
func (s *Subscriber) ask(c *change, shard *pool.Shard, receive func(outcome.Reply), words ...string) {
	c.missing++
	s.backlog.await(shard, c)
	s.group.linkTo(shard).Send(s.client.Sender(), link.ReceiverFunc(func(reply outcome.Reply) {
		s.backlog.answer(shard, c)
		receive(reply)
		c.missing--
		s.advance()
	}), 0, call.New(words...))
}

func (s *Subscriber) subscribe(c *change) {
	kind := kindOf(c.spec)
	err := checkNames(c.names)
	if err == nil && c.previous == nil { // Otherwise it is small, and the count is known only in its turn.
		err = s.checkCount(kind, c.names)
	}
	if err != nil {
		c.refuse(outcome.Error(err))
		return
	}
	if s.group == nil {
		s.hub.groupFor(kind, c.names).admit(s)
	}
	s.listen(c)
}

// listen subscribes to the change's next batch of names on every shard. The change fails only if none of them does.
func (s *Subscriber) listen(c *change) {
	kind, from := kindOf(c.spec), len(c.wanted)
	c.wanted = c.names[:min(from+maxBatch, len(c.names))]
	var fresh []string
	for _, name := range c.wanted[from:] {
		if s.want(kind, name); !s.has(kind, name) {
			fresh = append(fresh, name)
		}
	}
	if len(fresh) > 0 && s.client.Memory().Evicted() {
		c.refuse(outcome.Errorf("ERR the subscriptions do not fit in max_client_memory"))
		return
	}
	shards := s.hub.pool.Shards
	asked, failed := len(fresh)*len(shards), 0
	for _, name := range fresh {
		for _, shard := range shards {
			s.ask(c, shard, func(reply outcome.Reply) {
				if leavesGap(reply) {
					s.group.fallBehind(shard, s)
				}
				if reply.IsError() {
					if failed++; failed == asked {
						c.refuse(reply.Clone())
					}
				}
			}, kind.prefix()+"subscribe", name)
		}
	}
}

// advance settles and confirms the changes whose turn has come.
func (s *Subscriber) advance() {
	if s.changes.busy {
		return
	}
	s.changes.busy = true
	ready := 0
	for ; ready < len(s.changes.queue) && s.isAnswered(s.changes.queue[ready]); ready++ {
		s.settle(s.changes.queue[ready])
	}
	if ready == 0 {
		s.changes.busy = false
		return
	}
	if ready == len(s.changes.queue) {
		s.leaveGroupIfIdle()
	}
	s.hub.audience.afterPeersKnow(s.hub.pool.Loop.Loop, func() {
		for range ready {
			s.confirmOldest()
		}
		s.changes.busy = false
		s.advance()
	})
}

// isAnswered reports whether the shards are done with a change, after sending them the next batch of a large one.
func (s *Subscriber) isAnswered(c *change) bool {
	for c.missing == 0 && c.refusal == nil && !c.unsubscribes() && len(c.wanted) < len(c.names) {
		s.listen(c)
	}
	return c.missing == 0
}

func (s *Subscriber) settle(c *change) {
	kind, names := kindOf(c.spec), c.names
	if c.refusal == nil && !c.unsubscribes() {
		if err := s.checkCount(kind, names); err != nil {
			c.refuse(outcome.Error(err))
		}
	}
	switch {
	case c.refusal != nil:
		c.reply = *c.refusal
	case c.unsubscribes():
		if len(names) == 0 {
			names = slices.Collect(maps.Keys(s.topics[kind]))
		}
		if len(names) == 0 {
			c.reply.Raw = s.appendConfirmation(nil, c.spec, nil)
		}
		for _, name := range names {
			s.leave(kind, name)
			c.reply.Raw = s.appendConfirmation(c.reply.Raw, c.spec, []byte(name))
		}
	default:
		for _, name := range names {
			s.join(kind, name)
			c.reply.Raw = s.appendConfirmation(c.reply.Raw, c.spec, []byte(name))
		}
	}
	for _, name := range c.wanted {
		s.unwant(kind, name)
	}
	c.settled = true
	s.sift(c)
}

func (s *Subscriber) confirmOldest() {
	c := s.changes.queue[0]
	if s.changes.queue[0], s.changes.queue = nil, s.changes.queue[1:]; s.Changing() {
		s.changes.queue[0].previous = nil
	}
	s.changes.arguments -= 1 + len(c.names)
	for _, message := range c.messages {
		s.uncount(message)
	}
	c.confirm(c.reply)
	for _, message := range c.messages {
		s.client.Push(message.bytes)
	}
}
