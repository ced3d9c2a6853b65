package hot

import (
	"crypto/sha256"
	"math/rand/v2"
	"strconv"
	"time"

	"keyway/hotkey"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/gate"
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
	// share was asked for under sharedIn, which says what keys a script may reach.
	share    *gate.Share
	sharedIn *pool.Topology
	filling  *fill
	lookedAt time.Duration
	// notBefore delays the next fill.
	notBefore time.Duration
	released  bool

	// The latest copies, and the digest of what they hold.
	copies []*keyCopy
	digest [sha256.Size]byte
}

// fill is a read of an original: PTTL, and for a split key MEMORY USAGE and DUMP.
type fill struct {
	loop     *Loop
	key      *Key
	listener *listener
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
	renews := current != nil && current.holds(key, now)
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
	if key.sharedIn != p.Topology || key.share.Ended() {
		l.askForShare(p, key)
		return
	}
	if !renews && key.lookedAt > now-p.heat.settings.CopyLife/2 && key.lookedAt > 0 {
		key.changes.Add(1)
	}
	p.Stats.HotKeys.Fills++
	f := &fill{loop: l, key: key, listener: l.listenerOf(owner, key.Database), topology: p.Topology, sentAt: now}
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

// askForShare goes on with the fill once the other proxies have agreed. If a write has come between, the next read tries again.
func (l *Loop) askForShare(p *Pool, key *Key) {
	if key.sharedIn = p.Topology; key.share != nil {
		key.share.End()
	}
	key.share = p.heat.claims.Share(p.Pool, []byte(key.Name), func() {
		l.Post(func() {
			if key.share.Holds() {
				l.fill(key)
				return
			}
			key.changes.Add(1)
			key.wanted.Store(false)
		})
	})
}

func (f *fill) ask(part int, words ...string) {
	f.missing++
	f.listener.Send(nil, f, part, call.New(append(words, string(f.key.Name))...))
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
	next := &generation{Version: f.version, topology: f.topology, share: key.share, listener: f.listener}
	if !f.failed {
		f.listener.noteHeard(f.sentAt)
	}
	switch {
	case f.failed || !key.cached && (part != partDump || !f.fits()):
		key.notBefore = now + fillRetryDelay
	case f.spoiled || key.released || f.topology != p.Topology || !next.holds(key, now):
	case key.cached:
		key.current.Store(next)
	default:
		f.distribute(p, next, reply, now)
		key.current.Store(next)
	}
	key.filling = nil
	key.wanted.Store(false)
}

// distribute puts a copy on every shard. One that already holds this very value
// only has its life extended, so that a big key at rest costs one DUMP a life.
func (f *fill) distribute(p *Pool, next *generation, dump []byte, now time.Duration) {
	key, life := f.key, p.heat.settings.CopyLife+copyGrace
	next.missing, next.copies = outcome.Of(dump).IsNull(), make([]*keyCopy, len(p.Shards))
	digest := sha256.Sum256(dump)
	for _, old := range key.copies {
		if digest == key.digest && !old.shard.Retired && old.ready.Load() && now+copyGrace < old.expiresAt {
			next.copies[old.shard.Index] = old
		} else {
			old.retire(f.loop)
		}
	}
	// A client can select the copies' database, and must not be able to guess a name there.
	number, restored := rand.Uint64(), false
	for index, s := range p.Shards {
		held, l := next.copies[index], f.loop.copyLinkTo(s, resp.RESP2)
		renewed := held != nil
		if !renewed {
			held = &keyCopy{name: hotkey.CopyName(string(key.Name), f.loop.Process.ID, number, index), of: key, shard: s}
			next.copies[index] = held
		}
		switch {
		case next.missing:
			held.ready.Store(true)
			continue
		case l.unusable():
			held.ready.Store(false)
		case renewed:
			l.announceCopy(life)
			l.Ask(held.placed(f.loop), "PEXPIRE", held.name, milliseconds(life))
		default:
			l.announceCopy(life)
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
}

// announceCopy precedes a copy that is to live so long, so that counts of keys leave it out.
func (l *copyLink) announceCopy(life time.Duration) {
	l.Tell("SET", fence.CopiesKey, "", "PX", milliseconds(life+copyGrace))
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
	if key.copies, key.released = nil, true; key.share != nil {
		key.share.End()
	}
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
