package test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"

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

// trouble is a second fault, which comes just before the primary's.
type trouble struct {
	name  string
	cause func(k *keyway, replica host, load *ledger) (heal func())
}

func troubles() []trouble {
	return []trouble{
		{"nothing else", func(*keyway, host, *ledger) func() { return func() {} }},
		{"a frozen proxy", func(k *keyway, _ host, _ *ledger) func() {
			k.Signal(syscall.SIGSTOP)
			return func() { k.Signal(syscall.SIGCONT) }
		}},
		{"a killed proxy", func(k *keyway, _ host, _ *ledger) func() {
			k.Kill()
			return func() {
				again := exec.Command(k.Path, k.Args[1:]...)
				again.Dir = k.dir
				k.launch(again)
			}
		}},
		{"a replica behind", func(_ *keyway, replica host, load *ledger) func() {
			c := testkit.Dial(replica.t, replica.Addr)
			defer c.Close()
			c.Expect(ok, "REPLICAOF", "127.0.0.1", "0")
			load.awaitProgress()
			return func() {}
		}},
	}
}

// KEYWAY_FAILOVERS sets the number of rounds, and KEYWAY_FAILOVER_SEED their order.
func TestFailoversUnderFaults(t *testing.T) {
	t.Parallel()
	rounds, err := strconv.Atoi(cmp.Or(os.Getenv("KEYWAY_FAILOVERS"), "4"))
	if err != nil {
		t.Fatal(err)
	}
	seed, _ := strconv.ParseUint(os.Getenv("KEYWAY_FAILOVER_SEED"), 10, 64)
	// With no delay at all, Redis can copy an empty primary to a replica before anybody has seen the restart.
	startRedis := func(t *testing.T, flags ...string) *testkit.Redis {
		return testkit.StartRedis(t, append(flags, "--repl-diskless-sync-delay", "1")...)
	}
	for i, c := range []struct {
		name, writeAck string
		start          serverKind
	}{{"store", "replica", startStore}, {"redis", "replica", startRedis}, {"store", "primary", startStore}} {
		t.Run(c.name+", write_ack "+c.writeAck, func(t *testing.T) {
			t.Parallel()
			failOverAndOver(t, c.start, c.writeAck, rounds, rand.New(rand.NewPCG(seed, uint64(i))))
		})
	}
}

func failOverAndOver(t *testing.T, start serverKind, writeAck string, rounds int, random *rand.Rand) {
	var hosts []host
	var addresses []string
	for i := range 3 {
		hosts = append(hosts, newHost(t, start(t, "--replica-priority", fmt.Sprint(i+1))))
		addresses = append(addresses, hosts[i].network.Addr)
	}
	f := startFleet(t, 3, fmt.Sprintf("write_ack: %s, down_after: 500ms, timeout: 1s, shards: [%s]", writeAck, replicated(addresses...)))
	witness := f.proxies[2]
	witness.awaitReplicas()
	load, faults, others := startLedger(t, f.proxies...), primaryFaults(), troubles()
	for round := range rounds {
		if round%len(faults) == 0 {
			random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
			random.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
		}
		primary := slices.Index(addresses, witness.awaitReplicas().Address)
		load.awaitProgress()
		fault, other, favourite := faults[round%len(faults)], others[round%len(others)], hosts[0]
		if primary == 0 {
			favourite = hosts[1]
		}
		t.Logf("round %d: %s of %s, with %s", round, fault.name, addresses[primary], other.name)
		healOther := other.cause(f.proxies[random.IntN(2)], favourite, load)
		heal := fault.cause(hosts[primary])
		testkit.Eventually(t, "the shard fails over", func() bool { return witness.locate().Address != addresses[primary] })
		load.awaitProgress()
		heal()
		healOther()
	}
	witness.awaitReplicas()
	t.Log(load.settle(writeAck == "replica"))
}
