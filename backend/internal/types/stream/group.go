package stream

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"
	"unsafe"

	"keyway/backend/internal/container/treap"
)

type name string

func (n name) Compare(other name) int { return strings.Compare(string(n), string(other)) }

// Group is a consumer group.
type Group struct {
	Name string
	Position
	// Pending is the union of the consumers' lists.
	Pending PendingList

	stream     *Stream
	consumers  treap.Map[name, Consumer]
	innerBytes int // its share of Stream.innerBytes
}

// Never is the ActiveMillis of a consumer that has not been given anything.
const Never = -1

// Consumer is a member of a group. Its times are Unix times.
type Consumer struct {
	Name string
	// SeenMillis is when it last asked for entries, and ActiveMillis when it last got any.
	SeenMillis, ActiveMillis int64
	Pending                  PendingList
}

// Delivery records that an entry was handed out and is not yet acknowledged. It
// outlives an entry that is deleted.
type Delivery struct {
	ID ID
	// AtMillis is the Unix time of the latest delivery.
	AtMillis int64
	Count    int64

	owner *Consumer
}

// Owner returns the consumer that holds the entry.
func (d *Delivery) Owner() *Consumer { return d.owner }

// PendingList is a set of deliveries, which only its [Group] changes.
type PendingList struct{ byID treap.Map[ID, Delivery] }

// Len returns the number of deliveries.
func (p *PendingList) Len() int { return p.byID.Len() }

// Get returns the delivery of an entry, or nil.
func (p *PendingList) Get(id ID) *Delivery { return p.byID.Get(id) }

// Ceiling returns the first delivery from id on, or nil.
func (p *PendingList) Ceiling(id ID) *Delivery { return p.byID.Ceiling(id) }

// After returns the first delivery past id, or nil.
func (p *PendingList) After(id ID) *Delivery {
	if next, ok := id.Next(); ok {
		return p.Ceiling(next)
	}
	return nil
}

// Last returns the delivery with the highest ID, or nil.
func (p *PendingList) Last() *Delivery { return p.byID.Floor(MaxID()) }

// From yields the deliveries from id on. The list must not change meanwhile.
func (p *PendingList) From(id ID) iter.Seq[*Delivery] { return p.byID.Ascend(id) }

// GroupCount returns the number of groups.
func (s *Stream) GroupCount() int { return s.groups.Len() }

// Groups yields the groups in the order of their names.
func (s *Stream) Groups() iter.Seq[*Group] { return s.groups.Ascend("") }

// Group returns the group with a name, or nil.
func (s *Stream) Group(groupName []byte) *Group { return s.groups.Get(name(groupName)) }

// AddGroup creates a group under a name that is free.
func (s *Stream) AddGroup(groupName string, position Position) *Group {
	g := &Group{Name: groupName, Position: position, stream: s}
	s.groups.Add(name(groupName), g)
	g.account(s.groups.ItemBytes() + len(groupName))
	return g
}

// RemoveGroup destroys one of the stream's groups.
func (s *Stream) RemoveGroup(g *Group) {
	s.groups.Delete(name(g.Name))
	s.innerBytes -= g.innerBytes
}

func (g *Group) account(bytes int) {
	g.innerBytes += bytes
	g.stream.innerBytes += bytes
}

// ConsumerCount returns the number of consumers.
func (g *Group) ConsumerCount() int { return g.consumers.Len() }

// Consumers yields the consumers in the order of their names.
func (g *Group) Consumers() iter.Seq[*Consumer] { return g.consumers.Ascend("") }

// Consumer returns the consumer with a name, or nil.
func (g *Group) Consumer(consumerName []byte) *Consumer { return g.consumers.Get(name(consumerName)) }

// AddConsumer creates a consumer under a name that is free.
func (g *Group) AddConsumer(consumerName string, nowMillis int64) *Consumer {
	consumer := &Consumer{Name: consumerName, SeenMillis: nowMillis, ActiveMillis: Never}
	g.consumers.Add(name(consumerName), consumer)
	g.account(g.consumers.ItemBytes() + len(consumerName))
	return consumer
}

// RemoveConsumer drops one of the group's consumers, with its deliveries.
func (g *Group) RemoveConsumer(consumer *Consumer) {
	for consumer.Pending.Len() > 0 {
		g.Acknowledge(consumer.Pending.Last().ID)
	}
	g.consumers.Delete(name(consumer.Name))
	g.account(-g.consumers.ItemBytes() - len(consumer.Name))
}

// deliveryBytes counts a delivery's places in two lists, and itself once.
func (g *Group) deliveryBytes() int {
	return 2*g.Pending.byID.ItemBytes() - int(unsafe.Sizeof(Delivery{}))
}

// Assign makes an entry pending for a consumer, taking it from any other. The
// caller sets the delivery's time and count.
func (g *Group) Assign(id ID, consumer *Consumer) *Delivery {
	d := g.Pending.Get(id)
	if d == nil {
		d = &Delivery{ID: id}
		g.Pending.byID.Add(id, d)
		g.account(g.deliveryBytes())
	} else {
		d.owner.Pending.byID.Delete(id)
	}
	d.owner = consumer
	consumer.Pending.byID.Add(id, d)
	return d
}

// Acknowledge forgets an entry's delivery, and reports whether there was one.
func (g *Group) Acknowledge(id ID) bool {
	d := g.Pending.Get(id)
	if d == nil {
		return false
	}
	g.Pending.byID.Delete(id)
	d.owner.Pending.byID.Delete(id)
	g.account(-g.deliveryBytes())
	return true
}

// Overdue returns up to limit deliveries that were made at or before a time, the oldest
// first, and leaves out those of deleted entries. nextMillis is the time of the oldest later
// one, or the highest number. It looks at the whole pending list.
func (g *Group) Overdue(untilMillis int64, limit int) (overdue []*Delivery, nextMillis int64) {
	nextMillis = math.MaxInt64
	var candidates []*Delivery
	for d := range g.Pending.From(ID{}) {
		if d.AtMillis <= untilMillis {
			candidates = append(candidates, d)
		} else {
			nextMillis = min(nextMillis, d.AtMillis)
		}
	}
	slices.SortStableFunc(candidates, func(a, b *Delivery) int { return cmp.Compare(a.AtMillis, b.AtMillis) })
	for _, d := range candidates {
		if _, exists := g.stream.Find(d.ID); !exists {
			continue
		}
		if overdue = append(overdue, d); len(overdue) == limit {
			break
		}
	}
	return overdue, nextMillis
}

func (g *Group) copyTo(clone *Group) {
	for consumer := range g.Consumers() {
		twin := clone.AddConsumer(consumer.Name, consumer.SeenMillis)
		twin.ActiveMillis = consumer.ActiveMillis
		for d := range consumer.Pending.From(ID{}) {
			copied := clone.Assign(d.ID, twin)
			copied.AtMillis, copied.Count = d.AtMillis, d.Count
		}
	}
}
