package backend_test

import (
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// BenchmarkCommand measures a request's whole way through the store. Requests are
// pipelined so that the kernel's share is small, and user-ns/op leaves it out.
func BenchmarkCommand(b *testing.B) {
	for _, test := range []struct{ name, request, appendOnly string }{
		{"GET", "GET string", "no"},
		{"SET", "SET string value", "no"},
		{"HGET", "HGET hash field", "no"},
		{"ZADD", "ZADD zset 1 member", "no"},
		{"LMOVE", "LMOVE list list LEFT RIGHT", "no"},
		{"EVAL", "EVAL return(redis.call('GET',KEYS[1])) 1 string", "no"},
		{"SET/logged", "SET string value", "yes"},
	} {
		b.Run(test.name, func(b *testing.B) {
			const depth = 256
			store, c := storetest.Open(b, "appendonly", test.appendOnly, "appendfsync", "no", "auto-aof-rewrite-percentage", "0")
			for _, setup := range []string{"SET string value", "HSET hash field value", "ZADD zset 1 member", "RPUSH list a b"} {
				c.Do(strings.Fields(setup)...)
			}
			args := strings.Fields(test.request)
			answer := c.Do(args...)
			if answer.Err() != nil {
				b.Fatal(answer.Err())
			}
			requests := []byte(strings.Repeat(string(resp.AppendCommand(nil, args...)), depth))
			replies := make([]byte, depth*len(answer.Raw))
			conn, err := net.DialTimeout("tcp", store.Addr, testkit.Patience)
			if err != nil {
				b.Fatal(err)
			}
			defer conn.Close()

			b.ReportAllocs()
			b.ResetTimer()
			began := userTime(b)
			for sent := 0; sent < b.N; sent += depth {
				if _, err = conn.Write(requests); err == nil {
					_, err = io.ReadFull(conn, replies)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(userTime(b)-began)/float64(b.N), "user-ns/op")
		})
	}
}

func userTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano())
}
