package psync_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"strconv"
	"testing"

	"golang.org/x/time/rate"

	"keyway/backend"
	"keyway/internal/redis/psync"
	"keyway/internal/testkit"
)

const slowPieceBytes = 16 << 10

// slowConn reads at a limited rate. What it has yet to read waits at the sender, as on a slow link.
type slowConn struct {
	net.Conn
	limiter *rate.Limiter
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), slowPieceBytes)])
	return n, errors.Join(err, c.limiter.WaitN(context.Background(), n))
}

func startStore(t *testing.T) string {
	config := backend.DefaultConfig()
	err := errors.Join(config.Set("port", strconv.Itoa(testkit.FreePort(t))), config.Set("tune-runtime", "no"), config.Set("dir", t.TempDir()))
	if err != nil {
		t.Fatal(err)
	}
	store, err := backend.New(config, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	served := make(chan error)
	go func() { served <- store.Serve(t.Context()) }()
	t.Cleanup(func() { <-served })
	return store.Addr().String()
}

func TestASnapshotArrivesWholeAfterItsSenderHasClosedTheLink(t *testing.T) {
	t.Parallel()
	const keys, valueBytes, bytesPerSecond = 10, 100_000, 400_000
	for name, start := range map[string]func(*testing.T) string{
		"store":             startStore,
		"Redis from memory": func(t *testing.T) string { return testkit.StartRedis(t, "--repl-diskless-sync-delay", "0").Addr },
		"Redis from disk":   func(t *testing.T) string { return testkit.StartRedis(t, "--repl-diskless-sync", "no").Addr },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address, value := start(t), make([]byte, valueBytes)
			_, _ = rand.NewChaCha8([32]byte{}).Read(value)
			primary := testkit.Dial(t, address)
			for i := range keys {
				primary.Expect("+OK\r\n", "SET", fmt.Sprint(i), string(value))
			}
			link := connect(t, psync.Config{SnapshotOnly: true, Dial: func(context.Context, string) (net.Conn, error) {
				conn, err := net.Dial("tcp", address)
				if err == nil {
					err = conn.(*net.TCPConn).SetReadBuffer(4 * slowPieceBytes)
				}
				return slowConn{conn, rate.NewLimiter(bytesPerSecond, slowPieceBytes)}, err
			}}, psync.Position{})
			if got := snapshotKeys(t, link); len(got) != keys {
				t.Errorf("the snapshot has %q", got)
			}
		})
	}
}
