package proxy

import (
	"bytes"

	"keyway/internal/eventloop"
	"keyway/internal/resp"
)

// hub subscribes, once for all of a loop's clients, on every shard: a script or
// a transaction publishes on the shard of its keys, whatever the channel. Each
// message is published on one shard, so it arrives once.
type hub struct {
	pool        *pool
	subscribers [topicKinds]map[string]map[*client]struct{} // by kind and name
	links       map[*shard]*link
	// behind holds the shards that may lack some of the subscriptions.
	behind map[*shard]struct{}
	retry  *eventloop.Timer
	// heeded is the node of a cluster whose messages count: see hubEar.repeats.
	heeded *shard
	pushed []byte // scratch space for a message in RESP3
}

func newHub(p *pool) *hub {
	h := &hub{pool: p, links: map[*shard]*link{}, behind: map[*shard]struct{}{}}
	for kind := range h.subscribers {
		h.subscribers[kind] = map[string]map[*client]struct{}{}
	}
	h.retry = p.worker.loop.NewTimer(h.probe)
	return h
}

func (h *hub) linkTo(s *shard) *link {
	if h.links[s] == nil {
		h.links[s] = newLink(s, defaultLane)
		h.links[s].listener = hubEar{h, s}
	}
	return h.links[s]
}

func (h *hub) add(to topic, c *client) {
	topics := h.subscribers[to.kind]
	if topics[to.name] == nil {
		topics[to.name] = map[*client]struct{}{}
	}
	topics[to.name][c] = struct{}{}
}

func (h *hub) remove(from topic, c *client) {
	topics := h.subscribers[from.kind]
	if delete(topics[from.name], c); len(topics[from.name]) > 0 {
		return
	}
	delete(topics, from.name)
	for _, l := range h.links {
		if l.conn != nil || l.head != nil {
			l.tell(from.kind.prefix()+"unsubscribe", from.name)
		}
	}
}

func (h *hub) idle() bool {
	return len(h.subscribers[kindChannel])+len(h.subscribers[kindPattern])+len(h.subscribers[kindShardChannel]) == 0
}

// messageStarts are the first bytes of a message of each kind, up to its topic.
var messageStarts = [...][]byte{
	kindChannel:      []byte("*3\r\n$7\r\nmessage\r\n"),
	kindPattern:      []byte("*4\r\n$8\r\npmessage\r\n"),
	kindShardChannel: []byte("*3\r\n$8\r\nsmessage\r\n"),
}

// hubEar listens to one shard.
type hubEar struct {
	*hub
	shard *shard
}

func (h hubEar) intercept(reply []byte) bool {
	for kind, start := range messageStarts {
		if rest, isMessage := bytes.CutPrefix(reply, start); isMessage {
			h.deliver(topicKind(kind), reply, rest)
			return true
		}
	}
	return h.evicted(reply)
}

func (h hubEar) deliver(kind topicKind, message, fields []byte) {
	name, afterName := resp.Next(fields)
	if kind == kindPattern {
		fields = afterName
	}
	channel, payload := resp.Next(fields)
	if h.repeats(kind, bulkText(channel)) {
		return
	}
	// The proxy's own channels, and notifications about its own keys and about
	// strays, are nobody's business.
	if bytes.HasPrefix(bulkText(channel), []byte("__key")) {
		key, notifies := notifiedKey(bulkText(channel), bulkText(payload))
		if bytes.Contains(fields, []byte(reservedPrefix)) || notifies && kind != kindShardChannel && !h.shard.owns(key) {
			return
		}
	}
	h.push(h.subscribers[kind][string(bulkText(name))], message)
}

func (h *hub) push(subscribers map[*client]struct{}, message []byte) {
	h.pushed = h.pushed[:0]
	for c := range subscribers {
		if c.lane.protocol == resp.RESP2 {
			c.push(message)
			continue
		}
		if len(h.pushed) == 0 {
			h.pushed = append(append(h.pushed, byte(resp.KindPush)), message[1:]...)
		}
		c.push(h.pushed)
	}
	if cap(h.pushed) > maxKeptScratchBytes {
		h.pushed = nil
	}
}

// notifiedKey returns the key that a keyspace notification is about.
func notifiedKey(channel, payload []byte) (key []byte, notifies bool) {
	_, subject, notifies := bytes.Cut(channel, []byte("__:"))
	if bytes.HasPrefix(channel, []byte("__keyspace@")) {
		return subject, notifies
	}
	return payload, notifies && bytes.HasPrefix(channel, []byte("__keyevent@"))
}

func (h *hub) lost(l *link) {
	h.fallBehind(l.shard)
	h.heedConnected()
}

func (h *hub) fallBehind(s *shard) {
	if s.retired {
		delete(h.links, s)
		delete(h.behind, s)
		return
	}
	if h.idle() {
		return
	}
	h.behind[s] = struct{}{}
	if !h.retry.Armed() {
		h.retry.Reset(relistenDelay)
	}
}

// probe asks one question of a shard that was away before it sends every subscription.
func (h *hub) probe() {
	for s := range h.behind {
		h.linkTo(s).ask(&hubProbe{h, s}, 0, false, resp.AppendCommand(nil, "PING"))
	}
	clear(h.behind)
}

type hubProbe struct {
	hub   *hub
	shard *shard
}

func (p *hubProbe) receive(_ int, reply []byte) {
	if resp.IsError(reply) {
		p.hub.fallBehind(p.shard)
	} else {
		p.hub.catchUp(p.shard)
	}
}

func (h *hub) catchUp(s *shard) {
	for kind, topics := range h.subscribers {
		for name := range topics {
			h.linkTo(s).tell(topicKind(kind).prefix()+"subscribe", name)
		}
	}
}
