package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/internal/testkit"
)

// These two keys are on different shards of a pool of two, or four.
const leftKey, rightKey = "b", "a"

// transfer returns EXEC's reply for a transaction across shards.
func transfer(c *testkit.Conn) string {
	c.Expect(ok, "MULTI")
	c.Expect("+QUEUED\r\n", "DECR", leftKey)
	c.Expect("+QUEUED\r\n", "INCR", rightKey)
	return string(c.Do("EXEC").Raw)
}

// expectTransfer checks the reply of the count-th transfer.
func (k *keyway) expectTransfer(count int) {
	k.t.Helper()
	expectEqual(k.t, transfer(k.dial()), fmt.Sprintf("*2\r\n:-%d\r\n:%[1]d\r\n", count))
}

func TestALoneProxyRunsATransactionAcrossShardsAsSoonAsItListens(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 2, func(t *testing.T, shards string) {
		k := startKeyway(t, shards)
		k.expectTransfer(1)
		expectEqual(t, k.pool().Shards[0].Keys, 1)
	})
}

func TestEachProxyOfAFleetRunsATransactionAcrossShardsAsSoonAsItListens(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 0, setting)
	config := fmt.Sprintf("etcd: [%q]\npools: [{%s}]", f.etcd.Addr, setting)
	first, second := newKeyway(t), newKeyway(t)
	first.start("--config", first.write("keyway.yaml", config))
	first.expectTransfer(1)
	second.start("--config", second.write("keyway.yaml", config))
	second.expectTransfer(2)
	first.expectTransfer(3)
}

// awaitObstacle returns once the proxy gives a reason for making no claims, or none for "".
func (k *keyway) awaitObstacle(fragment string) {
	k.t.Helper()
	testkit.Eventually(k.t, fmt.Sprintf("the obstacle to claims is %q", fragment), func() bool {
		s := k.pool().Transactions
		return s.Joining == "" && strings.Contains(s.Obstacle, fragment) && (fragment != "" || s.Obstacle == "")
	})
}

// expectNoClaims checks all that a pool which cannot make claims still does, and refuses.
func (k *keyway) expectNoClaims(reason string) {
	k.t.Helper()
	k.awaitObstacle(reason)
	c := k.dial()
	expectIn(k.t, transfer(c), "-", `"`+leftKey+`"`, `"`+rightKey+`"`, reason)
	c.ExpectError([]string{"RENAME", leftKey, rightKey}, "CROSSSLOT", reason)
	c.Expect(ok, "MSET", "{"+leftKey+"}2", "1", "{"+rightKey+"}2", "1")
	c.Expect(":2\r\n", "DEL", "{"+leftKey+"}2", "{"+rightKey+"}2")
	expectIn(k.t, k.operate("status"), "no transactions across shards: ", reason)
}

func TestAShardThatCannotBeFencedKeepsItsPoolFromMakingClaims(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"function", "function|load", "client", "client|kill"} {
		t.Run(denied, func(t *testing.T) {
			t.Parallel()
			setting, shards := stockShards(t, 2)
			direct := testkit.Dial(t, shards[1].Addr)
			direct.Expect(ok, "ACL", "SETUSER", "default", "-"+denied)
			k := startKeyway(t, setting)
			k.expectNoClaims(`shard "b" cannot be fenced`)
			k.expectMetrics(`keyway_transactions_unavailable{pool="main"} 1`, `keyway_transactions_total{outcome="refused",pool="main"} 1`)
			direct.Expect(ok, "ACL", "SETUSER", "default", "+@all")
			if denied == "client" { // Its links have no names.
				k.awaitObstacle("restart the proxy")
				k.restart(setting)
			}
			k.awaitObstacle("")
			k.expectTransfer(1)
			k.expectMetrics(`keyway_transactions_unavailable{pool="main"} 0`, `keyway_transactions_total{outcome="committed",pool="main"} 1`)
		})
	}
}

func TestAShardWithoutFunctionsKeepsItsPoolFromMakingClaims(t *testing.T) {
	t.Parallel()
	shards := shardList("a", testkit.StartRedis(t).Addr, "b", testkit.StartRedis(t, "--rename-command", "FUNCTION", "").Addr)
	k := startKeyway(t, shards)
	k.expectNoClaims(`shard "b" cannot be fenced`)
	k.restart(shards) // It has nothing to recover there.
	k.expectNoClaims(`shard "b" cannot be fenced`)
	if dead := k.pool().Transactions.Dead; len(dead) > 0 {
		t.Errorf("%q have yet to be recovered", dead)
	}
}

func TestProxiesThatShareShardsWithoutEtcdMakeNoClaims(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	first, second := startKeyway(t, setting), newKeyway(t)
	first.expectTransfer(1)
	first.awaitLabels()
	must(t, os.MkdirAll(filepath.Join(second.dir, "keyway-data", "state"), 0o700))
	second.write("keyway-data/state/main.json", first.operate("export"))
	second.start(second.poolFlags(setting)...)
	second.expectNoClaims("uses the same shards")
	first.expectNoClaims("uses the same shards")
	second.Kill()
	first.awaitObstacle("")
	first.expectTransfer(2)
}

func TestAFleetMakesNoClaimsWhileItHasAnOlderMember(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 1, setting)
	k, remove := f.proxies[0], f.addMuteMember()
	k.expectNoClaims("older release")
	remove()
	k.awaitObstacle("")
	k.expectTransfer(1)
}

func TestProxiesMakeNoClaimsWhileTheyCannotReachEachOther(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f, first, second := startFleet(t, 0, setting), newKeyway(t), newKeyway(t)
	toFirst, toSecond := testkit.NewRelay(t, first.adminAddr), testkit.NewRelay(t, second.adminAddr)
	start := func(k *keyway, advertised *testkit.Relay) {
		advertised.Down()
		k.start("--config", k.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\nadvertise: %s\npools: [{%s}]", f.etcd.Addr, advertised.Addr, setting)))
	}
	expectApart := func() {
		t.Helper()
		second.awaitObstacle("cannot connect to each other")
		first.expectNoClaims("cannot connect to each other")
		second.expectNoClaims("cannot connect to each other")
	}
	start(first, toFirst)
	first.expectTransfer(1)
	start(second, toSecond)
	expectApart()

	toSecond.Up() // One way is enough.
	for i, k := range []*keyway{first, second} {
		k.awaitObstacle("")
		k.expectTransfer(i + 2)
	}
	toSecond.Down()
	expectApart()
	second.Kill()
	first.awaitObstacle("")
	first.expectTransfer(4)
}

func TestAProxyServesOnlyOnceItsPeersKnowIt(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 1, setting)
	first, second := f.proxies[0], newKeyway(t)
	first.expectTransfer(1)
	remove := f.keepLeased(first)
	first.Signal(syscall.SIGSTOP)
	second.start("--config", second.write("keyway.yaml", readFile(t, filepath.Join(first.dir, "keyway.yaml"))))
	waiting := second.dial()
	waiting.Send("GET", rightKey)
	if status, body := second.get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz gives %d %s", status, body)
	}
	pool := second.pool()
	expectIn(t, pool.Transactions.Joining, "proxy ")
	if requests := pool.Shards[1].Requests; requests > 0 {
		t.Errorf("it has sent %d requests", requests)
	}
	first.Signal(syscall.SIGCONT)
	waiting.ExpectReplies(bulk("1"))
	remove()
}

// keepLeased leaves a proxy a member whatever it does, until the result is called.
func (f *fleet) keepLeased(k *keyway) (remove func()) {
	etcd, key := f.etcd.Client(f.t), "/keyway/main/members/"+k.pool().Proxies[0].ID
	stored, err := etcd.Get(patiently(f.t), key)
	must(f.t, err)
	must(f.t, errorOf(etcd.Put(patiently(f.t), key+"-copy", string(stored.Kvs[0].Value))))
	return func() { must(f.t, errorOf(etcd.Delete(patiently(f.t), key+"-copy"))) }
}

func TestAFleetGoesOnWithoutADeadProxyAndAFrozenOneJoinsAgain(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 3, setting)
	killed, frozen, k := f.proxies[0], f.proxies[1], f.proxies[2]
	for i, each := range f.proxies {
		each.expectTransfer(i + 1)
	}
	killed.Kill()
	k.expectTransfer(4)
	frozen.Signal(syscall.SIGSTOP)
	k.expectTransfer(5)
	frozen.Signal(syscall.SIGCONT)
	frozen.awaitLog("joining them again")
	frozen.expectTransfer(6)
	k.expectTransfer(7)
}

// claimants returns the names that etcd lists.
func (f *fleet) claimants() (names []string) {
	stored, err := f.etcd.Client(f.t).Get(patiently(f.t), "/keyway/main/claimants/", clientv3.WithPrefix())
	must(f.t, err)
	for _, entry := range stored.Kvs {
		names = append(names, string(entry.Key))
	}
	return names
}

func TestAnEvictedNameIsNeverUsedAgainEvenIfTheShardsForgetIt(t *testing.T) {
	t.Parallel()
	setting, shards := stockShards(t, 2)
	f := startFleet(t, 2, setting)
	k, frozen := f.proxies[0], f.proxies[1]
	frozen.expectTransfer(1)
	frozen.Signal(syscall.SIGSTOP)
	k.expectTransfer(2)
	testkit.Eventually(t, "its name is off the list", func() bool { return len(f.claimants()) == 1 })
	k.Signal(syscall.SIGTERM) // No peer is left to tell it.
	k.ExitCode(t)
	for _, shard := range shards {
		testkit.Dial(t, shard.Addr).Expect(ok, "FUNCTION", "FLUSH")
	}
	frozen.Signal(syscall.SIGCONT)
	frozen.awaitLog("joining them again")
	frozen.expectTransfer(3)
}

func TestNoTransactionNoticesThatEtcdLosesItsData(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 2, setting)
	f.proxies[1].expectTransfer(1)
	before, load := f.claimants(), startTransfers(t, f.proxies[0], f.proxies[1])
	must(t, errorOf(f.etcd.Client(t).Delete(patiently(t), "/keyway/", clientv3.WithPrefix())))
	testkit.Eventually(t, "the same names are listed again", func() bool { return slices.Equal(f.claimants(), before) })
	load.awaitProgress()
}

func TestAProxyIsRecoveredOnFullShardsThatDenyConfig(t *testing.T) {
	t.Parallel()
	setting, shards := stockShards(t, 2)
	f := startFleet(t, 2, setting)
	k, frozen := f.proxies[0], f.proxies[1]
	frozen.expectTransfer(1)
	for _, shard := range shards {
		direct := testkit.Dial(t, shard.Addr)
		direct.Expect(ok, "CONFIG", "SET", "maxmemory", "1")
		direct.Expect(ok, "ACL", "SETUSER", "default", "-config")
	}
	frozen.Signal(syscall.SIGSTOP)
	k.dial().Expect(":2\r\n", "DEL", leftKey, rightKey)
	frozen.Signal(syscall.SIGCONT)
	frozen.awaitLog("joining them again")
	frozen.dial().Expect(":0\r\n", "DEL", leftKey, rightKey)
}

func TestClaimsGoOnWhileEtcdIsAway(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f := startFleet(t, 3, setting)
	restarted, killed, k := f.proxies[0], f.proxies[1], f.proxies[2]
	for i, each := range f.proxies {
		each.expectTransfer(i + 1)
	}
	f.etcd.Kill()
	for i, each := range f.proxies {
		testkit.Eventually(t, "the outage is shown", func() bool { return each.pool().Outage != "" })
		each.expectTransfer(i + 4)
	}

	killed.Kill()
	k.expectTransfer(7)
	restarted.Kill()
	restarted.start("--config", "keyway.yaml")
	restarted.expectNoClaims("while etcd is away")
	load := startTransfers(t, k, restarted)
	load.awaitProgress()

	f.etcd.Start(t)
	restarted.awaitObstacle("")
	restarted.expectTransfer(7 + load.finish() + 1)
}

// transferLoad sends transfers through one proxy, and checks through another that none is seen in part. No command may fail.
type transferLoad struct {
	t       *testing.T
	count   atomic.Int64
	stopped atomic.Bool
	running sync.WaitGroup
}

func startTransfers(t *testing.T, through, readThrough *keyway) *transferLoad {
	l, writer, reader := &transferLoad{t: t}, through.dial(), readThrough.dial()
	t.Cleanup(func() { l.finish() })
	l.repeat(func() error {
		replies, err := writer.Pipeline([]string{"MULTI"}, []string{"DECR", leftKey}, []string{"INCR", rightKey}, []string{"EXEC"})
		if err != nil {
			return err
		}
		l.count.Add(1)
		return replies[3].Err()
	})
	l.repeat(func() error {
		both, err := reader.TryDo("MGET", leftKey, rightKey)
		if err == nil && (len(both.Elements) != 2 || both.At(0).String() != "-"+both.At(1).String()) {
			err = fmt.Errorf("MGET gives %q", both.Raw)
		}
		return err
	})
	return l
}

func (l *transferLoad) repeat(step func() error) {
	l.running.Go(func() {
		for !l.stopped.Load() {
			if err := step(); err != nil {
				l.t.Error(err)
				l.stopped.Store(true)
			}
		}
	})
}

func (l *transferLoad) awaitProgress() {
	l.t.Helper()
	wanted := l.count.Load() + 100
	testkit.Eventually(l.t, "the transfers go on", func() bool { return l.count.Load() >= wanted || l.stopped.Load() })
}

// finish returns the number of transfers.
func (l *transferLoad) finish() int {
	l.stopped.Store(true)
	l.running.Wait()
	return int(l.count.Load())
}

func TestTransactionsStayWholeThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	upgradeTwice := func(t *testing.T, k, other *keyway) {
		t.Helper()
		k.expectTransfer(1)
		load := startTransfers(t, k, other)
		for range 2 {
			load.awaitProgress()
			k.upgrade()
		}
		load.awaitProgress()
		other.expectTransfer(1 + load.finish() + 1)
		if log := k.Output() + other.Output(); strings.Contains(log, "taken for dead") {
			t.Errorf("a former process has not left in order:\n%s", log)
		}
	}
	t.Run("alone", func(t *testing.T) {
		setting, _ := stockShards(t, 2)
		k := startKeyway(t, setting)
		upgradeTwice(t, k, k)
	})
	t.Run("in a fleet", func(t *testing.T) {
		setting, _ := stockShards(t, 2)
		f := startFleet(t, 2, setting)
		upgradeTwice(t, f.proxies[0], f.proxies[1])
	})
}

func TestAReloadTurnsTransactionsOffAndOnAndBringsAPoolThatHasThem(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	f, k, other := startFleet(t, 0, setting), newKeyway(t), newKeyway(t)
	configure := func(k *keyway, own, morePools string) string {
		return k.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\npools: [{listen: %q, %s%s}%s]", f.etcd.Addr, k.address, own, setting, morePools))
	}
	reload := func(k *keyway, own, morePools string) {
		configure(k, own, morePools)
		k.operate("reload")
	}
	for i, each := range []*keyway{k, other} {
		each.launch(each.command("--admin", each.adminAddr, "--config", configure(each, "", "")))
		each.expectTransfer(i + 1)
	}
	load := startTransfers(t, other, k) // A proxy that makes no claims still respects them.
	reload(k, "cross_shard_writes: false, ", "")
	k.expectNoClaims("cross_shard_writes is false")
	k.expectMetrics(`keyway_transactions_unavailable{pool="main"} 0`)
	expectIn(t, other.operate("status"), ", no transactions across shards: cross_shard_writes is false")
	load.awaitProgress()
	reload(k, "", "")
	k.expectTransfer(2 + load.finish() + 1)

	added, _ := stockShards(t, 2)
	var second *keyway
	for i, each := range []*keyway{k, other} {
		second = &keyway{t: t, address: testkit.FreeAddress(t)}
		reload(each, "", fmt.Sprintf(", {name: second, listen: %q, %s}", second.address, added))
		second.expectTransfer(i + 1)
	}
	reload(k, "", "")
	second.expectTransfer(3)
	if log := other.Output(); strings.Contains(log, "taken for dead") {
		t.Errorf("the pool that was removed has not left in order:\n%s", log)
	}
}

func TestKeysAreRenamedAcrossShardsThroughoutAMove(t *testing.T) {
	t.Parallel()
	setting, _ := stockShards(t, 2)
	k := startKeyway(t, setting)
	keys, c, name := fill(k.dial(), 1000), k.dial(), func(n int64) string { return "token:" + strconv.FormatInt(n, 10) }
	c.Expect(":1\r\n", "SADD", name(0), "member")
	load := &transferLoad{t: t}
	t.Cleanup(func() { load.finish() })
	load.repeat(func() error {
		n := load.count.Add(1)
		replies, err := c.Pipeline([]string{"SUNIONSTORE", "step", name(n - 1)}, []string{"DEL", name(n - 1)}, []string{"RENAME", "step", name(n)})
		if err != nil {
			return err
		}
		return replies[2].Err()
	})
	expectIn(t, k.operate("shard", "add", "c", testkit.StartRedis(t).Addr, "--bandwidth", "150kb"), "done")
	load.awaitProgress()
	last := name(int64(load.finish()))
	c.Expect(":1\r\n", "DEL", last)
	k.expectOnly(keys)
	if log := k.Output(); strings.Contains(log, "level=WARN msg=\"a step") {
		t.Errorf("the move was disturbed:\n%s", log)
	}
}
