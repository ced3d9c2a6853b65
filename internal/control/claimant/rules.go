package claimant

import (
	"time"

	"keyway/internal/control/state"
	"keyway/proxy"
)

// A peer is taken for dead after so much silence, or sooner once its lease has run out too.
const (
	maxSilence         = 3 * time.Second
	maxUnleasedSilence = time.Second
)

// standing is what a claimant knows of itself.
type standing struct {
	// alone means without etcd. Otherwise it may be enrolled there, and etcd may be away.
	alone, enrolled, away bool
	joined                bool
	// struckOff means that etcd no longer lists it. It has been evicted, or etcd has lost its data.
	// Until the shards say which, it takes every other claimant for an earlier one, and must act on none that it has not met.
	struckOff bool
	// holding means that a job waits for every claimant to confirm its hold.
	holding bool
}

// other is what it knows of another claimant.
type other struct {
	state.Claimant
	// met means that the two have been connected, and Peer then says how they are now.
	met bool
	proxy.Peer
	// What etcd says: whether it is listed, before this one, and a member. It asks to be waived, or waives this one.
	listed, earlier, leased, asks, waives bool
	// local is the other process of an upgrade, and former an earlier claimant of this very process.
	local, former bool
	// unreached means that the last dial has failed, or that it has no address.
	unreached bool
	// absent means that it has been silent, and then had no connection to the shards.
	absent bool
}

// fate is what to do about another claimant.
type fate uint8

const (
	alive fate = iota
	// accused is to be evicted, if etcd lets this claimant.
	accused
	// suspected is to be looked for on the shards, since etcd cannot be asked.
	suspected
	dead
	left
)

func (s standing) mayEvict() bool { return s.enrolled && !s.away }

// isKnown reports whether etcd has done what it can to make this claimant known.
func (s standing) isKnown() bool { return s.alone || s.enrolled || s.away }

func (s standing) fateOf(o other) fate {
	longSilent := o.Silence >= maxSilence
	switch {
	case o.Left:
		return left
	case o.Evicted, o.former, o.absent && longSilent, o.local && o.met && !o.Connected, s.alone && longSilent:
		return dead
	case !s.mayEvict() && longSilent:
		return suspected
	case !s.mayEvict():
		return alive
	// One that has only lost etcd goes on, until a hold needs the confirmation that it cannot give.
	case longSilent, !o.leased && (o.Silence >= maxUnleasedSilence || !o.met && o.unreached || o.listed && s.holding):
		return accused
	}
	return alive
}

// dials leaves the first connection to the later of two, unless that asks for it or may be dead.
func (s standing) dials(o other) bool {
	return s.isKnown() && o.Admin != "" && !o.Connected && !o.local && (o.met || !s.struckOff && (o.earlier || o.asks || !o.leased))
}

// awaits reports whether this claimant may not serve yet for another's sake.
func (s standing) awaits(o other) bool {
	return (o.earlier || o.local) && !o.Synced && !o.waives && (!s.away || !o.unreached)
}

// servesApart reports whether both serve, or are about to, without hearing of each other's claims.
func (s standing) servesApart(o other) bool {
	return !s.struckOff && !o.Synced && (o.earlier && (s.joined || !s.awaits(o)) || s.joined && o.asks && o.unreached)
}

// plan is what follows from all that is known.
type plan struct {
	fates map[fate][]string
	dial  []state.Claimant
	// unreached are asked to dial or to waive this claimant, and apart keep it from making claims.
	unreached, apart []string
	// awaited keep it from recovering and serving. If it defers, an earlier claimant recovers in its place,
	// since no claim could keep the two from doing so at once.
	awaited []string
	defers  bool
}

func decide(s standing, others []other) plan {
	p := plan{fates: map[fate][]string{}}
	for _, o := range others {
		fate := s.fateOf(o)
		if p.fates[fate] = append(p.fates[fate], o.Name); fate == dead || fate == left {
			continue
		}
		if s.dials(o) {
			p.dial = append(p.dial, o.Claimant)
		}
		if o.earlier && o.unreached && !o.met && !o.local {
			p.unreached = append(p.unreached, o.Name)
		}
		if s.servesApart(o) {
			p.apart = append(p.apart, o.Name)
		}
		if s.awaits(o) {
			p.awaited = append(p.awaited, o.Name)
		}
		p.defers = p.defers || o.earlier && o.waives && !o.Synced
	}
	return p
}
