package pool

import (
	"slices"
	"sync"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
)

// maxLostPerShard is far more links than can fail between two rounds of killing them.
const maxLostPerShard = 4096

// lostWrites lists the links that failed with a write unanswered. The shard may still apply
// it, until the link's connection is known to be dead there.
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

// HasLostWrites reports whether a write that some loop has given up on may still reach the shard.
func (s *Shard) HasLostWrites() bool { return len(s.Pool.lostWrites.of(s.Name)) > 0 }

// KillLostWrites ends the connections of such writes, and then calls done. One stops counting once
// a listing lacks it, which may take a second call.
func (s *Shard) KillLostWrites(done func()) {
	names, l := s.Pool.lostWrites.of(s.Name), s.NewLink(link.Options{State: link.Default})
	end := func(outcome.Reply) {
		l.Discard()
		done()
	}
	l.Ask(func(reply outcome.Reply) {
		if reply.IsError() {
			end(reply)
			return
		}
		s.Pool.lostWrites.clear(s.Name, kill(l, reply.Decode().String(), names))
		l.Ask(end, "PING")
	}, "CLIENT", "LIST")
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
