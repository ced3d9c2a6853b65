package proxy

import (
	"slices"
	"strings"
	"sync"

	"keyway/internal/resp"
)

// maxDoubtsPerShard is far more links than can fail before one settlement.
const maxDoubtsPerShard = 4096

// doubts lists the links that failed with a write unanswered. The shard may still
// apply it, behind the back of a hot key's gate, so no key of that shard is
// copied until the link's connection is known to be dead there.
type doubts struct {
	mutex sync.Mutex
	links map[string][]string // their names, by shard
}

func (d *doubts) add(shard, link string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.links == nil {
		d.links = map[string][]string{}
	}
	names := d.links[shard]
	d.links[shard] = append(names[max(len(names)+1-maxDoubtsPerShard, 0):], link)
}

func (d *doubts) of(shard string) []string {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Clone(d.links[shard])
}

func (d *doubts) about(shard string) bool { return len(d.of(shard)) > 0 }

func (d *doubts) clear(shard string, dead []string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.links[shard] = slices.DeleteFunc(d.links[shard], func(name string) bool { return slices.Contains(dead, name) })
}

// settleDoubts kills the doubted connections that the shards still have. A doubt
// is cleared by the first listing that lacks its connection.
func (p *pool) settleDoubts() {
	for _, s := range p.shards {
		if names := p.heat.doubts.of(s.name); len(names) > 0 && s.settlement == nil {
			s.settlement = &settlement{newLink(s, defaultLane), names}
			s.settlement.link.ask(s.settlement, partListing, false, resp.AppendCommand(nil, "CLIENT", "LIST"))
		}
	}
}

type settlement struct {
	link  *link
	names []string
}

const (
	partListing = iota
	partSettled
)

func (s *settlement) receive(part int, reply []byte) {
	shard := s.link.shard
	if part == partSettled || resp.IsError(reply) {
		shard.settlement = nil
		s.link.discard()
		return
	}
	for line := range strings.Lines(string(bulkText(reply))) {
		fields := strings.Fields(line)
		s.names = slices.DeleteFunc(s.names, func(name string) bool {
			alive := slices.Contains(fields, "name="+name)
			if alive {
				s.link.tell("CLIENT", "KILL", "ID", strings.TrimPrefix(fields[0], "id="))
			}
			return alive
		})
	}
	shard.pool.heat.doubts.clear(shard.name, s.names)
	s.link.ask(s, partSettled, false, resp.AppendCommand(nil, "PING"))
}
