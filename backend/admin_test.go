package backend_test

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"keyway/backend"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestSettingsHaveRedisDefaults(t *testing.T) {
	t.Parallel()
	store, redis := storetest.StoreAndRedis(t)
	ours := strings.Fields("port bind dir metrics-addr tune-runtime pacing io-driver script-max-memory maxmemory-clients")
	for pair := range slices.Chunk(store.Do("CONFIG", "GET", "*").Elements, 2) {
		if name := pair[0].String(); !slices.Contains(ours, name) {
			redis.Expect(storetest.Array(name, pair[1].String()), "CONFIG", "GET", name)
		}
	}
}

func TestConfigSetAcceptsAndRefusesAsRedisDoes(t *testing.T) {
	t.Parallel()
	store, redis := storetest.StoreAndRedis(t)
	for _, pairs := range [][]string{
		{"maxmemory", "1GB"}, {"maxmemory", "2k0"}, {"maxmemory", "-1"}, {"MaxMemory-Policy", "AllKeys-LRU"}, {"maxmemory-policy", "x"},
		{"timeout", "-1"}, {"timeout", "1s"}, {"timeout", "500", "timeout", "600"}, {"timeout", "700", "maxclients", "x"}, {"timeout", "1", "x"},
		{"databases", "4"}, {"nosuch", "1"}, {"hash-max-ziplist-entries", "7"}, {"loglevel", "loud"},
		{"notify-keyspace-events", "EmKlg$n"}, {"notify-keyspace-events", "AKEn"}, {"notify-keyspace-events", "?"},
		{"maxmemory-clients", "1gb"}, {"maxmemory-clients", "10%"}, {"maxmemory-clients", "101%"}, {"maxmemory-clients", "x"}, {"maxmemory-clients", "0"},
		{"client-output-buffer-limit", "pubsub 1mb 1kb 5"}, {"client-output-buffer-limit", "x 1 1 1"}, {"client-output-buffer-limit", "normal 1"},
	} {
		for _, args := range [][]string{append([]string{"CONFIG", "SET"}, pairs...), {"CONFIG", "GET", pairs[0]}} {
			if want, got := redis.Do(args...).Raw, store.Do(args...).Raw; string(got) != string(want) {
				t.Errorf("%q gave %q, want %q", args, got, want)
			}
		}
	}
}

func tempFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	storetest.PutFile(t, path, content)
	return path
}

func loadedValue(t *testing.T, path, name string) string {
	t.Helper()
	config := backend.DefaultConfig()
	if _, err := config.Load(path); err != nil {
		t.Fatal(err)
	}
	all := config.Settings()
	return all[slices.IndexFunc(all, func(s backend.Setting) bool { return s.Name == name })].Value
}

func TestARedisConfIsReadAndItsUnsupportedDirectivesAreNamed(t *testing.T) {
	t.Parallel()
	included := tempFile(t, "more.conf", "maxmemory 2mb\n")
	path := tempFile(t, "redis.conf", "# comment\n\nREQUIREPASS \"a b\\x21\"\nsave 900 1\nsave 60 5\nappendonly no\ndaemonize yes\ninclude "+included)
	config := backend.DefaultConfig()
	if skipped, err := config.Load(path); err != nil || !slices.Equal(skipped, []string{"daemonize"}) {
		t.Errorf("Load = %q, %v", skipped, err)
	}
	if password, limit := loadedValue(t, path, "requirepass"), loadedValue(t, path, "maxmemory"); password != "a b!" || limit != "2097152" {
		t.Errorf("requirepass is %q and maxmemory %s", password, limit)
	}
	if rules := loadedValue(t, path, "save"); rules != "900 1 60 5" {
		t.Errorf("save is %q", rules)
	}
}

func TestYAMLValuesKeepTheirSpelling(t *testing.T) {
	t.Parallel()
	if got := loadedValue(t, tempFile(t, "store.yaml", "requirepass: 0123\nappendonly: no\n"), "requirepass"); got != "0123" {
		t.Errorf("requirepass is %q", got)
	}
}

func TestABadFileIsRefusedWithThePlaceAndTheCause(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, content, want string }{
		{"a.yaml", "port: 1\nmaxmemroy: 1gb\n", `a.yaml:2: unknown setting "maxmemroy"`},
		{"a.yaml", "bind: [a, b]\n", "a.yaml:1: bind takes one value"},
		{"a.conf", "\nport 70000\n", `a.conf:2: port "70000": argument must be between 0 and 65535`},
		{"a.conf", "requirepass \"open\n", "a.conf:1: unbalanced quotes"},
		{"a.conf", "user default off\n", "a.conf:1: user is not supported"},
	} {
		config := backend.DefaultConfig()
		if _, err := config.Load(tempFile(t, c.name, c.content)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gave %v, want %q", c.content, err, c.want)
		}
	}
}

func TestAZeroConfigIsRefused(t *testing.T) {
	t.Parallel()
	if _, err := backend.New(backend.Config{}, slog.Default()); err == nil {
		t.Error("New accepted it")
	}
}

func TestConfigRewriteSavesChangesAndKeepsComments(t *testing.T) {
	t.Parallel()
	for name, content := range map[string]string{"a.conf": "# mine\ntimeout 500\nmaxclients 9", "a.yaml": "# mine\ntimeout: 500\nmaxclients: 9\n"} {
		path := tempFile(t, name, content)
		config := backend.DefaultConfig()
		if _, err := config.Load(path); err != nil {
			t.Fatal(err)
		}
		c := testkit.Dial(t, storetest.StartFrom(t, config))
		c.Expect(ok, "CONFIG", "SET", "timeout", "600", "requirepass", "a \"b\"\n")
		c.Expect(ok, "CONFIG", "REWRITE")
		for setting, want := range map[string]string{"timeout": "600", "requirepass": "a \"b\"\n", "maxclients": "9", "port": "6379"} {
			if got := loadedValue(t, path, setting); got != want {
				t.Errorf("%s: %s is %q, want %q", name, setting, got, want)
			}
		}
		if rewritten, _ := os.ReadFile(path); !strings.HasPrefix(string(rewritten), "# mine\n") {
			t.Errorf("%s became %q", name, rewritten)
		}
	}
}

func TestInfoCountsAsRedisDoes(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		c.Do("GET", "forgotten")
		c.Expect(ok, "CONFIG", "RESETSTAT")
		for _, request := range []string{"SET a 1 EX 1000", "SET b x", "GET a", "GET missing", "GET", "INCR b", "LLEN a"} {
			c.Do(strings.Fields(request)...)
		}
		for name, pattern := range map[string]string{
			"keyspace_hits": "2", "keyspace_misses": "1", "total_error_replies": "3", "errorstat_WRONGTYPE": "count=1",
			"cmdstat_get": "calls=2,*,rejected_calls=1,failed_calls=0", "cmdstat_incr": "calls=1,*,rejected_calls=0,failed_calls=1",
			"db0": "keys=2,expires=1,avg_ttl=*", "redis_version": "7.2.*", "role": "master", "loading": "0", "cluster_enabled": "0",
		} {
			if matches, _ := filepath.Match(pattern, storetest.InfoField(c, name)); !matches {
				t.Errorf("%s is %q, want %q", name, storetest.InfoField(c, name), pattern)
			}
		}
	})
}

func TestLatencyRecordsSlowCommands(t *testing.T) {
	t.Parallel()
	storetest.OnBoth(t, func(t *testing.T, c *testkit.Conn) {
		c.Expect(ok, "CONFIG", "SET", "latency-monitor-threshold", "1")
		c.Do("SET", "a", strings.Repeat("ab", 1500))
		testkit.Eventually(t, "a spike", func() bool {
			c.Do("LCS", "a", "a", "LEN")
			return len(c.Do("LATENCY", "HISTORY", "command").Elements) > 0
		})
		c.Expect(ok, "CONFIG", "SET", "latency-monitor-threshold", "0")
		if latest := c.Do("LATENCY", "LATEST").Elements; len(latest) == 0 || latest[0].Elements[3].Int < 1 {
			t.Errorf("LATENCY LATEST is %v", latest)
		}
		c.Expect(":1\r\n", "LATENCY", "RESET", "command")
		c.Expect("-ERR No samples available for event 'command'\r\n", "LATENCY", "GRAPH", "command")
		set, _ := c.Do("LATENCY", "HISTOGRAM", "set").Field("set")
		if buckets, _ := set.Field("histogram_usec"); len(buckets.Elements) != 2 || buckets.Elements[1].Int != 1 {
			t.Errorf("the histogram of one SET is %q", set.Raw)
		}
	})
}

func TestMetricsAreServedToPrometheus(t *testing.T) {
	t.Parallel()
	address := testkit.FreeAddress(t)
	c := testkit.Dial(t, storetest.Start(t, "metrics-addr", address))
	c.Do("SET", "a", "1")
	c.Do("GET", "missing")
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	for _, line := range []string{`commands_total{command="set"} 1`, `keys{db="0"} 1`, "keyspace_misses_total 1", "connected_clients 1"} {
		if !strings.Contains(string(body), "\nkeyway_backend_"+line+"\n") {
			t.Errorf("no line %q in:\n%.2000s", line, body)
		}
	}
}
