package proxy

import (
	"cmp"
	"slices"
	"strings"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// topicKind is one of the three name spaces of pub/sub.
type topicKind uint8

const (
	kindChannel topicKind = iota
	kindPattern
	kindShardChannel
	topicKinds
)

// prefix is the letter in front of the kind's commands and messages.
func (k topicKind) prefix() string { return [...]string{"", "p", "s"}[k] }

func kindOf(spec *command.Spec) topicKind {
	switch spec.Name {
	case "psubscribe", "punsubscribe":
		return kindPattern
	case "ssubscribe", "sunsubscribe", "spublish", "pubsub|shardchannels", "pubsub|shardnumsub":
		return kindShardChannel
	}
	return kindChannel
}

// topic is what a client subscribes to.
type topic struct {
	kind topicKind
	name string
}

// subscriber is a client's subscriptions, by kind.
type subscriber [topicKinds]map[string]struct{}

// count is the number that Redis reports with a confirmation.
func (s *subscriber) count(kind topicKind) int {
	switch {
	case s == nil:
		return 0
	case kind == kindShardChannel:
		return len(s[kind])
	}
	return len(s[kindChannel]) + len(s[kindPattern])
}

func addPubSubCommands(table handlerTable) {
	table.add(asTask((*task).subscribe), "subscribe", "psubscribe", "ssubscribe")
	table.add(asTask((*task).unsubscribe), "unsubscribe", "punsubscribe", "sunsubscribe")
	table.add(routed((*client).publish), "publish", "spublish")
	table.add(atOnce(func(c *client, cmd call) []byte { return c.pool.audience.describe(cmd) }),
		"pubsub|channels", "pubsub|shardchannels", "pubsub|numsub", "pubsub|shardnumsub", "pubsub|numpat")
}

func allowedWhileSubscribed(spec *command.Spec) bool {
	return strings.HasSuffix(spec.Name, "subscribe") || spec.Name == "ping" || spec.Name == "quit" || spec.Name == "reset"
}

// subscribe confirms only once the shards listen, so that no message published
// after the confirmation is missed. A shard that is away does not stop it.
func (t *task) subscribe(cmd call) []byte {
	kind := kindOf(cmd.spec)
	var confirmations []byte
	var added []topic
	for _, name := range cmd.words()[1:] {
		if t.join(topic{kind, name}) {
			added = append(added, topic{kind, name})
		}
		confirmations = t.appendConfirmation(confirmations, cmd.spec, []byte(name))
	}
	for _, s := range t.pool.shards {
		for _, topic := range added {
			t.send(t.pool.hub.linkTo(s), kind.prefix()+"subscribe", topic.name)
		}
	}
	replies := t.collectRaw()
	if len(replies) == 0 || slices.ContainsFunc(replies, func(reply []byte) bool { return !resp.IsError(reply) }) {
		return confirmations
	}
	for _, topic := range added {
		t.leave(topic)
	}
	return replies[0]
}

// unsubscribe confirms only after the messages that were published before it.
func (t *task) unsubscribe(cmd call) (confirmations []byte) {
	if t.subscriber != nil {
		t.yieldsToPushes = true
		t.hearOut(t.pool.shards...)
	}
	kind, names := kindOf(cmd.spec), cmd.words()[1:]
	if len(names) == 0 && t.subscriber != nil {
		for name := range t.subscriber[kind] {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return t.appendConfirmation(nil, cmd.spec, nil)
	}
	for _, name := range names {
		t.leave(topic{kind, name})
		confirmations = t.appendConfirmation(confirmations, cmd.spec, []byte(name))
	}
	return confirmations
}

// hearOut waits until the messages that some shards have already sent have arrived.
func (t *task) hearOut(shards ...*shard) {
	for _, s := range shards {
		if l := t.pool.hub.linkTo(s); l.conn != nil {
			t.send(l, "PING")
		}
	}
	t.collectRaw()
}

func (c *client) appendConfirmation(dst []byte, spec *command.Spec, name []byte) []byte {
	dst = appendStrings(resp.AppendPushHeader(dst, c.lane.protocol, 3), spec.Name)
	if name == nil {
		dst = resp.AppendNull(dst, c.lane.protocol)
	} else {
		dst = resp.AppendBulk(dst, name)
	}
	return resp.AppendInt(dst, int64(c.subscriber.count(kindOf(spec))))
}

func (c *client) subscribes(to topic) bool {
	if c.subscriber == nil {
		return false
	}
	_, found := c.subscriber[to.kind][to.name]
	return found
}

func (c *client) join(to topic) (added bool) {
	if c.subscribes(to) {
		return false
	}
	c.subscriber = cmp.Or(c.subscriber, new(subscriber))
	if c.subscriber[to.kind] == nil {
		c.subscriber[to.kind] = map[string]struct{}{}
	}
	c.subscriber[to.kind][to.name] = struct{}{}
	c.modes |= modeSubscribed
	c.pool.hub.add(to, c)
	c.pool.audience.change(to, +1)
	return true
}

func (c *client) leave(from topic) {
	if !c.subscribes(from) {
		return
	}
	delete(c.subscriber[from.kind], from.name)
	if c.subscriber.count(kindChannel)+c.subscriber.count(kindShardChannel) == 0 {
		c.subscriber = nil
		c.modes &^= modeSubscribed
	}
	c.pool.hub.remove(from, c)
	c.pool.audience.change(from, -1)
}

func (c *client) unsubscribeAll() {
	if c.subscriber == nil {
		return
	}
	for kind, names := range *c.subscriber {
		for name := range names {
			c.leave(topic{topicKind(kind), name})
		}
	}
}

// publish sends every plain message through the same shard, which gives them
// one order as on one Redis. Shard channels spread over the pool like keys.
func (c *client) publish(cmd call) verdict {
	// A message often announces an earlier write, so it must not overtake one.
	if afterMessage := c.head != nil && c.tail.spec == cmd.spec; !afterMessage && !c.barrier() {
		return deferred
	}
	through := c.pool.anyShard()
	if index := c.pool.placement.Shard(cmd.args[1]); kindOf(cmd.spec) == kindShardChannel && index >= 0 {
		through = c.pool.shards[index]
	} else if key, notifies := notifiedKey(cmd.args[1], cmd.args[2]); notifies && c.pool.cluster != nil {
		return c.refuse(cmd, errorPublishedNotification)
	} else if notifies && c.pool.placement.Shard(key) >= 0 {
		through = c.pool.owner(key) // From another shard it would pass for a stray's.
	}
	if c.subscriber != nil { // It may hear itself, and then before its next reply.
		return c.startTask(cmd, func(t *task, cmd call) []byte {
			receivers := t.pool.audience.receivers(cmd)
			if reply := t.call(through, cmd.words()...); !succeeded(reply) {
				return reply.Raw
			}
			t.hearOut(through)
			return intReply(receivers)
		})
	}
	l := c.linkTo(through)
	if l.congested() {
		return l.stall(c)
	}
	l.ask((*publication)(c.accept(cmd)), c.pool.audience.receivers(cmd), true, cmd.encoded)
	return taken
}

// publication puts the number of real subscribers in the place of the shard's
// count, which is of hubs.
type publication request

func (p *publication) receive(receivers int, reply []byte) {
	if !resp.IsError(reply) {
		reply = intReply(receivers)
	}
	(*request)(p).complete(reply)
}
