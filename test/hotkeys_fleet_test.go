package test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"keyway/hotkey"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// The hot keys, as [oneStoreModel] names them.
const hotValue, hotCounter = "value:0", "counter:1"

// hotLoad is clients that each use every proxy, so that a read through one often follows a write through another at once.
type hotLoad struct {
	began   time.Time
	proxies atomic.Pointer[[]string]
	stop    atomic.Bool
	group   sync.WaitGroup
	clients [6]hotClient
}

type hotClient struct {
	id      int
	random  *rand.Rand
	conns   map[string]*resp.Client
	history []porcupine.Operation
	runs    map[string]*readRun // by key
	rounds  atomic.Int64
}

// readRun is a client's latest reads of a key, which all return one value. last is a place in its history.
type readRun struct {
	value string
	last  int
}

func startHotLoad(t *testing.T, proxies ...*keyway) *hotLoad {
	l := &hotLoad{began: time.Now()}
	l.use(proxies...)
	for id := range l.clients {
		c := &l.clients[id]
		c.id, c.random, c.conns, c.runs = id, rand.New(rand.NewPCG(1, uint64(id))), map[string]*resp.Client{}, map[string]*readRun{}
		l.group.Go(func() {
			for ; !l.stop.Load(); c.rounds.Add(1) {
				c.round(t.Context(), l)
			}
		})
	}
	t.Cleanup(func() { l.stop.Store(true); l.group.Wait() })
	return l
}

func (l *hotLoad) use(proxies ...*keyway) {
	var addresses []string
	for _, k := range proxies {
		addresses = append(addresses, k.address)
	}
	l.proxies.Store(&addresses)
}

func (c *hotClient) round(ctx context.Context, l *hotLoad) {
	key, write := hotValue, [][]string{{"SET", hotValue, fmt.Sprint(c.id, "-", len(c.history))}}
	switch c.random.IntN(8) {
	case 0:
		write = [][]string{{"MSET", hotValue, write[0][2], "apart:2", "v", "apart:3", "v"}}
	case 1, 2, 3:
		key, write = hotCounter, slices.Repeat([][]string{{"INCR", hotCounter}}, 3)
	}
	c.pipeline(ctx, l, write...)
	for range 6 {
		c.pipeline(ctx, l, []string{"GET", key})
	}
	for range 30 {
		c.pipeline(ctx, l, []string{"GET", hotValue})
	}
	time.Sleep(10 * time.Millisecond) // This keeps the history short enough to check.
}

// pipeline gives up a connection at its first failure. The writes that it has sent are then in doubt.
func (c *hotClient) pipeline(ctx context.Context, l *hotLoad, commands ...[]string) {
	address := pick(c.random, *l.proxies.Load()...)
	if c.conns[address] == nil {
		conn, err := resp.Dial(ctx, "tcp", address)
		if err != nil {
			return
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		c.conns[address] = conn
	}
	call := time.Since(l.began)
	replies, err := c.conns[address].Pipeline(commands...)
	if err != nil {
		c.conns[address].Close()
		delete(c.conns, address)
	}
	for i, words := range commands {
		operation := porcupine.Operation{ClientId: c.id, Input: [][]string{words}, Call: int64(call), Return: math.MaxInt64}
		if err == nil && replies[i].Err() == nil {
			operation.Output, operation.Return = replies[i:i+1], int64(time.Since(l.began))
		}
		if words[0] != "GET" {
			c.history = append(c.history, operation)
		} else if operation.Output != nil {
			c.noteRead(words[1], replies[i].String(), operation)
		}
	}
}

// noteRead keeps the first and the last of the reads that return one value. Those between them prove nothing more.
func (c *hotClient) noteRead(key, value string, read porcupine.Operation) {
	switch run := c.runs[key]; {
	case run == nil || run.value != value:
		c.runs[key], c.history = &readRun{value: value}, append(c.history, read)
	case run.last == 0:
		run.last, c.history = len(c.history), append(c.history, read)
	default:
		c.history[run.last] = read
	}
}

// awaitRounds returns once each client has done some more.
func (l *hotLoad) awaitRounds(t *testing.T, rounds int64) {
	t.Helper()
	var from [len(l.clients)]int64
	for id := range l.clients {
		from[id] = l.clients[id].rounds.Load()
	}
	testkit.Eventually(t, "the clients go on", func() bool {
		done := 0
		for id := range l.clients {
			if l.clients[id].rounds.Load() >= from[id]+rounds {
				done++
			}
		}
		return done == len(l.clients)
	})
}

func (l *hotLoad) isLinearizable(t *testing.T) bool {
	l.stop.Store(true)
	l.group.Wait()
	byKey := map[string][]porcupine.Operation{}
	for id := range l.clients {
		for _, o := range l.clients[id].history {
			commands, _ := o.Input.([][]string)
			byKey[commands[0][1]] = append(byKey[commands[0][1]], o)
		}
	}
	for key, history := range byKey {
		result := porcupine.CheckOperationsTimeout(oneStoreModel, history, 2*time.Minute)
		if t.Logf("%s: %d operations are %v", key, len(history), result); result != porcupine.Ok {
			expectEqual(t, result, porcupine.Illegal)
			return false
		}
	}
	return true
}

func (k *keyway) counter(name string) int {
	_, metrics := k.get("/metrics")
	count, _ := strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + `\{.*\} (\S+)$`).FindStringSubmatch(metrics)[1], 64)
	return int(count)
}

// awaitRelief returns once each proxy has spared the shards some more reads and writes.
func awaitRelief(t *testing.T, proxies ...*keyway) {
	t.Helper()
	for _, k := range proxies {
		reads := func() int {
			return k.counter("keyway_hotkey_copy_reads_total") + k.counter("keyway_hotkey_cache_reads_total")
		}
		writes := func() int { return k.counter("keyway_hotkey_combined_writes_total") }
		readsBefore, writesBefore := reads(), writes()
		testkit.Eventually(t, "reads are relieved and writes combined", func() bool { return reads() > readsBefore+50 && writes() > writesBefore })
	}
}

func hotPool(mode string) string {
	return patientPool + ", hotkey: {min_rate: 5, cool_after: 1m, mode: " + mode + "}"
}

func startHotFleet(t *testing.T, mode string, shards int) *atomicPool {
	p := newAtomicPool(t, 1, shardKinds["mixed"][:shards]...)
	p.etcd, p.toEtcd = testkit.StartEtcd(t, "http"), map[*keyway]*testkit.Relay{}
	p.addProxy(hotPool(mode))
	p.addProxy(hotPool(mode))
	p.proxies[0].operate("hotkeys", "pin", hotValue)
	return p
}

func TestHotKeysAreLinearizableWhileProxiesJoinFreezeAndDie(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"split", "cache"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			p := startHotFleet(t, mode, 3)
			load := startHotLoad(t, p.proxies...)
			awaitRelief(t, p.proxies...)
			p.addProxy(hotPool(mode))
			load.use(p.proxies...)
			awaitRelief(t, p.proxies...)
			for range max(laps(t), 1) {
				for _, fault := range []proxyFault{frozenProxy, killedProxy} {
					victim := p.anyProxy()
					struck := p.strike(fault, victim)
					load.use(p.without(victim)...)
					p.insist(p.without(victim)[0], "MSET", "apart:2", "v", "apart:3", "v", "apart:4", "v") // It has been fenced.
					struck.heal()
					load.use(p.proxies...)
					awaitRelief(t, p.proxies...)
				}
			}
			if p.proxies[0].counter("keyway_hotkey_recalls_total") == 0 || !load.isLinearizable(t) {
				t.Error("no write has met a share, or the history is not linearizable")
			}
		})
	}
}

// startStrangers has two proxies on the same shards, without etcd.
func startStrangers(t *testing.T, settings string) *atomicPool {
	p := newAtomicPool(t, 1, shardKinds["mixed"]...)
	for range 2 {
		p.addProxy(settings)
	}
	for _, k := range p.proxies {
		k.operate("hotkeys", "pin", hotValue)
	}
	return p
}

func TestHotKeysAreNotLinearizableThroughProxiesThatCannotShare(t *testing.T) {
	t.Parallel()
	p := startStrangers(t, hotPool("cache"))
	load := startHotLoad(t, p.proxies...)
	awaitRelief(t, p.proxies...)
	load.awaitRounds(t, 60)
	if load.isLinearizable(t) {
		t.Error("the checker has missed stale reads")
	}
}

func TestALoneProxyThatNoticesAnotherStopsItsRelief(t *testing.T) {
	t.Parallel()
	p := startStrangers(t, patientPool)
	for _, k := range p.proxies {
		k.dial().Do("MGET", "a", "b", "c", "d", "e", "f")
	}
	for _, k := range p.proxies {
		p.await("the relief stops", func() bool {
			report := k.hotKeys()
			return strings.Contains(report.Unavailable, "uses the same shards") && report.Hot[0].Treatment == hotkey.Unsupported
		})
	}
	expectEqual(t, p.proxies[0].hotKeys("mode", "split").Unavailable, "")
}

// cacheAt returns a connection through which the hot value, "old", has been read from a proxy's memory.
func (p *atomicPool) cacheAt(k *keyway) *testkit.Conn {
	reader := k.dial()
	reader.Expect(ok, "SET", hotValue, "old")
	p.await("the key is cached", func() bool {
		reader.Expect(bulk("old"), "GET", hotValue)
		return k.counter("keyway_hotkey_cache_reads_total") > 0
	})
	return reader
}

func TestAFrozenProxyServesNoCopyThatItCouldNotBeAskedToDrop(t *testing.T) {
	t.Parallel()
	p := startHotFleet(t, "cache", 3)
	victim := p.proxies[0]
	reader := p.cacheAt(victim)
	victim.Signal(syscall.SIGSTOP)
	p.insist(p.proxies[1], "SET", hotValue, "new")
	reader.Send("GET", hotValue)
	victim.Signal(syscall.SIGCONT)
	if reply := reader.Receive(); reply.Err() == nil && reply.String() != "new" {
		t.Errorf("got %q", reply.Raw)
	}
}

func TestAWriteIsRefusedIfAShareCanNeitherBeEndedNorFenced(t *testing.T) {
	t.Parallel()
	p := startHotFleet(t, "cache", 1)
	p.cacheAt(p.proxies[0])
	p.etcd.Kill()
	p.proxies[0].Signal(syscall.SIGSTOP)
	c := p.proxies[1].dial()
	c.Expect(ok, "SET", "cold", "v")
	c.ExpectError([]string{"SET", hotValue, "new"}, "may still serve copies", "was not applied")
}

func TestNoCopyIsServedOfAListThatABlockedClientMayPushTo(t *testing.T) {
	t.Parallel()
	p := startHotFleet(t, "cache", 1)
	reader, mover, pusher := p.proxies[0].dial(), p.proxies[1].dial(), p.proxies[1].dial()
	p.await("the length is cached", func() bool {
		reader.Expect(integer(0), "LLEN", hotValue)
		return p.proxies[0].counter("keyway_hotkey_cache_reads_total") > 0
	})
	for round := range 150 {
		mover.Send("BLMOVE", "source", hotValue, "LEFT", "RIGHT", "0")
		for range 30 {
			reader.Expect(integer(round), "LLEN", hotValue)
		}
		pusher.Send("RPUSH", "source", "x")
		mover.ExpectReplies(bulk("x"))
		reader.Expect(integer(round+1), "LLEN", hotValue)
		pusher.Receive()
	}
}
