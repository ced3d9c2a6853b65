// Package pubsub is publish and subscribe over many shards.
//
// A script or a transaction publishes on the shard of its keys, whatever the channel. So each
// loop's [Hub] subscribes on every shard, once for all its clients. A message is published on
// one shard, and so arrives once. The [Audience] counts subscribers over all loops.
package pubsub

import (
	"maps"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// Kind is one of the three name spaces of pub/sub.
type Kind uint8

// The name spaces.
const (
	Channel Kind = iota
	Pattern
	ShardChannel
	kinds
)

// prefix is the letter in front of the kind's commands and messages.
func (k Kind) prefix() string { return [...]string{"", "p", "s"}[k] }

func kindOf(spec *command.Spec) Kind {
	switch spec.Name {
	case "psubscribe", "punsubscribe":
		return Pattern
	case "ssubscribe", "sunsubscribe", "spublish", "pubsub|shardchannels", "pubsub|shardnumsub":
		return ShardChannel
	}
	return Channel
}

// Subscriber is one client's subscriptions. Nil has none.
type Subscriber struct {
	hub    *Hub
	client task.Session
	topics [kinds]map[string]struct{}
}

// NewSubscriber returns one without subscriptions.
func (h *Hub) NewSubscriber(client task.Session) *Subscriber {
	return &Subscriber{hub: h, client: client}
}

// Topics returns the names that the client has subscribed to.
func (s *Subscriber) Topics(kind Kind) map[string]struct{} {
	if s == nil {
		return nil
	}
	return s.topics[kind]
}

// Active reports whether there is any subscription.
func (s *Subscriber) Active() bool { return s.count(Channel)+s.count(ShardChannel) > 0 }

// count is the number that Redis reports with a confirmation.
func (s *Subscriber) count(kind Kind) int {
	if kind == ShardChannel {
		return len(s.Topics(kind))
	}
	return len(s.Topics(Channel)) + len(s.Topics(Pattern))
}

// Subscribe confirms only once the shards listen, so that no message published
// after the confirmation is missed. A shard that is away does not stop it.
func (s *Subscriber) Subscribe(t *task.Task, cmd *call.Call) outcome.Reply {
	kind := kindOf(cmd.Spec)
	var confirmations []byte
	var added []string
	for _, name := range cmd.Words()[1:] {
		if s.join(kind, name) {
			added = append(added, name)
		}
		confirmations = s.appendConfirmation(confirmations, cmd.Spec, []byte(name))
	}
	for _, shard := range t.Pool().Shards {
		for _, name := range added {
			t.SendOn(s.hub.linkTo(shard), cmd.Spec.Name, name)
		}
	}
	replies := t.Collect()
	if len(replies) == 0 || replies.AnySucceeded() {
		return outcome.Of(confirmations)
	}
	for _, name := range added {
		s.leave(kind, name)
	}
	return replies[0].Reply()
}

// Unsubscribe confirms only after the messages that were published before it.
func (s *Subscriber) Unsubscribe(t *task.Task, cmd *call.Call) outcome.Reply {
	if s.Active() {
		t.YieldsToPushes = true
		s.hub.awaitMessages(t, t.Pool().Shards...)
	}
	kind, names := kindOf(cmd.Spec), cmd.Words()[1:]
	if len(names) == 0 {
		names = slices.Collect(maps.Keys(s.topics[kind]))
	}
	if len(names) == 0 {
		return outcome.Of(s.appendConfirmation(nil, cmd.Spec, nil))
	}
	var confirmations []byte
	for _, name := range names {
		s.leave(kind, name)
		confirmations = s.appendConfirmation(confirmations, cmd.Spec, []byte(name))
	}
	return outcome.Of(confirmations)
}

// UnsubscribeAll ends every subscription without a confirmation.
func (s *Subscriber) UnsubscribeAll() {
	for kind := range kinds {
		for name := range s.Topics(kind) {
			s.leave(kind, name)
		}
	}
}

func (s *Subscriber) appendConfirmation(dst []byte, spec *command.Spec, name []byte) []byte {
	protocol := s.client.State().Protocol
	dst = resp.AppendStrings(resp.AppendPushHeader(dst, protocol, 3), spec.Name)
	if name == nil {
		dst = resp.AppendNull(dst, protocol)
	} else {
		dst = resp.AppendBulk(dst, name)
	}
	return resp.AppendInt(dst, int64(s.count(kindOf(spec))))
}

func (s *Subscriber) join(kind Kind, name string) (added bool) {
	if _, joined := s.topics[kind][name]; joined {
		return false
	}
	if s.topics[kind] == nil {
		s.topics[kind] = map[string]struct{}{}
	}
	s.topics[kind][name] = struct{}{}
	s.hub.add(kind, name, s.client)
	return true
}

func (s *Subscriber) leave(kind Kind, name string) {
	if _, joined := s.topics[kind][name]; joined {
		delete(s.topics[kind], name)
		s.hub.remove(kind, name, s.client)
	}
}

// Route returns the shard that a message is published on. Every plain one takes the same, which
// gives them one order as on one Redis. Shard channels spread over the pool like keys.
func Route(p *pool.Pool, cmd *call.Call) (*pool.Shard, error) {
	if index := p.Placement.Shard(cmd.Args[1]); kindOf(cmd.Spec) == ShardChannel && index >= 0 {
		return p.Shards[index], nil
	}
	switch key, notifies := notifiedKey(cmd.Args[1], cmd.Args[2]); {
	case notifies && p.IsCluster:
		return nil, resp.ServerError("ERR a pool that is a Redis Cluster takes no PUBLISH on the channels of keyspace notifications, " +
			"because it would arrive once from every node")
	case notifies && p.Placement.Shard(key) >= 0:
		return p.Owner(key), nil // From another shard it would pass for a stray's.
	}
	return p.AnyShard(), nil
}

// Publish is for a client that may hear itself, which it then does before its next reply.
func (s *Subscriber) Publish(t *task.Task, cmd *call.Call, through *pool.Shard) outcome.Reply {
	receivers := s.hub.audience.Receivers(cmd)
	if reply := t.Exchange(t.LinkTo(through), cmd); reply.IsError() {
		return reply
	}
	s.hub.awaitMessages(t, through)
	return outcome.Int(receivers)
}
