// Package pubsub is publish and subscribe over many shards.
//
// A script or a transaction publishes on the shard of its keys, whatever the channel. So each
// loop's [Hub] subscribes on every shard, for all its clients. A message is published on
// one shard, and so arrives once. The [Audience] counts subscribers over all loops and proxies.
//
// A shard closes a connection for which too many messages wait, 32 MB by default, and nothing is read
// while a script publishes. So a hub spreads its subscribers over groups, each with links of its own.
// A subscriber stays in one group, which keeps the order of its messages across channels.
//
// A subscriber that may have missed a message is disconnected, unless a failover is the cause.
package pubsub

import (
	"fmt"
	"iter"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// Bounds on one client's subscriptions. Each pattern is tried at every PUBLISH.
const (
	maxChannels  = 1 << 20 // of each kind
	maxPatterns  = 1 << 14
	maxNameBytes = 64 << 10

	// subscriptionBytes is roughly what one costs to keep, beyond its name.
	subscriptionBytes = 512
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
	client task.Listener
	topics [kinds]map[string]struct{}
	// wanted counts the unsettled changes that subscribe to each topic. Its group listens to those too.
	wanted  map[topicName]int
	changes changes
	backlog backlog
	// group is nil while it has no topics, and wants none.
	group *group
	// founded counts the group's topics that it was the first to subscribe to.
	founded *int
}

// NewSubscriber returns one without subscriptions.
func (h *Hub) NewSubscriber(client task.Listener) *Subscriber {
	return &Subscriber{hub: h, client: client}
}

// Topics returns the names that the client has subscribed to.
func (s *Subscriber) Topics(kind Kind) map[string]struct{} {
	if s == nil {
		return nil
	}
	return s.topics[kind]
}

// Heard yields the names that the client has subscribed to, or is about to.
func (s *Subscriber) Heard(kind Kind) iter.Seq[string] {
	return func(yield func(string) bool) {
		if s == nil {
			return
		}
		for name := range s.topics[kind] {
			if !yield(name) {
				return
			}
		}
		for topic := range s.wanted {
			if topic.kind == kind && !yield(topic.name) {
				return
			}
		}
	}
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

func checkNames(names []string) error {
	if slices.ContainsFunc(names, func(name string) bool { return len(name) > maxNameBytes }) {
		return fmt.Errorf("ERR the name of a channel or a pattern may have at most %d bytes", maxNameBytes)
	}
	return nil
}

func (s *Subscriber) checkCount(kind Kind, names []string) error {
	most, what := maxChannels, "channels"
	if kind == Pattern {
		most, what = maxPatterns, "patterns"
	}
	count := len(s.topics[kind])
	for _, name := range names {
		if !s.has(kind, name) {
			count++
		}
	}
	if count > most {
		return fmt.Errorf("ERR a connection may subscribe to at most %d %s: use more connections", most, what)
	}
	return nil
}

// UnsubscribeAll ends every subscription without a confirmation. No change may be under way.
func (s *Subscriber) UnsubscribeAll() {
	for kind := range kinds {
		for name := range s.Topics(kind) {
			s.leave(kind, name)
		}
	}
	s.leaveGroupIfIdle()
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

func (s *Subscriber) has(kind Kind, name string) bool {
	_, joined := s.topics[kind][name]
	return joined
}

// want has the group listen to a topic for the subscriber, until [Subscriber.unwant] at least.
func (s *Subscriber) want(kind Kind, name string) {
	if s.wanted == nil {
		s.wanted = map[topicName]int{}
	}
	topic := topicName{kind, name}
	if s.wanted[topic]++; s.wanted[topic] == 1 && !s.has(kind, name) {
		s.group.add(kind, name, s)
		s.client.Memory().Add(len(name) + subscriptionBytes)
	}
}

func (s *Subscriber) unwant(kind Kind, name string) {
	topic := topicName{kind, name}
	if s.wanted[topic]--; s.wanted[topic] > 0 {
		return
	}
	if delete(s.wanted, topic); len(s.wanted) == 0 {
		s.wanted = nil // A map never shrinks.
	}
	s.releaseIfUnused(topic)
}

// join is for a topic that is wanted.
func (s *Subscriber) join(kind Kind, name string) {
	if s.topics[kind] == nil {
		s.topics[kind] = map[string]struct{}{}
	}
	s.topics[kind][name] = struct{}{}
}

func (s *Subscriber) leave(kind Kind, name string) {
	if s.has(kind, name) {
		delete(s.topics[kind], name)
		s.releaseIfUnused(topicName{kind, name})
	}
}

func (s *Subscriber) releaseIfUnused(topic topicName) {
	if s.wanted[topic] == 0 && !s.has(topic.kind, topic.name) {
		s.group.remove(topic.kind, topic.name, s)
		s.client.Memory().Add(-len(topic.name) - subscriptionBytes)
	}
}

func (s *Subscriber) leaveGroupIfIdle() {
	if s != nil && s.group != nil && !s.Active() {
		s.group.dismiss(s)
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
	s.group.awaitMessages(t, through)
	return outcome.Int(receivers)
}
