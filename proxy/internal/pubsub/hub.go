package pubsub

import (
	"bytes"
	"net"
	"slices"
	"strings"

	"keyway/conf"
	"keyway/internal/eventloop"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	// switchChannel is where Redis Sentinel announces a new primary.
	switchChannel       = "+switch-master"
	maxKeptMessageBytes = 4 << 20
)

type clients = map[task.Session]struct{}

// Hub is one loop's subscriptions in a pool.
type Hub struct {
	pool        *pool.Pool
	audience    *Audience
	subscribers [kinds]map[string]clients // by kind and name
	links       map[*pool.Shard]*link.Link
	// behind holds the shards that may lack some of the subscriptions.
	behind map[*pool.Shard]struct{}
	retry  *eventloop.Timer
	// source is the node of a cluster whose messages count: see listener.repeats.
	source *pool.Shard
	pushed []byte // scratch space for a message in RESP3
}

// NewHub returns a hub without subscriptions.
func NewHub(p *pool.Pool, audience *Audience) *Hub {
	h := &Hub{pool: p, audience: audience, links: map[*pool.Shard]*link.Link{}, behind: map[*pool.Shard]struct{}{}}
	for kind := range h.subscribers {
		h.subscribers[kind] = map[string]clients{}
	}
	h.retry = p.Loop.NewTimer(h.probe)
	return h
}

func (h *Hub) linkTo(s *pool.Shard) *link.Link {
	if h.links[s] == nil {
		h.links[s] = s.NewLink(link.Options{State: link.Default, Role: link.Subscribing, Listener: listener{h, s}})
	}
	return h.links[s]
}

func (h *Hub) add(kind Kind, name string, client task.Session) {
	topics := h.subscribers[kind]
	if topics[name] == nil {
		topics[name] = clients{}
	}
	topics[name][client] = struct{}{}
	h.audience.change(kind, name, +1)
}

func (h *Hub) remove(kind Kind, name string, client task.Session) {
	h.audience.change(kind, name, -1)
	topics := h.subscribers[kind]
	if delete(topics[name], client); len(topics[name]) > 0 {
		return
	}
	delete(topics, name)
	for _, l := range h.links {
		if l.Connected() || l.Waiting() > 0 {
			l.Tell(kind.prefix()+"unsubscribe", name)
		}
	}
}

// awaitMessages waits until those that some shards have already sent have arrived.
func (h *Hub) awaitMessages(t *task.Task, shards ...*pool.Shard) {
	for _, s := range shards {
		if l := h.linkTo(s); l.Connected() {
			t.SendOn(l, "PING")
		}
	}
	t.CollectRaw()
}

func (h *Hub) push(subscribers clients, message []byte) {
	h.pushed = h.pushed[:0]
	for c := range subscribers {
		if c.State().Protocol == resp.RESP2 {
			c.Push(message)
			continue
		}
		if len(h.pushed) == 0 {
			h.pushed = append(append(h.pushed, byte(resp.KindPush)), message[1:]...)
		}
		c.Push(h.pushed)
	}
	if cap(h.pushed) > maxKeptMessageBytes {
		h.pushed = nil
	}
}

// Follow subscribes on a new primary, and announces one that replaces another as Sentinel does.
func (h *Hub) Follow(change pool.NewPrimary) {
	s := change.Shard
	if h.catchUp(s); change.Former == (conf.Address{}) {
		return
	}
	text := strings.Join([]string{s.Name, hostAndPort(change.Former), hostAndPort(s.Address)}, " ")
	h.push(h.subscribers[Channel][switchChannel], resp.AppendCommand(nil, "message", switchChannel, text))
	for pattern, subscribers := range h.subscribers[Pattern] {
		if glob.Match([]byte(pattern), []byte(switchChannel), false) {
			h.push(subscribers, resp.AppendCommand(nil, "pmessage", pattern, switchChannel, text))
		}
	}
}

// hostAndPort is an address as Sentinel writes it. A socket's port is 0.
func hostAndPort(address conf.Address) string {
	if host, port, err := net.SplitHostPort(address.Addr); err == nil {
		return host + " " + port
	}
	return address.Addr + " 0"
}

// FollowSlots subscribes to the shard channels that have moved in a cluster, on their new nodes.
func (h *Hub) FollowSlots(moved func(name []byte) bool) {
	for name := range h.subscribers[ShardChannel] {
		if moved([]byte(name)) {
			h.linkTo(h.pool.Owner([]byte(name))).Tell("ssubscribe", name)
		}
	}
}

func (h *Hub) fallBehind(s *pool.Shard) {
	switch {
	case s.Retired:
		delete(h.links, s)
		delete(h.behind, s)
	case len(h.subscribers[Channel])+len(h.subscribers[Pattern])+len(h.subscribers[ShardChannel]) > 0:
		if h.behind[s] = struct{}{}; !h.retry.Armed() {
			h.retry.Reset(link.RelistenDelay)
		}
	}
}

// probe asks one question of a shard that was away before it sends every subscription.
func (h *Hub) probe() {
	for s := range h.behind {
		h.linkTo(s).Ask(func(reply outcome.Reply) {
			if reply.IsError() {
				h.fallBehind(s)
			} else {
				h.catchUp(s)
			}
		}, "PING")
	}
	clear(h.behind)
}

func (h *Hub) catchUp(s *pool.Shard) {
	for kind, topics := range h.subscribers {
		for name := range topics {
			h.linkTo(s).Tell(Kind(kind).prefix()+"subscribe", name)
		}
	}
}

// checkSource turns to another node of a cluster if the source cannot be heard.
func (h *Hub) checkSource() {
	heard := func(s *pool.Shard) bool {
		_, behind := h.behind[s]
		return !s.Retired && !behind && h.links[s] != nil && h.links[s].Connected()
	}
	if h.source == nil || heard(h.source) {
		return
	}
	h.source = nil
	if index := slices.IndexFunc(h.pool.Shards, heard); index >= 0 {
		h.source = h.pool.Shards[index]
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
	*Hub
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
	l.fallBehind(l.shard)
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
	// The proxy's own channels, and notifications about its own keys and about strays, are nobody's business.
	if bytes.HasPrefix(channel, []byte("__key")) {
		key, notifies := notifiedKey(channel, resp.BulkText(payload))
		if bytes.Contains(fields, []byte(pool.ReservedPrefix)) || notifies && kind != ShardChannel && !l.shard.Owns(key) {
			return
		}
	}
	l.push(l.subscribers[kind][string(resp.BulkText(name))], message)
}

// repeats reports whether a message is another node's too: a cluster passes PUBLISH on to all
// of them. The hub takes it from one, and has the others standing by. Notifications stay on their node.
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
	if len(l.subscribers[ShardChannel][name]) > 0 {
		for _, s := range l.pool.Shards {
			l.linkTo(s).Tell("ssubscribe", name)
		}
	}
	return true
}

// notifiedKey returns the key that a keyspace notification is about.
func notifiedKey(channel, payload []byte) (key []byte, notifies bool) {
	_, subject, notifies := bytes.Cut(channel, []byte("__:"))
	if bytes.HasPrefix(channel, []byte("__keyspace@")) {
		return subject, notifies
	}
	return payload, notifies && bytes.HasPrefix(channel, []byte("__keyevent@"))
}
