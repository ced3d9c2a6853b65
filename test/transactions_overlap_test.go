package test

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"keyway/internal/control/admin"
	"keyway/internal/control/planning"
)

const (
	// With briskBeat, some transaction is under way at almost any moment.
	briskBeat = 4 * time.Millisecond
	// The reads of a hot key are not linearizable across proxies, so the history's keys must not become hot.
	briskPool = "down_after: 2s, hotkey: {exclude: ['history:']}"
	// longestStrike outlasts the verdict on a proxy and its recovery.
	longestStrike = 3500 * time.Millisecond
)

var stoppedProxy = proxyFault{"a stopped proxy", func(k *keyway) func() {
	k.Signal(syscall.SIGTERM)
	return func() {
		k.ExitCode(k.t)
		killedProxy.cause(k)()
	}
}}

// timeline is things to do at moments that chance has picked. Nothing waits for a result by them.
type timeline []timed

type timed struct {
	at   time.Duration
	name string
	do   func()
}

func (line timeline) play(t *testing.T) {
	began := time.Now()
	slices.SortStableFunc(line, func(a, b timed) int { return cmp.Compare(a.at, b.at) })
	for _, each := range line {
		time.Sleep(time.Until(began.Add(each.at)))
		t.Logf("%s: %s", time.Now().Format(momentLayout), each.name)
		each.do()
	}
}

func (p *atomicPool) upTo(most time.Duration) time.Duration {
	return time.Duration(p.random.Int64N(int64(most)))
}

// strikes hit some of the proxies within a span, each for a length of its own.
func (p *atomicPool) strikes(span time.Duration) (line timeline) {
	for _, index := range p.random.Perm(len(p.proxies))[:pick(p.random, 1, 1, 2, 3)] {
		k, fault, at := p.proxies[index], pick(p.random, killedProxy, killedProxy, frozenProxy, frozenProxy, stoppedProxy), p.upTo(span)
		var struck strike
		line = append(line,
			timed{at, fault.name + ", " + k.address, func() { struck = p.strike(fault, k) }},
			timed{at + p.upTo(longestStrike), k.address + " is back", func() { struck.heal() }})
	}
	return line
}

// beginMove adds a fourth shard, or removes one of four. A fault may have the move undone.
func (p *atomicPool) beginMove(kind serverKind) {
	k := p.anyProxy()
	shards := k.pool().Shards
	change := planning.Change{Remove: &planning.RemoveShard{Name: pick(p.random, shards...).Name}}
	if len(shards) == 3 {
		addresses := p.addServers(kind)
		change = planning.Change{Add: &planning.AddShard{Name: fmt.Sprint("new", len(p.hosts)), Address: addresses[0], Replicas: addresses[1:], Weight: 1}}
	}
	p.t.Logf("%s: a move from %d shards", time.Now().Format(momentLayout), len(shards))
	must(p.t, errorOf(admin.MoveRoute.Call(p.t.Context(), k.admin(), admin.MoveRequest{Change: change})))
}

func (p *atomicPool) awaitRest() {
	p.t.Helper()
	p.load.awaitProgress(p.proxies...)
	for _, k := range p.proxies {
		p.awaitIdle(k)
		k.awaitReplicas()
	}
}

// Here no relay picks the step. Proxies fail in the middle of moves and failovers, up to all at once, and return at any moment.
func TestTransactionsSurviveFaultsThatOverlap(t *testing.T) {
	overKinds(t, "mixed", "store redis", func(t *testing.T, shards ...serverKind) {
		p := newAtomicPool(t, 2, shards...)
		if laps(t) > 0 {
			p.load.beat = briskBeat
		}
		p.start(3, briskPool)
		for number := range accounts / 3 { // An MGET reads these from copies.
			p.proxies[0].operate("hotkeys", "pin", account(number))
		}
		duringMove := func() {
			p.beginMove(pick(p.random, shards...))
			p.strikes(p.upTo(time.Second) + time.Millisecond).play(t)
			p.awaitRest()
		}
		duringFailover := func() {
			k := p.anyProxy()
			await := p.failOver(p.primaries(k)[0], k)
			p.strikes(longestStrike).play(t)
			await()
			p.awaitRest()
		}
		alone := func() {
			p.strikes(longestStrike).play(t)
			p.awaitRest()
		}
		p.play(1, slices.Repeat([]func(){duringMove, duringFailover, alone}, 4)...)
		t.Logf("the placement has reached epoch %d", p.proxies[0].pool().Epoch)
		p.finish()
	})
}

// Its shards die with it, so each must have logged a record before it has answered.
func TestTransactionsSurviveTheRestartOfAProxyWithEmbeddedShards(t *testing.T) {
	t.Parallel()
	p := newAtomicPool(t, 1)
	p.shards, p.load.beat = "embedded: 4", briskBeat
	p.start(1, briskPool)
	k := p.proxies[0]
	p.play(7, slices.Repeat([]func(){func() {
		time.Sleep(p.upTo(10 * briskBeat))
		p.strike(pick(p.random, killedProxy, killedProxy, killedProxy, stoppedProxy), k).heal()
		p.load.awaitProgress(k)
	}}, 60)...)
	p.load.finish(k)
	p.expectAtomicThroughout()
}
