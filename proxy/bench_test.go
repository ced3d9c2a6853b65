package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	. "keyway/internal/testkit/proxytest"
)

// cannedShard answers "v" for each key that it is asked for. It reads no further than a
// request's length, of one digit, so that nearly all of a benchmark's time is the proxy's.
func cannedShard(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { answerCanned(conn) })
		}
	})
	return listener.Addr().String()
}

func answerCanned(conn net.Conn) {
	defer conn.Close()
	replies := map[byte]string{'2': Bulk("v")}
	for keys := 2; keys < 9; keys++ {
		replies['1'+byte(keys)] = Array(Words(strings.Repeat("v ", keys))...)
	}
	input, output := make([]byte, 1<<20), []byte(nil)
	for size, err := conn.Read(input); err == nil; size, err = conn.Read(input) {
		output = output[:0]
		for _, rest, found := bytes.Cut(input[:size], []byte("*")); found; _, rest, found = bytes.Cut(rest, []byte("*")) {
			output = append(output, replies[rest[0]]...)
		}
		_, _ = conn.Write(output) // Reading fails too.
	}
}

func userTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano())
}

// benchmarkPipeline reports the user CPU time of the whole process for each command.
func benchmarkPipeline(b *testing.B, request func(f *Fixture, n int) string, reply string) {
	const depth = 128
	f := Start(b, cannedShard, WithLoops(1))
	var requests []byte
	for n := range depth {
		requests = append(requests, request(f, n)...)
	}
	c, want := f.Dial(), []byte(strings.Repeat(reply, depth))
	c.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "-1") // A busy machine would fill it.
	got, before := make([]byte, len(want)), userTime(b)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = c.Write(requests) // Reading fails too.
		if _, err := io.ReadFull(c.Conn, got); err != nil || !bytes.Equal(got, want) {
			b.Fatalf("got %.100q and %v", got, err)
		}
	}
	b.ReportMetric(float64(userTime(b)-before)/float64(b.N*depth), "user-ns/command")
}

func BenchmarkForwarding128Gets(b *testing.B) {
	benchmarkPipeline(b, func(_ *Fixture, n int) string { return Array("GET", fmt.Sprint("key:", n)) }, Bulk("v"))
}

func BenchmarkFanningOut128MgetsOfEightKeys(b *testing.B) {
	benchmarkPipeline(b, func(f *Fixture, n int) string {
		mget := []string{"MGET"}
		for i := range 8 {
			mget = append(mget, f.KeyOn(i%4, fmt.Sprint("key:", n, ":", i, ":")))
		}
		return Array(mget...)
	}, Array(Words("v v v v v v v v")...))
}
