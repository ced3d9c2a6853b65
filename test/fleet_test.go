package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"keyway/internal/control/admin"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

// fleet is proxies that share a pool through etcd. The first is elected.
type fleet struct {
	t       *testing.T
	etcd    *testkit.Etcd
	proxies []*keyway
}

func startFleet(t *testing.T, size int, pool string) *fleet {
	if testing.Short() {
		t.Skip("the proxies are processes, which the race detector does not see")
	}
	f := &fleet{t: t, etcd: testkit.StartEtcd(t, "http")}
	for range size {
		f.join(f.etcd.Addr, pool)
	}
	return f
}

func (f *fleet) join(etcd, pool string) {
	k := newKeyway(f.t)
	k.start("--config", k.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\npools:\n  - {%s}\n", etcd, pool)))
	f.proxies = append(f.proxies, k)
	for _, member := range f.proxies {
		testkit.Eventually(f.t, "the proxies know each other", func() bool { return len(member.pool().Proxies) == len(f.proxies) })
	}
}

// addMuteMember makes each hold last its full time, until the result is called.
func (f *fleet) addMuteMember() (remove func()) {
	const key = "/keyway/main/members/mute"
	client, err := clientv3.NewFromURL(f.etcd.Addr)
	if err == nil {
		_, err = client.Put(patiently(f.t), key, `{"id": "mute"}`)
	}
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { client.Close() })
	return func() {
		if _, err := client.Delete(patiently(f.t), key); err != nil {
			f.t.Fatal(err)
		}
	}
}

func (k *keyway) awaitPhase(phase state.Phase) {
	k.t.Helper()
	testkit.Eventually(k.t, "the job is "+phase.String(), func() bool {
		var status admin.JobStatus
		_, body := k.get("/api/v1/job")
		decode(k.t, body, &status)
		return status.Running != nil && status.Running.Phase == phase && status.Running.Owner != ""
	})
}

func TestAFleetGrowsShrinksAndChangesStrategyUnderTraffic(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *testkit.Redis{
		"store":   func(t *testing.T) *testkit.Redis { return startStore(t) },
		"redis 7": func(t *testing.T) *testkit.Redis { return testkit.StartRedis(t) },
		"redis 8": func(t *testing.T) *testkit.Redis { return testkit.StartRedis8(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var shards []string
			for _, name := range "abcd" {
				shards = append(shards, fmt.Sprintf("{name: %c, primary: %q}", name, start(t).Addr))
			}
			f := startFleet(t, 2, fmt.Sprintf(`strategy: ketama, hash_tag: "{}", %s, shards: [%s]`, trafficPool, strings.Join(shards, ", ")))
			tr := startTraffic(t, f.proxies...)
			for i, command := range []string{
				"shard add e " + start(t).Addr, "shard add f " + start(t).Addr, "reshard --strategy slot",
				"shard remove a", "shard remove c", "shard remove e", "reshard --strategy range --range =b --range c=d --range o=f",
			} {
				expectIn(t, f.proxies[i%2].operate(strings.Fields(command)...), "done", fmt.Sprint("epoch ", i+2))
				tr.awaitProgress()
			}
			tr.finish()
			for _, shard := range f.proxies[1].pool().Shards {
				if shard.Keys == 0 {
					t.Errorf("%s ends without keys", shard.Name)
				}
			}
		})
	}
}

// troubledMove is a fleet under traffic that is about to add a shard. The controller has no clients.
type troubledMove struct {
	*fleet
	*traffic
	controller, operator *keyway
	sources              []*testkit.Redis
	target               *testkit.Redis
	keys                 []string
}

func newTroubledMove(t *testing.T) troubledMove {
	t.Parallel()
	setting, sources := stockShards(t, 2)
	f := startFleet(t, 3, trafficPool+", "+setting)
	m := troubledMove{fleet: f, controller: f.proxies[0], operator: f.proxies[1], sources: sources, target: testkit.StartRedis(t)}
	m.keys = fill(m.operator.dial(), 5000)
	m.traffic = startTraffic(t, f.proxies[1:]...)
	return m
}

func (m troubledMove) begin(flags ...string) {
	m.operator.operate(append([]string{"shard", "add", "c", m.target.Addr, "--bandwidth", "150kb", "--detach"}, flags...)...)
}

// expectEnd checks the data, and that no shard is left with a key that it does not own.
func (m troubledMove) expectEnd(epoch uint64) {
	k := m.operator
	testkit.Eventually(k.t, "the job ends", func() bool { pool := k.pool(); return pool.Job == nil && len(pool.Strays) == 0 })
	m.finish()
	if got := k.pool().Epoch; got != epoch {
		k.t.Errorf("the epoch is %d, want %d", got, epoch)
	}
	c := k.dial()
	expectFilled(c, m.keys)
	c.Expect(fmt.Sprintf(":%d\r\n", len(matching(c, "*"))), "DBSIZE")
}

// denyScan keeps a sweep from ending, until the result is called.
func denyScan(t *testing.T, server *testkit.Redis) (allow func()) {
	c := testkit.Dial(t, server.Addr)
	c.Expect(ok, "ACL", "SETUSER", "default", "-scan")
	return func() { c.Expect(ok, "ACL", "SETUSER", "default", "+scan") }
}

func TestAnotherProxyTakesOverFromAControllerKilledInAnyPhase(t *testing.T) {
	t.Parallel()
	for phase, linger := range map[state.Phase]func(*testing.T, troubledMove) (goOn func()){
		state.Copying: func(_ *testing.T, m troubledMove) func() {
			m.begin()
			m.operator.awaitCopying()
			return func() {}
		},
		state.Checking: func(_ *testing.T, m troubledMove) func() {
			m.controller.Signal(syscall.SIGSTOP)
			m.begin()
			m.target.Signal(syscall.SIGSTOP)
			m.controller.Signal(syscall.SIGCONT)
			return func() { m.target.Signal(syscall.SIGCONT) }
		},
		state.Holding: func(_ *testing.T, m troubledMove) func() {
			defer m.begin("--cutover-timeout", "4s")
			return m.addMuteMember()
		},
		state.Sweeping: func(t *testing.T, m troubledMove) func() {
			m.begin()
			m.operator.awaitCopying()
			return denyScan(t, m.sources[0])
		},
		state.Undoing: func(t *testing.T, m troubledMove) func() {
			m.begin()
			m.operator.awaitCopying()
			allow := denyScan(t, m.target)
			testkit.Start(t, m.operator.command("abort", "--admin", m.operator.adminAddr))
			return allow
		},
	} {
		t.Run(phase.String(), func(t *testing.T) {
			m := newTroubledMove(t)
			goOn := linger(t, m)
			m.operator.awaitPhase(phase)
			m.controller.Kill()
			goOn()
			if phase != state.Undoing {
				m.expectEnd(2)
			} else if m.expectEnd(1); keysOn(t, m.target.Addr) > 0 {
				t.Error("the target keeps its copies")
			}
			m.operator.awaitLog("running a job", "phase="+phase.String()+" term=")
		})
	}
}

func TestAProxyFrozenAcrossTheCutOverWritesNothingToTheOldOwner(t *testing.T) {
	m := newTroubledMove(t)
	m.begin()
	m.operator.awaitCopying()
	frozen := m.fleet.proxies[2]
	// A command that it has half done when its links are closed rightly gets an error.
	m.betweenRequests(func() { frozen.Signal(syscall.SIGSTOP) })
	expectIn(t, m.operator.operate("wait"), "done")
	frozen.Signal(syscall.SIGCONT)
	m.expectEnd(2)
	m.controller.awaitLog("closed the links of proxies")
}

func TestAFrozenControllerDoesNoHarmWhenItWakes(t *testing.T) {
	m := newTroubledMove(t)
	m.begin()
	m.operator.awaitCopying()
	m.controller.Signal(syscall.SIGSTOP)
	expectIn(t, m.operator.operate("wait"), "done")
	m.awaitProgress()
	m.controller.Signal(syscall.SIGCONT)
	testkit.Eventually(t, "the old controller catches up", func() bool { return m.controller.pool().Epoch == 2 })
	m.expectEnd(2)
}

func TestWithoutEtcdProxiesServeAndAMoveWaits(t *testing.T) {
	m := newTroubledMove(t)
	m.begin()
	m.operator.awaitCopying()
	m.etcd.Kill()
	testkit.Eventually(t, "the outage is shown", func() bool { return m.operator.pool().Outage != "" })
	m.operator.refuse([]string{"hotkeys", "mode", "cache"}, "etcd does not answer")
	m.awaitProgress()
	if pool := m.operator.pool(); pool.Epoch != 1 || pool.Job == nil {
		t.Errorf("without etcd the pool became %+v", pool)
	}
	m.etcd.Start(t)
	m.expectEnd(2)
}

func TestAMoveResumesIfItsTargetReturns(t *testing.T) {
	m := newTroubledMove(t)
	m.begin()
	m.operator.awaitCopying()
	m.target.Restart(t)
	m.expectEnd(2)
}

func TestAMoveIsUndoneIfItsTargetStaysDead(t *testing.T) {
	m := newTroubledMove(t)
	m.begin()
	m.operator.awaitCopying()
	m.target.Kill()
	m.operator.refuse([]string{"wait"}, `"c"`)
	m.expectEnd(1)
}

func TestAMoveResumesIfItsSourceReturns(t *testing.T) {
	t.Parallel()
	source := testkit.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", source.Addr))
	keys := fill(k.dial(), 4000)
	k.operate("shard", "add", "b", testkit.StartRedis(t).Addr, "--bandwidth", "150kb", "--detach")
	k.awaitCopying()
	source.Restart(t)
	expectIn(t, k.operate("wait"), "done", "epoch 2")
	k.expectOnly(keys)
}
