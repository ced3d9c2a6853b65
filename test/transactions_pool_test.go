package test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// atomicPool is proxies under an [atomicLoad], who reach every server through a relay.
type atomicPool struct {
	t    *testing.T
	etcd *testkit.Etcd // nil for a lone proxy
	// toEtcd are the proxies' ways there.
	toEtcd  map[*keyway]*testkit.Relay
	proxies []*keyway
	hosts   []host
	// shards is their setting.
	shards string
	// servers counts those of each shard.
	servers int
	load    *atomicLoad
	random  *rand.Rand
	stops   int
}

func numberSetting(t *testing.T, variable string, usual int) int {
	number, err := strconv.Atoi(cmp.Or(os.Getenv(variable), strconv.Itoa(usual)))
	if err != nil {
		t.Fatalf("%s: %v", variable, err)
	}
	return number
}

// laps is how often a test goes through all of its rounds. With 0, it plays only a few.
func laps(t *testing.T) int { return numberSetting(t, "KEYWAY_TRANSACTION_LAPS", 0) }

// play goes through the rounds. Without laps, it plays the first and some others.
func (p *atomicPool) play(others int, rounds ...func()) {
	if laps(p.t) == 0 {
		rounds[0]()
		for _, index := range p.random.Perm(len(rounds) - 1)[:others] {
			rounds[1+index]()
		}
	}
	for range laps(p.t) {
		for _, round := range rounds {
			round()
		}
	}
}

func startRedis8(t *testing.T, flags ...string) *testkit.Redis {
	return testkit.StartRedis8(t, flags...)
}
func startValkey(t *testing.T, flags ...string) *testkit.Redis {
	return testkit.StartValkey(t, flags...)
}

// shardKinds are the shards of some pools. Only the store and Redis 7 share one, since RENAME needs them to read each other's dumps.
var shardKinds = map[string][]serverKind{
	"mixed":  {startStore, startQuickRedis, startStore},
	"store":  {startStore, startStore, startStore},
	"redis":  {startQuickRedis, startQuickRedis, startQuickRedis},
	"redis8": {startRedis8, startRedis8, startRedis8},
	"valkey": {startValkey, startValkey, startValkey},
}

// overKinds runs a test on some of [shardKinds], and with laps on others.
func overKinds(t *testing.T, names, withLaps string, test func(t *testing.T, shards ...serverKind)) {
	if t.Parallel(); laps(t) > 0 {
		names = withLaps
	}
	for name := range strings.FieldsSeq(names) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, shardKinds[name]...)
		})
	}
}

// startAtomicPool has a shard of each kind, with so many servers. KEYWAY_TRANSACTION_SEED changes the choices.
func startAtomicPool(t *testing.T, proxies, servers int, kinds ...serverKind) *atomicPool {
	p := newAtomicPool(t, servers, kinds...)
	p.start(proxies, patientPool)
	return p
}

func (p *atomicPool) start(proxies int, settings string) {
	if proxies > 1 {
		p.etcd, p.toEtcd = testkit.StartEtcd(p.t, "http"), map[*keyway]*testkit.Relay{}
	}
	for range proxies {
		p.addProxy(settings)
	}
	p.await("the proxies know each other", func() bool { return proxies == 1 || len(p.proxies[0].pool().Proxies) == proxies })
	if p.servers > 1 {
		p.proxies[0].awaitReplicas()
	}
	p.load.start(p.proxies...)
}

func newAtomicPool(t *testing.T, servers int, kinds ...serverKind) *atomicPool {
	if testing.Short() {
		t.Skip("the proxies are processes, which the race detector does not see")
	}
	testkit.Busy(t)
	seed := uint64(numberSetting(t, "KEYWAY_TRANSACTION_SEED", 0))
	for _, letter := range []byte(t.Name()) {
		seed = seed*31 + uint64(letter)
	}
	p := &atomicPool{t: t, servers: servers, load: newAtomicLoad(t, seed), random: rand.New(rand.NewPCG(seed, 0))}
	var entries []string
	for i, start := range kinds {
		addresses := p.addServers(start)
		entries = append(entries, fmt.Sprintf("{name: s%d, primary: %s, replicas: [%s]}", i, addresses[0], strings.Join(addresses[1:], ", ")))
	}
	p.shards = "shards: [" + strings.Join(entries, ", ") + "]"
	return p
}

func (p *atomicPool) addServers(start serverKind) (addresses []string) {
	for range p.servers {
		server := newHost(p.t, start(p.t))
		p.hosts, addresses = append(p.hosts, server), append(addresses, server.network.Addr)
	}
	return addresses
}

func (p *atomicPool) addProxy(settings string) {
	k := newKeyway(p.t)
	if p.etcd != nil {
		p.toEtcd[k] = testkit.NewRelay(p.t, p.etcd.Addr)
	}
	k.start("--loops", "2", "--config", p.configure(k, settings))
	p.proxies = append(p.proxies, k)
}

func (p *atomicPool) configure(k *keyway, settings string) (path string) {
	config := fmt.Sprintf("pools: [{%s, %s}]\n", settings, p.shards)
	if p.etcd != nil {
		config += fmt.Sprintf("etcd: [%q]\n", p.toEtcd[k].Addr)
	}
	return k.write("keyway.yaml", config)
}

// await is [testkit.Eventually] that gives up at a client's violation.
func (p *atomicPool) await(what string, condition func() bool) {
	p.t.Helper()
	if testkit.Eventually(p.t, what, func() bool { return p.t.Failed() || condition() }); p.t.Failed() {
		p.t.FailNow()
	}
}

// insist repeats a command until it is acknowledged.
func (p *atomicPool) insist(k *keyway, words ...string) (reply resp.Value) {
	p.t.Helper()
	c := k.dial()
	defer c.Close()
	p.await(fmt.Sprint(words, " is answered"), func() bool {
		reply = c.Do(words...)
		return reply.Err() == nil
	})
	return reply
}

// primaries come in a random order.
func (p *atomicPool) primaries(k *keyway) (primaries []host) {
	for _, shard := range k.pool().Shards {
		primaries = append(primaries, p.hosts[slices.IndexFunc(p.hosts, func(h host) bool { return h.network.Addr == shard.Address })])
	}
	p.random.Shuffle(len(primaries), func(i, j int) { primaries[i], primaries[j] = primaries[j], primaries[i] })
	return primaries
}

func (p *atomicPool) without(victims ...*keyway) []*keyway {
	return slices.DeleteFunc(slices.Clone(p.proxies), func(k *keyway) bool { return slices.Contains(victims, k) })
}

// expectAtomicThroughout fails if a proxy has fallen back on plain fan-outs, which only a rare MSET would show.
func (p *atomicPool) expectAtomicThroughout() {
	p.t.Helper()
	for _, k := range p.proxies {
		if strings.Contains(k.Output(), "there are no transactions across shards") {
			p.t.Fatalf("%s has done without transactions", k.address)
		}
	}
}

// finish checks the clients' work, and that the transactions leave no record behind.
func (p *atomicPool) finish() {
	p.t.Helper()
	p.load.awaitProgress(p.proxies...)
	p.load.finish(p.proxies[0])
	p.expectAtomicThroughout()
	for _, primary := range p.primaries(p.proxies[0]) {
		var left string
		defer func() {
			if left != "" {
				p.t.Logf("%s keeps %s", primary.network.Addr, left)
			}
		}()
		p.await("no record is left", func() bool { left = recordsOn(primary); return left == "" })
	}
}
