package proxy_test

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestAStalledShardPausesItsClientsInBoundedMemory(t *testing.T) {
	const writers, batchSize = 8, 1000
	batches := 100 // 74 MB in all
	if testing.Short() {
		batches = 50
	}
	f := Start(t, StockRedis, WithRelays)
	batch := []byte(strings.Repeat(Array("SET", f.KeyOn(0, "k"), strings.Repeat("v", 64)), batchSize))
	before := LiveHeapBytes()
	f.Relays[0].Stall()
	done := make(chan error, 2*writers)
	for range writers {
		c := f.Dial()
		go func() {
			var err error
			for i := 0; i < batches && err == nil; i++ {
				_, err = c.Write(batch)
			}
			done <- err
		}()
		go func() {
			_, err := io.CopyN(io.Discard, c.Conn, int64(batches*batchSize*len(OK)))
			done <- err
		}()
	}
	f.AwaitStandstill("set")
	if grown := LiveHeapBytes() - before; grown > 16<<20 {
		t.Errorf("the stall took %d MB", grown>>20)
	}
	f.Dial().Expect(OK, "SET", f.KeyOn(1, "k"), "others are served")

	f.Relays[0].Resume()
	for range 2 * writers {
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	}
	if sets := f.Stats().Commands["set"]; sets.Errors != 0 || sets.Requests != uint64(writers*batches*batchSize+1) {
		t.Errorf("%d requests, of which %d failed", sets.Requests, sets.Errors)
	}
	if kept := LiveHeapBytes() - before; kept > 8<<20 {
		t.Errorf("%d MB were not returned", kept>>20)
	}
}

func TestLargeValuesForAStalledShardStayWithTheClient(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithRelays)
	c, set := f.Dial(), Array("SET", f.KeyOn(0, "k"), strings.Repeat("v", 1<<20))
	f.Relays[0].Stall()
	sent := SendInBackground(c, strings.Repeat(set, 100))
	if taken := f.AwaitStandstill("set"); taken > 50 {
		t.Errorf("the proxy took %d MB for a shard that reads nothing", taken)
	}
	f.Relays[0].Resume()
	for range 100 {
		c.ExpectReplies(OK)
	}
	if err := <-sent; err != nil {
		t.Fatal(err)
	}
}

func TestAWholePipelineMayBeWrittenBeforeAnyReplyIsRead(t *testing.T) {
	t.Parallel()
	const count = 200_000
	c, value := Start(t, OwnStore).Dial(), strings.Repeat("v", 200)
	var pipeline strings.Builder
	for i := range count {
		key := strings.Repeat("k", 100) + strconv.Itoa(i%16)
		if i < 16 {
			c.Expect(OK, "SET", key, value+strconv.Itoa(i))
		}
		pipeline.WriteString(Array("GET", key))
	}
	for part := range slices.Chunk([]byte(pipeline.String()), 1<<20) { // Each has its own deadline.
		c.SendRaw(string(part))
	}
	for i := range count {
		c.ExpectReplies(Bulk(value + strconv.Itoa(i%16)))
	}
}

func TestAClientThatDoesNotReadHoldsLittleAndStallsNobody(t *testing.T) {
	f := Start(t, StockRedis, WithLoops(1))
	idle, other := f.Dial(), f.Dial()
	other.Expect(OK, "SET", "big", strings.Repeat("v", 100<<10))
	before := LiveHeapBytes()
	idle.SendRaw(strings.Repeat(Array("GET", "big"), 20_000)) // 2 GB of replies
	f.AwaitStandstill("get")
	other.Expect(Integer(100<<10), "STRLEN", "big")
	if grown := LiveHeapBytes() - before; grown > 64<<20 {
		t.Errorf("the unread replies took %d MB", grown>>20)
	}
	idle.Close()
}

func TestDeclaredLengthsTakeNoMemory(t *testing.T) {
	f := Start(t, StockRedis)
	before := LiveHeapBytes()
	for range 20 {
		c := f.Dial()
		c.SendRaw("PING\r\n*2000000000\r\n$3\r\nSET\r\n$536870912\r\nsome")
		c.ExpectReplies("+PONG\r\n")
	}
	if grown := LiveHeapBytes() - before; grown > 4<<20 {
		t.Errorf("the headers took %d MB", grown>>20)
	}
}

func TestForwardingAllocatesNothing(t *testing.T) {
	if testkit.RaceDetector {
		t.Skip("the race detector allocates")
	}
	f := Start(t, StockRedis, WithLoops(1), WithTimeout(2*time.Minute))
	c := f.Dial()
	c.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "-1")
	for _, key := range []string{"a", "b", "c"} { // MSET would leave records, whose deletion a second later allocates.
		c.Expect(OK, "SET", key, "v")
	}
	ExpectNoAllocation(t, c, Array("GET", "a"), Bulk("v"))
	ExpectNoAllocation(t, c, strings.Repeat(Array("SET", "a", "v")+Array("GET", "b")+Array("GET", "c"), 40), strings.Repeat(OK+Bulk("v")+Bulk("v"), 40))
	ExpectNoAllocation(t, c, Array("MGET", "a", "b", "c"), Array("v", "v", "v"))
	ExpectNoAllocation(t, c, Array("LLEN", "none"), Integer(0))
}
