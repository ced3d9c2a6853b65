package browsertest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"keyway/internal/testkit"
)

const (
	longName = "sessions-of-the-checkout-service-in-europe-west-01"
	manyKeys = 1234
)

func TestAnOperatorLooksAfterEveryKindOfPool(t *testing.T) {
	t.Parallel()
	tab, k := openBrowser(t), newKeyway(t)
	redis := func() *testkit.Redis { return testkit.StartRedis(t, "--repl-diskless-sync-delay", "0") }
	watched, spare := redis(), redis()
	sentinel := testkit.StartSentinel(t, map[string]string{"cache-1": watched.Addr, "cache-2": spare.Addr})
	k.replica = redis()
	cluster := testkit.StartCluster(t, 2)
	k.serve(t, fmt.Sprintf(`
pools:
  - {name: main, listen: %q, embedded: 2, shard_persistence: off}
  - {name: replicated, listen: %q, down_after: 30s, shards: [{name: %s, primary: %q, replicas: [%q]}]}
  - {name: watched, listen: %q, sentinels: [%q], shards: [{name: cache-1}]}
  - {name: cluster, listen: %q, cluster: [%q]}
`, k.main, testkit.FreeAddress(t), longName, redis().Addr, k.replica.Addr, testkit.FreeAddress(t), sentinel.Addr, testkit.FreeAddress(t), cluster.Nodes[0].Addr))
	runSteps(t, tab, k, []step{
		{"keys are counted exactly", keysAreCountedExactly},
		{"a start is cancelled", aStartIsCancelled},
		{"a shard is added, and one is removed before the Cancel", aShardIsAddedAndRemoved},
		{"big keys are as they are now", bigKeysAreAsTheyAreNow},
		{"a switchover fails", aSwitchoverFails},
		{"a server is refused as a shard", aServerIsRefusedAsAShard},
		{"Sentinels name a new shard", sentinelsNameANewShard},
		{"a Cluster is only watched", aClusterIsOnlyWatched},
		{"Go's errors are explained", gosErrorsAreExplained},
	})
}

func keysAreCountedExactly(t *testing.T, p page, k *keyway) {
	c := testkit.Dial(t, k.main)
	for i := range manyKeys {
		c.Send("SET", fmt.Sprint("key:", i), strings.Repeat("v", 500))
	}
	c.ExpectReplies(slices.Repeat([]string{ok}, manyKeys)...)
	k.show(p, "main")
	p.await("#shards tfoot", "Total", "1,234")
}

// previewAddition leaves the dialog ready to start.
func previewAddition(p page, name, bandwidth string) {
	p.t.Helper()
	p.activate("#add-shard")
	p.press("[name=added]", name)
	p.run(fmt.Sprintf(`document.querySelector("[name=bandwidth]").value = %q`, bandwidth))
	p.activate("#plan-preview")
	p.await("#plan", "of the pool moves", name)
}

// startAndCancel lets the proxy take the request, but keeps its answer from the page until release.
func startAndCancel(p page) (release func()) {
	p.t.Helper()
	p.awaitThat("the preview has come", `!document.getElementById("plan-start").disabled`)
	p.run(`{
		const send = fetch, released = new Promise((resolve) => { window.release = resolve; });
		window.fetch = (path, options) => send(path, options).then((reply) => (path.endsWith("/move") ? released.then(() => reply) : reply));
	}`)
	p.activate("#plan-start")
	p.await("#plan", "Starting")
	p.awaitFocusIn("#planner")
	p.activate("#plan-cancel")
	return func() { p.run(`release()`) }
}

func aStartIsCancelled(t *testing.T, p page, k *keyway) {
	previewAddition(p, "unwanted", "0.001")
	release := startAndCancel(p)
	p.awaitFocusIn("#add-shard")

	p.await("#job", "shard add unwanted", "copying")
	p.resize(phone)
	p.run(`scrollTo(0, document.body.scrollHeight)`)
	p.awaitThat("the progress stays on a phone's screen",
		`scrollY > 0 && (({top, bottom}) => top >= 0 && bottom <= innerHeight)(document.getElementById("job").getBoundingClientRect())`)
	p.run(`scrollTo(0, 0)`)
	p.expectNothingCut()

	release()
	p.await("#job", "shard add unwanted: aborted by the operator")
	if status := k.status(t, "main"); status.Epoch != 1 || len(status.Shards) != 2 {
		t.Errorf("the pool has changed: %+v", status)
	}
}

func aShardIsAddedAndRemoved(_ *testing.T, p page, _ *keyway) {
	previewAddition(p, "third", "")
	p.expectNothingCut()
	p.activate("#plan-start")
	p.await("#job", "shard add third: done in")
	p.await("#verdict", "3 shards up")

	p.activate("#remove-shard")
	p.press("[name=removed]", kb.ArrowDown) // to shard-0
	p.activate("#plan-preview")
	p.await("#plan", "33.3% of the pool moves")
	p.press("[name=removed]", kb.ArrowDown) // to shard-1
	p.awaitThat("another choice needs another preview", `document.getElementById("plan-start").disabled`)
	p.activate("#plan-preview")
	release := startAndCancel(p)
	p.await("#job", "shard remove shard-1: done in")
	release()
	p.await("#failure", "It could not be cancelled")
	p.activate("#failure button")
	p.await("#verdict", "2 shards up")
	p.await("#shards", "shard-0", "third", "1,234")
}

func bigKeysAreAsTheyAreNow(t *testing.T, p page, k *keyway) {
	c := testkit.Dial(t, k.main)
	c.Expect(ok, "SET", "deleted", strings.Repeat("v", 20_000))
	c.Expect(ok, "SET", "shrunk", strings.Repeat("v", 20_000))
	// It grows in place, so that no traffic gives it away.
	c.Expect(":20001\r\n", "SETRANGE", markup, "20000", "x")
	p.await("#big", "deleted", "shrunk")
	p.activate("#scan")
	p.activate("#confirm-yes")
	p.await("#big", markup, "found 3 big ones")

	c.Expect(":1\r\n", "DEL", "deleted")
	c.Expect(ok, "SET", "shrunk", "v")
	c.Expect(ok, "SET", markup, strings.Repeat("v", 2<<20))
	p.refresh()
	p.await("#big tbody", markup, "MB")
	p.awaitThat("only one key is listed", `document.querySelectorAll("#big tbody tr").length === 1`)
	p.expectNothingCut()
}

func aSwitchoverFails(t *testing.T, p page, k *keyway) {
	testkit.Eventually(t, "the replica follows", func() bool { return k.status(t, "replicated").Shards[0].Replicas[0].Problem == "" })
	k.show(p, "replicated")
	p.await("#shards", longName, "Switch over")
	p.expectNothingCut()

	p.resize(phone)
	p.activate("#shards button")
	k.replica.Kill()
	p.activate("#confirm-yes")
	p.await("#confirm[open]", "It has failed: ", "nothing listens at "+k.replica.Addr)
	p.screenshot("failed")
	p.awaitFocusIn("#confirm")
	p.refresh()
	p.awaitThat("the replica's button is disabled", `document.querySelector("#shards button").disabled`)
	p.activate("#confirm button")
	p.awaitFocusIn("section:has(#shards)")
	p.resize(laptop)
}

func aServerIsRefusedAsAShard(t *testing.T, p page, _ *keyway) {
	nobody := testkit.FreeAddress(t)
	p.activate("#add-shard")
	p.press("[name=added]", "b")
	p.press("[name=address]", nobody)
	p.press("[name=replicas]", testkit.FreeAddress(t)+kb.Enter)
	p.await("#plan", "It would be refused", "nothing listens at "+nobody)
	if !p.holds(`document.getElementById("plan-start").disabled && document.getElementById("remove-shard").disabled`) {
		t.Error("a refused move can be started, or the last shard removed")
	}
}

func sentinelsNameANewShard(t *testing.T, p page, k *keyway) {
	k.show(p, "watched")
	p.await("#about", "behind Sentinels")
	previewAddition(p, "cache-2", "")
	if p.holds(`document.querySelector("[name=address]").checkVisibility()`) {
		t.Error("the dialog asks for an address")
	}
	p.activate("#plan-start")
	p.await("#job", "shard add cache-2: done in")
	p.await("#shards", "cache-1", "cache-2", k.status(t, "watched").Shards[1].Address)
	p.expectNothingCut()
}

func aClusterIsOnlyWatched(t *testing.T, p page, k *keyway) {
	status := k.status(t, "cluster")
	testkit.Dial(t, status.Listen).Expect(":20001\r\n", "SETRANGE", "unnoticed", "20000", "x")
	k.show(p, "cluster")
	p.await("#about", "Redis Cluster")
	p.await("#shards", status.Shards[0].Address, status.Shards[1].Address)
	p.await("#partitions", "50%")
	p.await("#no-moves", "The cluster moves its own keys")
	if p.holds(`document.getElementById("moves").checkVisibility()`) {
		t.Error("the page offers to move a Cluster's keys")
	}
	p.activate("#scan")
	p.activate("#confirm-yes")
	p.await("#big tbody", "unnoticed")
	p.expectNothingCut()
}
