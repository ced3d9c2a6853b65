package proxy_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"keyway/backend"
	"keyway/conf"
	"keyway/internal/resp"
	"keyway/internal/testkit"
	"keyway/proxy"
	"keyway/router"
)

func TestMain(m *testing.M) {
	testkit.RunMoreInParallel()
	goleak.VerifyTestMain(m)
}

const (
	ok       = "+OK\r\n"
	queued   = "+QUEUED\r\n"
	poolName = "main"
	// shortTimeout is for tests of a shard that never answers.
	shortTimeout = 300 * time.Millisecond
	// modestTimeout is for tests in which others must answer within it, even on a busy machine.
	modestTimeout = 2 * time.Second
)

func bulk(text string) string { return string(resp.AppendBulkString(nil, text)) }

func integer(number int) string { return ":" + strconv.Itoa(number) + "\r\n" }

// array encodes strings, and so also a request.
func array(words ...string) string { return string(resp.AppendCommand(nil, words...)) }

func words(line string) []string { return strings.Fields(line) }

// shardKind starts a shard and returns its address.
type shardKind func(testing.TB) string

func ownStore(t testing.TB) string {
	t.Helper()
	config, port := backend.DefaultConfig(), testkit.FreePort(t)
	if err := errors.Join(config.Set("port", strconv.Itoa(port)), config.Set("tune-runtime", "no")); err != nil {
		t.Fatal(err)
	}
	store, err := backend.New(config, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	serveUntilCleanup(t, store.Serve)
	return testkit.Loopback(port)
}

func stockRedis(t testing.TB) string { return testkit.StartRedis(t).Addr }

func redis8(t testing.TB) string { return testkit.StartRedis8(t).Addr }

// overBothKinds runs a test over Keyway's own shards, and over stock Redis.
func overBothKinds(t *testing.T, test func(*testing.T, shardKind)) {
	t.Run("own", func(t *testing.T) { test(t, ownStore) })
	t.Run("stock", func(t *testing.T) { test(t, stockRedis) })
}

// serveUntilCleanup returns a function that stops the server earlier.
func serveUntilCleanup(t testing.TB, serve func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- serve(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-served; err != nil {
			t.Errorf("serving: %v", err)
		}
	})
	t.Cleanup(stop)
	return stop
}

// fixture is a proxy in this process, and its shards.
type fixture struct {
	t             testing.TB
	kind          shardKind
	count         int
	loops         int
	faulty        bool
	beforeServing func(*proxy.Server)
	refresh       func(context.Context, string) error

	config conf.Pool
	shards []string // their own addresses
	relays []*testkit.Relay
	server *proxy.Server
	stop   func()
}

type option func(*fixture)

// withRelays puts a relay in front of each shard.
func withRelays(f *fixture) { f.faulty = true }

func withCrossShardWrites(f *fixture) { f.config.CrossShardWrites = true }

func withShards(count int) option { return func(f *fixture) { f.count = count } }

func withLoops(count int) option { return func(f *fixture) { f.loops = count } }

func withTimeout(timeout time.Duration) option {
	return func(f *fixture) { f.config.Timeout = timeout }
}

func withConfig(edit func(*conf.Pool)) option { return func(f *fixture) { edit(&f.config) } }

func start(t testing.TB, kind shardKind, options ...option) *fixture {
	t.Helper()
	f := prepare(t, kind, options...)
	f.serve()
	return f
}

// prepare starts the shards only.
func prepare(t testing.TB, kind shardKind, options ...option) *fixture {
	t.Helper()
	f := &fixture{t: t, kind: kind, count: 4, loops: 2}
	f.config = conf.Pool{Name: poolName, Listen: tcp("127.0.0.1:0"), Timeout: testkit.Patience}
	for _, apply := range options {
		apply(f)
	}
	for range f.count {
		f.addShard()
	}
	return f
}

func tcp(address string) conf.Address { return conf.Address{Network: conf.TCP, Addr: address} }

func (f *fixture) addShard() {
	name, address := fmt.Sprint("s", len(f.shards)), f.kind(f.t)
	f.shards = append(f.shards, address)
	if f.faulty {
		f.relays = append(f.relays, testkit.NewRelay(f.t, address))
		address = f.relays[len(f.relays)-1].Addr
	}
	f.config.Shards = append(f.config.Shards, conf.Shard{Name: name, Primary: tcp(address)})
	f.config.Routing.Shards = append(f.config.Routing.Shards, router.Shard{Name: name})
}

func (f *fixture) pool() proxy.Pool {
	if f.config.IsCluster() {
		return proxy.Pool{Config: f.config}
	}
	placement, err := router.New(f.config.Routing)
	if err != nil {
		f.t.Fatal(err)
	}
	return proxy.Pool{Config: f.config, Placement: placement}
}

func (f *fixture) serve(others ...proxy.Pool) {
	f.t.Helper()
	logger := slog.New(slog.NewTextHandler(f.t.Output(), nil))
	options := proxy.Options{Loops: f.loops, Logger: logger, Pools: append([]proxy.Pool{f.pool()}, others...)}
	if f.refresh != nil {
		options.ID, options.Refresh = rand.Text(), f.refresh
	}
	server, err := proxy.New(options)
	if err != nil {
		f.t.Fatal(err)
	}
	if f.beforeServing != nil {
		f.beforeServing(server)
	}
	f.server, f.stop = server, serveUntilCleanup(f.t, server.Serve)
}

// bePatient ends a short timeout, once what was meant to time out has.
func (f *fixture) bePatient() {
	f.t.Helper()
	f.config.Timeout = testkit.Patience
	if err := f.server.Reload([]proxy.Pool{f.pool()}); err != nil {
		f.t.Fatal(err)
	}
}

// secondProxy serves the same shards.
func (f *fixture) secondProxy() *fixture {
	other := *f
	other.serve()
	return &other
}

func (f *fixture) address() string { return f.server.Addr(f.config.Name).String() }

func (f *fixture) dial() *testkit.Conn { return testkit.Dial(f.t, f.address()) }

func (f *fixture) dialRESP3() *testkit.Conn {
	c := f.dial()
	if hello := c.Do("HELLO", "3"); hello.Kind != resp.KindMap {
		f.t.Fatalf("HELLO 3 gave %q", hello.Raw)
	}
	return c
}

func (f *fixture) dialShard(index int) *testkit.Conn { return testkit.Dial(f.t, f.shards[index]) }

// keyOn returns a key that starts with prefix and lives on a shard.
func (f *fixture) keyOn(shard int, prefix string) string {
	for n := 0; ; n++ {
		if key := prefix + strconv.Itoa(n); f.server.Placement(f.config.Name).Shard([]byte(key)) == shard {
			return key
		}
	}
}

func (f *fixture) stats() proxy.PoolStats { return f.server.Stats().Pools[0] }

func infoField(c *testkit.Conn, section, name string) string {
	return resp.InfoFields(c.Do("INFO", section).String())[name]
}

// awaitBlocked waits until one client is blocked on a shard itself.
func (f *fixture) awaitBlocked(shard int) {
	f.t.Helper()
	c := f.dialShard(shard)
	defer c.Close()
	testkit.Eventually(f.t, "a client is blocked", func() bool { return infoField(c, "clients", "blocked_clients") == "1" })
}

// awaitRequests waits until the proxy has taken so many of a command.
func (f *fixture) awaitRequests(name string, count uint64) {
	f.t.Helper()
	testkit.Eventually(f.t, "the proxy has taken "+name, func() bool { return f.stats().Commands[name].Requests >= count })
}

// sendInBackground writes while the test goes on, and reports how that ended.
func sendInBackground(c *testkit.Conn, data string) <-chan error {
	sent := make(chan error, 1)
	go func() {
		_, err := c.Write([]byte(data))
		sent <- err
	}()
	return sent
}

func expectError(t testing.TB, reply resp.Value, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if reply.Err() == nil || !strings.Contains(reply.String(), fragment) {
			t.Fatalf("got %.300q, want an error with %q", reply.Raw, fragment)
		}
	}
}

// sameAsRedis sends each line to the proxy and to one Redis, in both protocols,
// and compares the bytes.
func sameAsRedis(t *testing.T, kind shardKind, script string, options ...option) {
	for _, protocol := range []string{"2", "3"} {
		got, want := start(t, kind, options...).dial(), testkit.Dial(t, stockRedis(t))
		got.Do("HELLO", protocol)
		want.Do("HELLO", protocol)
		for line := range strings.Lines(strings.TrimSpace(script)) {
			for _, c := range []*testkit.Conn{got, want} {
				c.SendRaw(strings.TrimSpace(line) + "\r\n")
			}
			if got, want := got.Receive().Raw, want.Receive().Raw; string(got) != string(want) {
				t.Errorf("RESP%s, %s:\n got %q\nwant %q", protocol, strings.TrimSpace(line), got, want)
			}
		}
	}
}
