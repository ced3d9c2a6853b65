package pubsub

import (
	"maps"
	"slices"
	"strings"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// MaxBatch bounds the subscriptions that wait for a shard's confirmation.
const MaxBatch = 1024

// change is one command that subscribes or unsubscribes.
type change struct {
	cmd   *call.Call
	reply outcome.Reply
	// changed are the topics that it has joined or left.
	changed []string
	failed  bool
}

// joining is a subscription that the shards have yet to be sent.
type joining struct {
	by   *change
	name string
}

func unsubscribes(cmd *call.Call) bool { return strings.HasSuffix(cmd.Spec.Name, "unsubscribe") }

// Change carries out consecutive commands that subscribe or unsubscribe, in the round trips of one, and returns their replies.
// Only a lone command may have more than [MaxBatch] arguments in all, or a message could follow the end of its subscription.
//
// A subscription is confirmed only once the shards listen, so that no message published after the confirmation
// is missed. A shard that is away does not stop it. Its end is confirmed only after the messages that were published before.
func (s *Subscriber) Change(t *task.Task, commands []*call.Call) (replies []outcome.Reply) {
	if s.Active() && slices.ContainsFunc(commands, unsubscribes) {
		t.YieldsToPushes = true
		s.group.awaitMessages(t, t.Pool().Shards...)
		t.YieldsToPushes = false
	}
	for replies = s.apply(t, commands); len(replies) < len(commands); { // After a failure they go one by one.
		replies = append(replies, s.apply(t, commands[len(replies):][:1])...)
	}
	s.leaveGroupIfIdle()
	s.hub.audience.awaitPeers(t)
	return replies
}

// apply returns the commands' replies, up to the first that the shards fail. It undoes that one and those after it.
func (s *Subscriber) apply(t *task.Task, commands []*call.Call) (replies []outcome.Reply) {
	changes, unsent, listening := make([]change, len(commands)), []joining(nil), true
	for i := 0; i < len(commands) && listening; i++ {
		c := &changes[i]
		if c.cmd = commands[i]; unsubscribes(c.cmd) {
			s.unsubscribe(c)
		} else {
			unsent, listening = s.subscribe(t, c, unsent)
		}
	}
	if listening {
		s.listen(t, unsent)
	}
	if failed := slices.IndexFunc(changes, func(c change) bool { return c.failed }); failed >= 0 {
		for _, c := range slices.Backward(changes[failed:]) {
			s.undo(c)
		}
		changes = changes[:failed+1]
	}
	for _, c := range changes {
		replies = append(replies, c.reply)
	}
	return replies
}

// subscribe adds to the subscriptions that are unsent, and sends them whenever a batch is full.
func (s *Subscriber) subscribe(t *task.Task, c *change, unsent []joining) (stillUnsent []joining, listening bool) {
	kind, names := kindOf(c.cmd.Spec), c.cmd.Words()[1:]
	if err := s.checkLimits(kind, names); err != nil {
		c.reply = outcome.Error(err)
		return unsent, true
	}
	if s.group == nil {
		s.hub.groupFor(kind, names).admit(s)
	}
	for _, name := range names {
		if s.join(kind, name) {
			c.changed, unsent = append(c.changed, name), append(unsent, joining{c, name})
		}
		if c.reply.Raw = s.appendConfirmation(c.reply.Raw, c.cmd.Spec, []byte(name)); len(unsent) < MaxBatch {
			continue
		}
		if !s.listen(t, unsent) {
			return nil, false
		}
		unsent = unsent[:0]
	}
	return unsent, true
}

func (s *Subscriber) unsubscribe(c *change) {
	kind, names := kindOf(c.cmd.Spec), c.cmd.Words()[1:]
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(s.topics[kind]))
	}
	if len(names) == 0 {
		c.reply.Raw = s.appendConfirmation(nil, c.cmd.Spec, nil)
	}
	for _, name := range names {
		if s.leave(kind, name) {
			c.changed = append(c.changed, name)
		}
		c.reply.Raw = s.appendConfirmation(c.reply.Raw, c.cmd.Spec, []byte(name))
	}
}

// undo need not have the shards listen again, since a command that unsubscribes cannot fail when it is repeated.
func (s *Subscriber) undo(c change) {
	for _, name := range c.changed {
		if unsubscribes(c.cmd) {
			s.join(kindOf(c.cmd.Spec), name)
		} else {
			s.leave(kindOf(c.cmd.Spec), name)
		}
	}
}

// listen subscribes on every shard. It fails a command only if none of them has, and reports whether it has failed none.
func (s *Subscriber) listen(t *task.Task, unsent []joining) (listening bool) {
	unsent = slices.DeleteFunc(unsent, func(j joining) bool { // A later command may have unsubscribed.
		_, joined := s.topics[kindOf(j.by.cmd.Spec)][j.name]
		return !joined
	})
	if len(unsent) > 0 && t.Memory().Evicted() {
		unsent[0].by.failed, unsent[0].by.reply = true, outcome.Errorf("ERR the subscriptions do not fit in max_client_memory")
		return false
	}
	shards := t.Pool().Shards
	for _, j := range unsent {
		for _, shard := range shards {
			t.SendOn(s.group.linkTo(shard), kindOf(j.by.cmd.Spec).prefix()+"subscribe", j.name)
		}
	}
	replies, heard := t.CollectRaw(), map[*change]bool{}
	for i, reply := range replies {
		if !reply.IsError() {
			heard[unsent[i/len(shards)].by] = true
		} else if leavesGap(reply) {
			s.group.fallBehind(shards[i%len(shards)], s)
		}
	}
	for i, j := range unsent {
		if !heard[j.by] {
			j.by.failed, j.by.reply = true, replies[i*len(shards)]
			return false
		}
	}
	return true
}
