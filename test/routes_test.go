package test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/control"
	"keyway/internal/control/state"
	"keyway/internal/testkit"
)

// expectPlaced asks each shard itself for its keys.
func (k *keyway) expectPlaced() {
	k.t.Helper()
	var plan control.RehomePreview
	decode(k.t, k.operate("rehome", "--dry-run", "--json"), &plan)
	if len(plan.Misplaced) > 0 {
		k.t.Errorf("shards hold keys that they do not own: %v", plan.Misplaced)
	}
	c := k.dial()
	defer c.Close()
	c.Expect(fmt.Sprintf(":%d\r\n", len(matching(c, "*"))), "DBSIZE")
}

func TestRoutesComeAndGoUnderTraffic(t *testing.T) {
	t.Parallel()
	change := func(t *testing.T, proxies ...*keyway) {
		t.Helper()
		k := proxies[0]
		keys, shards := fill(k.dial(), 300), k.record().Placement.Shards()
		tr := startTraffic(t, proxies...)
		tr.run(7, func(c caller) error {
			for tr.goesOn() {
				key := keys[c.IntN(len(keys))]
				if reply, err := c.anyLink().TryDo("GET", key); err != nil || reply.String() != padded(key) {
					return fmt.Errorf("%s is %q: %w", key, reply.Raw, err)
				}
			}
			return nil
		})
		// The traffic has a hot key, blocked clients, counters, and every type under hash tags.
		for i, command := range []string{
			"add typed: " + shards[0], "add typed:{c} " + shards[1], "add typed: " + shards[2], "add queue: " + shards[1], "add counter " + shards[2],
			"add famous " + shards[0], "add famous " + shards[1], "add user: " + shards[0], "remove typed:{c}", "remove typed:", "remove queue:", "remove user:",
		} {
			expectIn(t, proxies[i%2].operate(strings.Fields("route "+command)...), "route "+command+": done", fmt.Sprint("epoch ", i+2))
		}
		tr.finish()
		k.expectPlaced()
	}
	t.Run("embedded", func(t *testing.T) {
		t.Parallel()
		k := startKeyway(t, trafficPool+", embedded: 3")
		change(t, k, k)
	})
	t.Run("a fleet on Redis", func(t *testing.T) {
		t.Parallel()
		shards := shardsOn(startQuickRedis(t), startQuickRedis(t), startQuickRedis(t))
		change(t, startFleet(t, 2, trafficPool+", strategy: ketama, "+shards).proxies...)
	})
}

func TestARouteIsCountedStoredAndOutlastsItsConfig(t *testing.T) {
	t.Parallel()
	a, b := startQuickRedis(t), startQuickRedis(t)
	setting := shardList("a", a.Addr, "b", b.Addr)
	k := startKeyway(t, setting)
	keys := fill(k.dial(), 5000)
	k.Kill()
	k.refuseStart(setting+", routes: [{prefix: 'user:', shard: a}]", `the route for "user:"`, "keyway route add", "keyway route remove")
	k.restart(setting)
	expectIn(t, k.operate("route", "list"), "no routes")

	const prefix = "user:123" // Too few keys for a sample to find.
	moving, before := len(matching(testkit.Dial(t, b.Addr), prefix+"*")), keysOn(t, a.Addr)
	var plan control.Preview
	decode(t, k.operate("route", "add", prefix, "a", "--dry-run", "--json"), &plan)
	if len(plan.Flows) != 1 || plan.Flows[0] != (control.Flow{From: "b", To: "a", Keys: int64(moving)}) || plan.Bytes == 0 {
		t.Errorf("%d keys move, and the plan is %+v", moving, plan)
	}
	expectIn(t, k.operate("route", "add", prefix, "a", "--dry-run"), fmt.Sprint("keys that move: ", moving), "whatever their hash tags")
	expectIn(t, k.operate("route", "add", "user:*", "a", "--dry-run"), "no key moves", "no pattern")
	expectEqual(t, keysOn(t, a.Addr), before)

	script := []string{"EVAL", "return #KEYS", "2", "user:1230", "user:1231"}
	k.dial().Expect(":2\r\n", script...)
	expectIn(t, k.operate("crossings"), "keyway route add user:")
	k.operate("route", "add", prefix, "a")
	expectEqual(t, keysOn(t, a.Addr), before+int64(moving))
	k.dial().Expect(":2\r\n", script...)
	expectIn(t, k.operate("route", "add", prefix, "a"), "nothing needs to move")
	expectIn(t, k.operate("route", "add", prefix, "b", "--dry-run"), "keys that move: 11", "replaces the route")
	expectIn(t, k.operate("route", "add", "user:", "b", "--dry-run"), "longer routes")
	k.refuse([]string{"shard", "remove", "a"}, prefix, "keyway route remove")
	expectIn(t, k.operate("export", "--as", "config"), "prefix: "+prefix)

	k.loseState()
	k.restart(setting)
	k.awaitLog("the config differs", "keyway route add")
	expectIn(t, k.operate("route", "list"), prefix+"  shard a")
	k.expectOnly(keys)

	k.operate("backup", "saved")
	k.operate("route", "remove", prefix)
	k.operate("restore", filepath.Join(k.dir, "saved"), "--replace")
	expectEqual(t, keysOn(t, a.Addr), before)
	k.expectOnly(keys)
}

func TestAChangeOfRoutesIsUndoneOrResumed(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 2")
	keys := fill(k.dial(), 5000)
	k.operate("route", "add", "user:", "shard-0", "--bandwidth", "100kb", "--detach")
	k.awaitCopying()
	expectIn(t, k.operate("status"), "route add user: shard-0", "copying")
	k.refuse([]string{"route", "add", "other:", "shard-0"}, "busy")
	expectIn(t, k.operate("abort"), "aborted; epoch 1")
	expectIn(t, k.operate("route", "list"), "no routes")
	k.expectOnly(keys)

	k.operate("route", "add", "user:", "shard-0", "--bandwidth", "200kb", "--detach")
	k.awaitPhase(state.Copying)
	k.restart("embedded: 2, routes: [{prefix: 'late:', shard: shard-1}]")
	expectIn(t, k.operate("wait"), "done", "epoch 2")
	k.awaitLog("late:", "keyway route add")
	expectEqual(t, k.pool().Shards[1].Keys, 0)
	k.expectOnly(keys)
}

func TestRoutesTakeAnyBytesAndSayWhatTheyCannotDo(t *testing.T) {
	t.Parallel()
	k, _ := startTwoPools(t, `embedded: 2, routes: [{prefix: "s:", pool: back}]`, "embedded: 1")
	front := func(args ...string) []string { return append(append([]string{"route"}, args...), "--pool", "front") }
	k.refuse(front("add", "", "shard-0"), "at least one byte")
	k.refuse(front("add", "q:", "z"), `no shard "z"`, "shard-1")
	k.refuse(front("add", "q:", "back"), `"back" is a pool`)
	k.refuse(front("add", "s:1", "shard-0"), `to pool "back"`)
	k.refuse(front("add", `\x`, "shard-0", "--escaped"), "escaped")
	k.refuse(front("remove", "s:"), `to pool "back"`)
	k.refuse(front("remove", "s:1"), `go by the route for "s:"`)
	k.refuse(front("remove", "q:"), "no route", "keyway route list")

	var keys []string
	for i := range 20 {
		keys = append(keys, fmt.Sprint("\x00\xff", i), fmt.Sprint("s:", i))
	}
	writeKeys(k.dial(), keys)
	k.operate(front("add", "--escaped", `\x00\xff`, "shard-1")...)
	k.operate(front("add", "q:", "shard-1")...)
	expectIn(t, k.operate("route", "add", "s:1", "shard-0", "--pool", "back"), "done", "epoch 2")
	expectIn(t, k.operate(front("list")...), `\x00\xff  shard shard-1`, "s:        pool back")
	expectEqual(t, k.pool().Shards[1].Keys, 20)
	expectKeys(t, k.dial(), keys)

	complete := func(args ...string) string {
		return run(t, k.command(append([]string{"__complete", "route", args[0], "--admin", k.adminAddr, "--pool", "front"}, args[1:]...)...))
	}
	expectIn(t, "\n"+complete("remove", ""), "\nq:\n:4\n")
	expectIn(t, complete("add", "x:", ""), "shard-0\nshard-1\n")
	k.operate(front("remove", "--escaped", `\x00\xff`)...)
	expectKeys(t, k.dial(), keys)
}

func TestPoolsWithoutStateListRoutesAndChangeNone(t *testing.T) {
	t.Parallel()
	twemproxy := newKeyway(t)
	file := twemproxyFile(twemproxy.address, "", []*testkit.Redis{testkit.StartRedis(t)})
	twemproxy.launch(twemproxy.command("--admin", twemproxy.adminAddr, "--config", twemproxy.write("nutcracker.yml", file)))
	cluster := startKeyway(t, fmt.Sprintf("cluster: [%q]", testkit.StartCluster(t, 1).Nodes[0].Addr))
	for reason, k := range map[string]*keyway{"keyway adopt": twemproxy, "Redis Cluster": cluster} {
		k.refuse([]string{"route", "add", "q:", "a"}, reason)
		k.refuse([]string{"route", "remove", "q:", "--dry-run"}, reason)
		expectIn(t, k.operate("route", "list"), "no routes")
	}
}
