package browsertest

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/router"
)

const (
	ok    = "+OK\r\n"
	token = "the-console-tests-token"
	// markup would end an attribute, run, and add an element, if it were not kept as text.
	markup = `<script>alert(1)</script>'><img/src=x>`
)

// keyway serves two pools: main, of two embedded shards, and sessions, of a Redis and its replica.
type keyway struct {
	*testkit.Process
	program, dir string
	admin        admin.Client
	main         string
	replica      *testkit.Redis
}

func startKeyway(t *testing.T) *keyway {
	testkit.DependOnSources(t, "../../../..")
	k := &keyway{dir: t.TempDir(), admin: admin.Client{Address: testkit.FreeAddress(t), Token: token}, main: testkit.FreeAddress(t)}
	k.program = filepath.Join(k.dir, "keyway")
	if output, err := exec.Command("go", "build", "-ldflags=-w", "-o", k.program, "keyway/cmd/proxy").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	primary := testkit.StartRedis(t, "--repl-diskless-sync-delay", "0")
	k.replica = testkit.StartRedis(t, "--repl-diskless-sync-delay", "0")
	k.serve(t, fmt.Sprintf(`
pools:
  - {name: main, listen: %q, embedded: 2, shard_persistence: off}
  - {name: sessions, listen: %q, down_after: 30s, shards: [{name: a, primary: %q, replicas: [%q]}]}
`, k.main, testkit.FreeAddress(t), primary.Addr, k.replica.Addr))
	return k
}

func (k *keyway) serve(t *testing.T, config string) {
	if err := os.WriteFile(filepath.Join(k.dir, "keyway.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(k.program, "--config", "keyway.yaml", "--admin", k.admin.Address, "--loops", "1")
	cmd.Dir, cmd.Env = k.dir, append(os.Environ(), "KEYWAY_ADMIN_TOKEN="+token)
	k.Process = testkit.Start(t, cmd)
	k.AwaitListening(t, k.main)
}

func (k *keyway) url(path string) string { return "http://" + k.admin.Address + path }

func (k *keyway) status(t *testing.T, pool string) admin.PoolStatus {
	status, err := k.admin.Status(t.Context(), pool)
	if err != nil {
		t.Fatal(err)
	}
	return status.Pools[0]
}

// One browser and one proxy serve all steps, which build on each other.
func TestAnOperatorUsesTheConsole(t *testing.T) {
	chromium := testkit.Program(t, "chromium")
	k := startKeyway(t)
	tab := openBrowser(t, chromium)
	for _, step := range []struct {
		name string
		run  func(*testing.T, page, *keyway)
	}{
		{"only the files are open", onlyTheFilesAreOpen},
		{"it asks for the token", itAsksForTheToken},
		{"a link logs in", aLinkLogsIn},
		{"a hot key appears as text", aHotKeyAppearsAsText},
		{"a scan finds a big key", aScanFindsABigKey},
		{"a rebalance is aborted and then run", aRebalanceIsAbortedAndThenRun},
		{"an advised plan is run", anAdvisedPlanIsRun},
		{"a primary is switched over", aPrimaryIsSwitchedOver},
		{"the proxy stops and returns with a twemproxy file", theProxyStopsAndReturns},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(t, tab.in(t), k) }) {
			return
		}
	}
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
	p.do(chromedp.Navigate(k.url("/#token=" + token)))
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
	p.do(chromedp.EmulateViewport(360, 740))
	testkit.Eventually(t, "the page fits a phone", func() bool { return p.holds(`document.documentElement.scrollWidth <= innerWidth`) })
	p.do(chromedp.EmulateViewport(1440, 900))
}

func aScanFindsABigKey(t *testing.T, p page, k *keyway) {
	// It grows in place, so that no traffic gives it away.
	testkit.Dial(t, k.main).Expect(":20001\r\n", "SETRANGE", "unnoticed", "20000", "x")
	p.activate("#scan")
	p.activate("#confirm-yes")
	p.await("#big", "unnoticed", "found 1 big one")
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
	var reads []byte
	count := 0
	for i := 0; count < 500; i++ {
		if key := fmt.Sprint("skewed:", i); placement.Shard([]byte(key)) == 1 {
			reads, count = resp.AppendCommand(reads, "EXISTS", key), count+1
		}
	}
	c, pace := testkit.Dial(t, k.main), time.Tick(200*time.Millisecond)
	underSkew := func(selector string, fragments ...string) {
		testkit.Eventually(t, fmt.Sprintf("%s shows %q", selector, fragments), func() bool {
			<-pace
			c.SendRaw(string(reads))
			c.ExpectReplies(slices.Repeat([]string{":0\r\n"}, count)...)
			return p.shows(selector, fragments...)
		})
	}
	underSkew("#balancing", "advised", "shard shard-1 has", "would move")
	p.activate("#run-advice")
	p.activate("#confirm-yes")
	underSkew("#events", "rebalance --advised: done in", "advised: shard shard-1")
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
	p.await("#events", "switchover", "→ "+k.replica.Addr)
	p.await("#shards tbody tr", "primary", k.replica.Addr)
}

func theProxyStopsAndReturns(t *testing.T, p page, k *keyway) {
	k.Signal(syscall.SIGTERM)
	k.ExitCode(t)
	p.await("#silence", "The proxy does not answer", "What is shown is from")

	k.serve(t, fmt.Sprintf("sessions: {listen: %q, redis: true, servers: [%q, %q]}\n",
		k.main, k.replica.Addr+":1 alive", testkit.FreeAddress(t)+":1 <b>gone</b>"))
	p.await("#verdict", "1 of 2 shards down")
	p.await("#problems", "Shard <b>gone</b> is down")
	p.await("#about", "twemproxy file")
	if !p.holds(`!document.getElementById("rebalance").checkVisibility()`) {
		t.Error("a pool that can have no job offers a rebalance")
	}
	testkit.Eventually(t, "the alarm is gone", func() bool { return p.text("#silence") == "" })
}
