package test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"keyway/internal/control/admin"
	"keyway/internal/testkit"
)

// host is a server that everybody, its replicas too, reaches through a relay.
type host struct {
	*testkit.Redis
	t       *testing.T
	network *testkit.Relay
}

func newHost(t *testing.T, server *testkit.Redis) host {
	return host{server, t, testkit.NewRelay(t, server.Addr)}
}

// fault makes a primary fail, and returns what brings it back.
type fault struct {
	name  string
	cause func(host) (heal func())
}

func primaryFaults() []fault {
	return []fault{
		{"kill -9", func(h host) func() {
			h.Kill()
			h.network.Down()
			return func() {
				h.Restart(h.t)
				h.network.Up()
			}
		}},
		{"kill -9 and an empty restart", func(h host) func() {
			h.Restart(h.t)
			return func() {}
		}},
		{"SIGSTOP", func(h host) func() {
			h.Signal(syscall.SIGSTOP)
			return func() { h.Signal(syscall.SIGCONT) }
		}},
		{"a partition", func(h host) func() {
			h.network.Partition()
			return h.network.Heal
		}},
	}
}

// proxyFault strikes one of the proxies throughout a round.
type proxyFault struct {
	name  string
	cause func(*keyway) (heal func())
}

func proxyFaults() []proxyFault {
	return []proxyFault{
		{"a frozen proxy", func(k *keyway) func() {
			k.Signal(syscall.SIGSTOP)
			return func() { k.Signal(syscall.SIGCONT) }
		}},
		{"a killed proxy", func(k *keyway) func() {
			k.Kill()
			return func() {
				again := exec.Command(k.Path, k.Args[1:]...)
				again.Dir = k.dir
				k.launch(again)
			}
		}},
		{"every proxy up", func(*keyway) func() { return func() {} }},
	}
}

// moment is a point in a round. Writes are acknowledged after the first, and before the last.
type moment uint8

const (
	atStart moment = iota
	beforeFault
	// atFault is just before the primary's, and afterFault just after.
	atFault
	afterFault
	afterFailover
)

// trouble is what happens to a shard's replicas in a round. They are in the order in which they would be promoted.
type trouble struct {
	name  string
	steps map[moment]func(replicas []host)
}

func signalFirst(count int, signal syscall.Signal) func([]host) {
	return func(replicas []host) {
		for _, replica := range replicas[:count] {
			replica.Signal(signal)
		}
	}
}

func detachFirst(replicas []host) {
	c := testkit.Dial(replicas[0].t, replicas[0].Addr)
	defer c.Close()
	c.Expect(ok, "REPLICAOF", "127.0.0.1", "0")
}

func troubles(writeAck string) []trouble {
	type steps = map[moment]func([]host)
	all := []trouble{
		{"a replica behind", steps{atStart: detachFirst}},
		{"both replicas following", nil},
		{"a replica that has stalled, and returns at the fault", steps{
			atStart: func(replicas []host) { // Its socket would go on taking writes.
				detachFirst(replicas)
				replicas[0].Signal(syscall.SIGSTOP)
			},
			afterFault: signalFirst(1, syscall.SIGCONT),
		}},
		{"a replica that stalls at the fault", steps{atFault: signalFirst(1, syscall.SIGSTOP), afterFailover: signalFirst(1, syscall.SIGCONT)}},
		{"both replicas stalled, and back", steps{atStart: signalFirst(2, syscall.SIGSTOP), beforeFault: signalFirst(2, syscall.SIGCONT)}},
	}
	if writeAck == "replica" { // It needs some replica for a write, and all for a failover.
		return all[:3]
	}
	return all
}

// KEYWAY_FAILOVERS sets their number, and KEYWAY_FAILOVER_SEED their order.
func TestFailoversUnderFaults(t *testing.T) {
	t.Parallel()
	failovers, err := strconv.Atoi(cmp.Or(os.Getenv("KEYWAY_FAILOVERS"), "8"))
	if err != nil {
		t.Fatal(err)
	}
	seed, _ := strconv.ParseUint(os.Getenv("KEYWAY_FAILOVER_SEED"), 10, 64)
	for i, writeAck := range []string{"default", "replica", "primary"} {
		t.Run(writeAck, func(t *testing.T) {
			t.Parallel()
			settings, count := "", failovers
			if writeAck != "default" {
				settings, count = "down_after: 500ms, timeout: 1s, write_ack: "+writeAck+", ", failovers/3
			}
			pool := startFaultyPool(t, settings, min(max(count/15, min(count, len(primaryFaults()))), maxFaultyShards))
			pool.run(writeAck, count, rand.New(rand.NewPCG(seed, uint64(i))))
		})
	}
}

// maxFaultyShards fail over side by side, since a failover mostly waits.
const maxFaultyShards = 20

// faultyPool is three proxies, of which the last suffers no fault, over shards of Redis and of the store.
type faultyPool struct {
	*fleet
	witness *keyway
	shards  []*faultyShard
}

type faultyShard struct {
	hosts []host // by priority
	key   string // is on this shard, as is any with it as its hash tag
	load  *ledger

	// The rest is of the present round.
	primary  host
	replicas []host
	trouble  trouble
	fault    fault
	heal     func()
}

func startFaultyPool(t *testing.T, settings string, shards int) *faultyPool {
	testkit.Busy(t)
	// With no delay at all, Redis can copy an empty primary to a replica before anybody has seen the restart.
	startRedis := func(t *testing.T, flags ...string) *testkit.Redis {
		return testkit.StartRedis(t, append(flags, "--repl-diskless-sync-delay", "1")...)
	}
	p, entries := new(faultyPool), make([]string, shards)
	for i := range shards {
		s, start := new(faultyShard), []serverKind{startStore, startRedis}[i%2]
		for priority := range 3 {
			s.hosts = append(s.hosts, newHost(t, start(t, "--replica-priority", fmt.Sprint(priority+1))))
		}
		p.shards = append(p.shards, s)
		entries[i] = fmt.Sprintf("{name: s%d, primary: '%s', replicas: ['%s', '%s']}", i, s.hosts[0].network.Addr, s.hosts[1].network.Addr, s.hosts[2].network.Addr)
	}
	p.fleet = startFleet(t, 3, settings+"shards: ["+strings.Join(entries, ", ")+"]")
	p.witness = p.proxies[2]
	p.witness.awaitReplicas()
	for i, s := range p.shards {
		for n := 0; s.key == ""; n++ {
			if key := fmt.Sprint("k", n); p.witness.locateKey(key).Shard == fmt.Sprint("s", i) {
				s.key = key
			}
		}
		s.load = startLedgerOn(t, "{"+s.key+"}", clientPause*time.Duration(shards), p.proxies...)
	}
	return p
}

// deal returns the items in an order that is shuffled anew whenever it runs out.
func deal[T any](random *rand.Rand, items []T) func() T {
	next := -1
	return func() T {
		if next = (next + 1) % len(items); next == 0 {
			random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		}
		return items[next]
	}
}

func (p *faultyPool) run(writeAck string, failovers int, random *rand.Rand) {
	nextFault, nextTrouble, nextProxyFault := deal(random, primaryFaults()), deal(random, troubles(writeAck)), deal(random, proxyFaults())
	done := 0
	for ; done < failovers; done += len(p.shards) {
		proxyFault := nextProxyFault()
		p.t.Logf("after %d failovers, a round with %s", done, proxyFault.name)
		for i, s := range p.shards {
			address := p.witness.locateKey(s.key).Address
			primary := slices.IndexFunc(s.hosts, func(h host) bool { return h.network.Addr == address })
			s.primary, s.replicas = s.hosts[primary], slices.Delete(slices.Clone(s.hosts), primary, primary+1)
			s.fault, s.trouble = nextFault(), nextTrouble()
			p.t.Logf("s%d: %s of %s, with %s", i, s.fault.name, address, s.trouble.name)
		}
		healProxy := proxyFault.cause(p.proxies[random.IntN(2)])
		p.round()
		healProxy()
		p.witness.awaitReplicas()
	}
	var total balance
	for _, s := range p.shards {
		s.load.stop()
	}
	for _, s := range p.shards {
		total = total.plus(s.load.settle(writeAck != "primary"))
	}
	p.t.Logf("%d failovers: %v", done, total)
}

func (s *faultyShard) reach(now moment) {
	if step := s.trouble.steps[now]; step != nil {
		step(s.replicas)
	}
}

func (p *faultyPool) awaitProgress() {
	var loads []*ledger
	for _, s := range p.shards {
		loads = append(loads, s.load)
	}
	awaitProgress(p.t, loads...)
}

func (p *faultyPool) round() {
	for _, s := range p.shards {
		s.reach(atStart)
	}
	p.awaitProgress()
	for _, s := range p.shards {
		s.reach(beforeFault)
	}
	testkit.Eventually(p.t, "the replicas that are back have joined", func() bool {
		return !slices.ContainsFunc(p.witness.pool().Shards, func(shard admin.ShardStatus) bool {
			i, _ := strconv.Atoi(shard.Name[1:])
			return p.shards[i].trouble.steps[beforeFault] != nil && refuseUnlessWhole(shard) != nil
		})
	})
	for _, s := range p.shards {
		s.reach(atFault)
		s.heal = s.fault.cause(s.primary)
		s.reach(afterFault)
	}
	for i, s := range p.shards {
		testkit.Eventually(p.t, fmt.Sprintf("s%d fails over", i), func() bool { return p.witness.locateKey(s.key).Address != s.primary.network.Addr })
	}
	p.awaitProgress()
	for _, s := range p.shards {
		s.reach(afterFailover)
		s.heal()
	}
}
