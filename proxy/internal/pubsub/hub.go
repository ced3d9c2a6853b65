package pubsub

import (
	"bytes"
	"net"
	"strings"

	"keyway/conf"
	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/internal/redis/glob"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// switchChannel is where Redis Sentinel announces a new primary.
	switchChannel = "+switch-master"
	// maxGroups is shared out among a proxy's loops, each of which may have one at least.
	maxGroups = 32
	// affinity is how much more load a group may have than the others, and still take a subscriber
	// whose topics it has already. Some is needed, or each message would cross every group's links.
	affinity = 3
)

// Hub is one loop's subscriptions in a pool.
type Hub struct {
	pool     *pool.Pool
	audience *Audience
	// messages pays for those that are stored once for several subscribers.
	messages  *budget.Account
	groups    []*group
	maxGroups int
}

// NewHub returns a hub without subscriptions, for one of a proxy's loops.
func NewHub(p *pool.Pool, audience *Audience, messages *budget.Account, loops int) *Hub {
	return &Hub{pool: p, audience: audience, messages: messages, maxGroups: max(maxGroups/loops, 1)}
}

// groupFor chooses the group of a subscriber by its first topics.
func (h *Hub) groupFor(kind Kind, names []string) (best *group) {
	var least int
	for _, g := range h.groups {
		cost := g.load
		if !g.hasAll(kind, names) {
			cost += affinity
		}
		if best == nil || cost < least {
			best, least = g, cost
		}
	}
	if len(h.groups) < h.maxGroups && (best == nil || least > affinity) {
		best = newGroup(h)
		h.groups = append(h.groups, best)
	}
	return best
}

// push sends a shard's message in RESP2's form to a topic's subscribers. The topic may be nil.
func (h *Hub) push(from *pool.Shard, to *topic, message []byte) {
	if to == nil {
		return
	}
	share := len(to.subscribers) > 1 && len(message) >= eventloop.MinSharedBytes
	var shared [resp.RESP3 + 1]*eventloop.Shared
	for s := range to.subscribers {
		protocol := s.client.State().Protocol
		if message[0] = byte(resp.KindArray); protocol == resp.RESP3 { // The two differ only there.
			message[0] = byte(resp.KindPush)
		}
		if !s.takesAtOnce(from, to, message) {
			continue
		}
		if !share {
			s.client.Push(message)
			continue
		}
		if shared[protocol] == nil {
			shared[protocol] = eventloop.NewShared(bytes.Clone(message), h.messages)
		}
		s.client.PushShared(shared[protocol])
	}
}

// Follow subscribes on a new primary, and announces one that replaces another as Sentinel does.
func (h *Hub) Follow(change pool.NewPrimary) {
	s := change.Shard
	for _, g := range h.groups {
		g.follow(s)
	}
	if change.Former == (conf.Address{}) {
		return
	}
	text := strings.Join([]string{s.Name, hostAndPort(change.Former), hostAndPort(s.Address)}, " ")
	for _, g := range h.groups {
		h.push(s, g.topics[Channel][switchChannel], resp.AppendCommand(nil, "message", switchChannel, text))
		for pattern, matching := range g.topics[Pattern] {
			if glob.Match([]byte(pattern), []byte(switchChannel), false) {
				h.push(s, matching, resp.AppendCommand(nil, "pmessage", pattern, switchChannel, text))
			}
		}
	}
}

// AfterSubscribing calls done once the shards have answered the subscriptions sent so far. It leaves out those that are away.
func (h *Hub) AfterSubscribing(done func()) {
	missing := 1
	answered := func(outcome.Reply) {
		if missing--; missing == 0 {
			done()
		}
	}
	for _, g := range h.groups {
		for s, l := range g.links {
			if l.Waiting() > 0 && g.behind[s] == nil {
				missing++
				l.Ask(answered, "PING")
			}
		}
	}
	answered(outcome.Reply{})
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
	for _, g := range h.groups {
		for name := range g.topics[ShardChannel] {
			if moved([]byte(name)) {
				g.linkTo(h.pool.Owner([]byte(name))).Tell("ssubscribe", name)
			}
		}
	}
}
