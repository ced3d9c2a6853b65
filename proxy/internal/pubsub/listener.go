package pubsub

import (
	"bytes"
	"slices"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/pool"
)

// checkSource turns to another node of a cluster if the source cannot be heard.
func (g *group) checkSource() {
	heard := func(s *pool.Shard) bool {
		_, behind := g.behind[s]
		return !s.Retired && !behind && g.links[s] != nil && g.links[s].Connected()
	}
	if g.source == nil || heard(g.source) {
		return
	}
	g.source = nil
	if index := slices.IndexFunc(g.pool.Shards, heard); index >= 0 {
		g.source = g.pool.Shards[index]
	}
}

// messageStarts are the first bytes of a message of each kind, up to its topic.
var messageStarts = [...][]byte{
	Channel:      []byte("*3\r\n$7\r\nmessage\r\n"),
	Pattern:      []byte("*4\r\n$8\r\npmessage\r\n"),
	ShardChannel: []byte("*3\r\n$8\r\nsmessage\r\n"),
}

// listener hears one shard.
type listener struct {
	*group
	shard *pool.Shard
}

func (l listener) Intercept(reply []byte) bool {
	for kind, start := range messageStarts {
		if rest, isMessage := bytes.CutPrefix(reply, start); isMessage {
			l.deliver(Kind(kind), reply, rest)
			return true
		}
	}
	return l.pool.IsCluster && l.evicted(reply)
}

func (l listener) Lost() {
	l.lose(l.shard)
	l.checkSource()
}

func (l listener) deliver(kind Kind, message, fields []byte) {
	name, afterName := resp.Next(fields)
	if kind == Pattern {
		fields = afterName
	}
	encodedChannel, payload := resp.Next(fields)
	channel := resp.BulkText(encodedChannel)
	if l.pool.IsCluster && l.repeats(kind, channel) {
		return
	}
	// The proxy's own channels, and notifications about its own keys, strays and other pools' keys, are nobody's business.
	if bytes.HasPrefix(channel, []byte("__key")) {
		key, notifies := notifiedKey(channel, resp.BulkText(payload))
		if bytes.Contains(fields, []byte(pool.ReservedPrefix)) || notifies && kind != ShardChannel && (!l.shard.Owns(key) || l.isOfOtherDatabase(channel)) {
			return
		}
	}
	l.hub.push(l.shard, l.topics[kind][string(resp.BulkText(name))], message)
}

// repeats reports whether a message is another node's too: a cluster passes PUBLISH on to all
// of them. A group takes it from one, and has the others standing by. Notifications stay on their node.
func (l listener) repeats(kind Kind, channel []byte) bool {
	if _, notifies := notifiedKey(channel, nil); notifies || kind == ShardChannel {
		return false
	}
	if l.source == nil { // The node that PUBLISH goes through has its messages first.
		l.source = l.pool.AnyShard()
		l.checkSource()
	}
	return l.shard != l.source
}

// evicted takes the message by which a node ends a subscription to a shard channel
// whose slot has left it. It looks like the reply to SUNSUBSCRIBE.
func (l listener) evicted(reply []byte) bool {
	rest, isUnsubscribed := bytes.CutPrefix(reply, []byte("*3\r\n$12\r\nsunsubscribe\r\n"))
	if !isUnsubscribed {
		return false
	}
	encodedName, _ := resp.Next(rest)
	name := string(resp.BulkText(encodedName))
	if bytes.HasPrefix(l.links[l.shard].Unanswered(), resp.AppendCommand(nil, "sunsubscribe", name)) {
		return false
	}
	l.pool.RequestRefresh("")
	if l.topics[ShardChannel][name] != nil {
		for _, s := range l.pool.Shards {
			l.linkTo(s).Tell("ssubscribe", name)
		}
	}
	return true
}

// isOfOtherDatabase reports whether a notification is from a database that the pool does not have.
func (l listener) isOfOtherDatabase(channel []byte) bool {
	_, rest, _ := bytes.Cut(channel, []byte("@"))
	digits, _, _ := bytes.Cut(rest, []byte("__:"))
	database, isNumber := resp.ParseInt(digits)
	return isNumber && l.pool.HasOneDatabase() && database != int64(l.pool.Config.Database)
}

// notifiedKey returns the key that a keyspace notification is about.
func notifiedKey(channel, payload []byte) (key []byte, notifies bool) {
	_, subject, notifies := bytes.Cut(channel, []byte("__:"))
	if bytes.HasPrefix(channel, []byte("__keyspace@")) {
		return subject, notifies
	}
	return payload, notifies && bytes.HasPrefix(channel, []byte("__keyevent@"))
}
