// Package storetest runs Keyway's store inside a test's process, and compares it with Redis.
package storetest

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"keyway/backend"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const ok = "+OK\r\n"

// Array spells an array of strings as a reply.
func Array(elements ...string) string { return string(resp.AppendCommand(nil, elements...)) }

// OnBoth runs a scenario with several clients against Redis too, which shows
// that its expectations are Redis's behaviour.
func OnBoth(t *testing.T, scenario func(t *testing.T, c *testkit.Conn)) {
	t.Run("store", func(t *testing.T) { scenario(t, testkit.Dial(t, Start(t))) })
	t.Run("redis", func(t *testing.T) { scenario(t, testkit.Dial(t, testkit.StartRedis(t).Addr)) })
}

// MustDo runs commands, each given as a line of words, none of which may fail.
func MustDo(t testing.TB, c *testkit.Conn, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if err := c.Do(strings.Fields(line)...).Err(); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
}

// AwaitText waits until a field of INFO contains a fragment.
func AwaitText(t testing.TB, c *testkit.Conn, name, fragment string) {
	t.Helper()
	testkit.Eventually(t, name+" to have "+fragment, func() bool { return strings.Contains(InfoField(c, name), fragment) })
}

// StoreAndRedis connects to a fresh store, and to a fresh Redis that checks payloads in full.
func StoreAndRedis(t *testing.T) (store, redis *testkit.Conn) {
	return testkit.Dial(t, Start(t)), testkit.Dial(t, testkit.StartRedis(t, "--locale-collate", "C", "--sanitize-dump-payload", "yes").Addr)
}

// Encode spells lines of words as requests.
func Encode(lines ...string) string {
	var encoded []byte
	for _, line := range lines {
		encoded = resp.AppendCommand(encoded, strings.Fields(line)...)
	}
	return string(encoded)
}

// SendAll sends commands in one write, so that the store does nothing in between.
func SendAll(c *testkit.Conn, lines ...string) (replies []resp.Value) {
	c.SendRaw(Encode(lines...))
	for range lines {
		replies = append(replies, c.Receive())
	}
	return replies
}

// Start runs a store until the test ends, and returns its address. settings
// alternates names and values.
func Start(t testing.TB, settings ...string) string {
	t.Helper()
	return StartFrom(t, backend.DefaultConfig(), settings...)
}

// StartFrom is [Start] with a configuration to begin from.
func StartFrom(t testing.TB, config backend.Config, settings ...string) string {
	t.Helper()
	s, err := Launch(t, config, settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := s.Stop(); err != nil {
			t.Errorf("Serve: %v", err)
		}
	})
	return s.Addr
}

// Store is one that a test may stop early.
type Store struct {
	Addr string
	Stop func() error
	// Await returns what Serve has, without asking it to.
	Await func() error
}

// Launch is [StartFrom] for a store that may fail to start, or be stopped early.
func Launch(t testing.TB, config backend.Config, settings ...string) (Store, error) {
	t.Helper()
	base := []string{"port", strconv.Itoa(testkit.FreePort(t)), "tune-runtime", "no", "dir", t.TempDir(), "save", "", "io-driver", testkit.IODriver(t).String()}
	for pair := range slices.Chunk(append(base, settings...), 2) {
		if err := config.Set(pair[0], pair[1]); err != nil {
			t.Fatal(err)
		}
	}
	server, err := backend.New(config, slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
	if err != nil {
		return Store{}, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	s := Store{Addr: server.Addr().String(), Await: sync.OnceValue(func() error { return <-served })}
	go func() { served <- server.Serve(ctx) }()
	s.Stop = func() error {
		cancel()
		return s.Await()
	}
	t.Cleanup(func() { _ = s.Stop() }) // Tests that care have asked.
	return s, nil
}

// Open returns a store that has loaded its files, and a connection to it.
func Open(t testing.TB, settings ...string) (Store, *testkit.Conn) {
	t.Helper()
	s, err := Launch(t, backend.DefaultConfig(), settings...)
	if err != nil {
		t.Fatal(err)
	}
	return s, DialLoaded(t, s.Addr)
}

// DialLoaded connects to a server once it has loaded its files.
func DialLoaded(t testing.TB, address string) *testkit.Conn {
	t.Helper()
	c := testkit.Dial(t, address)
	testkit.Eventually(t, "the data to load", func() bool { return InfoField(c, "loading") != "1" })
	return c
}

// MustStop fails the test unless the store ends cleanly.
func (s Store) MustStop(t testing.TB) {
	t.Helper()
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
}

// InfoField returns one value of INFO, or "" if it is not there.
func InfoField(c *testkit.Conn, name string) string {
	_, rest, _ := strings.Cut(c.Do("INFO", "all").String(), "\r\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r\n")
	return value
}

// InfoNumber is [InfoField] for an integer.
func InfoNumber(t testing.TB, c *testkit.Conn, name string) int {
	t.Helper()
	number, err := strconv.Atoi(InfoField(c, name))
	if err != nil {
		t.Fatalf("INFO's %s: %v", name, err)
	}
	return number
}

// AwaitInfo waits until a field of INFO has a value.
func AwaitInfo(t testing.TB, c *testkit.Conn, name string, want int) {
	t.Helper()
	testkit.Eventually(t, name+" to be "+strconv.Itoa(want), func() bool { return InfoNumber(t, c, name) == want })
}

// Pipeline sends count commands before it reads their replies, none of which may
// be an error.
func Pipeline(t testing.TB, c *testkit.Conn, count int, command func(number string) []string) {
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
