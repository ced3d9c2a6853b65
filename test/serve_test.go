package test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func TestWithoutAConfigItServesFourEmbeddedShards(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "")
	c := k.dial()
	keys := setKeys(c, 200)
	c.Expect(string(resp.AppendCommand(nil, keys...)), append([]string{"MGET"}, keys...)...)

	pool := k.status().Pools[0]
	var total int64
	for _, shard := range pool.Shards {
		if total += shard.Keys; !shard.Up || !shard.Embedded || shard.Keys == 0 || shard.Partitions != 4096 {
			t.Errorf("unexpected shard %+v", shard)
		}
	}
	if len(pool.Shards) != 4 || total != 200 {
		t.Errorf("%d shards hold %d keys", len(pool.Shards), total)
	}
	expectIn(t, k.operate("status"), "pool main on "+k.address, "shard-3", "embedded")
	if _, err := os.Stat(filepath.Join(k.dir, "keyway-data", "state", "main.json")); err != nil {
		t.Error(err)
	}
}

func TestEveryStrategyPutsKeysWhereLocateSays(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{
		"slot":      "strategy: slot",
		"modulo":    "strategy: modulo, partitions: 64",
		"modulo id": "strategy: modulo, numeric_id: true",
		"jump":      "strategy: jump",
		"ketama":    "strategy: consistent, hash: murmur",
		"range":     `strategy: range, ranges: [{shard: shard-0}, {from: "user:2", shard: shard-1}, {from: "user:5", shard: shard-2}]`,
		"range id":  "strategy: range, numeric_id: true, ranges: [{shard: shard-0}, {from: 10, shard: shard-1}, {from: 40, shard: shard-2}]",
	} {
		t.Run(name, func(t *testing.T) {
			k := startKeyway(t, "embedded: 3, "+settings)
			c, client, used := k.dial(), k.admin(), map[string]bool{}
			for _, key := range setKeys(c, 60) {
				location, err := client.Locate(t.Context(), "", key)
				if err != nil {
					t.Fatal(err)
				}
				used[location.Shard] = true
				testkit.Dial(t, location.Address).Expect(string(resp.AppendBulkString(nil, key)), "GET", key)
			}
			if len(used) != 3 {
				t.Errorf("only %v were used", used)
			}
			c.Expect(ok, "RENAME", "user:7", "{user:7}:old")
			c.Expect(":60\r\n", "DBSIZE")
		})
	}
}

func TestLocateExplainsItselfAndFollowsRoutes(t *testing.T) {
	t.Parallel()
	k := newKeyway(t)
	config := fmt.Sprintf("pools:\n  - {name: main, listen: %q, routes: [{prefix: 'job:', pool: jobs}]}\n  - {name: jobs, listen: %q, embedded: 1}\n",
		k.address, testkit.FreeAddress(t))
	k.launch(k.command("--config", k.write("two.yaml", config), "--admin", k.adminAddr))
	expectIn(t, k.operate("locate", "--pool", "main", "x{a}\x1b[2J"), "shard-3", "15495", "placed by  a")
	expectIn(t, k.operate("locate", "--pool", "main", "job:\x1b[2J"), "jobs", "shard-0", "route", `"job:\x1b[2J"`)
	expectRefusal(t, k.operator("locate", "k"), "--pool", "main, jobs")
	expectRefusal(t, k.operator("status", "--pool", "other"), `no pool "other"`)
}

func TestAnEditedShardListNeverRemapsKeys(t *testing.T) {
	t.Parallel()
	const a, b, c = `{name: a, primary: "127.0.0.1:%d"}`, `{name: b, primary: "127.0.0.1:%d"}`, `{name: c, primary: "127.0.0.1:%d"}`
	first, second, third := fmt.Sprintf(a, testkit.FreePort(t)), fmt.Sprintf(b, testkit.FreePort(t)), fmt.Sprintf(c, testkit.FreePort(t))
	k := startKeyway(t, "shards: ["+first+", "+second+"]")
	before := k.operate("locate", "key")
	k.Kill()

	k.start(k.poolFlags("shards: [" + second + ", " + first + "]")...)
	if after := k.operate("locate", "key"); after != before {
		t.Errorf("reordering moved the key from\n%s\nto\n%s", before, after)
	}
	grown := k.poolFlags("shards: [" + first + ", " + second + ", " + third + "]")
	expectRefusal(t, k.serveCommand(append(grown, "--test-conf")...), "stored placement", `"c"`)
	k.Kill()
	expectRefusal(t, k.serveCommand(grown...), "stored placement", `"c"`)
}

func TestBadSettingsAndBusyPortsAreExplained(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 1")
	other := newKeyway(t)
	expectIn(t, run(t, other.command("-t")), "ok")
	expectRefusal(t, other.command(append(other.poolFlags("timeout: 400"), "-t")...), "keyway.yaml", "pools[0].timeout", "400ms")
	expectRefusal(t, other.command(append(other.poolFlags("shard_maxmemory: lots"), "-t")...), "keyway.yaml", "maxmemory")
	expectRefusal(t, other.command("--listen", k.address, "--admin", "off"), k.address, "--listen")
	expectRefusal(t, other.command("--listen", other.address, "--admin", k.adminAddr), k.adminAddr, "--admin")
	expectRefusal(t, other.serveCommand("--data-dir", filepath.Join(k.dir, "keyway-data")), "another keyway", "--data-dir")
}

func TestEmbeddedShardsTakeThePoolsSettings(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 2, shard_maxmemory: 10mb, shard_maxmemory_policy: allkeys-lru, shard_password: secret")
	expectIn(t, k.dial().Do("INFO", "memory").String(), "maxmemory:20971520", "maxmemory_policy:allkeys-lru")
	testkit.Dial(t, k.status().Pools[0].Shards[0].Address).ExpectError([]string{"GET", "k"}, "NOAUTH")
}

func TestSIGTERMAnswersWhatWasReceivedAndExitsZero(t *testing.T) {
	t.Parallel()
	redis := testkit.StartRedis(t)
	shard := testkit.NewRelay(t, redis.Addr)
	k := startKeyway(t, fmt.Sprintf("timeout: 0, shards: [{name: a, primary: %q}]", shard.Addr))
	c, direct := k.dial(), testkit.Dial(t, redis.Addr)
	c.Expect(ok, "SET", "n", "0")
	shard.DelayReplies()
	c.Send("INCR", "n")
	testkit.Eventually(t, "the request has run", func() bool { return direct.Do("GET", "n").String() == "1" })
	k.Signal(syscall.SIGTERM)
	testkit.Eventually(t, "the proxy drains", func() bool { return strings.Contains(k.Output(), "stopping") })
	if status, _ := k.get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz gives %d while draining", status)
	}
	shard.Resume()
	c.ExpectReplies(":1\r\n")
	if code := k.ExitCode(t); code != 0 {
		t.Errorf("exited with %d", code)
	}
}

func pidOfShard(t *testing.T, socket string) int {
	c := testkit.Dial(t, socket)
	defer c.Close()
	pid, err := strconv.Atoi(resp.InfoFields(c.Do("INFO", "server").String())["process_id"])
	if err != nil {
		t.Fatal(err)
	}
	return pid
}

func TestAnEmbeddedShardIsRestartedAndEndsWithTheProxy(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		k := startKeyway(t, "embedded: 1")
		c, socket := k.dial(), k.status().Pools[0].Shards[0].Address
		first := pidOfShard(t, socket)
		if err := syscall.Kill(first, syscall.SIGKILL); err != nil || first == k.Process.Process.Pid {
			t.Fatalf("the shard's process is %d: %v", first, err)
		}
		testkit.Eventually(t, "the death is logged", func() bool { return strings.Contains(k.Output(), "restarting") })
		testkit.Eventually(t, "the shard is back", func() bool { return string(c.Do("SET", "k", "v").Raw) == ok })

		k.Signal(signal)
		testkit.Eventually(t, "the shard and its socket are gone", func() bool {
			_, err := os.Stat(filepath.Dir(socket))
			return err != nil
		})
		if conn, err := net.Dial("unix", socket); err == nil {
			conn.Close()
			t.Error("the shard still listens")
		}
	}
}

func TestTheAdminServerReportsTrafficAndHealth(t *testing.T) {
	t.Parallel()
	setting, shards := stockShards(t, 2)
	k := startKeyway(t, setting)
	c := k.dial()
	c.Do("SET", "a", "v")
	c.Do("INCR", "a")
	c.Do("NO\"SUCH")
	_, metrics := k.get("/metrics")
	expectIn(t, metrics,
		`keyway_requests_total{command="set",pool="main"} 1`,
		`keyway_errors_total{command="incr",pool="main"} 1`,
		`keyway_errors_total{command="other",pool="main"} 1`,
		`keyway_request_bytes_total{command="set",pool="main"} 27`,
		`keyway_reply_bytes_total{command="set",pool="main"} 5`,
		`keyway_request_duration_seconds_bucket{command="set",pool="main",le="+Inf"} 1`,
		`keyway_shard_requests_total{pool="main",shard="b"} 2`,
		`keyway_shard_errors_total{pool="main",shard="b"} 1`,
		`keyway_shard_request_duration_seconds_count{pool="main",shard="b"} 2`,
		`keyway_shard_connections{pool="main",shard="b"} 1`,
		`keyway_client_connections{pool="main"} 1`)

	expectStatus := func(path string, want int) {
		t.Helper()
		if status, body := k.get(path); status != want {
			t.Errorf("%s gives %d, want %d: %s", path, status, want, body)
		}
	}
	expectStatus("/debug/pprof/", http.StatusNotFound)
	shards[0].Kill()
	expectStatus("/readyz", http.StatusOK)
	expectIn(t, k.operate("status"), "down: ", "refused")
	shards[1].Kill()
	expectStatus("/readyz", http.StatusServiceUnavailable)
	expectStatus("/healthz", http.StatusOK)

	k.Kill()
	k.start(append(k.poolFlags(setting), "--pprof")...)
	expectStatus("/debug/pprof/heap", http.StatusOK)
}
