package backend_test

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"keyway/backend"
	"keyway/internal/resp"
	"keyway/internal/testkit"
)

const (
	ok   = "+OK\r\n"
	null = "$-1\r\n"
)

func TestMain(m *testing.M) {
	testkit.RunMoreInParallel()
	m.Run()
}

// startStore runs a store until the test ends, and returns its address. settings
// alternates names and values.
func startStore(t testing.TB, settings ...string) string {
	t.Helper()
	return startStoreFrom(t, backend.DefaultConfig(), settings...)
}

func startStoreFrom(t testing.TB, config backend.Config, settings ...string) string {
	t.Helper()
	s, err := launchStore(t, config, settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.stop(); err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	return s.address
}

// store is one that a test may stop early.
type store struct {
	address string
	stop    func() error
	// await returns what Serve has, without asking it to.
	await func() error
}

func launchStore(t testing.TB, config backend.Config, settings ...string) (store, error) {
	t.Helper()
	base := []string{"port", strconv.Itoa(testkit.FreePort(t)), "tune-runtime", "no", "dir", t.TempDir(), "save", ""}
	for pair := range slices.Chunk(append(base, settings...), 2) {
		if err := config.Set(pair[0], pair[1]); err != nil {
			t.Fatal(err)
		}
	}
	server, err := backend.New(config, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
	if err != nil {
		return store{}, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	s := store{address: server.Addr().String(), await: sync.OnceValue(func() error { return <-served })}
	go func() { served <- server.Serve(ctx) }()
	s.stop = func() error {
		cancel()
		return s.await()
	}
	t.Cleanup(func() { _ = s.stop() }) // Tests that care have asked.
	return s, nil
}

// openStore returns a store that has loaded its files, and a connection to it.
func openStore(t testing.TB, settings ...string) (store, *testkit.Conn) {
	t.Helper()
	s, err := launchStore(t, backend.DefaultConfig(), settings...)
	if err != nil {
		t.Fatal(err)
	}
	return s, dialLoaded(t, s.address)
}

func dialLoaded(t testing.TB, address string) *testkit.Conn {
	t.Helper()
	c := testkit.Dial(t, address)
	testkit.Eventually(t, "the data to load", func() bool { return infoField(c, "loading") != "1" })
	return c
}

func (s store) mustStop(t testing.TB) {
	t.Helper()
	if err := s.stop(); err != nil {
		t.Fatal(err)
	}
}

// infoField returns one value of INFO, or "" if it is not there.
func infoField(c *testkit.Conn, name string) string {
	_, rest, _ := strings.Cut(c.Do("INFO", "all").String(), "\r\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r\n")
	return value
}

func infoNumber(t testing.TB, c *testkit.Conn, name string) int {
	t.Helper()
	number, err := strconv.Atoi(infoField(c, name))
	if err != nil {
		t.Fatalf("INFO's %s: %v", name, err)
	}
	return number
}

func awaitInfo(t testing.TB, c *testkit.Conn, name string, want int) {
	t.Helper()
	testkit.Eventually(t, name+" to be "+strconv.Itoa(want), func() bool { return infoNumber(t, c, name) == want })
}

// pipeline sends count commands before it reads their replies, none of which may
// be an error.
func pipeline(t testing.TB, c *testkit.Conn, count int, command func(number string) []string) {
	t.Helper()
	var requests []byte
	for i := range count {
		requests = resp.AppendCommand(requests, command(strconv.Itoa(i))...)
	}
	c.SendRaw(string(requests))
	for range count {
		if err := c.Receive().Err(); err != nil {
			t.Fatal(err)
		}
	}
}
