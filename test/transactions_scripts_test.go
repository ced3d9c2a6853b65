package test

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

// scriptCalls is the number of commands in a [stopped] transaction over three shards, all of which write.
const scriptCalls = 15

// scriptPoints have a script stopped before and after each of its calls. The first leaves one half of it applied.
func scriptPoints() []crashPoint {
	var points []crashPoint
	for n := range scriptCalls {
		call := (n+scriptCalls/2)%scriptCalls + 1
		points = append(points,
			crashPoint{name: fmt.Sprint("a script's call ", call, " applied"), call: call, first: unanswered, inSteps: true, committed: true},
			crashPoint{name: fmt.Sprint("a script's call ", call, " on the way"), call: call, first: unsent, inSteps: true, committed: call > 1})
	}
	return points
}

func (c *atomicClient) performAsScript(commands ...[]string) (told outcome, replies []resp.Value) {
	if told, replies = c.perform(asScript(commands...)); told == acknowledged {
		replies = replies[0].Elements
	}
	return told, replies
}

// entryName matches that of a script's entry in a request, and has its number.
var entryName = regexp.MustCompile(`\r\n([A-Z2-7]{26}\.(\d+))\r\n`)

// stopScript is [atomicPool.stopAt] for a script. RENAME writes on two shards, so the numbers of later entries are one higher.
func (s *stopped) stopScript(k *keyway, id string) {
	var isStored atomic.Pointer[func() bool]
	s.release = s.pool.intercept(func(server host, greeting, requests []byte) testkit.Verdict {
		entry := entryName.FindSubmatch(requests)
		if entry == nil || proxyOf(greeting) != id || string(entry[2]) != strconv.Itoa(s.call) || !strings.Contains(string(requests), "EVALSHA") {
			return sent
		}
		name := string(entry[1])
		isStored.Store(new(func() bool { return strings.Contains(recordsOn(server), name+"\r\n") }))
		return s.first
	})
	s.send(s.pool.load.newClient(k, s.pool.random.Uint64()))
	s.pool.await("the script gets as far as "+s.name, func() bool { return isStored.Load() != nil && (s.first == unsent || (*isStored.Load())()) })
}

// warmScripts gives every shard the script that runs the others' calls. Or the first request would only find it missing.
func (p *atomicPool) warmScripts() {
	for _, primary := range p.primaries(p.proxies[0]) {
		p.insist(p.proxies[0], asScript([]string{"DEL", keyOn(p.proxies[0], primary, "warm")})...)
	}
}

func TestScriptsSurviveAProxyThatIsKilledOrFrozenAtEachCall(t *testing.T) {
	overKinds(t, "mixed", "store redis redis8 valkey", func(t *testing.T, shards ...serverKind) {
		p := startAtomicPool(t, 3, 1, shards...)
		p.warmScripts()
		var rounds []func()
		for _, point := range scriptPoints() {
			rounds = append(rounds, func() { p.playCrash(point, killedProxy) })
			if point.call%4 == 0 {
				rounds = append(rounds, func() { p.playCrash(point, frozenProxy) }, func() { p.playEarlyReturn(point, evictionText) })
			}
		}
		p.play(3, rounds...)
		p.finish()
	})
}

func TestScriptsSurviveTheRestartOfALoneProxyAtEachCall(t *testing.T) {
	overKinds(t, "mixed", "store redis redis8 valkey", func(t *testing.T, shards ...serverKind) {
		p := startAtomicPool(t, 1, 1, shards...)
		p.warmScripts()
		for _, point := range scriptPoints() {
			s, struck := p.crashAt(point, killedProxy, p.proxies[0])
			struck.heal()
			expectEqual(t, s.isApplied(p.proxies[0]), s.committed)
			s.release()
			s.expect(s.committed)
		}
		p.finish()
	})
}

func TestAScriptInOneProxyIsBusyAndCanBeKilledInAnother(t *testing.T) {
	t.Parallel()
	p := newAtomicPool(t, 1, shardKinds["mixed"]...)
	p.etcd, p.toEtcd = testkit.StartEtcd(t, "http"), map[*keyway]*testkit.Relay{}
	p.addProxy(patientPool)
	p.addProxy(patientPool)
	p.await("the proxies know each other", func() bool { return len(p.proxies[0].pool().Proxies) == 2 })
	first, second := p.proxies[0].dial(), p.proxies[1].dial()
	digest := second.Do("SCRIPT", "LOAD", `redis.call('SUBSTR', 'mine', 0, 1) while true do redis.call('GET', 'too') end`).String()
	first.Send("EVALSHA", digest, "0")
	p.await("the keys are busy", func() bool { return strings.HasPrefix(second.Do("GET", "mine").String(), "BUSY") })
	second.Expect(ok, "SET", "free", "v")
	second.Expect(ok, "SCRIPT", "KILL")
	expectIn(t, first.Receive().String(), "Script killed by user", digest)
	second.Expect(ok, "SET", "mine", "v")
}

func TestARestartedProxyShowsNoHalfOfAScriptOnTheOneShardThatItCouldNotRead(t *testing.T) {
	t.Parallel()
	p := startAtomicPool(t, 1, 1, shardKinds["mixed"]...)
	k := p.proxies[0]
	p.warmScripts()
	resume, hasRecords := p.load.pause(k), func(server host) bool { return recordsOn(server) != "" }
	p.await("the earlier records are gone", func() bool { return !slices.ContainsFunc(p.hosts, hasRecords) })
	s := p.stopAt(crashPoint{name: "a script's first call applied", call: 1, first: unanswered, inSteps: true, committed: true}, k)
	struck, written := p.strike(killedProxy, k), p.hosts[slices.IndexFunc(p.hosts, hasRecords)]
	resume()
	release := p.intercept(func(server host, greeting, requests []byte) testkit.Verdict {
		if _, isLink := fence.ClaimantOf(string(connectionName.Find(greeting))); server == written && !isLink && bytes.Contains(requests, []byte(evictionText)) {
			return unsent
		}
		return sent
	})
	struck.heal()
	expectIn(t, k.dial().Do(s.query()...).String(), "may hold a part")
	release()
	s.release()
	s.expect(true)
	p.finish()
}

// The recovery looks at an absent shard only now and then, so one round could pass by luck.
func TestAShardThatRecoveryWaitsForServesOnceItIsReplaced(t *testing.T) {
	t.Parallel()
	b := startStore(t)
	pool := shardsOn(startStore(t), b)
	k := startKeyway(t, pool)
	key := k.keyOf("b", "k")
	for range 3 {
		k.awaitLabels()
		b.Kill()
		k.Kill()
		k.start(k.poolFlags(pool)...)
		c := k.dial()
		expectIn(t, c.Do("GET", key).String(), "has not answered since a proxy stopped")
		b = startStore(t)
		k.operate("shard", "replace", "b", b.Addr)
		c.Expect(ok, "SET", key, "v")
	}
}

func TestAShardThatIsReplacedDuringTheFirstRecoveryServesAtOnce(t *testing.T) {
	t.Parallel()
	a, b := testkit.NewRelay(t, startStore(t).Addr), startStore(t)
	pool := shardList("a", a.Addr, "b", b.Addr)
	k := startKeyway(t, pool)
	key := k.keyOf("b", "k")
	k.awaitLabels()
	b.Kill()
	k.Kill()
	release := a.Intercept(func(_, requests []byte) testkit.Verdict {
		if bytes.Contains(requests, []byte("KILL")) { // The recovery tries its rights first.
			return testkit.WithholdRequests
		}
		return testkit.Pass
	})
	k.start(k.poolFlags(pool)...)
	replacing := testkit.Start(t, k.operator("shard", "replace", "b", startStore(t).Addr))
	k.awaitLog("the job is done")
	release()
	expectEqual(t, replacing.ExitCode(t), 0)
	k.dial().Expect(ok, "SET", key, "v")
}
