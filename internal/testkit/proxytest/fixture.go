// Package proxytest runs a proxy in a test's process, over real shards, for the tests of package proxy
// and of the packages under it. They import it with a dot.
package proxytest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"keyway/backend"
	"keyway/conf"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/proxy"
	"keyway/router"
)

// Main is a package's TestMain.
func Main(m *testing.M) {
	testkit.RunMoreInParallel()
	goleak.VerifyTestMain(m)
}

// Common replies and settings.
const (
	OK       = "+OK\r\n"
	Queued   = "+QUEUED\r\n"
	PoolName = "main"
	// ShortTimeout is for tests of a shard that never answers.
	ShortTimeout = 300 * time.Millisecond
	// ModestTimeout is for tests in which others must answer within it, even on a busy machine.
	ModestTimeout = 2 * time.Second
)

// Bulk encodes a string.
func Bulk(text string) string { return string(resp.AppendBulkString(nil, text)) }

// Integer encodes a number.
func Integer(number int) string { return ":" + strconv.Itoa(number) + "\r\n" }

// Array encodes strings, and so also a request.
func Array(words ...string) string { return string(resp.AppendCommand(nil, words...)) }

// Words splits a command at its spaces.
func Words(line string) []string { return strings.Fields(line) }

// ShardKind starts a shard and returns its address.
type ShardKind func(testing.TB) string

// OwnStore starts Keyway's own store in this process.
func OwnStore(t testing.TB) string {
	t.Helper()
	config, port := backend.DefaultConfig(), testkit.FreePort(t)
	err := errors.Join(config.Set("port", strconv.Itoa(port)), config.Set("dir", t.TempDir()),
		config.Set("tune-runtime", "no"), config.Set("io-driver", testkit.IODriver(t).String()))
	if err != nil {
		t.Fatal(err)
	}
	store, err := backend.New(config, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	serveUntilCleanup(t, store.Serve)
	return testkit.Loopback(port)
}

// StockRedis starts Redis 7.2.
func StockRedis(t testing.TB) string { return testkit.StartRedis(t).Addr }

// Redis8 starts Redis 8.
func Redis8(t testing.TB) string { return testkit.StartRedis8(t).Addr }

// OverBothKinds runs a test over Keyway's own shards, and over stock Redis.
func OverBothKinds(t *testing.T, test func(*testing.T, ShardKind)) {
	t.Run("own", func(t *testing.T) { test(t, OwnStore) })
	t.Run("stock", func(t *testing.T) { test(t, StockRedis) })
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

// Fixture is a proxy in this process, and its shards.
type Fixture struct {
	T             testing.TB
	Kind          ShardKind
	count         int
	loops         int
	faulty        bool
	clientBytes   int64
	BeforeServing func(*proxy.Server)
	Refresh       func(context.Context, string) error

	Config conf.Pool
	Shards []string // their own addresses
	Relays []*testkit.Relay
	Server *proxy.Server
	Stop   func()
}

// Option changes a fixture before it starts.
type Option func(*Fixture)

// WithRelays puts a relay in front of each shard.
func WithRelays(f *Fixture) { f.faulty = true }

// WithoutCrossShardWrites sets cross_shard_writes to false.
func WithoutCrossShardWrites(f *Fixture) { f.Config.CrossShardWrites = false }

// WithShards replaces the default of four.
func WithShards(count int) Option { return func(f *Fixture) { f.count = count } }

// WithLoops replaces the default of two.
func WithLoops(count int) Option { return func(f *Fixture) { f.loops = count } }

// WithClientMemory sets max_client_memory.
func WithClientMemory(bytes int64) Option { return func(f *Fixture) { f.clientBytes = bytes } }

// WithTimeout sets the pool's timeout.
func WithTimeout(timeout time.Duration) Option {
	return func(f *Fixture) { f.Config.Timeout = timeout }
}

// WithConfig edits the pool's settings.
func WithConfig(edit func(*conf.Pool)) Option { return func(f *Fixture) { edit(&f.Config) } }

// Start starts shards of a kind, and a proxy over them.
func Start(t testing.TB, kind ShardKind, options ...Option) *Fixture {
	t.Helper()
	f := Prepare(t, kind, options...)
	f.Serve()
	return f
}

// Prepare starts the shards only.
func Prepare(t testing.TB, kind ShardKind, options ...Option) *Fixture {
	t.Helper()
	f := &Fixture{T: t, Kind: kind, count: 4, loops: 2}
	f.Config = conf.Pool{Name: PoolName, Listen: TCP("127.0.0.1:0"), Timeout: testkit.Patience, CrossShardWrites: true}
	for _, apply := range options {
		apply(f)
	}
	for range f.count {
		f.AddShard()
	}
	return f
}

// TCP is a host and port as an address.
func TCP(address string) conf.Address { return conf.Address{Network: conf.TCP, Addr: address} }

// AddShard starts a shard and adds it to the settings.
func (f *Fixture) AddShard() {
	name, address := fmt.Sprint("s", len(f.Shards)), f.Kind(f.T)
	f.Shards = append(f.Shards, address)
	if f.faulty {
		f.Relays = append(f.Relays, testkit.NewRelay(f.T, address))
		address = f.Relays[len(f.Relays)-1].Addr
	}
	f.Config.Shards = append(f.Config.Shards, conf.Shard{Name: name, Primary: TCP(address)})
	f.Config.Routing.Shards = append(f.Config.Routing.Shards, router.Shard{Name: name})
}

// Pool is the settings with their placement.
func (f *Fixture) Pool() proxy.Pool {
	if f.Config.IsCluster() {
		return proxy.Pool{Config: f.Config}
	}
	placement, err := router.New(f.Config.Routing)
	if err != nil {
		f.T.Fatal(err)
	}
	return proxy.Pool{Config: f.Config, Placement: placement}
}

// Serve starts the proxy, with any other pools.
func (f *Fixture) Serve(others ...proxy.Pool) {
	f.T.Helper()
	logger := slog.New(slog.NewTextHandler(f.T.Output(), nil))
	options := proxy.Options{Loops: f.loops, MaxClientBytes: f.clientBytes, Logger: logger, Pools: append([]proxy.Pool{f.Pool()}, others...)}
	options.IODriver = testkit.IODriver(f.T)
	if f.Refresh != nil {
		options.ID, options.Refresh = rand.Text(), f.Refresh
	}
	server, err := proxy.New(options)
	if err != nil {
		f.T.Fatal(err)
	}
	if f.BeforeServing != nil {
		f.BeforeServing(server)
	}
	f.Server, f.Stop = server, serveUntilCleanup(f.T, server.Serve)
}

// BePatient ends a short timeout, once what was meant to time out has.
func (f *Fixture) BePatient() {
	f.T.Helper()
	f.Config.Timeout = testkit.Patience
	if err := f.Server.Reload([]proxy.Pool{f.Pool()}); err != nil {
		f.T.Fatal(err)
	}
}

// SecondProxy serves the same shards.
func (f *Fixture) SecondProxy() *Fixture {
	other := *f
	other.Serve()
	return &other
}

// Address is the proxy's.
func (f *Fixture) Address() string { return f.Server.Addr(f.Config.Name).String() }

// Dial connects to the proxy.
func (f *Fixture) Dial() *testkit.Conn { return testkit.Dial(f.T, f.Address()) }

// DialRESP3 connects to the proxy, and says HELLO 3.
func (f *Fixture) DialRESP3() *testkit.Conn {
	c := f.Dial()
	if hello := c.Do("HELLO", "3"); hello.Kind != resp.KindMap {
		f.T.Fatalf("HELLO 3 gave %q", hello.Raw)
	}
	return c
}

// DialShard connects to a shard directly.
func (f *Fixture) DialShard(index int) *testkit.Conn { return testkit.Dial(f.T, f.Shards[index]) }

// KeyOn returns a key that starts with prefix and lives on a shard.
func (f *Fixture) KeyOn(shard int, prefix string) string {
	for n := 0; ; n++ {
		if key := prefix + strconv.Itoa(n); f.Server.Placement(f.Config.Name).Shard([]byte(key)) == shard {
			return key
		}
	}
}

// Stats are the pool's.
func (f *Fixture) Stats() proxy.PoolStats { return f.Server.Stats().Pools[0] }

// InfoField asks INFO for one field.
func InfoField(c *testkit.Conn, section, name string) string {
	return resp.InfoFields(c.Do("INFO", section).String())[name]
}

// AwaitBlocked waits until one client is blocked on a shard itself.
func (f *Fixture) AwaitBlocked(shard int) {
	f.T.Helper()
	c := f.DialShard(shard)
	defer c.Close()
	testkit.Eventually(f.T, "a client is blocked", func() bool { return InfoField(c, "clients", "blocked_clients") == "1" })
}

// AwaitRequests waits until the proxy has taken so many of a command.
func (f *Fixture) AwaitRequests(name string, count uint64) {
	f.T.Helper()
	testkit.Eventually(f.T, "the proxy has taken "+name, func() bool { return f.Stats().Commands[name].Requests >= count })
}

// SendInBackground writes while the test goes on, and reports how that ended.
func SendInBackground(c *testkit.Conn, data string) <-chan error {
	sent := make(chan error, 1)
	go func() {
		_, err := c.Write([]byte(data))
		sent <- err
	}()
	return sent
}

// ExpectError wants an error with every fragment.
func ExpectError(t testing.TB, reply resp.Value, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if reply.Err() == nil || !strings.Contains(reply.String(), fragment) {
			t.Fatalf("got %.300q, want an error with %q", reply.Raw, fragment)
		}
	}
}

// SameAsRedis sends each line to the proxy and to one Redis, in both protocols,
// and compares the bytes.
func SameAsRedis(t *testing.T, kind ShardKind, script string, options ...Option) {
	for _, protocol := range []string{"2", "3"} {
		got, want := Start(t, kind, options...).Dial(), testkit.Dial(t, StockRedis(t))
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

// Move is the placement that sends one key to a shard, and the hold on that key.
func (f *Fixture) Move(key, shard string) (*proxy.Hold, *router.Placement) {
	f.T.Helper()
	hold, err := f.Server.Hold(PoolName, func(other []byte) bool { return string(other) == key })
	if err != nil {
		f.T.Fatal(err)
	}
	f.Config.Routing.Routes = append(f.Config.Routing.Routes, router.Route{Prefix: key, Shard: shard})
	return hold, f.Pool().Placement
}

// FinishMove drains a hold, switches to a placement and releases the hold.
func (f *Fixture) FinishMove(hold *proxy.Hold, next *router.Placement) {
	f.T.Helper()
	if err := errors.Join(hold.Drain(f.T.Context()), hold.Switch(next, f.Config.Shards)); err != nil {
		f.T.Fatal(err)
	}
	hold.Release()
}

// SetLimits imposes limits on the running proxy.
func (f *Fixture) SetLimits(limits ...conf.Limit) {
	f.T.Helper()
	if err := f.Server.SetLimits(PoolName, limits); err != nil {
		f.T.Fatal(err)
	}
}

// PublishOnShard publishes around the proxy, once the proxy listens there.
func (f *Fixture) PublishOnShard(shard int, channel, message string) {
	direct := f.DialShard(shard)
	testkit.Eventually(f.T, "the proxy listens", func() bool { return direct.Do("PUBSUB", "NUMSUB", channel).Elements[1].Int > 0 })
	direct.Do("PUBLISH", channel, message)
}

// AwaitWaiters waits until so many clients are blocked in the proxy, and the shards have answered all.
func (f *Fixture) AwaitWaiters(count int) {
	f.T.Helper()
	testkit.Eventually(f.T, "the clients wait", func() bool {
		clients, _ := f.Server.Clients(f.Config.Name, math.MaxInt)
		return len(slices.DeleteFunc(clients, func(c proxy.ClientInfo) bool { return !c.Blocked })) == count
	})
	testkit.Eventually(f.T, "the shards are idle", func() bool {
		var waiting int64
		for _, shard := range f.Stats().Shards {
			waiting += shard.Waiting
		}
		return waiting == 0
	})
}
