package hot

import (
	"slices"
	"sync"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
)

// maxLostPerShard is far more links than can fail between two rounds of killing them.
const maxLostPerShard = 4096

// lostWrites lists the links that failed with a write unanswered. The shard may still
// apply it, behind the back of a hot key's gate, so no key of that shard is
// copied until the link's connection is known to be dead there.
type lostWrites struct {
	mutex sync.Mutex
	links map[string][]string // their names, by shard
}

func (d *lostWrites) add(shard, connection string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.links == nil {
		d.links = map[string][]string{}
	}
	names := d.links[shard]
	d.links[shard] = append(names[max(len(names)+1-maxLostPerShard, 0):], connection)
}

func (d *lostWrites) of(shard string) []string {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Clone(d.links[shard])
}

func (d *lostWrites) clear(shard string, dead []string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.links[shard] = slices.DeleteFunc(d.links[shard], func(name string) bool { return slices.Contains(dead, name) })
}

// killLostConnections ends those that the shards still have. One is off the list once a listing lacks it.
func (p *Pool) killLostConnections() {
	for _, s := range p.Shards {
		names, links := p.heat.lostWrites.of(s.Name), p.loop.links.Of(s)
		if len(names) == 0 || links.killing {
			continue
		}
		links.killing = true
		l := s.NewLink(link.Options{State: link.Default})
		end := func(outcome.Reply) {
			links.killing = false
			l.Discard()
		}
		l.Ask(func(reply outcome.Reply) {
			if reply.IsError() {
				end(reply)
				return
			}
			p.heat.lostWrites.clear(s.Name, kill(l, reply.Decode().String(), names))
			l.Ask(end, "PING")
		}, "CLIENT", "LIST")
	}
}

// kill ends the named connections that a listing has, and returns the other names.
func kill(l *link.Link, listing string, names []string) (dead []string) {
	for _, client := range resp.ParseClientList(listing) {
		if slices.Contains(names, client.Name) {
			l.Tell("CLIENT", "KILL", "ID", client.ID)
			names = slices.DeleteFunc(names, func(name string) bool { return name == client.Name })
		}
	}
	return names
}
