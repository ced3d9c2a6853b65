package proxytest

import (
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

// LiveHeapBytes measures this process's heap.
func LiveHeapBytes() int64 {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// AwaitStandstill waits until the proxy has taken some commands and takes no more.
func (f *Fixture) AwaitStandstill(name string) (taken uint64) {
	unchanged := 0
	testkit.Eventually(f.T, "the proxy stops taking commands", func() bool {
		before := taken
		if taken = f.Stats().Commands[name].Requests; taken != before || taken == 0 {
			unchanged = 0
		}
		unchanged++
		return unchanged > 10
	})
	return taken
}

// ExpectNoAllocation counts every allocation that reading a connection leads to, on any loop,
// once the buffers have grown. That leaves out only what timers and other goroutines do.
func ExpectNoAllocation(t *testing.T, c *testkit.Conn, requests, want string) {
	t.Helper()
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	sent, reply := []byte(requests), make([]byte, len(want))
	exchange := func() map[string]int64 {
		for range 300 {
			_, _ = c.Write(sent) // Reading fails too.
			if _, err := io.ReadFull(c.Conn, reply); err != nil || string(reply) != want {
				t.Fatalf("got %q and %v", reply, err)
			}
		}
		return allocationsOnInput()
	}
	before := exchange()
	for place, count := range exchange() {
		if count > before[place] {
			t.Errorf("%.40q made %d allocations in %s", requests, count-before[place], place)
		}
	}
}

// allocationsOnInput counts those so far, by the function that made them.
func allocationsOnInput() map[string]int64 {
	runtime.GC() // The profile is as old as the last collection.
	var records []runtime.MemProfileRecord
	count, complete := 0, false
	for !complete {
		records = make([]runtime.MemProfileRecord, count+1024)
		count, complete = runtime.MemProfile(records, true)
	}
	counts := map[string]int64{}
	for _, record := range records[:count] {
		var functions []string
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			if frame, more = frames.Next(); strings.HasPrefix(frame.Function, "keyway/") {
				functions = append(functions, frame.Function)
			}
		}
		if slices.ContainsFunc(functions, func(name string) bool {
			return strings.HasPrefix(name, "keyway/proxy") && strings.HasSuffix(name, ".OnInput")
		}) {
			counts[functions[0]] += record.AllocObjects
		}
	}
	return counts
}
