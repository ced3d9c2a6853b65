package pubsub

import (
	"slices"

	"keyway/internal/eventloop"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

type subscribers map[*Subscriber]struct{}

// group is some of a hub's subscribers, and the link to each shard that they share.
type group struct {
	hub     *Hub
	pool    *pool.Pool
	members subscribers
	topics  [kinds]map[string]*topic // by kind and name
	// load is the number of subscribers, past or present, that have founded some of the topics. Its
	// links carry no more than Redis would send to that many connections.
	load int

	links map[*pool.Shard]*link.Link
	// behind holds the shards that may lack some of the subscriptions.
	behind map[*pool.Shard]*gap
	retry  *eventloop.Timer
	// source is the node of a cluster whose messages count: see listener.repeats.
	source *pool.Shard
}

// topic is a channel or a pattern.
type topic struct {
	topicName
	subscribers subscribers
	founder     *int // see Subscriber.founded
}

func newGroup(h *Hub) *group {
	g := &group{hub: h, pool: h.pool, members: subscribers{}, links: map[*pool.Shard]*link.Link{}, behind: map[*pool.Shard]*gap{}}
	for kind := range g.topics {
		g.topics[kind] = map[string]*topic{}
	}
	g.retry = h.pool.Loop.NewTimer(g.probe)
	return g
}

func (g *group) linkTo(s *pool.Shard) *link.Link {
	if g.links[s] == nil {
		g.links[s] = s.NewLink(link.Options{State: link.Default, Role: link.Subscribing, Listener: listener{g, s}})
	}
	return g.links[s]
}

func (g *group) hasAll(kind Kind, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return g.topics[kind][name] == nil })
}

func (g *group) admit(s *Subscriber) {
	s.group, s.founded = g, new(int)
	g.members[s] = struct{}{}
}

// dismiss is for a subscriber that has left its last topic. The first group keeps its links for the next.
func (g *group) dismiss(s *Subscriber) {
	s.group = nil
	delete(g.members, s)
	for _, gap := range g.behind {
		delete(gap.missing, s)
	}
	if index := slices.Index(g.hub.groups, g); len(g.members) == 0 && index > 0 {
		g.hub.groups = slices.Delete(g.hub.groups, index, index+1)
		g.retry.Stop()
		for _, l := range g.links {
			l.Discard()
		}
	}
}

func (g *group) add(kind Kind, name string, s *Subscriber) {
	if g.topics[kind][name] == nil {
		g.topics[kind][name] = &topic{topicName{kind, name}, subscribers{}, s.founded}
		if *s.founded++; *s.founded == 1 {
			g.load++
		}
	}
	g.topics[kind][name].subscribers[s] = struct{}{}
	g.hub.audience.change(kind, name, +1)
}

func (g *group) remove(kind Kind, name string, s *Subscriber) {
	g.hub.audience.change(kind, name, -1)
	left := g.topics[kind][name]
	if delete(left.subscribers, s); len(left.subscribers) > 0 {
		return
	}
	delete(g.topics[kind], name)
	if *left.founder--; *left.founder == 0 {
		g.load--
	}
	for _, l := range g.links {
		if l.Connected() || l.Waiting() > 0 {
			l.Tell(kind.prefix()+"unsubscribe", name)
		}
	}
}

// awaitMessages waits until those that a shard has already sent have arrived.
func (g *group) awaitMessages(t *task.Task, s *pool.Shard) {
	if l := g.linkTo(s); l.Connected() {
		t.Exchange(l, call.New("PING"))
	}
}
