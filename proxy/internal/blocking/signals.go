package blocking

import (
	"slices"
	"strings"
	"time"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	// auditInterval bounds how late a waiter learns of a change that tracking does not signal.
	auditInterval = 500 * time.Millisecond
	// denialLife is how long a shard that has denied tracking is not asked again.
	denialLife = time.Minute
)

// shardSignals is what one loop hears from one shard.
type shardSignals struct {
	lines     *Lines
	shard     *pool.Shard
	databases map[int]*signals

	tracks      bool
	deniedUntil time.Duration

	// Tracking is silent about SWAPDB and XGROUP DESTROY, which a script or another proxy may run.
	// While anybody listens, an audit therefore asks how often the shard has run them.
	auditTimer      *eventloop.Timer
	auditLink       *link.Link
	auditing        bool
	swaps, destroys string
}

// signals tells lines when their keys in one database change, through CLIENT TRACKING on a
// link of its own. Tracking fires once for each read.
type signals struct {
	shard  *shardSignals
	link   *link.Link
	places map[string][]*place // by key, each the first of its line
}

func (ws *Waits) signalsOf(shard *pool.Shard) *shardSignals {
	s := ws.signals.Of(shard)
	if s.shard == nil {
		s.lines, s.shard, s.databases = ws.lines, shard, map[int]*signals{}
		s.auditTimer = shard.Pool.Loop.NewTimer(s.audit)
	}
	return s
}

func (ws *Waits) deniesTracking(shard *pool.Shard) bool {
	return shard.Pool.Loop.Elapsed() < ws.signalsOf(shard).deniedUntil
}

// askIfTracks asks on the shared link, since a link whose handshake is refused counts against its shard.
func (ws *Waits) askIfTracks(t *task.Task, shard *pool.Shard) bool {
	s := ws.signalsOf(shard)
	if s.tracks {
		return true
	}
	switch reply := t.Exchange(shard.Shared(t.State()), call.New("CLIENT", "TRACKING", "OFF")); {
	case !reply.IsError():
		s.tracks = true
	case reply.Failure == nil && !isPassing(reply):
		s.deniedUntil = shard.Pool.Loop.Elapsed() + denialLife
		return false
	}
	return true
}

func (s *shardSignals) forgetIfTracks() { s.tracks = false }

// arm returns the link on which reading a place's key has its line signalled.
func (w *waiter) arm(p *place, owner *pool.Shard) *link.Link {
	shard, database := w.signalsOf(owner), p.line.database
	s := shard.databases[database]
	if s == nil {
		s = &signals{shard: shard, places: map[string][]*place{}}
		s.link = owner.NewLink(link.Options{
			State: link.State{Protocol: resp.RESP3, Database: database}, Role: link.Signalling, Listener: s, Setup: []string{"CLIENT", "TRACKING", "ON"},
		})
		shard.databases[database] = s
	}
	if former := w.armed[p]; former != s {
		if former != nil {
			former.forget(p)
		}
		w.armed[p], s.places[p.line.key] = s, append(s.places[p.line.key], p)
	}
	if !shard.auditing {
		shard.auditing = true
		shard.auditTimer.Reset(auditInterval)
	}
	return s.link
}

func (s *signals) forget(p *place) {
	key := p.line.key
	if s.places[key] = slices.DeleteFunc(s.places[key], func(other *place) bool { return other == p }); len(s.places[key]) == 0 {
		delete(s.places, key)
	}
}

func (s *signals) Intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	keys := outcome.Of(reply).Decode().At(1)
	if keys.Null { // The shard was flushed.
		s.Lost()
	}
	for _, key := range keys.Elements {
		s.shard.lines.signal(s.places[key.String()]...)
	}
	return true
}

func (s *signals) Lost() {
	for _, places := range s.places {
		s.shard.lines.signal(places...)
	}
}

func (s *shardSignals) listeners() (all []*place) {
	for _, database := range s.databases {
		for _, places := range database.places {
			all = append(all, places...)
		}
	}
	return all
}

func (s *shardSignals) audit() {
	s.auditing = false
	for _, database := range s.databases {
		s.auditing = s.auditing || len(database.places) > 0 && !s.shard.Retired
	}
	if !s.auditing {
		return
	}
	if s.auditLink == nil {
		s.auditLink = s.shard.NewLink(link.Options{State: link.Default, Role: link.Keyless})
	}
	s.auditLink.BlockFor(pool.Forever) // A slow shard ends no wait.
	s.auditLink.Ask(s.onAudit, "INFO", "commandstats")
}

func (s *shardSignals) onAudit(reply outcome.Reply) {
	s.auditTimer.Reset(auditInterval)
	if reply.Failure != nil || isPassing(reply) {
		return
	}
	counts := resp.InfoFields(reply.Decode().String())
	calls := func(command string) string { count, _, _ := strings.Cut(counts["cmdstat_"+command], ","); return count }
	swaps, destroys := calls("swapdb"), calls("xgroup|destroy")+calls("xgroup") // Redis 6 counts no subcommands.
	switch {
	case swaps != s.swaps:
		s.lines.signal(s.listeners()...)
	case destroys != s.destroys, reply.IsError():
		s.lines.signal(slices.DeleteFunc(s.listeners(), func(p *place) bool { return p.line.kind != readsGroup })...)
	}
	s.swaps, s.destroys = swaps, destroys
}
