package proxy_test

import (
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/internal/testkit"
)

func liveHeapBytes() int64 {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// awaitStandstill waits until the proxy has taken some commands and takes no more.
func (f *fixture) awaitStandstill(name string) (taken uint64) {
	unchanged := 0
	testkit.Eventually(f.t, "the proxy stops taking commands", func() bool {
		before := taken
		if taken = f.stats().Commands[name].Requests; taken != before || taken == 0 {
			unchanged = 0
		}
		unchanged++
		return unchanged > 10
	})
	return taken
}

func TestAStalledShardPausesItsClientsInBoundedMemory(t *testing.T) {
	const writers, batchSize = 8, 1000
	batches := 100 // 74 MB in all
	if testing.Short() {
		batches = 50
	}
	f := start(t, stockRedis, withRelays)
	batch := []byte(strings.Repeat(array("SET", f.keyOn(0, "k"), strings.Repeat("v", 64)), batchSize))
	before := liveHeapBytes()
	f.relays[0].Stall()
	done := make(chan error, 2*writers)
	for range writers {
		c := f.dial()
		go func() {
			var err error
			for i := 0; i < batches && err == nil; i++ {
				_, err = c.Write(batch)
			}
			done <- err
		}()
		go func() {
			_, err := io.CopyN(io.Discard, c.Conn, int64(batches*batchSize*len(ok)))
			done <- err
		}()
	}
	f.awaitStandstill("set")
	if grown := liveHeapBytes() - before; grown > 16<<20 {
		t.Errorf("the stall took %d MB", grown>>20)
	}
	f.dial().Expect(ok, "SET", f.keyOn(1, "k"), "others are served")

	f.relays[0].Resume()
	for range 2 * writers {
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	}
	if sets := f.stats().Commands["set"]; sets.Errors != 0 || sets.Requests != uint64(writers*batches*batchSize+1) {
		t.Errorf("%d requests, of which %d failed", sets.Requests, sets.Errors)
	}
	if kept := liveHeapBytes() - before; kept > 8<<20 {
		t.Errorf("%d MB were not returned", kept>>20)
	}
}

func TestLargeValuesForAStalledShardStayWithTheClient(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis, withRelays)
	c, set := f.dial(), array("SET", f.keyOn(0, "k"), strings.Repeat("v", 1<<20))
	f.relays[0].Stall()
	sent := sendInBackground(c, strings.Repeat(set, 100))
	if taken := f.awaitStandstill("set"); taken > 50 {
		t.Errorf("the proxy took %d MB for a shard that reads nothing", taken)
	}
	f.relays[0].Resume()
	for range 100 {
		c.ExpectReplies(ok)
	}
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
}

func TestAWholePipelineMayBeWrittenBeforeAnyReplyIsRead(t *testing.T) {
	t.Parallel()
	const count = 200_000
	c, value := start(t, ownStore).dial(), strings.Repeat("v", 200)
	var pipeline strings.Builder
	for i := range count {
		key := strings.Repeat("k", 100) + strconv.Itoa(i%16)
		if i < 16 {
			c.Expect(ok, "SET", key, value+strconv.Itoa(i))
		}
		pipeline.WriteString(array("GET", key))
	}
	for part := range slices.Chunk([]byte(pipeline.String()), 1<<20) { // Each has its own deadline.
		c.SendRaw(string(part))
	}
	for i := range count {
		c.ExpectReplies(bulk(value + strconv.Itoa(i%16)))
	}
}

func TestAClientThatDoesNotReadHoldsLittleAndStallsNobody(t *testing.T) {
	f := start(t, stockRedis, withLoops(1))
	idle, other := f.dial(), f.dial()
	other.Expect(ok, "SET", "big", strings.Repeat("v", 100<<10))
	before := liveHeapBytes()
	idle.SendRaw(strings.Repeat(array("GET", "big"), 20_000)) // 2 GB of replies
	f.awaitStandstill("get")
	other.Expect(integer(100<<10), "STRLEN", "big")
	if grown := liveHeapBytes() - before; grown > 64<<20 {
		t.Errorf("the unread replies took %d MB", grown>>20)
	}
	idle.Close()
}

func TestDeclaredLengthsTakeNoMemory(t *testing.T) {
	f := start(t, stockRedis)
	before := liveHeapBytes()
	for range 20 {
		c := f.dial()
		c.SendRaw("PING\r\n*2000000000\r\n$3\r\nSET\r\n$536870912\r\nsome")
		c.ExpectReplies("+PONG\r\n")
	}
	if grown := liveHeapBytes() - before; grown > 4<<20 {
		t.Errorf("the headers took %d MB", grown>>20)
	}
}

func TestForwardingAllocatesNothing(t *testing.T) {
	if testkit.RaceDetector {
		t.Skip("the race detector allocates")
	}
	f := start(t, stockRedis, withLoops(1), withTimeout(2*time.Minute))
	c := f.dial()
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "-1")
	c.Expect(ok, "MSET", "a", "v", "b", "v", "c", "v")
	expectNoAllocation(t, c, array("GET", "a"), bulk("v"))
	expectNoAllocation(t, c, strings.Repeat(array("SET", "a", "v")+array("GET", "b")+array("GET", "c"), 40), strings.Repeat(ok+bulk("v")+bulk("v"), 40))
	expectNoAllocation(t, c, array("MGET", "a", "b", "c"), array("v", "v", "v"))
}

// expectNoAllocation counts every allocation that reading a connection leads to, on any loop,
// once the buffers have grown. That leaves out only what timers and other goroutines do.
func expectNoAllocation(t *testing.T, c *testkit.Conn, requests, want string) {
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
