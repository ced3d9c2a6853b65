package proxy

import (
	"crypto/sha256"
	"math/rand/v2"
	"strconv"
	"time"

	"keyway/hotkey"
	"keyway/internal/resp"
)

const (
	// fillRetryDelay follows a fill that failed, and spaces out repairs of lost copies.
	fillRetryDelay = 100 * time.Millisecond
	// A copy outlives its use by copyGrace, and its replacement by retiredCopyLife,
	// for the reads that are on their way to it.
	copyGrace       = time.Second
	retiredCopyLife = 100 * time.Millisecond
)

// keeper makes the generations of every hot key, on the first loop. It looks at
// originals over links with CLIENT TRACKING on, which is how it hears of the
// writes that do not pass through this proxy.
type keeper struct {
	worker *worker
	// tracking is the command that makes a link hear of them.
	tracking    []string
	generations uint64
}

// kept is the keeper's part of a hot key.
type kept struct {
	filling  *fill
	lookedAt time.Duration
	// notBefore delays the next fill.
	notBefore time.Duration
	released  bool

	// The latest copies, and the digest of what they hold.
	copies []*hotCopy
	digest [sha256.Size]byte
}

// lookout is the keeper's link to one database of a shard.
type lookout struct {
	keeper *keeper
	link   *link
}

func (k *keeper) linkTo(s *shard, database int) *link {
	if s.lookouts[database] == nil {
		l := newLink(s, lane{resp.RESP3, database})
		l.listener, l.setup, s.lookouts[database] = lookout{k, l}, k.tracking, l
	}
	return s.lookouts[database]
}

func (o lookout) intercept(reply []byte) bool {
	if resp.Kind(reply[0]) != resp.KindPush {
		return false
	}
	message, _ := resp.Decode(reply)
	names, set := elementAt(message, 1), o.keeper.worker.hot
	if names.Null { // The shard was flushed.
		o.lost(o.link)
	}
	for i := 0; set != nil && i < len(names.Elements); i++ {
		for view := set.byName[names.Elements[i].String()]; view != nil; view = view.namesake {
			o.invalidate(view.hotKey)
		}
	}
	return true
}

func (o lookout) lost(*link) {
	if set := o.keeper.worker.hot; set != nil {
		for _, view := range set.views {
			o.invalidate(view.hotKey)
		}
	}
}

func (o lookout) invalidate(key *hotKey) {
	s := o.link.shard
	if key.pool != s.pool.index || key.Database != o.link.lane.database || !s.owns([]byte(key.Name)) {
		return
	}
	key.current.Store(nil)
	// A message ahead of a fill's first reply is about a write that the fill sees.
	if key.filling != nil && key.filling.armed {
		key.filling.spoiled = true
	}
}

// fill is a look at an original: PTTL, and for a split key MEMORY USAGE and DUMP.
type fill struct {
	*keeper
	key      *hotKey
	link     *link
	topology *topology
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

func (k *keeper) fill(key *hotKey) {
	p, now := k.worker.pools[key.pool], k.worker.server.clock()
	owner, current := p.owner([]byte(key.Name)), key.current.Load()
	stamp, quiet := key.gate.Stamp()
	renews := current != nil && current.Holds(&key.gate, now)
	switch {
	case !quiet || key.released:
		key.wanted.Store(false)
		return
	case p.heat.doubts.about(owner.name): // after the stamp, since a doubt precedes the end of its write
		key.notBefore = now + fillRetryDelay
	case renews && !current.Due(now):
		key.notBefore = max(key.notBefore, key.lookedAt+fillRetryDelay)
	}
	if now < key.notBefore {
		k.worker.loop.NewTimer(func() { k.fill(key) }).Reset(key.notBefore - now)
		return
	}
	if !renews && key.lookedAt > now-p.heat.settings.CopyLife/2 && key.lookedAt > 0 {
		key.changes.Add(1)
	}
	p.stats.HotKeys.Fills++
	f := &fill{keeper: k, key: key, link: k.linkTo(owner, key.Database), topology: p.served, sentAt: now}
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
	f.link.ask(f, part, false, resp.AppendCommand(nil, append(words, string(f.key.Name))...))
}

func (f *fill) fits() bool { return f.key.sizeBytes.Load() <= f.key.allowanceBytes.Load() }

func (f *fill) dumpIfItFits() {
	if !f.dumping && !f.failed && f.fits() {
		f.dumping = true
		f.ask(partDump, "DUMP")
	}
}

func (f *fill) receive(part int, reply []byte) {
	key, number := f.key, 0
	if resp.Kind(reply[0]) == resp.KindInt {
		number, _ = resp.Header(reply)
	}
	f.failed = f.failed || resp.IsError(reply) && (part != partSize || isShardFailure(reply))
	switch f.armed = true; {
	case part == partTTL && number >= 0:
		// PTTL is rounded, and so may be most of a millisecond too long.
		remaining := min(number-1, int(forever/time.Millisecond))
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

	p, now := f.worker.pools[key.pool], f.worker.server.clock()
	switch {
	case f.failed || !key.cached && (part != partDump || !f.fits()):
		key.notBefore = now + fillRetryDelay
	case f.spoiled || key.released || f.topology != p.served || !f.version.Holds(&key.gate, now):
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
func (f *fill) distribute(p *pool, dump []byte, now time.Duration) *generation {
	key, life := f.key, p.heat.settings.CopyLife+copyGrace
	next := &generation{Version: f.version, topology: f.topology, missing: isNull(dump), copies: make([]*hotCopy, len(p.shards))}
	digest := sha256.Sum256(dump)
	for _, old := range key.copies {
		if digest == key.digest && !old.shard.retired && old.ready.Load() && now+copyGrace < old.expiresAt {
			next.copies[old.shard.index] = old
		} else {
			old.retire()
		}
	}
	f.generations++
	restored := false
	for index, s := range p.shards {
		held, l := next.copies[index], s.copyLink(resp.RESP2)
		renewed := held != nil
		if !renewed {
			held = &hotCopy{name: hotkey.CopyName(string(key.Name), f.worker.server.id, f.generations, index), of: key, shard: s}
			next.copies[index] = held
		}
		switch {
		case next.missing:
			held.ready.Store(true)
			continue
		case l.silent() || l.congested():
			held.ready.Store(false)
		case renewed:
			l.ask(held, 0, false, resp.AppendCommand(nil, "PEXPIRE", held.name, milliseconds(life)))
		default:
			request := appendStrings(resp.AppendArrayHeader(f.worker.rewritten[:0], 4), "RESTORE", held.name, milliseconds(life))
			f.worker.rewritten, restored = append(request, dump...), true
			l.ask(held, 0, false, f.worker.rewritten)
		}
		held.expiresAt = now + life
	}
	f.worker.trimScratch()
	if restored {
		at := f.worker.loop.Now()
		key.notBefore = now + p.heat.refills.ReserveN(at, int(key.sizeBytes.Load())).DelayFrom(at)
	}
	key.copies, key.digest = next.copies, digest
	return next
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// receive takes the reply to RESTORE or PEXPIRE.
func (c *hotCopy) receive(_ int, reply []byte) {
	c.ready.Store(string(reply) == "+OK\r\n" || string(reply) == ":1\r\n")
	if string(reply) == ":0\r\n" { // It has been evicted.
		c.shard.pool.worker.wantFill(c.of)
	}
}

// retire leaves a copy that cannot be reached to expire by itself.
func (c *hotCopy) retire() {
	if s := c.shard; c.expiresAt > 0 && !s.retired && !s.copyLink(resp.RESP2).silent() {
		s.copyLink(resp.RESP2).tell("PEXPIRE", c.name, milliseconds(retiredCopyLife))
	}
}

// release ends the copies of a key that is no longer relieved.
func (key *hotKey) release() {
	for _, old := range key.copies {
		old.retire()
	}
	key.copies, key.released = nil, true
}
