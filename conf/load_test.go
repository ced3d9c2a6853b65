package conf_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/eventloop"
	"keyway/router"
)

func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "KEYWAY_") {
			os.Unsetenv(name)
		}
	}
	m.Run()
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "k.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func load(args ...string) (*conf.Config, error) {
	flags := pflag.NewFlagSet("keyway", pflag.ContinueOnError)
	conf.AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	return conf.Load(flags)
}

func mustLoad(t *testing.T, args ...string) *conf.Config {
	t.Helper()
	config, err := load(args...)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func tcp(address string) conf.Address { return conf.Address{Network: conf.TCP, Addr: address} }

func expectEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func expectWarnings(t *testing.T, config *conf.Config, fragments ...string) {
	t.Helper()
	if len(config.Warnings) != len(fragments) {
		t.Fatalf("warnings %q, want %q", config.Warnings, fragments)
	}
	for i, fragment := range fragments {
		if !strings.Contains(config.Warnings[i], fragment) {
			t.Errorf("warning %q lacks %q", config.Warnings[i], fragment)
		}
	}
}

func TestWithoutAFileThereAreFourEmbeddedShards(t *testing.T) {
	want := conf.Pool{
		Name: "main", Listen: tcp("127.0.0.1:7379"), Timeout: 2 * time.Second, BusyTimeout: 15 * time.Second,
		Backlog: 4096, ShardConnections: 1, TCPKeepAlive: true, CrossShardWrites: true, Balance: conf.BalanceAdvise, Embedded: true, HotKeys: hotkey.Settings{Mode: hotkey.Split, ModeIsDefault: true},
		MaxReplicaLag: time.Second, Failover: conf.Failover{DownAfter: time.Second, BusyDownAfter: 12 * time.Second},
	}
	for _, name := range []string{"shard-0", "shard-1", "shard-2", "shard-3"} {
		want.Shards = append(want.Shards, conf.Shard{Name: name})
		want.Routing.Shards = append(want.Routing.Shards, router.Shard{Name: name, Weight: 1})
	}
	expectEqual(t, *mustLoad(t), conf.Config{Admin: "127.0.0.1:7380", DataDir: "keyway-data", Loops: runtime.GOMAXPROCS(0), Pacing: true, Pools: []conf.Pool{want}})

	poolless := mustLoad(t, "-c", writeFile(t, "\ufeffloops: 1\r\n"))
	expectEqual(t, poolless.Pools, []conf.Pool{want})
	expectWarnings(t, poolless, "lists no pools")
}

func TestEverySettingIsReadAsWritten(t *testing.T) {
	path := writeFile(t, `
admin: off
data_dir: 1e3
loops: 010
pacing: false
io_driver: io_uring
log_level: warn
log_format: json
pools:
  - name: Main.EU
    listen: /tmp/keyway.sock 0660
    strategy: consistent
    hash: murmur
    hash_tag: "<>"
    timeout: 400ms
    password: 0123
    shard_password: true
    database: 3
    max_clients: 9
    backlog: 7
    preconnect: yes
    tcp_keepalive: false
    cross_shard_writes: false
    balance: auto
    hotkey: {mode: cache, share: 2%, copy_budget: 1GB, copy_life: 1s, exclude: ["lock:"]}
    protect: [{prefix: "page:", ttl_jitter: 10%, miss_lease: 200ms}]
    write_ack: replica
    write_ack_prefixes: ["lock:"]
    read_from: prefer-replica
    max_replica_lag: 3s
    down_after: 300ms
    quorum: 2
    backup: {dir: saved, every: 1h}
    routes: [{prefix: !!binary /w==, shard: 1.10}]
    shards:
      - {name: 1.10, primary: "[::1]:7101", replicas: [db.example:7201], weight: 3}
`)
	config := mustLoad(t, "-c", path)
	expectEqual(t, *config, conf.Config{File: path, DataDir: "1e3", Loops: 10, IODriver: eventloop.IOUring, LogLevel: slog.LevelWarn, LogJSON: true, Pools: []conf.Pool{{
		Name: "Main.EU", Listen: conf.Address{Network: conf.Unix, Addr: "/tmp/keyway.sock", Mode: 0o660}, Timeout: 400 * time.Millisecond,
		Password: "0123", ShardPassword: "true", Database: 3, MaxClients: 9, Backlog: 7, ShardConnections: 1, Preconnect: true, Balance: conf.BalanceAuto,
		HotKeys:  hotkey.Settings{Mode: hotkey.Cache, Share: 0.02, CopyBudgetBytes: 1 << 30, CopyLife: time.Second, Exclude: []string{"lock:"}},
		WriteAck: conf.WriteAck{Mode: conf.AckReplica, Prefixes: []string{"lock:"}}, ReadFrom: conf.ReadPreferReplica, MaxReplicaLag: 3 * time.Second,
		Failover:    conf.Failover{DownAfter: 300 * time.Millisecond, Quorum: 2},
		Backup:      conf.Backup{Dir: "saved", Every: time.Hour, Keep: 7},
		Protections: []hotkey.Protection{{Prefix: "page:", TTLJitter: 0.1, MissLease: 200 * time.Millisecond}},
		Shards:      []conf.Shard{{Name: "1.10", Primary: tcp("[::1]:7101"), Replicas: []conf.Address{tcp("db.example:7201")}}},
		Routing: router.Spec{
			Strategy: router.Ketama, Hash: router.Murmur, HashTag: "<>",
			Shards: []router.Shard{{Name: "1.10", Weight: 3}}, Routes: []router.Route{{Prefix: "\xff", Shard: "1.10"}},
		},
	}}})
}

func TestFlagsOverrideVariablesWhichOverrideTheFile(t *testing.T) {
	t.Setenv("KEYWAY_CONFIG", writeFile(t, "loops: 1\ndata_dir: file\nlog_level: debug\npprof: true\npools: [{listen: ':1', password: file}]"))
	t.Setenv("KEYWAY_LOOPS", "2")
	t.Setenv("KEYWAY_DATA_DIR", "variable")
	t.Setenv("KEYWAY_LOG_LEVEL", "")
	t.Setenv("KEYWAY_LISTEN", ":2")
	t.Setenv("KEYWAY_PASSWORD", "007")
	t.Setenv("KEYWAY_LOPS", "9")
	config := mustLoad(t, "--loops", "3", "--listen", ":3", "--pprof=false", "--admin=")
	expectEqual(t,
		[]any{config.Loops, config.DataDir, config.LogLevel, config.Pprof, config.Admin, config.Pools[0].Listen, config.Pools[0].Password},
		[]any{3, "variable", slog.LevelDebug, false, "", tcp(":3"), "007"})
	expectWarnings(t, config, "ignoring KEYWAY_LOPS;")
}

func TestPoolsCanShareSettingsThroughAnchors(t *testing.T) {
	config := mustLoad(t, "-c", writeFile(t, `
pools:
  - &first {name: a, listen: ":1", timeout: &short 5ms, embedded: 2}
  - {name: b, <<: *first, listen: ":2"}
  - {name: c, listen: ":3", timeout: *short}
`))
	b, c := config.Pools[1], config.Pools[2]
	expectEqual(t, []any{b.Name, b.Listen, b.Timeout, len(b.Shards), c.Timeout}, []any{"b", tcp(":2"), 5 * time.Millisecond, 2, 5 * time.Millisecond})
}

func TestPoolsMayRouteToEachOtherUnderUnrelatedPrefixes(t *testing.T) {
	config := mustLoad(t, "-c", writeFile(t, `
pools:
  - {name: a, listen: ":1", routes: [{prefix: x, pool: b}]}
  - {name: b, listen: ":2", routes: [{prefix: y, pool: a}]}
`))
	expectEqual(t, config.Pools[1].Routing.Routes, []router.Route{{Prefix: "y", Pool: "a"}})
}

func TestEveryExampleLoadsAndPlacesKeysAsItsCommentsSay(t *testing.T) {
	want := map[string]map[string]string{
		"slot.yaml":     {"foo": "c", "bar": "b"},
		"modulo.yaml":   {"user:5": "b", "cart:5": "b", "user:6": "a"},
		"range.yaml":    {"user:9999": "a", "user:10000": "b", "user:20000": "a"},
		"routes.yaml":   {"queue:{foo}": "a", "session:1": ""},
		"cluster.yaml":  {},
		"jump.yaml":     {},
		"ketama.yaml":   {},
		"twemproxy.yml": {},
	}
	files, err := os.ReadDir("examples")
	if err != nil || len(files) != len(want) {
		t.Fatalf("%d examples, error %v", len(files), err)
	}
	for file, owners := range want {
		config := mustLoad(t, "-c", filepath.Join("examples", file))
		if expectWarnings(t, config); config.Pools[0].IsCluster() {
			continue
		}
		placement, err := router.New(config.Pools[0].Routing)
		if err != nil {
			t.Fatal(err)
		}
		for key, owner := range owners {
			expectEqual(t, placement.Locate([]byte(key)).Shard, owner)
		}
	}
}

func TestAddressesAreParsedToOneSpelling(t *testing.T) {
	for text, want := range map[string]conf.Address{
		"localhost:06379": tcp("localhost:6379"),
		":0":              tcp(":0"),
		"[0:0::1]:1":      tcp("[::1]:1"),
		"[fe80::1%lo]:1":  tcp("[fe80::1%lo]:1"),
		"./my socket":     {Network: conf.Unix, Addr: "./my socket"},
		"/run/k 777":      {Network: conf.Unix, Addr: "/run/k", Mode: 0o777},
	} {
		if got, err := conf.ParseAddress(text); got != want || err != nil {
			t.Errorf("%q: got %#v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "6379", "host", "host:", "host:redis", "host:65536", "::1:6379", "a b:1", "/run/k 999", "/" + strings.Repeat("x", 200)} {
		if got, err := conf.ParseAddress(text); err == nil {
			t.Errorf("%q: got %#v, want an error", text, got)
		}
	}
}

func TestAClusterPoolCachesHotKeysAndLeavesFailoverToTheCluster(t *testing.T) {
	config := mustLoad(t, "-c", writeFile(t, "pools:\n- {cluster: [h:1], write_ack: replica, hotkey: {min_rate: 5}}\n"))
	pool := config.Pools[0]
	expectEqual(t, pool.Cluster, []conf.Address{tcp("h:1")})
	expectEqual(t, pool.HotKeys.Mode.String(), "cache")
	expectEqual(t, pool.Failover.ByKeyway() || pool.Embedded || len(pool.Shards) > 0, false)
}
