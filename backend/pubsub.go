package backend

import (
	"maps"
	"slices"

	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

func pubSubCommands() handlers {
	return handlers{
		"subscribe":            channelTopic.subscribe,
		"psubscribe":           patternTopic.subscribe,
		"ssubscribe":           shardTopic.subscribe,
		"unsubscribe":          channelTopic.unsubscribe,
		"punsubscribe":         patternTopic.unsubscribe,
		"sunsubscribe":         shardTopic.unsubscribe,
		"publish":              publish,
		"spublish":             spublish,
		"pubsub|channels":      channelTopic.list,
		"pubsub|shardchannels": shardTopic.list,
		"pubsub|numsub":        channelTopic.countSubscribers,
		"pubsub|shardnumsub":   shardTopic.countSubscribers,
		"pubsub|numpat":        countPatterns,
	}
}

// topicKind is one of the three namespaces that can be subscribed to.
type topicKind uint8

const (
	channelTopic topicKind = iota
	patternTopic
	shardTopic
	topicKinds
)

// prefix is what the kind puts in front of "subscribe" and "message".
func (kind topicKind) prefix() string { return [topicKinds]string{"", "p", "s"}[kind] }

// pubSub holds the subscribers of each topic.
type pubSub [topicKinds]map[string]clientSet

func newPubSub() pubSub { return pubSub{{}, {}, {}} }

func (p *pubSub) isSilent() bool { return len(p[channelTopic])+len(p[patternTopic]) == 0 }

// subscriptions holds the topics of one client.
type subscriptions struct {
	topics [topicKinds]map[string]struct{}
	total  int
	bytes  int // roughly, to keep them
}

func isAllowedWhileSubscribed(spec *command.Spec) bool {
	switch spec.Name {
	case "subscribe", "psubscribe", "ssubscribe", "unsubscribe", "punsubscribe", "sunsubscribe", "ping", "quit", "reset":
		return true
	}
	return false
}

func (kind topicKind) subscribe(c *client, args [][]byte) error {
	if kind == shardTopic && !c.MayBlock() {
		return resp.ServerError("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client")
	}
	mine, all := &c.subscriptions, c.server.pubSub[kind]
	if mine.topics[kind] == nil {
		mine.topics[kind] = map[string]struct{}{}
	}
	for _, arg := range args[1:] {
		topic := string(arg)
		if _, already := mine.topics[kind][topic]; !already {
			mine.topics[kind][topic] = struct{}{}
			mine.total++
			mine.bytes += len(topic) + subscriptionBytes
			if all[topic] == nil {
				all[topic] = clientSet{}
			}
			all[topic][c] = struct{}{}
		}
		kind.confirm(c, "subscribe", arg, true)
	}
	return nil
}

func (kind topicKind) unsubscribe(c *client, args [][]byte) error {
	topics := args[1:]
	if len(topics) == 0 {
		topics = nil
		for _, topic := range slices.Sorted(maps.Keys(c.subscriptions.topics[kind])) {
			topics = append(topics, []byte(topic))
		}
	}
	if len(topics) == 0 {
		kind.confirm(c, "unsubscribe", nil, false)
	}
	for _, topic := range topics {
		kind.leave(c, string(topic))
		kind.confirm(c, "unsubscribe", topic, true)
	}
	return nil
}

func (kind topicKind) leave(c *client, topic string) {
	mine, all := &c.subscriptions, c.server.pubSub[kind]
	if _, subscribed := mine.topics[kind][topic]; !subscribed {
		return
	}
	delete(mine.topics[kind], topic)
	mine.total--
	mine.bytes -= len(topic) + subscriptionBytes
	delete(all[topic], c)
	if len(all[topic]) == 0 {
		delete(all, topic)
	}
}

func (c *client) unsubscribeFromAll() {
	for kind := range topicKinds {
		for topic := range c.subscriptions.topics[kind] {
			kind.leave(c, topic)
		}
	}
}

// confirm ends with the number of subscriptions, in which shard channels are
// counted apart from the others.
func (kind topicKind) confirm(c *client, action string, topic []byte, hasTopic bool) {
	count := len(c.subscriptions.topics[shardTopic])
	if kind != shardTopic {
		count = c.subscriptions.total - count
	}
	write := func(w *reply.Writer) {
		w.Push(3)
		w.String(kind.prefix() + action)
		w.BulkOrNull(topic, hasTopic)
		w.Int(count)
	}
	if c.replyMode == replyOff || c.replyMode == replySkipThis { // CLIENT REPLY silences no push.
		c.push(write)
	} else {
		write(&c.Reply)
	}
}

func publish(c *client, args [][]byte) error {
	c.Effects.Add(c.DB.Index(), script.ToReplicas, args[0], args[1:])
	c.Reply.Int(c.server.publish(args[1], args[2]))
	return nil
}

func spublish(c *client, args [][]byte) error {
	c.Effects.Add(c.DB.Index(), script.ToReplicas, args[0], args[1:])
	c.Reply.Int(c.server.deliver(c.server.pubSub[shardTopic][string(args[1])], "smessage", args[1], args[2]))
	return nil
}

func (s *Server) publish(channel, message []byte) (receivers int) {
	receivers = s.deliver(s.pubSub[channelTopic][string(channel)], "message", channel, message)
	for pattern, subscribers := range s.pubSub[patternTopic] {
		if glob.Match([]byte(pattern), channel, false) {
			receivers += s.deliver(subscribers, "pmessage", []byte(pattern), channel, message)
		}
	}
	return receivers
}

// deliver sends a message, whose last part is the payload. A large one is stored once for each protocol.
func (s *Server) deliver(subscribers clientSet, label string, parts ...[]byte) (receivers int) {
	write := func(w *reply.Writer) {
		w.Push(1 + len(parts))
		w.String(label)
		for _, part := range parts {
			w.Bulk(part)
		}
	}
	share := len(subscribers) > 1 && len(parts[len(parts)-1]) >= eventloop.MinSharedBytes
	var shared [resp.RESP3 + 1]*eventloop.Shared
	for c := range subscribers {
		if !share {
			c.push(write)
			continue
		}
		protocol := c.Reply.Protocol
		if shared[protocol] == nil {
			w := reply.Writer{Protocol: protocol}
			write(&w)
			shared[protocol] = eventloop.NewShared(w.Bytes, s.clientMemory.messages)
		}
		c.pushShared(shared[protocol])
	}
	return len(subscribers)
}

func (kind topicKind) list(c *client, args [][]byte) error {
	if len(args) > 3 {
		return command.BadSubcommand(c.Spec, args)
	}
	var topics []string
	for topic := range c.server.pubSub[kind] {
		if len(args) == 2 || glob.Match(args[2], []byte(topic), false) {
			topics = append(topics, topic)
		}
	}
	c.Reply.Strings(topics...)
	return nil
}

func (kind topicKind) countSubscribers(c *client, args [][]byte) error {
	topics := args[2:]
	c.Reply.Array(2 * len(topics))
	for _, topic := range topics {
		c.Reply.Bulk(topic)
		c.Reply.Int(len(c.server.pubSub[kind][string(topic)]))
	}
	return nil
}

func countPatterns(c *client, _ [][]byte) error {
	c.Reply.Int(len(c.server.pubSub[patternTopic]))
	return nil
}
