package test

import (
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

// The store's loop moves between threads, so it has no main thread.
var meaninglessForTheStore = []string{"redis_cpu_sys_main_thread_seconds_total", "redis_cpu_user_main_thread_seconds_total"}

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
	onRedis := slices.Sorted(maps.Keys(exportedMetrics(t, testkit.StartRedis(t).Addr)))
	expect := func(t *testing.T, address string, absent []string) {
		found := exportedMetrics(t, address)
		expectEqual(t, found["redis_up"], "1")
		expectEqual(t, found["redis_exporter_last_scrape_error"], "0")
		missing := slices.DeleteFunc(slices.Clone(onRedis), func(name string) bool { return found[name] != "" })
		if !slices.Equal(missing, slices.Sorted(slices.Values(absent))) {
			t.Errorf("of %d metrics it misses %v, want %v", len(onRedis), missing, absent)
		}
	}
	t.Run("store", func(t *testing.T) { expect(t, startStore(t).Addr, meaninglessForTheStore) })
	t.Run("pool over the store", func(t *testing.T) { expect(t, startKeyway(t, "embedded: 2").address, meaninglessForTheStore) })
	t.Run("pool over Redis", func(t *testing.T) {
		shards, _ := stockShards(t, 2)
		expect(t, startKeyway(t, shards).address, nil)
	})
}
