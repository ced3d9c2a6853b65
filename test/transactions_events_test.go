package test

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func (p *atomicPool) anyProxyFault() proxyFault { return pick(p.random, killedProxy, frozenProxy) }

// failOver makes a shard lose its primary. await returns once a proxy serves from another, and then brings the former one back.
func (p *atomicPool) failOver(primary host, k *keyway) (await func()) {
	key, fault := keyOn(k, primary, "any"), pick(p.random, primaryFaults()[0], primaryFaults()[3])
	p.t.Logf("%s of the primary %s", fault.name, primary.network.Addr)
	heal := fault.cause(primary)
	return func() {
		p.await("the shard fails over", func() bool { return k.locateKey(key).Address != primary.network.Addr })
		heal()
	}
}

// A mark that no replica has yet is lost with its primary, so either end is right here.
func TestTransactionsSurviveFailovers(t *testing.T) {
	overKinds(t, "mixed", "store redis", func(t *testing.T, shards ...serverKind) {
		p := startAtomicPool(t, 3, 2, shards...)
		// The proxy lives, and finishes its own transaction.
		p.play(0, atEachPoint(func(point crashPoint) {
			k := p.anyProxy()
			primary, resume := p.primaries(k)[0], p.load.pause(k)
			s := p.stopAt(point, k)
			t.Logf("%s: a failover with %s, %s", time.Now().Format(momentLayout), s.name, k.address)
			resume()
			p.failOver(primary, k)()
			s.release()
			p.load.awaitProgress(p.proxies...)
			s.expect(s.isApplied(k))
			k.awaitReplicas()
		})...)
		p.play(1, atEachPoint(func(point crashPoint) {
			victim := p.anyProxy()
			survivor := p.without(victim)[0]
			primary := p.primaries(survivor)[0]
			s, struck := p.crashAt(point, p.anyProxyFault(), victim)
			p.failOver(primary, survivor)()
			p.outlive(s, struck)
			survivor.awaitReplicas()
		})...)
		k := p.anyProxy()
		p.failOver(p.primaries(k)[0], k)()
		p.finish()
	})
}

func (p *atomicPool) awaitIdle(k *keyway) {
	p.t.Helper()
	p.await("the job ends", func() bool { pool := k.pool(); return pool.Job == nil && len(pool.Strays) == 0 })
}

func TestTransactionsSurviveMoves(t *testing.T) {
	overKinds(t, "mixed", "store redis", func(t *testing.T, shards ...serverKind) {
		p, added := startAtomicPool(t, 3, 1, shards...), 0
		// A shard comes, and then any one goes.
		begin := func(k *keyway) (expectDone func()) {
			before := k.pool()
			command := []string{"shard", "remove", pick(p.random, before.Shards...).Name}
			if len(before.Shards) == 3 {
				added++
				command = []string{"shard", "add", fmt.Sprint("new", added), p.addServers(pick(p.random, shards...))[0]}
			}
			t.Log(command)
			k.operate(append(command, "--detach")...)
			return func() {
				t.Helper()
				expectIn(t, k.operate("wait"), "done", fmt.Sprint("epoch ", before.Epoch+1))
				p.awaitIdle(k)
			}
		}
		begin(p.anyProxy())()
		p.load.awaitProgress(p.proxies...)
		p.play(1, atEachPoint(func(point crashPoint) {
			victim := p.anyProxy()
			s, struck := p.crashAt(point, p.anyProxyFault(), victim)
			begin(p.without(victim)[0])()
			expectEqual(t, p.outlive(s, struck), point.committed)
		})...)
		p.finish()
	})
}

// expectWhole restores a backup elsewhere, where it must hold all of each transaction or none.
func (p *atomicPool) expectWhole(backup string, kinds []serverKind, stops ...*stopped) {
	t := p.t
	t.Helper()
	servers := []*testkit.Redis{kinds[0](t), kinds[1](t)}
	k := startKeyway(t, shardList("a", servers[0].Addr, "b", servers[1].Addr))
	k.operate("restore", backup)
	c := k.dial()
	balances := c.Do(accountsQuery()...).Elements
	must(t, checkAccounts(balances))
	for _, job := range c.Do("LRANGE", jobQueue, "0", "-1").Elements {
		c.Expect(bulk(job.String()), "GET", recordOf(job.String()))
	}
	for _, s := range stops {
		applied, err := s.judge(c.Do(s.query()...))
		must(t, err)
		expectEqual(t, applied, s.committed)
	}
	if !slices.ContainsFunc(balances, func(balance resp.Value) bool { return !balance.Null }) {
		t.Error("the backup has no account")
	}
	k.Kill()
	for _, server := range servers {
		if records := recordsOn(host{Redis: server, t: t}); records != "" {
			t.Errorf("the backup has brought records with it: %s", records)
		}
		server.Kill()
	}
}

func TestABackupHoldsNoHalfOfATransaction(t *testing.T) {
	overKinds(t, "mixed", "store redis", func(t *testing.T, shards ...serverKind) {
		p, dir, taken := startAtomicPool(t, 3, 1, shards...), t.TempDir(), 0
		backUp := func(k *keyway) (path string) {
			taken++
			path = filepath.Join(dir, strconv.Itoa(taken))
			k.operate("backup", path)
			return path
		}
		p.expectWhole(backUp(p.anyProxy()), shards)
		p.play(0, atEachPoint(func(point crashPoint) {
			victim := p.anyProxy()
			s, struck := p.crashAt(point, p.anyProxyFault(), victim)
			backup := backUp(p.without(victim)[0])
			p.outlive(s, struck)
			p.expectWhole(backup, shards, s)
		})...)
		p.finish()
	})
}
