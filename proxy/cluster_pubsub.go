package proxy

import (
	"bytes"
	"slices"

	"keyway/internal/resp"
)

const errorPublishedNotification = "ERR a pool that is a Redis Cluster takes no PUBLISH on the channels of keyspace notifications, " +
	"because it would arrive once from every node"

var unsubscribedStart = []byte("*3\r\n$12\r\nsunsubscribe\r\n")

// repeats reports whether a message is another node's too: a cluster passes
// PUBLISH on to all of them. The hub heeds one, and has the others standing by.
func (h hubEar) repeats(kind topicKind, channel []byte) bool {
	if h.pool.cluster == nil || kind == kindShardChannel {
		return false
	}
	if _, notifies := notifiedKey(channel, nil); notifies { // Those stay on their node.
		return false
	}
	if h.heeded == nil { // The node that PUBLISH goes through has its messages first.
		h.heeded = h.pool.anyShard()
		h.heedConnected()
	}
	return h.shard != h.heeded
}

// heedConnected turns to another node if the one that is heeded cannot be heard.
func (h *hub) heedConnected() {
	hears := func(s *shard) bool {
		_, behind := h.behind[s]
		return !s.retired && !behind && h.links[s] != nil && h.links[s].conn != nil
	}
	if h.heeded != nil && !hears(h.heeded) {
		if index := slices.IndexFunc(h.pool.shards, hears); index >= 0 {
			h.heeded = h.pool.shards[index]
		} else {
			h.heeded = nil
		}
	}
}

// evicted takes the message by which a node ends a subscription to a shard channel
// whose slot has left it. It looks like the reply to SUNSUBSCRIBE.
func (h hubEar) evicted(reply []byte) bool {
	rest, isUnsubscribed := bytes.CutPrefix(reply, unsubscribedStart)
	if !isUnsubscribed || h.pool.cluster == nil {
		return false
	}
	encodedName, _ := resp.Next(rest)
	name := string(bulkText(encodedName))
	if bytes.HasPrefix(h.links[h.shard].unanswered(), resp.AppendCommand(nil, "sunsubscribe", name)) {
		return false
	}
	h.pool.cluster.doubt("")
	if len(h.subscribers[kindShardChannel][name]) > 0 {
		for _, s := range h.pool.shards {
			h.linkTo(s).tell("ssubscribe", name)
		}
	}
	return true
}
