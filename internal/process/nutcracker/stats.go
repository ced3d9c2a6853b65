// Package nutcracker is what lets Keyway stand where twemproxy's process stood:
// its stats port, its log file and signals, and its way of becoming a daemon.
package nutcracker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"keyway/proxy"
)

// Version is the twemproxy release whose interface this is.
const Version = "0.5.0"

const (
	writeTimeout     = 5 * time.Second
	acceptRetryDelay = 50 * time.Millisecond
)

// stat is one field of the stats document.
type stat[Of any] struct {
	name, meaning string
	value         func(*Of) int64
}

var poolStats = []stat[proxy.PoolStats]{
	{"client_eof", "connections that a client ended", func(p *proxy.PoolStats) int64 { return int64(p.ClientEOFs) }},
	{"client_err", "client connections that broke", func(p *proxy.PoolStats) int64 { return int64(p.ClientErrors) }},
	{"client_connections", "open client connections", func(p *proxy.PoolStats) int64 { return p.Clients }},
	{"server_ejects", "ejections by auto_eject_hosts", func(p *proxy.PoolStats) int64 { return int64(p.Ejections) }},
	{"forward_error", "requests that a server did not answer", func(p *proxy.PoolStats) int64 { return int64(p.ForwardErrors) }},
	{"fragments", "requests that multi-key commands were split into", func(p *proxy.PoolStats) int64 { return int64(p.Fragments) }},
}

var serverStats = []stat[proxy.ShardStats]{
	{"server_eof", "connections that the server ended", func(s *proxy.ShardStats) int64 { return int64(s.LinkEOFs) }},
	{"server_err", "connections that broke or could not be made", func(s *proxy.ShardStats) int64 { return int64(s.LinkErrors) }},
	{"server_timedout", "connections closed for a timeout", func(s *proxy.ShardStats) int64 { return int64(s.Timeouts) }},
	{"server_connections", "open connections", func(s *proxy.ShardStats) int64 { return s.Links }},
	{"server_ejected_at", "Unix time of the last ejection, in microseconds", func(s *proxy.ShardStats) int64 { return max(s.EjectedAt.UnixMicro(), 0) }},
	{"requests", "requests for the server", func(s *proxy.ShardStats) int64 { return int64(s.Requests) }},
	{"request_bytes", "their size", func(s *proxy.ShardStats) int64 { return int64(s.RequestBytes) }},
	{"responses", "replies from the server", func(s *proxy.ShardStats) int64 { return int64(s.Requests-s.Unanswered) - s.Waiting }},
	{"response_bytes", "their size", func(s *proxy.ShardStats) int64 { return int64(s.ReplyBytes) }},
	{"in_queue", "requests not yet sent", func(s *proxy.ShardStats) int64 { return s.Unsent }},
	{"in_queue_bytes", "their size", func(s *proxy.ShardStats) int64 { return s.UnsentBytes }},
	{"out_queue", "requests sent and not yet answered", func(s *proxy.ShardStats) int64 { return s.Waiting - s.Unsent }},
	{"out_queue_bytes", "their size", func(s *proxy.ShardStats) int64 { return s.WaitingBytes - s.UnsentBytes }},
}

// Describe says what each field of the stats means.
func Describe(w io.Writer) {
	describe(w, "pool stats:", poolStats)
	describe(w, "\nserver stats:", serverStats)
}

func describe[Of any](w io.Writer, title string, stats []stat[Of]) {
	fmt.Fprintln(w, title)
	for _, s := range stats {
		fmt.Fprintf(w, "  %-20s%q\n", s.name, s.meaning)
	}
}

// ServeStats writes the stats to each connection and closes it, until ctx ends.
func ServeStats(ctx context.Context, listener net.Listener, server *proxy.Server) error {
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return nil
		}
		if err != nil {
			time.Sleep(acceptRetryDelay)
			continue
		}
		// A reader that has gone or stalls loses only its own document.
		_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout))
		_, _ = conn.Write(append(appendStats(nil, server.Stats()), '\n'))
		conn.Close()
	}
}

// appendStats writes JSON by hand because pools and servers sit, under their own
// names, among the fixed fields, and some readers depend on the order.
func appendStats(dst []byte, stats proxy.Stats) []byte {
	var total uint64
	var current int64
	for _, pool := range stats.Pools {
		total, current = total+pool.Accepted, current+pool.Clients
	}
	host, _ := os.Hostname()
	dst = fmt.Appendf(dst, `{"service":"nutcracker", "source":%s, "version":"%s", "uptime":%d, "timestamp":%d, `+
		`"total_connections":%d, "curr_connections":%d`,
		quote(host), Version, int64(time.Since(stats.Started).Seconds()), time.Now().Unix(), total, current)
	for i := range stats.Pools {
		pool := &stats.Pools[i]
		dst = openObject(dst, pool.Name, poolStats, pool)
		for j := range pool.Shards {
			dst = append(openObject(dst, pool.Shards[j].Name, serverStats, &pool.Shards[j]), '}')
		}
		dst = append(dst, '}')
	}
	return append(dst, '}')
}

func openObject[Of any](dst []byte, name string, stats []stat[Of], of *Of) []byte {
	dst = fmt.Appendf(dst, ", %s: {", quote(name))
	for i, s := range stats {
		if i > 0 {
			dst = append(dst, ", "...)
		}
		dst = fmt.Appendf(dst, `"%s":%d`, s.name, s.value(of))
	}
	return dst
}

func quote(text string) []byte {
	quoted, _ := json.Marshal(text) // Any string can be.
	return quoted
}
