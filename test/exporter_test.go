package test

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// The store has no io-threads setting, and no main thread: its loop moves between threads.
var meaninglessForTheStore = []string{"redis_config_io_threads", "redis_cpu_sys_main_thread_seconds_total", "redis_cpu_user_main_thread_seconds_total"}

// startWatched starts a server that has all that the exporter can report: a log, a replica and a latency monitor.
func startWatched(t *testing.T, start serverKind) (address string) {
	primary := start(t, "--appendonly", "yes", "--latency-monitor-threshold", "1")
	c := storetest.DialLoaded(t, primary.Addr)
	storetest.Follow(t, testkit.Dial(t, start(t).Addr), primary.Addr)
	testkit.Eventually(t, "a latency spike", func() bool {
		c.Do("EVAL", "for i = 1, 1000000 do end", "0")
		return len(c.Do("LATENCY", "LATEST").Elements) > 0
	})
	return primary.Addr
}

// exportedMetrics puts a server to use, and returns what redis_exporter then finds on it, by name.
func exportedMetrics(t *testing.T, address string) map[string]string {
	c := testkit.Dial(t, address)
	storetest.MustDo(t, c, "CONFIG SET slowlog-log-slower-than 0", "SET a 1 EX 1000", "GET a")
	c.ExpectError([]string{"LLEN", "a"}, "WRONGTYPE")

	web := testkit.FreeAddress(t)
	exporter := exec.Command(testkit.Program(t, "prometheus-redis-exporter"), "-redis.addr", address, "-web.listen-address", web,
		"-redis-only-metrics", "-include-system-metrics", "-export-client-list", "-check-keys", "a", "-connection-timeout", testkit.Patience.String())
	testkit.Start(t, exporter).AwaitListening(t, web)
	response, err := http.Get("http://" + web + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("%s, %v: %s", response.Status, err, page)
	}
	metrics := map[string]string{}
	for line := range strings.Lines(string(page)) {
		if words := strings.Fields(line); strings.HasPrefix(line, "redis_") {
			name, _, _ := strings.Cut(words[0], "{")
			metrics[name] = words[len(words)-1]
		}
	}
	return metrics
}

func TestRedisExporterFindsWhatItFindsOnRedis(t *testing.T) {
	t.Parallel()
	onRedis := slices.Sorted(maps.Keys(exportedMetrics(t, startWatched(t, startQuickRedis))))
	expect := func(name string, start func(*testing.T) string, absent ...string) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			found := exportedMetrics(t, start(t))
			expectEqual(t, found["redis_up"], "1")
			expectEqual(t, found["redis_exporter_last_scrape_error"], "0")
			missing := slices.DeleteFunc(slices.Clone(onRedis), func(name string) bool { return found[name] != "" })
			if want := slices.Sorted(slices.Values(absent)); !slices.Equal(missing, want) {
				t.Errorf("of %d metrics it misses %v, want %v", len(onRedis), missing, want)
			}
			t.Logf("it finds %d of %d metrics", len(onRedis)-len(missing), len(onRedis))
		})
	}
	poolOver := func(start serverKind) func(*testing.T) string {
		return func(t *testing.T) string {
			return startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}, {name: b, primary: %q}]", startWatched(t, start), startWatched(t, start))).address
		}
	}
	expect("store", func(t *testing.T) string { return startWatched(t, startStore) }, meaninglessForTheStore...)
	expect("pool over the store", poolOver(startStore), meaninglessForTheStore...)
	expect("pool over Redis", poolOver(startQuickRedis))
}
