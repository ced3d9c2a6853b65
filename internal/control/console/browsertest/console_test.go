package browsertest

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/router"
)

const (
	ok = "+OK\r\n"
	// markup would end an attribute, run, and add an element, if it were not kept as text.
	markup = `<script>alert(1)</script>'><img/src=x>`
)

func TestAnOperatorUsesTheConsole(t *testing.T) {
	t.Parallel()
	tab, k := openBrowser(t), newKeyway(t)
	primary := testkit.StartRedis(t, "--repl-diskless-sync-delay", "0")
	k.replica = testkit.StartRedis(t, "--repl-diskless-sync-delay", "0")
	k.serve(t, fmt.Sprintf(`
pools:
  - {name: main, listen: %q, embedded: 2, shard_persistence: off}
  - {name: sessions, listen: %q, down_after: 30s, shards: [{name: a, primary: %q, replicas: [%q]}]}
`, k.main, testkit.FreeAddress(t), primary.Addr, k.replica.Addr))
	runSteps(t, tab, k, []step{
		{"only the files are open", onlyTheFilesAreOpen},
		{"it asks for the token", itAsksForTheToken},
		{"a link logs in", aLinkLogsIn},
		{"a hot key appears as text", aHotKeyAppearsAsText},
		{"a rebalance is aborted and then run", aRebalanceIsAbortedAndThenRun},
		{"an advised plan is run", anAdvisedPlanIsRun},
		{"a primary is switched over", aPrimaryIsSwitchedOver},
		{"the proxy stops and returns with a twemproxy file", theProxyStopsAndReturns},
	})
}

func onlyTheFilesAreOpen(t *testing.T, _ page, k *keyway) {
	get := func(path string) (status int, policy string) {
		response, err := http.Get(k.url(path))
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		return response.StatusCode, response.Header.Get("Content-Security-Policy")
	}
	for _, path := range []string{"/", "/assets/main.js"} {
		if status, policy := get(path); status != http.StatusOK || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s answers %d under the policy %q", path, status, policy)
		}
	}
	for _, route := range []string{"pools", "jobs", "history", "partitions", "slowlog", "clients", "crossings"} {
		if status, _ := get("/api/v1/" + route + "?pool=main"); status != http.StatusUnauthorized {
			t.Errorf("%s answers %d without the token", route, status)
		}
	}
}

func itAsksForTheToken(_ *testing.T, p page, k *keyway) {
	p.do(chromedp.Navigate(k.url("/")))
	p.press("#token", "wrong"+kb.Enter)
	p.await("#login[open]", "refused that token")
	p.press("#token", token+kb.Enter)
	p.await("#verdict", "2 shards up")
	p.await("#shards", "shard-0", "shard-1", "primary")
	p.await("#partitions", "16,384 partitions", "50%")
}

// aLinkLogsIn ends with the admin token again, which unlike a link's outlasts the proxy's restart.
func aLinkLogsIn(t *testing.T, p page, k *keyway) {
	link, err := k.admin.ConsoleLink(t.Context(), "sessions")
	if err != nil {
		t.Fatal(err)
	}
	p.do(chromedp.Evaluate[chromedp.Void]("sessionStorage.clear()"), chromedp.Navigate(link))
	p.await("#shards", k.replica.Addr)
	if address, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("location.href")); address != k.url("/?pool=sessions") {
		t.Errorf("the page is at %s: %v", address, err)
	}
	p.do(chromedp.Navigate(k.url("/#token=" + url.QueryEscape(token))))
	p.await("#verdict", "2 shards up")
}

func aHotKeyAppearsAsText(t *testing.T, p page, k *keyway) {
	const name, shown = markup + "\xff\n", markup + `\xff\n`
	p.await("#hot", "No key is hot")
	c := testkit.Dial(t, k.main)
	c.Expect(ok, "CLIENT", "SETNAME", markup)
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "0")
	c.Expect(ok, "SET", name, "v")
	c.Do("HELLO", "2", "AUTH", "default", "hunter2")
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "-1")
	testkit.Eventually(t, "the key is shown as split, with its traffic and its partition's heat", func() bool {
		c.SendRaw(strings.Repeat(string(resp.AppendCommand(nil, "GET", name)), 500))
		c.ExpectReplies(slices.Repeat([]string{"$1\r\nv\r\n"}, 500)...)
		return p.shows("#hot", shown, "split, 2 copies", markup+"@127.0.0.1") && p.shows("#requests .figures", "K") &&
			p.holds(`document.querySelector(".lane .burning")`)
	})
	p.await("#events", shown)
	p.await("#slow", shown, markup+" 127.0.0.1")
	p.await("#clients", markup)
	c.Expect(ok, "EVAL", "return redis.call('SET', ARGV[1], 'v')", "0", markup+":1")
	c.Expect(":1\r\n", "DEL", markup+":1")
	p.await("#crossings", "script ", markup+"@127.0.0.1", "keyway route add")
	if strings.Contains(p.text("body"), "hunter2") || !p.holds(`!document.querySelector("main script, main img")`) {
		t.Error("the page shows a password, or has taken a name for markup")
	}
	p.expectNothingCut()
}

func aRebalanceIsAbortedAndThenRun(t *testing.T, p page, k *keyway) {
	placement, err := router.New(router.Spec{Shards: []router.Shard{{Name: "shard-0"}, {Name: "shard-1"}}})
	if err != nil {
		t.Fatal(err)
	}
	c, value := testkit.Dial(t, k.main), strings.Repeat("v", 8000)
	var keys []string
	for i := 0; len(keys) < 300; i++ {
		if key := fmt.Sprint("lopsided:", i); placement.Shard([]byte(key)) == 0 {
			c.Expect(ok, "SET", key, value)
			keys = append(keys, key)
		}
	}

	p.activate("#rebalance")
	p.activate("#plan-preview")
	p.await("#plan", "Nothing needs to move")
	p.press("[value=partitions]", kb.ArrowDown) // to memory
	p.press("[name=bandwidth]", "0.01"+kb.Enter)
	p.await("#plan", "of the memory moves", "shard-0")
	if job := k.status(t, "main").Job; job != nil {
		t.Fatalf("the preview has started %+v", job)
	}
	p.activate("#plan-start")
	p.await("#job", "rebalance --by memory")
	p.await("#job [aria-current]", "copying")
	p.activate("#abort")
	p.activate("#confirm-yes")
	p.await("#job", "aborted by the operator")
	p.awaitFocusIn("#job") // The button that opened the dialog is gone.
	if epoch := k.status(t, "main").Epoch; epoch != 1 {
		t.Fatalf("the abort has left epoch %d", epoch)
	}

	p.activate("#rebalance")
	p.press("[name=bandwidth]", kb.End+strings.Repeat(kb.Backspace, len("0.01"))+kb.Enter)
	p.activate("#plan-start")
	p.await("#job", "rebalance --by memory: done in")
	p.await("#about", "epoch 2")
	p.await("#events", "done in", "aborted by the operator")
	if taken := k.status(t, "main").Shards[1].Keys; taken < 100 {
		t.Errorf("shard-1 has %d of the %d keys", taken, len(keys))
	}
	for _, key := range keys {
		c.Expect(string(resp.AppendBulkString(nil, value)), "GET", key)
	}
}

func anAdvisedPlanIsRun(t *testing.T, p page, k *keyway) {
	placement, err := router.New(router.Spec{Shards: []router.Shard{{Name: "shard-0"}, {Name: "shard-1"}}})
	if err != nil {
		t.Fatal(err)
	}
	var reads [][]string
	for i := 0; len(reads) < 500; i++ {
		if key := fmt.Sprint("skewed:", i); placement.Shard([]byte(key)) == 1 {
			reads = append(reads, []string{"EXISTS", key})
		}
	}
	// The skew must not pause while the test waits for the browser, or the advice would lapse.
	c := testkit.Dial(t, k.main)
	var skew sync.WaitGroup
	t.Cleanup(skew.Wait)
	skew.Go(func() {
		for pace := time.Tick(200 * time.Millisecond); t.Context().Err() == nil; <-pace {
			_ = c.SetDeadline(time.Now().Add(testkit.Patience)) // The pipeline reports a closed connection.
			replies, err := c.Pipeline(reads...)
			if err != nil || slices.ContainsFunc(replies, func(reply resp.Value) bool { return reply.Err() != nil || reply.Int != 0 }) {
				t.Errorf("the reads got %v: %v", replies, err)
				return
			}
		}
	})
	p.await("#balancing", "advised", "shard shard-1 has", "would move")
	p.expectNothingCut()
	p.activate("#run-advice")
	p.activate("#confirm-yes")
	p.await("#events", "rebalance --advised: done in", "advised: shard shard-1")
}

func aPrimaryIsSwitchedOver(t *testing.T, p page, k *keyway) {
	testkit.Eventually(t, "the replica follows", func() bool { return k.status(t, "sessions").Shards[0].Replicas[0].Problem == "" })
	p.activate(`#pools a[href$=sessions]`)
	p.await("#shards", "replica", k.replica.Addr, "Lag")

	p.activate("#shards button")
	p.await("#confirm[open]", k.replica.Addr+" becomes its primary")
	p.do(chromedp.KeyEvent(kb.Enter)) // Cancel has the focus.
	if status := k.status(t, "sessions"); status.Job != nil || len(status.Events) > 0 || !p.holds(`!document.querySelector("dialog[open]")`) {
		t.Fatalf("the dialog was not cancelled: %+v", status)
	}
	p.activate("#shards button")
	p.activate("#confirm-yes")
	p.awaitThat("the dialog closes", `!document.querySelector("dialog[open]")`)
	p.await("#events", "switchover", "→ "+k.replica.Addr)
	p.await("#shards tbody tr", "primary", k.replica.Addr)
}

func theProxyStopsAndReturns(t *testing.T, p page, k *keyway) {
	k.Signal(syscall.SIGTERM)
	k.ExitCode(t)
	p.await("#silence", "The proxy does not answer: the connection has failed.", "What is shown is from")

	k.serve(t, fmt.Sprintf("sessions: {listen: %q, redis: true, servers: [%q, %q]}\n",
		k.main, k.replica.Addr+":1 alive", testkit.FreeAddress(t)+":1 <b>gone</b>"))
	p.await("#verdict", "1 of 2 shards down")
	p.await("#problems", "Shard <b>gone</b> is down: nothing listens at 127.0.0.1:")
	p.await("#shards tfoot", "1 of 2 up")
	p.await("#about", "twemproxy file")
	if !p.holds(`!document.getElementById("rebalance").checkVisibility()`) {
		t.Error("a pool that can have no job offers a rebalance")
	}
	testkit.Eventually(t, "the alarm is gone", func() bool { return p.text("#silence") == "" })
}
