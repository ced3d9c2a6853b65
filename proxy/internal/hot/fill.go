package hot

import (
	"crypto/sha256"
	"math/rand/v2"
	"strconv"
	"time"

	"keyway/hotkey"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

const (
	// fillRetryDelay follows a fill that failed, and spaces out repairs of lost copies.
	fillRetryDelay = 100 * time.Millisecond
	// A copy outlives its use by copyGrace, and its replacement by retiredCopyLife,
	// for the reads that are on their way to it.
	copyGrace       = time.Second
	retiredCopyLife = 100 * time.Millisecond
)

// fillState is the part of a hot key that belongs to the first loop, which makes every generation.
type fillState struct {
	filling  *fill
	lookedAt time.Duration
	// notBefore delays the next fill.
	notBefore time.Duration
	released  bool

	// The latest copies, and the digest of what they hold.
	copies []*keyCopy
	digest [sha256.Size]byte
}

// listener hears, through CLIENT TRACKING on the link that originals are read over, of the
// writes to one database of a shard that do not pass through this proxy.
type listener struct {
	loop     *Loop
	shard    *pool.Shard
	database int
}

func (l *Loop) trackedLink(s *pool.Shard, database int) *link.Link {
	links := l.links.Of(s)
	if links.tracked == nil {
		links.tracked = map[int]*link.Link{}
	}
	if links.tracked[database] == nil {
		state := link.State{Protocol: resp.RESP3, Database: database}
		links.tracked[database] = s.NewLink(link.Options{State: state, Listener: listener{l, s, database}, Setup: l.manager.tracking})
	}
	return links.tracked[database]
}

func (o listener) Intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	message, _ := resp.Decode(reply)
	names, set := message.At(1), o.loop.set
	if names.Null { // The shard was flushed.
		o.Lost()
	}
	for i := 0; set != nil && i < len(names.Elements); i++ {
		for view := set.byName[names.Elements[i].String()]; view != nil; view = view.namesake {
			o.invalidate(view.Key)
		}
	}
	return true
}

func (o listener) Lost() {
	if set := o.loop.set; set != nil {
		for _, view := range set.views {
			o.invalidate(view.Key)
		}
	}
}

func (o listener) invalidate(key *Key) {
	s := o.shard
	if key.pool != s.Pool.Index || key.Database != o.database || !s.Owns([]byte(key.Name)) {
		return
	}
	key.current.Store(nil)
	// A message ahead of a fill's first reply is about a write that the fill sees.
	if key.filling != nil && key.filling.armed {
		key.filling.spoiled = true
	}
}

// fill is a read of an original: PTTL, and for a split key MEMORY USAGE and DUMP.
type fill struct {
	loop     *Loop
	key      *Key
	link     *link.Link
	topology *pool.Topology
	version  hotkey.Version
	sentAt   time.Duration

	armed, spoiled, failed bool
	missing                int // replies
	dumping                bool
}

const (
	partTTL = iota
	partSize
	partDump
)

func (l *Loop) fill(key *Key) {
	p, now := l.sides[key.pool], l.Process.Clock()
	owner, current := p.Owner([]byte(key.Name)), key.current.Load()
	stamp, quiet := key.gate.Stamp()
	renews := current != nil && current.Holds(&key.gate, now)
	switch {
	case !quiet || key.released:
		key.wanted.Store(false)
		return
	case owner.HasLostWrites(): // after the stamp, since a write is listed before it ends
		key.notBefore = now + fillRetryDelay
	case renews && !current.Due(now):
		key.notBefore = max(key.notBefore, key.lookedAt+fillRetryDelay)
	}
	if now < key.notBefore {
		l.NewTimer(func() { l.fill(key) }).Reset(key.notBefore - now)
		return
	}
	if !renews && key.lookedAt > now-p.heat.settings.CopyLife/2 && key.lookedAt > 0 {
		key.changes.Add(1)
	}
	p.Stats.HotKeys.Fills++
	f := &fill{loop: l, key: key, link: l.trackedLink(owner, key.Database), topology: p.Topology, sentAt: now}
	f.version = hotkey.NewVersion(stamp, now, p.heat.settings.CopyLife, rand.Float64())
	key.filling, key.lookedAt = f, now
	f.ask(partTTL, "PTTL")
	if !key.cached {
		f.ask(partSize, "MEMORY", "USAGE")
		if key.copies != nil { // Its size was fine the last time.
			f.dumpIfItFits()
		}
	}
}

func (f *fill) ask(part int, words ...string) {
	f.missing++
	f.link.Send(nil, f, part, call.New(append(words, string(f.key.Name))...))
}

func (f *fill) fits() bool { return f.key.sizeBytes.Load() <= f.key.allowanceBytes.Load() }

func (f *fill) dumpIfItFits() {
	if !f.dumping && !f.failed && f.fits() {
		f.dumping = true
		f.ask(partDump, "DUMP")
	}
}

func (f *fill) Receive(part int, answer outcome.Reply) {
	key, number, reply := f.key, 0, answer.Raw
	if resp.Kind(reply[0]) == resp.KindInt {
		number, _ = resp.Header(reply)
	}
	f.failed = f.failed || resp.IsError(reply) && (part != partSize || answer.Failure.Unanswered())
	switch f.armed = true; {
	case part == partTTL && number >= 0:
		// PTTL is rounded, and so may be most of a millisecond too long.
		remaining := min(number-1, int(pool.Forever/time.Millisecond))
		f.version = f.version.ExpiringAt(f.sentAt + time.Duration(remaining)*time.Millisecond)
	case part == partSize && !f.failed:
		key.sizeBytes.Store(int64(number))
		f.dumpIfItFits()
	case part == partDump:
		key.sizeBytes.Store(max(key.sizeBytes.Load(), int64(len(reply))))
	}
	if f.missing--; f.missing > 0 {
		return
	}

	p, now := f.loop.sides[key.pool], f.loop.Process.Clock()
	switch {
	case f.failed || !key.cached && (part != partDump || !f.fits()):
		key.notBefore = now + fillRetryDelay
	case f.spoiled || key.released || f.topology != p.Topology || !f.version.Holds(&key.gate, now):
	case key.cached:
		key.current.Store(&generation{Version: f.version, topology: f.topology})
	default:
		key.current.Store(f.distribute(p, reply, now))
	}
	key.filling = nil
	key.wanted.Store(false)
}

// distribute puts a copy on every shard. One that already holds this very value
// only has its life extended, so that a big key at rest costs one DUMP a life.
func (f *fill) distribute(p *Pool, dump []byte, now time.Duration) *generation {
	key, life := f.key, p.heat.settings.CopyLife+copyGrace
	next := &generation{Version: f.version, topology: f.topology, missing: outcome.Of(dump).IsNull(), copies: make([]*keyCopy, len(p.Shards))}
	digest := sha256.Sum256(dump)
	for _, old := range key.copies {
		if digest == key.digest && !old.shard.Retired && old.ready.Load() && now+copyGrace < old.expiresAt {
			next.copies[old.shard.Index] = old
		} else {
			old.retire(f.loop)
		}
	}
	f.loop.generations++
	restored := false
	for index, s := range p.Shards {
		held, l := next.copies[index], f.loop.copyLinkTo(s, resp.RESP2)
		renewed := held != nil
		if !renewed {
			held = &keyCopy{name: hotkey.CopyName(string(key.Name), f.loop.Process.ID, f.loop.generations, index), of: key, shard: s}
			next.copies[index] = held
		}
		switch {
		case next.missing:
			held.ready.Store(true)
			continue
		case l.unusable():
			held.ready.Store(false)
		case renewed:
			l.Ask(held.placed(f.loop), "PEXPIRE", held.name, milliseconds(life))
		default:
			request := resp.AppendStrings(resp.AppendArrayHeader(nil, 4), "RESTORE", held.name, milliseconds(life))
			l.Send(nil, held.placed(f.loop), 0, &call.Call{Spec: restore, Encoded: append(request, dump...)})
			restored = true
		}
		held.expiresAt = now + life
	}
	if restored {
		at := f.loop.Now()
		key.notBefore = now + p.heat.refills.ReserveN(at, int(key.sizeBytes.Load())).DelayFrom(at)
	}
	key.copies, key.digest = next.copies, digest
	return next
}

var restore = command.Named("restore")

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// placed returns what takes the reply to RESTORE or PEXPIRE.
func (c *keyCopy) placed(l *Loop) link.ReceiverFunc {
	return func(reply outcome.Reply) {
		c.ready.Store(string(reply.Raw) == "+OK\r\n" || string(reply.Raw) == ":1\r\n")
		if string(reply.Raw) == ":0\r\n" { // It has been evicted.
			l.wantFill(c.of)
		}
	}
}

// retire leaves a copy that cannot be reached to expire by itself.
func (c *keyCopy) retire(l *Loop) {
	if c.expiresAt == 0 || c.shard.Retired {
		return
	}
	if to := l.copyLinkTo(c.shard, resp.RESP2); !to.silent() {
		to.Tell("PEXPIRE", c.name, milliseconds(retiredCopyLife))
	}
}

// release ends the copies of a key that is no longer relieved.
func (key *Key) release(l *Loop) {
	for _, old := range key.copies {
		old.retire(l)
	}
	key.copies, key.released = nil, true
}

// killLostConnections lets keys be copied again, which none is while a lost write may change it behind its gate.
func (p *Pool) killLostConnections() {
	for _, s := range p.Shards {
		if links := p.loop.links.Of(s); !links.killing && p.heat.Mode() != hotkey.Off && s.HasLostWrites() {
			links.killing = true
			s.KillLostWrites(func() { links.killing = false })
		}
	}
}
