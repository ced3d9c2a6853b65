package commit

import (
	"bytes"
	"crypto/rand"
	"time"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/ledger"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
)

// maxRepeatedBytes is the largest source that each run's log repeats. A larger one has a record of its own for as long as it is in use.
const maxRepeatedBytes = 1 << 10

// storedSource is such a record.
type storedSource struct {
	slot
	// link has stored it, over the connection with a number. A shard that has restarted since may have lost it.
	link       *link.Link
	connection int
	users      int
}

func (s *storedSource) isUsable(proxy string) bool {
	return s != nil && !s.spoiled && s.latest.Proxy == proxy && !s.shards[0].Retired && s.link.Connected() && s.link.Connection() == s.connection
}

// storeSource returns the slot of a source's record, or nothing if the log must have the source itself.
func (r *run) storeSource(source string, on *pool.Shard) (slotName string) {
	if len(source) <= maxRepeatedBytes {
		return ""
	}
	s := r.slots.sources[source]
	if !s.isUsable(r.log.proxy) {
		saved := r.state
		r.state = link.Default
		s = &storedSource{link: r.SharedLinkTo(on)}
		r.state, s.connection = saved, s.link.Connection()
		s.latest, s.shards = ledger.Record{Proxy: r.log.proxy, Slot: rand.Text(), Serial: 1, Source: []byte(source)}, []*pool.Shard{on}
		code := s.latest.Encode(new(bytes.Buffer), r.pool.Config.Database)
		s.latest.Source = nil
		s.spoiled = r.task.Exchange(s.link, asWrite(resp.AppendCommand(nil, "FUNCTION", "LOAD", string(code)))).IsError()
		r.slots.sources[source], r.slots.storedSources[s] = s, source
	}
	if s.users, r.sources = s.users+1, append(r.sources, s); s.spoiled {
		return ""
	}
	return s.latest.Slot
}

// releaseSources follows a run's end. Those of one that has been halted stay for whoever recovers it.
func (r *run) releaseSources() {
	for _, s := range r.sources {
		if s.users, s.idleAt = s.users-1, r.pool.Loop.Elapsed(); r.halted() != nil {
			r.forgetSource(s)
		}
	}
	if len(r.sources) > 0 && !r.slots.sourceTimer.Armed() {
		r.slots.sourceTimer.Reset(slotLife)
	}
}

func (c *Coordinator) forgetSource(s *storedSource) {
	if source := c.slots.storedSources[s]; c.slots.sources[source] == s {
		delete(c.slots.sources, source)
	}
	delete(c.slots.storedSources, s)
}

// clearSources deletes the records that no run has used for some time.
func (c *Coordinator) clearSources(unusedFor time.Duration) {
	for s := range c.slots.storedSources {
		if s.users == 0 && c.pool.Loop.Elapsed()-s.idleAt >= unusedFor {
			c.forgetSource(s)
			c.clearLater(&s.slot)
		}
	}
	if len(c.slots.storedSources) > 0 {
		c.slots.sourceTimer.Reset(slotLife / 2)
	}
}
