package test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/testkit"
)

// The first two of [proxyFaults].
var frozenProxy, killedProxy = proxyFaults()[0], proxyFaults()[1]

// strike is a proxy that has suffered a fault.
type strike struct {
	victim *keyway
	at     time.Time
	heal   func()
}

func (p *atomicPool) strike(fault proxyFault, victim *keyway) strike {
	p.t.Helper()
	p.expectAtomicThroughout()
	return strike{victim, time.Now(), fault.cause(victim)}
}

// crashAt stops a proxy's transaction, and lets that proxy's other clients go on once it is struck.
func (p *atomicPool) crashAt(point crashPoint, fault proxyFault, victim *keyway) (*stopped, strike) {
	p.t.Helper()
	p.t.Logf("%s: %s with %s, %s", time.Now().Format(momentLayout), fault.name, point.name, victim.address)
	defer p.load.pause(victim)()
	s := p.stopAt(point, victim)
	return s, p.strike(fault, victim)
}

// outlive lets the survivors recover and work. Then what the victims had sent arrives, and they return.
func (p *atomicPool) outlive(s *stopped, strikes ...strike) (applied bool) {
	p.t.Helper()
	var victims []*keyway
	for _, each := range strikes {
		victims = append(victims, each.victim)
	}
	survivors := p.without(victims...)
	applied = s.isApplied(survivors[0])
	served := time.Since(strikes[0].at)
	p.load.awaitProgress(survivors...)
	p.t.Logf("its keys are served after %.2f s, and all other clients have done five more rounds after %.2f s", served.Seconds(), time.Since(strikes[0].at).Seconds())
	s.release()
	for _, each := range strikes {
		each.heal()
	}
	p.load.awaitProgress(p.proxies...)
	s.expect(applied)
	return applied
}

func (p *atomicPool) anyProxy() *keyway { return pick(p.random, p.proxies...) }

func (p *atomicPool) playCrash(point crashPoint, fault proxyFault) {
	p.t.Helper()
	if applied := p.outlive(p.crashAt(point, fault, p.anyProxy())); applied != point.committed {
		p.t.Fatalf("after a stop with %s, applied=%v", point.name, applied)
	}
}

// playCrashInRecovery strikes the first survivor that sends a part of a dead proxy's transaction.
func (p *atomicPool) playCrashInRecovery(fault proxyFault) {
	p.t.Helper()
	byID := map[string]*keyway{}
	for _, k := range p.proxies {
		byID[p.idOf(k)] = k
	}
	awaitRecoverer, release := p.catchFirst(recoveryName, markText, unsent)
	s, first := p.crashAt(pick(p.random, onePartApplied, onePartOfFirstStepApplied), killedProxy, p.anyProxy())
	recoverer := byID[awaitRecoverer()]
	p.t.Logf("and %s during its recovery, %s", fault.name, recoverer.address)
	releaseFirst := s.release
	s.release = func() { releaseFirst(); release() }
	if !p.outlive(s, first, p.strike(fault, recoverer)) {
		p.t.Fatal("a committed transaction has been dropped")
	}
}

func (k *keyway) evictions() int { return strings.Count(k.Output(), "have taken this one for dead") }

// playEarlyReturn wakes a frozen proxy while one shard has yet to get some text from the others, who are fencing or recovering it.
func (p *atomicPool) playEarlyReturn(point crashPoint, text string) {
	p.t.Helper()
	victim := p.anyProxy()
	id, before, caught := p.idOf(victim), victim.evictions(), new(atomic.Pointer[host])
	s, struck := p.crashAt(point, frozenProxy, victim)
	release := p.intercept(func(server host, greeting, requests []byte) testkit.Verdict {
		if proxyOf(greeting) != id && bytes.Contains(requests, []byte(text)) && (caught.CompareAndSwap(nil, &server) || *caught.Load() == server) {
			return unsent
		}
		return sent
	})
	p.await("a survivor sends "+text, func() bool { return caught.Load() != nil })
	p.t.Logf("and it wakes with %s on the way", text)
	s.release()
	struck.heal()
	p.await("it learns of its eviction", func() bool { return victim.evictions() > before })
	release()
	p.load.awaitProgress(p.proxies...)
	s.expect(point.committed || s.isApplied(victim)) // It may have committed after all.
}

// busyPoints are texts in what a proxy sends for its many clients: a part of a batch, of a lone MGET, and a plain write.
var busyPoints = []string{markText, "\r\nMGET\r\n", "\r\nLPOP\r\n"}

// playBusyCrash strikes a proxy while one shard has yet to get some requests, and those of its other clients are anywhere.
func (p *atomicPool) playBusyCrash(text string, fault proxyFault) {
	p.t.Helper()
	victim := p.anyProxy()
	p.t.Logf("%s: %s with %q on the way, %s", time.Now().Format(momentLayout), fault.name, text, victim.address)
	await, release := p.catchFirst(p.idOf(victim)+"/", text, unsent)
	await()
	struck := p.strike(fault, victim)
	p.load.awaitProgress(p.without(victim)...)
	release()
	struck.heal()
	p.load.awaitProgress(p.proxies...)
}

func TestTransactionsSurviveAProxyThatIsKilledOrFrozenAtEachStep(t *testing.T) {
	overKinds(t, "mixed", "store redis redis8 valkey", func(t *testing.T, shards ...serverKind) {
		p := startAtomicPool(t, 3, 1, shards...)
		var rounds []func()
		for _, fault := range []proxyFault{frozenProxy, killedProxy} {
			rounds = append(rounds, atEachPoint(func(point crashPoint) { p.playCrash(point, fault) })...)
			for _, text := range busyPoints {
				rounds = append(rounds, func() { p.playBusyCrash(text, fault) })
			}
			rounds = append(rounds, func() { p.playCrashInRecovery(fault) })
		}
		rounds = append(rounds, atEachPoint(func(point crashPoint) { p.playEarlyReturn(point, evictionText) })...)
		rounds = append(rounds, func() { p.playEarlyReturn(onePartApplied, markText) }, func() { p.playEarlyReturn(onePartOfFirstStepApplied, markText) })
		p.play(5, rounds...)
		p.finish()
	})
}

func TestTransactionsSurviveTheRestartOfALoneProxyAtEachStep(t *testing.T) {
	overKinds(t, "mixed redis8 valkey", "store redis redis8 valkey", func(t *testing.T, shards ...serverKind) {
		p := startAtomicPool(t, 1, 1, shards...)
		k := p.proxies[0]
		expectEnd := func(s *stopped) {
			t.Helper()
			expectEqual(t, s.isApplied(k), s.committed)
			s.release()
			p.load.awaitProgress(k)
			s.expect(s.committed)
		}
		rounds := []func(){func() {
			awaitRecovery, release := p.catchFirst(recoveryName, markText, unsent)
			s, struck := p.crashAt(onePartApplied, killedProxy, k)
			struck.heal()
			awaitRecovery()
			p.strike(killedProxy, k).heal()
			expectEqual(t, s.isApplied(k), true)
			release()
			expectEnd(s)
		}}
		rounds = append(rounds, atEachPoint(func(point crashPoint) {
			s, struck := p.crashAt(point, killedProxy, k)
			struck.heal()
			expectEnd(s)
		})...)
		p.play(len(crashPoints), rounds...) // None waits for a verdict on the proxy, so all are quick.
		p.finish()
	})
}

// Both waits are drawn out here: that for the verdict on the proxy by etcd's absence, and that for its recovery by the relays.
func TestAFrozenProxyDelaysOnlyItsClaimedKeysAndWritesAcrossShards(t *testing.T) {
	t.Parallel()
	p := startAtomicPool(t, 3, 1, shardKinds["mixed"]...)
	victim, survivors := p.proxies[0], p.proxies[1:]
	var free []string
	for _, primary := range p.primaries(victim) {
		free = append(free, keyOn(victim, primary, "free"))
	}
	expectServed := func() {
		t.Helper()
		for _, k := range survivors {
			c := k.dial()
			for _, key := range free {
				c.Expect(ok, "SET", key, "v")
				c.Expect(":1\r\n", "RPUSH", "{"+key+"}list", "job")
				c.Expect(fmt.Sprintf("*2\r\n%s%s", bulk("{"+key+"}list"), bulk("job")), "BLPOP", "{"+key+"}list", "0")
				c.SendRaw(fmt.Sprintf("MULTI\r\nSET {%s}a v\r\nDEL {%[1]s}a {%[1]s}b\r\nEXEC\r\n", key))
				c.ExpectReplies(ok, "+QUEUED\r\n", "+QUEUED\r\n", "*2\r\n"+ok+":1\r\n")
			}
			c.Expect(fmt.Sprintf("*2\r\n%[1]s%[1]s", bulk("v")), "MGET", free[0], free[1])
		}
	}

	resume := p.load.pause(victim)
	s := p.stopAt(onePartApplied, victim)
	p.load.mayBeOverdue.Store(true)
	p.etcd.Kill()
	struck := p.strike(frozenProxy, victim)
	resume()
	// These two wait, and must keep nobody from their other keys meanwhile.
	survivors[0].dial().Send("MSET", free[0], "v", free[1], "v")
	survivors[1].dial().Send("MGET", free[2], s.witnesses[0])
	for _, k := range survivors {
		p.await("the outage is shown", func() bool { return k.pool().Outage != "" })
	}
	expectServed()

	caught := make(chan struct{}, 1)
	release := p.intercept(func(_ host, greeting, requests []byte) testkit.Verdict {
		if !bytes.Contains(greeting, []byte(recoveryName)) || !bytes.Contains(requests, []byte(markText)) {
			return sent
		}
		select {
		case caught <- struct{}{}:
		default:
		}
		return unsent
	})
	p.etcd.Start(t)
	p.await("the recovery begins", func() bool { return len(caught) > 0 })
	expectServed()
	if !slices.ContainsFunc(p.hosts, func(h host) bool { return testkit.Dial(t, h.Addr).Do("GET", s.witnesses[0]).String() == "2" }) {
		t.Error("no part has been applied")
	}
	release()
	expectEqual(t, p.outlive(s, struck), true)
	p.finish()
}

// As after a partition, the proxy hears of its eviction while etcd still seems to be away.
func TestAnEvictedProxyWaitsForEtcdRatherThanMakePlainFanOuts(t *testing.T) {
	t.Parallel()
	p := startAtomicPool(t, 2, 1, shardKinds["mixed"]...)
	victim, survivor := p.proxies[0], p.proxies[1]
	victim.awaitLabels() // Or it could not use the shards without etcd.
	p.toEtcd[victim].Stall()
	p.await("the outage is shown", func() bool { return victim.pool().Outage != "" })
	s, struck := p.crashAt(onePartApplied, frozenProxy, victim)
	expectEqual(t, s.isApplied(survivor), true)
	s.release()
	struck.heal()
	p.await("it learns of its eviction", func() bool { return victim.evictions() > 0 })
	p.load.awaitProgress(survivor)
	p.toEtcd[victim].Resume()
	p.finish()
}

// The others' claims need its agreement, which waits for its commands on their shards, and for the end of its lost writes.
func TestAProxyThatCannotReachAShardGivesWayToTheOthers(t *testing.T) {
	t.Parallel()
	p := newAtomicPool(t, 1, shardKinds["mixed"]...)
	p.start(2, "timeout: 2s")
	victim, survivor := p.proxies[0], p.proxies[1]
	id, primaries := p.idOf(victim), p.primaries(victim)
	near, far := keyOn(victim, primaries[0], "near"), keyOn(victim, primaries[1], "far")
	// A transaction that it had committed would keep its keys, and a script commits with its first write.
	resume := p.load.pause(victim)
	p.load.posts[victim].noScriptedWrites.Store(true)
	release := p.intercept(func(server host, greeting, _ []byte) testkit.Verdict {
		if server == primaries[1] && proxyOf(greeting) == id {
			return unsent
		}
		return sent
	})
	c := victim.dial()
	expectIn(t, c.Do("SET", far, "lost").String(), "may have been applied")
	resume()
	p.await("it refuses a command for a claim's sake", func() bool {
		return strings.Contains(c.Do("SET", far, "refused").String(), "waits for this command; the command was not applied")
	})
	began := time.Now()
	for range 10 {
		p.insist(survivor, "MSET", near, "v", far, "v")
	}
	t.Logf("an MSET takes %v", time.Since(began)/10)
	resumeVictim, resumeSurvivor := p.load.pause(victim), p.load.pause(survivor)
	release()
	p.insist(victim, "MSET", near, "last", far, "last")
	resumeVictim()
	resumeSurvivor()
	p.finish()
	survivor.dial().Expect(bulk("last"), "GET", far)
}

func TestTransactionsGoOnWithoutEtcd(t *testing.T) {
	t.Parallel()
	p := startAtomicPool(t, 3, 1, shardKinds["mixed"]...)
	p.etcd.Kill()
	for _, k := range p.proxies {
		p.await("the outage is shown", func() bool { return k.pool().Outage != "" })
	}
	p.load.awaitProgress(p.proxies...)
	p.etcd.Start(t)
	for _, k := range p.proxies {
		p.await("the fleet is whole", func() bool { pool := k.pool(); return pool.Outage == "" && len(pool.Proxies) == len(p.proxies) })
	}
	outlastALease(t, p.etcd.Client(t))
	p.finish()
	p.load.expectNoSetback()
}

func TestNoTransactionNoticesAReloadOrAnUpgrade(t *testing.T) {
	t.Parallel()
	for name, proxies := range map[string]int{"a lone proxy": 1, "a fleet": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startAtomicPool(t, proxies, 1, shardKinds["mixed"]...)
			for lap := range max(laps(t), 1) {
				for _, k := range p.proxies {
					p.configure(k, fmt.Sprintf("down_after: 2s, timeout: %ds", 31+lap))
					k.operate("reload")
					p.load.awaitProgress(p.proxies...)
					k.upgrade()
					p.load.awaitProgress(p.proxies...)
				}
			}
			p.finish()
			p.load.expectNoSetback()
		})
	}
}

// This shows that the checkers can fail.
func TestHalfOfAPlainFanOutIsNoticed(t *testing.T) {
	t.Parallel()
	p := newAtomicPool(t, 1, startStore, startStore)
	p.addProxy(patientPool + ", cross_shard_writes: false")
	k, h := p.proxies[0], &p.load.history
	reader, chapter := p.load.newClient(k, 0), h.open()
	first, second := chapter.key(0), ""
	for index := range numberKeys {
		if k.locateKey(chapter.key(index)).Shard != k.locateKey(first).Shard {
			second = chapter.key(index)
		}
	}
	debited, credited := account(0), ""
	for number := range accounts {
		if k.locateKey(account(number)).Shard == k.locateKey(first).Shard {
			debited = account(number)
		} else {
			credited = account(number)
		}
	}
	// Another proxy's link carries the write, or the reads would wait behind it.
	p.addProxy(patientPool + ", cross_shard_writes: false")
	await, release := p.catchFirst("", second, unsent)
	written := make(chan outcome)
	go func() {
		end := h.begin(chapter, [][]string{{"MSET", first, "1", second, "1"}})
		told, replies := p.load.newClient(p.proxies[1], 1).perform([]string{"MSET", first, "1", second, "1", debited, "-5", credited, "5"})
		end(told, replies)
		written <- told
	}()
	await()
	p.await("one half is there", func() bool { return p.insist(k, "GET", first).String() == "1" })
	h.perform(reader, chapter, [][]string{{"GET", first}})
	h.perform(reader, chapter, [][]string{{"GET", second}})
	total := checkAccounts(p.insist(k, accountsQuery()...).Elements)
	release()
	expectEqual(t, <-written, acknowledged)
	_, order := h.check()
	expectIn(t, fmt.Sprint(total, order), "add up to -5", "linearizable: Illegal")
}
