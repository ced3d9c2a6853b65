package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// nameBytes of a node's id name a shard.
const nameBytes = 8

// Shard is a primary and those of its replicas that are not failing.
type Shard struct {
	// Name comes from the id of the primary that it was first seen with.
	Name     string
	Primary  Node
	Replicas []Node
}

// Layout is the cluster as one node saw it. It is immutable.
type Layout struct {
	// Shards are in the order of their lowest slots. Those without any come last.
	Shards []Shard
	Nodes  []Node
	// Epoch is the highest of the nodes' config epochs. A failover raises it.
	Epoch uint64
	// deposed are the ids of old primaries that have not yet said that they are replicas.
	deposed []string
}

// NewLayout groups nodes into shards. Those of previous, which may be nil, keep
// their names through a failover.
func NewLayout(nodes []Node, previous *Layout) (*Layout, error) {
	l := &Layout{Nodes: nodes}
	replicas := map[string][]Node{}
	for _, node := range slices.SortedFunc(slices.Values(nodes), func(a, b Node) int { return cmp.Compare(a.ID, b.ID) }) {
		l.Epoch = max(l.Epoch, node.epoch)
		switch {
		case node.primary && (len(node.slots) > 0 || !node.Failing):
			l.Shards = append(l.Shards, Shard{Primary: node})
		case !node.primary && !node.Failing:
			replicas[node.primaryID] = append(replicas[node.primaryID], node)
		}
	}
	slices.SortStableFunc(l.Shards, func(a, b Shard) int { return a.lowestSlot() - b.lowestSlot() })
	if len(l.Shards) == 0 || l.Shards[0].lowestSlot() == SlotCount {
		return nil, errors.New("it knows of no node that has slots")
	}
	for i := range l.Shards {
		l.Shards[i].Replicas = replicas[l.Shards[i].Primary.ID]
	}
	l.name(cmp.Or(previous, &Layout{}))
	return l, nil
}

func (s Shard) lowestSlot() int {
	if len(s.Primary.slots) == 0 {
		return SlotCount
	}
	return s.Primary.slots[0].first
}

func (s Shard) has(node Node) bool {
	return s.Primary.ID == node.ID || slices.ContainsFunc(s.Replicas, func(replica Node) bool { return replica.ID == node.ID })
}

// name lets the shards with slots choose first. For a moment after a failover the
// old primary passes for one that has none, and it is left out for that long.
func (l *Layout) name(previous *Layout) {
	samePrimary := func(now, was Shard) bool { return now.Primary.ID == was.Primary.ID }
	taken := map[string]bool{}
	for _, continues := range []func(now, was Shard) bool{
		func(now, was Shard) bool { return now.lowestSlot() < SlotCount && samePrimary(now, was) },
		func(now, was Shard) bool {
			return now.lowestSlot() < SlotCount && (was.has(now.Primary) || now.has(was.Primary))
		},
		samePrimary,
	} {
		for i, now := range l.Shards {
			for _, was := range previous.Shards {
				if l.Shards[i].Name == "" && !taken[was.Name] && continues(now, was) {
					l.Shards[i].Name, taken[was.Name] = was.Name, true
				}
			}
		}
	}
	for _, was := range previous.Shards {
		taken[was.Name] = true
	}
	l.Shards = slices.DeleteFunc(l.Shards, func(now Shard) bool {
		led := slices.ContainsFunc(previous.Shards, func(was Shard) bool { return samePrimary(now, was) })
		deposed := now.Name == "" && now.lowestSlot() == SlotCount && (led || slices.Contains(previous.deposed, now.Primary.ID))
		if deposed {
			l.deposed = append(l.deposed, now.Primary.ID)
		}
		return deposed
	})
	for i, shard := range l.Shards {
		if shard.Name != "" {
			continue
		}
		name := shard.Primary.ID[:min(len(shard.Primary.ID), nameBytes)]
		for taken[name] {
			name += "+"
		}
		l.Shards[i].Name, taken[name] = name, true
	}
}

// Owners returns each slot's index in Shards. A slot that nobody has goes to the
// first shard, which will say so.
func (l *Layout) Owners() []int {
	owners := make([]int, SlotCount)
	for index, shard := range l.Shards {
		for _, slots := range shard.Primary.slots {
			for slot := slots.first; slot <= slots.last; slot++ {
				owners[slot] = index
			}
		}
	}
	return owners
}

// Digest stands for which shard has which slots. Every proxy finds the same.
func (l *Layout) Digest() uint64 {
	digest := crc32.NewIEEE()
	for _, shard := range l.Shards {
		fmt.Fprint(digest, shard.Primary.slots)
	}
	return uint64(digest.Sum32())
}

// Agrees reports whether a node is a primary here, with the slots that it claims.
func (l *Layout) Agrees(node Node) bool {
	return slices.ContainsFunc(l.Shards, func(s Shard) bool {
		return s.Primary.ID == node.ID && slices.Equal(s.Primary.slots, node.slots)
	})
}

// ShardAt returns the index of the shard whose primary a redirect names, or -1.
func (l *Layout) ShardAt(address string) int {
	return slices.IndexFunc(l.Shards, func(s Shard) bool { return s.Primary.IsAt(address) })
}

// IsAt reports whether an address is the node's, by hostname or by IP.
func (n Node) IsAt(address string) bool { return n.Address == address || n.ipAddress == address }

// Answers reports whether there is a node at an address, and it is not failing.
func (l *Layout) Answers(address string) bool {
	return slices.ContainsFunc(l.Nodes, func(n Node) bool { return n.IsAt(address) && !n.Failing })
}

// SharesNodeWith tells a later layout of one cluster from that of another.
func (l *Layout) SharesNodeWith(other *Layout) bool {
	return slices.ContainsFunc(l.Nodes, func(a Node) bool {
		return slices.ContainsFunc(other.Nodes, func(b Node) bool { return a.ID == b.ID })
	})
}
