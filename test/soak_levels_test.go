package test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// levels are what a proxy without clients holds.
type levels struct {
	clients, links int
	// descriptors leaves the links out.
	descriptors, goroutines int
	// heapKB is what a collection has left.
	heapKB, residentKB int
}

func (l levels) String() string {
	return fmt.Sprintf("%d clients, %d links, %d other descriptors, %d goroutines, heap %d KB, resident %d KB",
		l.clients, l.links, l.descriptors, l.goroutines, l.heapKB, l.residentKB)
}

// within allows for what a proxy keeps for reuse, all of which is bounded: idle
// private links, connections to its peers, and buffers.
func (l levels) within(before levels) bool {
	const (
		spareLinks = 6 * soakLoops * restingShards
		// Whichever proxy reconciles a shard connects to its replicas, and that duty changes hands.
		spareDescriptors = 12
		spareGoroutines  = 8
		// A loop keeps buffers, requests and fan-outs. The rest is for hot keys' tables and the console's history.
		spareHeapKB = (5*soakLoops + 4) << 10
		// A proxy gives free memory back once its heap spans 32 MB. The events also page in more of the program.
		spareResidentKB = (32 + 8) << 10
	)
	return l.clients == 0 && l.links <= before.links+spareLinks && l.descriptors <= before.descriptors+spareDescriptors &&
		l.goroutines <= before.goroutines+spareGoroutines && l.heapKB <= before.heapKB+spareHeapKB &&
		l.residentKB <= before.residentKB+spareResidentKB
}

// scrape returns what adds up the series of a metric that have all of the labels.
func (k *keyway) scrape() func(name string, labels ...string) int {
	_, metrics := k.get("/metrics")
	return func(name string, labels ...string) int {
		if !strings.Contains(metrics, "\n"+name) {
			k.t.Fatalf("there is no metric %s", name)
		}
		return sumSeries(metrics, name, labels...)
	}
}

func sumSeries(metrics, name string, labels ...string) (total int) {
	for line := range strings.Lines(metrics) {
		lacks := func(label string) bool { return !strings.Contains(line, label) }
		if fields := strings.Fields(line); (fields[0] == name || strings.HasPrefix(line, name+"{")) && !slices.ContainsFunc(labels, lacks) {
			value, _ := strconv.ParseFloat(fields[len(fields)-1], 64)
			total += int(value)
		}
	}
	return total
}

func (k *keyway) levels() levels {
	http.DefaultClient.CloseIdleConnections() // They are the test's, and would count as the proxy's.
	for range 2 {                             // A sync.Pool lets go at the second collection.
		k.get("/debug/pprof/heap?gc=1")
	}
	sum := k.scrape()
	links := sum("keyway_shard_connections")
	return levels{
		clients: sum("keyway_client_connections"), links: links, descriptors: sum("process_open_fds") - links, goroutines: sum("go_goroutines"),
		heapKB: sum("go_memstats_heap_alloc_bytes") >> 10, residentKB: sum("process_resident_memory_bytes") >> 10,
	}
}

// awaitLevels gives a proxy time to let go.
func (s *soak) awaitLevels(k *keyway, accept func(levels) bool) (now levels) {
	err := s.persist("proxy "+k.address+" is at its level", func() error {
		if now = k.levels(); !accept(now) {
			return fmt.Errorf("it has %v", now)
		}
		return nil
	})
	if err != nil {
		s.violated("levels", err)
	}
	return now
}

// keepProfiles leaves what each proxy holds, and where it waits, in a folder that outlasts the test.
func (s *soak) keepProfiles() {
	dir, err := os.MkdirTemp("", "keyway-soak-")
	if err != nil {
		s.t.Fatal(err)
	}
	s.tally.conclude("profiles are in " + dir)
	for _, k := range s.proxies {
		for name, path := range map[string]string{
			"heap.pprof": "/debug/pprof/heap", "goroutines.txt": "/debug/pprof/goroutine?debug=1", "metrics.txt": "/metrics", "status.json": "/api/v1/status",
		} {
			_, content := k.get(path)
			if err := os.WriteFile(filepath.Join(dir, k.port()+"-"+name), []byte(content), 0o600); err != nil {
				s.t.Fatal(err)
			}
		}
	}
}

func (s *soak) restingLevels() (before []levels) {
	for _, k := range s.proxies {
		before = append(before, s.awaitLevels(k, func(now levels) bool { return now.clients == 0 }))
	}
	return before
}

func (s *soak) expectLevels(before []levels) {
	for i, k := range s.proxies {
		after := s.awaitLevels(k, func(now levels) bool { return now.within(before[i]) })
		s.tally.conclude(fmt.Sprintf("proxy %s before: %v\nproxy %[1]s after:  %[3]v", k.address, before[i], after))
	}
}

var hotKeyLine = regexp.MustCompile(`a key has turned hot.* by="?\[[a-z]`)

// expectEffects asks the proxies whether the events have reached them: a fault that misses proves nothing.
func (s *soak) expectEffects() {
	totals := map[string]int{}
	for _, k := range s.proxies {
		sum, log := k.scrape(), k.Output()
		for effect, times := range map[string]int{
			"failovers":             sum("keyway_primary_changes_total", `kind="failover"`),
			"switchovers":           sum("keyway_primary_changes_total", `kind="switchover"`),
			"hot keys with a cause": len(hotKeyLine.FindAllString(log, -1)),
			"broken clients":        sum("keyway_client_connections_failed_total"),
			"relieved hot reads":    sum("keyway_hotkey_copy_reads_total") + sum("keyway_hotkey_cache_reads_total"),
			"new placements":        strings.Count(log, "serving a new placement"),
			"reloads":               strings.Count(log, "reloaded the config"),
			"descriptor warnings":   strings.Count(log, "cannot accept clients"),
		} {
			totals[effect] += times
		}
	}
	for effect, times := range totals {
		if s.tally.count(effectCounts, effect, times); times == 0 {
			s.violated("effects", fmt.Errorf("the proxies report no %s", effect))
		}
	}
}
