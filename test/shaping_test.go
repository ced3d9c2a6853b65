package test

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const wasNotApplied = "; the command was not applied"

func (k *keyway) limits(args ...string) (limits admin.Limits) {
	k.t.Helper()
	decode(k.t, k.operate(slices.Concat([]string{"limit"}, args, []string{"--json"})...), &limits)
	return limits
}

func (k *keyway) showsMetric(line string) bool {
	_, metrics := k.get("/metrics")
	return strings.Contains(metrics, line+"\n")
}

// isLimited uses up a limit of a few bytes a second, if there is one.
func isLimited(c *testkit.Conn, key string) bool {
	c.Do("SET", key, strings.Repeat("v", 500))
	return strings.HasSuffix(c.Do("GET", key).String(), "exceeded"+wasNotApplied)
}

func TestAnOperatorSetsAndLiftsLimits(t *testing.T) {
	t.Parallel()
	shards, _ := stockShards(t, 1)
	k := newKeyway(t)
	flags := k.poolFlags(shards + ", users: [{name: default, rules: nopass allkeys allcommands}, {name: batch, password: b, rules: allkeys allcommands}], limits: [{name: exports, user: batch, bandwidth: 1b, action: reject}]")
	k.start(flags...)
	c, batch := k.dial(), k.dial()
	batch.Expect(ok, "AUTH", "batch", "b")
	if isLimited(c, "feed:1") || !isLimited(batch, "k") {
		t.Fatal("the config's limit does not go by user")
	}
	expectIn(t, k.operate("limit", "set", "incident", "--prefix", "feed:", "--bandwidth", "1b", "--action", "reject", "--for", "1h"),
		"prefix feed:", "until 2", "user batch", "while in the config")
	if !isLimited(c, "feed:1") || isLimited(c, "k") || !k.showsMetric(`keyway_limit_rejected_total{limit="incident",pool="main"} 1`) {
		t.Fatalf("the limit does not hold:\n%s", k.operate("limit"))
	}

	k.Kill()
	k.start(flags...)
	c = k.dial()
	testkit.Eventually(t, "the limit has outlasted the restart", func() bool { return isLimited(c, "feed:1") })
	if left := k.limits("lift", "incident").Limits; len(left) != 1 || left[0].RunTime || isLimited(c, "feed:1") {
		t.Errorf("still in force: %+v", left)
	}
	k.operate("limit", "set", "brief", "--rate", "1", "--for", "50ms")
	testkit.Eventually(t, "the limit has ended", func() bool { return len(k.limits().Limits) == 1 })

	for line, fault := range map[string]string{
		"lift brief": `no limit "brief"`, "lift exports": "is the config's", "set a": "positive rate", "set a --rate 1 --user bob": `no user "bob"`,
		"set a --rate 1 --prefix=": "not empty", "set a --rate 1 --per pool": "client, user or key",
	} {
		expectRefusal(t, k.operator(strings.Fields("limit "+line)...), fault)
	}
}

func TestALimitReachesEveryProxyOfAFleet(t *testing.T) {
	t.Parallel()
	shards, _ := stockShards(t, 1)
	f := startFleet(t, 2, shards)
	first, c := f.proxies[0], f.proxies[1].dial()
	first.operate("limit", "set", "incident", "--bandwidth", "1b", "--action", "reject")
	testkit.Eventually(t, "the other proxy rejects", func() bool { return isLimited(c, "k") })
	if limits := first.limits(); limits.Limits[0].Rejected == 0 || len(limits.Silent) > 0 {
		t.Errorf("the other proxy is not counted: %+v", limits)
	}
	first.operate("limit", "lift", "incident")
	testkit.Eventually(t, "the other proxy serves again", func() bool { return !isLimited(c, "k") })
}

func TestLimitsChangeWithoutEtcdAndAreStoredWhenItReturns(t *testing.T) {
	t.Parallel()
	shards, _ := stockShards(t, 1)
	f := startFleet(t, 2, shards)
	first, own, other := f.proxies[0], f.proxies[0].dial(), f.proxies[1].dial()
	set := func(name string) string {
		return first.operate("limit", "set", name, "--prefix", name+":", "--bandwidth", "1b", "--action", "reject")
	}
	set("old")
	testkit.Eventually(t, "the other proxy rejects", func() bool { return isLimited(other, "old:k") })
	expectIn(t, first.operate("status"), "limit old is in force until lifted")

	f.etcd.Kill()
	expectIn(t, set("new"), "on this proxy only") // The outage has not been noticed yet.
	set("mistake")
	first.operate("limit", "lift", "mistake")
	first.operate("limit", "lift", "old")
	first.refuse(strings.Fields("limit lift old"), `no limit "old"`)
	first.refuse(strings.Fields("limit set empty"), "positive rate")
	if !isLimited(own, "new:k") || isLimited(own, "old:k") || isLimited(own, "mistake:k") || isLimited(other, "new:k") {
		t.Errorf("the limits in force are not these, on one proxy: %+v", first.limits())
	}
	status := first.operate("status")
	if expectIn(t, status, "limit new is in force", "on this proxy only"); strings.Contains(status, "new:") {
		t.Errorf("status, which needs no token, shows a prefix:\n%s", status)
	}

	f.etcd.Start(t)
	testkit.Eventually(t, "the other proxy has both changes", func() bool { return isLimited(other, "new:k") && !isLimited(other, "old:k") })
	testkit.Eventually(t, "nothing is left to store", func() bool { return !strings.Contains(first.operate("limit"), "this proxy only") })
}

// counterLoad increments one key in pipelines, and tallies the replies.
type counterLoad struct {
	key                       string
	applied, refused, doubted atomic.Int64
	// stop returns once the last pipeline is answered.
	stop func()
}

// startCounterLoad takes any error for a failure unless it holds refusal.
func startCounterLoad(t *testing.T, c *testkit.Conn, key string, depth int, refusal string) *counterLoad {
	load, pipeline := &counterLoad{key: key}, []byte(strings.Repeat(string(resp.AppendCommand(nil, "INCR", key)), depth))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) { // Refusals come too fast to leave the machine to other tests.
			_, err := c.Write(pipeline)
			for i := 0; i < depth && err == nil; i++ {
				var reply resp.Value
				switch reply, err = c.TryReceive(); {
				case reply.Kind == resp.KindInt:
					load.applied.Add(1)
				case err != nil || refusal == "" || !strings.Contains(reply.String(), refusal):
					err = fmt.Errorf("got %q and %v", reply.Raw, err) //nolint:errorlint // It may be nil.
				case strings.HasSuffix(reply.String(), wasNotApplied):
					load.refused.Add(1)
				default:
					load.doubted.Add(1)
				}
			}
			if err != nil {
				t.Errorf("INCR %s: %v", key, err)
				return
			}
		}
	})
	load.stop = func() { cancel(); running.Wait() }
	t.Cleanup(load.stop)
	return load
}

func awaitMore(t *testing.T, what string, count *atomic.Int64, more int64) {
	t.Helper()
	goal := count.Load() + more
	testkit.Eventually(t, what, func() bool { return count.Load() >= goal })
}

// expectCounted checks that every reply told the truth.
func (l *counterLoad) expectCounted(t *testing.T, c *testkit.Conn) {
	t.Helper()
	l.stop()
	reply := c.Do("GET", l.key)
	if count, _ := strconv.ParseInt(reply.String(), 10, 64); count < l.applied.Load() || count > l.applied.Load()+l.doubted.Load() {
		t.Errorf("%s is %q, after %d were applied and %d in doubt", l.key, reply.Raw, l.applied.Load(), l.doubted.Load())
	}
}

// startSlowedShard relays to a server, which takes at most a few requests a millisecond while slow is set.
func startSlowedShard(t *testing.T, slow *atomic.Bool) (address string) {
	target := testkit.StartRedis(t).Addr
	listener, err := net.Listen("tcp", testkit.FreeAddress(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		defer server.Close()
		go io.Copy(client, server) //nolint:errcheck // It ends with the connections.
		for err == nil {
			if _, err = io.CopyN(server, client, 64); slow.Load() {
				time.Sleep(time.Millisecond)
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

// twoShards sends the keys that start with a: and b: to those shards.
func twoShards(a, b string) string {
	return fmt.Sprintf(`shards: [{name: a, primary: %q}, {name: b, primary: %q}], routes: [{prefix: "a:", shard: a}, {prefix: "b:", shard: b}]`, a, b)
}

func TestASlowedShardShedsLowPriorityUsersAndServesTheOthers(t *testing.T) {
	t.Parallel()
	var slow atomic.Bool
	k := startKeyway(t, twoShards(startSlowedShard(t, &slow), testkit.StartRedis(t).Addr)+`, timeout: 30s, hotkey: {mode: off},
      users: [{name: default, rules: nopass allkeys allcommands}, {name: batch, rules: nopass allkeys allcommands}, {name: checkout, rules: nopass allkeys allcommands}],
      shedding: {target: 100ms, low_priority: [batch], high_priority: [checkout]}`)
	as := func(user string) *testkit.Conn {
		c := k.dial()
		c.Expect(ok, "AUTH", user, "")
		return c
	}
	// On a starved machine even the default user may be shed at times, so only the high priority must see no error.
	high, normal := startCounterLoad(t, as("checkout"), "a:high", 1, ""), startCounterLoad(t, k.dial(), "a:normal", 1, "shard a is overloaded")
	elsewhere := startCounterLoad(t, as("batch"), "b:low", 1, "shard b is overloaded")
	slow.Store(true)
	var low []*counterLoad
	for i := range 8 {
		low = append(low, startCounterLoad(t, as("batch"), fmt.Sprint("a:low", i), 100, "shard a is overloaded"))
	}
	awaitMore(t, "the low priority is shed", &low[0].refused, 1)
	// The low priority is let in again whenever the queue has been short for a while, so each spell of shedding counts anew.
	type tally struct{ lowServed, lowShed, high, normal, elsewhere int64 }
	var spell tally
	testkit.Eventually(t, "the others are served while it is", func() bool {
		now := tally{lowShed: low[0].refused.Load(), high: high.applied.Load(), normal: normal.applied.Load(), elsewhere: elsewhere.applied.Load()}
		if now.lowServed = low[0].applied.Load(); now.lowServed != spell.lowServed || spell == (tally{}) {
			spell = now
		}
		return now.lowShed > spell.lowShed && min(now.high-spell.high, now.normal-spell.normal, now.elsewhere-spell.elsewhere) >= 10
	})

	slow.Store(false)
	awaitMore(t, "the low priority is served again", &low[0].applied, 500)
	all, shed := append(low, high, normal), int64(0)
	for _, load := range all {
		load.stop()
		shed += load.refused.Load()
	}
	for _, load := range append(all, elsewhere) {
		load.expectCounted(t, as("checkout"))
	}
	_, metrics := k.get("/metrics")
	expectIn(t, metrics, `keyway_shard_shed_total{pool="main",shard="a"} `+strconv.FormatFloat(float64(shed), 'g', -1, 64)+"\n")
}

func TestTheBreakerOpensOnAFrozenShardAndClosesWhenItWakes(t *testing.T) {
	t.Parallel()
	frozen := testkit.StartRedis(t)
	k := startKeyway(t, twoShards(frozen.Addr, testkit.StartRedis(t).Addr)+
		`, timeout: 400ms, breaker: {failures: 2, cooldown: 20ms}, cache_prefixes: ["a:page"]`)
	// On a starved machine the healthy shard may time out too.
	healthy := startCounterLoad(t, k.dial(), "b:n", 10, "shard b is unavailable")
	loads := []*counterLoad{startCounterLoad(t, k.dial(), "a:0", 10, "shard a is unavailable"), startCounterLoad(t, k.dial(), "a:1", 10, "shard a is unavailable")}
	awaitMore(t, "the shard serves", &loads[0].applied, 10)

	frozen.Signal(syscall.SIGSTOP)
	for _, load := range loads { // Waiting for a timeout each time, this would outlast the test's patience.
		awaitMore(t, "requests fail at once", &load.refused, 2000)
	}
	awaitMore(t, "the other shard serves", &healthy.applied, 100)
	c := k.dial()
	c.Expect("$-1\r\n", "GET", "a:page")
	c.ExpectError([]string{"GET", "a:0"}, "shard a is unavailable")
	if !k.showsMetric(`keyway_shard_breaker_open{pool="main",shard="a"} 1`) || !k.showsMetric(`keyway_shard_degraded_reads_total{pool="main",shard="a"} 1`) {
		t.Error("the metrics do not show it")
	}

	frozen.Signal(syscall.SIGCONT)
	direct := testkit.Dial(t, frozen.Addr)
	for _, load := range loads {
		awaitMore(t, "the shard serves again", &load.applied, 100)
		load.expectCounted(t, direct)
	}
	testkit.Eventually(t, "the breaker is closed", func() bool { return k.showsMetric(`keyway_shard_breaker_open{pool="main",shard="a"} 0`) })
	k.awaitLog("opened a shard's circuit breaker", "shard is answering again")
}
