package conf_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func expectError(t *testing.T, err error, fragments ...string) {
	t.Helper()
	for _, fragment := range fragments {
		if err == nil || !strings.Contains(err.Error(), fragment) {
			t.Errorf("got %v, want an error with %q", err, fragment)
		}
	}
}

func TestABadFileNamesThePlaceAndWhatIsAllowed(t *testing.T) {
	const pool, shardA = "pools:\n- name: p\n  ", "shards:\n  - {name: a, primary: 'h:1'}\n  "
	const cluster = pool + "cluster: [h:1]\n  "
	const twemproxy = "p:\n  listen: h:1\n  redis: true\n  servers:\n  - h:2:1 a\n  "
	for _, c := range [][3]string{
		{"# nothing\n", "", "no settings"},
		{"lops: 1", ":1: lops", "log_level, loops, max_client_memory, pacing, pools"},
		{"io_driver: epoll", ":1: io_driver", "auto, io_uring, poller"},
		{"loops: 1.5", ":1: loops", "0 to 1024"},
		{"loops: 1\nloops: 2", ":2: loops", "already set on line 1"},
		{"admin: 7380", ":1: admin", "host:port or off"},
		{"etcd: []", ":1: etcd", "no endpoint"},
		{"etcd: [h]", ":1: etcd[0]", "host:port"},
		{"etcd: {endpoints: [h:2379], cert_file: c}", ":1: etcd", "key_file"},
		{"etcd: [h:2379]\npools: [{embedded: 2}]", ":2: pools[0]", "embedded shards cannot be shared"},
		{"loops: 1\n---\nloops: 2", ":2", "second YAML document"},
		{"pools:\n\t- name: p", ": not valid YAML", "line 2"},
		{"port 6379", "", "name: value"},
		{"pools:\n  main: {listen: 'h:1'}", ":1: pools", "must be a list"},
		{"pools: [&p {<<: *p}]", ":1: pools[0]", "includes itself"},
		{pool + "timeout: 400", ":3: pools[0].timeout", "400ms or 2s"},
		{pool + "timeout: -1s", ":3: pools[0].timeout", "0 for none"},
		{pool + "strategy: random", ":3: pools[0].strategy", "consistent, jump, ketama, modula, modulo, range, slot"},
		{pool + "hash: md5", ":3: pools[0].hash", "always uses crc16"},
		{pool + "hash_tag: {}", ":3: pools[0].hash_tag", "quotes"},
		{pool + "password:", ":3: pools[0].password", "has no value"},
		{pool + "preconnect: maybe", ":3: pools[0].preconnect", "true or false"},
		{pool + "hotkey: {mode: hot}", ":3: pools[0].hotkey.mode", "cache, detect, off, split"},
		{pool + "hotkey: {share: 0.1}", ":3: pools[0].hotkey.share", "such as 10%"},
		{pool + "hotkey: {copy_budget: 64}", ":3: pools[0].hotkey.copy_budget", "kb, mb and gb"},
		{pool + "protect: [{miss_lease: 1s}]", ":3: pools[0].protect[0].prefix", "missing"},
		{pool + "protect: [{prefix: a, miss_lease: 1h}]", ":3: pools[0].protect[0].miss_lease", "from 1ms to 10s"},
		{pool + "strategy: range", ":2: pools[0].ranges", "from and shard"},
		{pool + "listen: 0.0.0.0:7380", ":3: pools[0].listen", "--admin"},
		{pool + "shards: [{name: a}]", ":3: pools[0].shards[0].primary", "missing"},
		{pool + "cluster: []", ":3: pools[0].cluster", "1 to 64"},
		{pool + "cluster: [/a.sock]", ":3: pools[0].cluster[0]", "over TCP"},
		{pool + shardA + "cluster: [h:2]", ":3: pools[0].shards", "the cluster says"},
		{cluster + "embedded: 2", ":4: pools[0].embedded", "the cluster says"},
		{cluster + "sentinels: [s:1]", ":4: pools[0].sentinels", "fails over by itself"},
		{cluster + "failover: on", ":4: pools[0].failover", "fails over by itself"},
		{cluster + "strategy: jump", ":4: pools[0].strategy", "by slot"},
		{cluster + "hash_tag: none", ":4: pools[0].hash_tag", "always"},
		{cluster + "partitions: 8", ":4: pools[0].partitions", "always has 16384"},
		{cluster + "database: 1", ":4: pools[0].database", "only database 0"},
		{cluster + "balance: auto", ":4: pools[0].balance", "moves its own keys"},
		{cluster + "cross_shard_writes: true", ":4: pools[0].cross_shard_writes", "same hash tag"},
		{cluster + "hotkey: {mode: split}", ":4: pools[0].hotkey.mode", "use cache"},
		{cluster + "routes: [{prefix: x, shard: a}]", ":4: pools[0].routes[0].shard", "another pool"},
		{cluster + "routes: [{prefix: x, pool: p}]", ":4: pools[0].routes[0].pool", "p -> p"},
		{pool + "down_after: 1ms", ":3: pools[0].down_after", "from 100ms"},
		{pool + "sentinels: [s:1]", ":3: pools[0].sentinels", "list the shards too"},
		{pool + shardA + "sentinels: [s:1]", ":4: pools[0].shards[0]", "only its name"},
		{pool + "sentinels: [s:1]\n  quorum: 2\n  shards: [{name: a}]", ":3: pools[0].sentinels", "the Sentinels decide"},
		{pool + "shards: [{name: a, primary: /a.sock, replicas: [h:2]}]", ":3: pools[0].shards[0]", "only over TCP"},
		{pool + shardA[:len(shardA)-2] + "- {name: q, listen: ':1', shards: [{name: a, primary: 'h:2', replicas: ['h:1']}]}", ":5: pools[1].shards[0]", `also serves pool "p"`},
		{pool + "shards: [{primary: 'h:1'}]", ":3: pools[0].shards[0].name", "needs a name"},
		{pool + "shards: [{name: a, primary: '127.0.0.1:7379'}]", ":3: pools[0].shards[0].primary", "own listen address"},
		{pool + shardA + "embedded: 2", ":5: pools[0].embedded", "not both"},
		{pool + shardA + "- {name: a, primary: 'h:2'}", ":5: pools[0].shards[1].name", "used twice"},
		{pool + shardA + "- {name: b, primary: 'h:1'}", ":5: pools[0].shards[1].primary", `shard "a"`},
		{pool + shardA + "- {name: b, primary: 'h:2', weight: 0}", ":5: pools[0].shards[1].weight", "from 1"},
		{pool + shardA + "routes: [{prefix: x, shard: z}]", ":5: pools[0].routes[0].shard", `are ["a"]`},
		{pool + "routes: [{prefix: x, pool: z}]", ":3: pools[0].routes[0].pool", `are ["p"]`},
		{pool + "routes: [{prefix: x, pool: p}]", ":3: pools[0].routes[0].pool", "p -> p"},
		{pool + "routes: [{prefix: x, pool: q}]\n- {name: q, listen: 'h:1', routes: [{prefix: xy, pool: p}]}", ":4: pools[1].routes[0].pool", "q -> p -> q"},
		{pool + "listen: h:1\n- name: p", ":4: pools[1].name", "used twice"},
		{pool + "listen: ':7379'\n- name: q", ":4: pools[1].listen", `taken by pool "p"`},
		{twemproxy + "timeout: 1s", ":6: p.timeout", "milliseconds"},
		{twemproxy + "hash: xxhash", ":6: p.hash", "fnv1a_64"},
		{twemproxy + "hash_tag: abc", ":6: p.hash_tag", "two bytes"},
		{twemproxy + "- h:3", ":6: p.servers[1]", "host:port:weight"},
		{twemproxy + "- h:3:1 a", ":6: p.servers[1]", "used twice"},
		{"p:\n  listen: h:1\n  servers: [h:2:1]", ":1: p.redis", "memcached"},
		{"p:\n  redis: true\n  servers: [h:2:1]", ":1: p.listen", "missing"},
	} {
		_, err := load("-c", writeFile(t, c[0]))
		expectError(t, err, "k.yaml"+c[1], c[2])
	}
}

func TestABadOverrideNamesItsFlagOrVariable(t *testing.T) {
	_, err := load("--log-level", "loud")
	expectError(t, err, "--log-level: ", "debug, error, info, warn")
	_, err = load("--listen", ":1", "-c", "examples/routes.yaml")
	expectError(t, err, "--listen: ", "one pool")
	_, err = load("--listen", "127.0.0.1:7380")
	expectError(t, err, "--listen: ", "--admin")
	_, err = load("-c", "absent.yaml")
	expectError(t, err, "absent.yaml", "no such file")
	t.Setenv("KEYWAY_TIMEOUT", "400")
	_, err = load()
	expectError(t, err, "KEYWAY_TIMEOUT: ", "unit")
}

func TestNoErrorHoldsAPassword(t *testing.T) {
	for _, text := range []string{
		"pools: [{password: *hunter2}]",
		"pools: [{password: !hunter2 x}]",
		"pools: [{password: [hunter2]}]",
		"pools: [{password:hunter2}]",
		"pools: [{password:hunter2, password:hunter2}]",
		"pools: [{password: x,hunter2}]",
		"pools: [{pasword: hunter2}]",
		"pools: [hunter2]",
		"pools:\n- timeout: 2s\n    password:hunter2",
		"pools: [{shards: [{name: a, primary: 'redis://:hunter2@h:1'}]}]",
		"pools: [{shards: [{name: a, primary: 'hunter2@h:1'}]}]",
		"pools: [{shards: [{name: a, primary: 'h:1,password=hunter2'}]}]",
		"pools: [{shards: [{name: a, primary: 'h:1:hunter2'}]}]",
		"p: {redis: true, servers: [h:1:1 name hunter2]}",
		"p: {redis: true, servers: [h:1:1:hunter2]}",
		"requirepass hunter2",
	} {
		if _, err := load("-c", writeFile(t, text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestAliasesCannotExpandWithoutBound(t *testing.T) {
	text := "pools:\n- &a {name: a}\n"
	for previous := 'a'; previous < 'm'; previous++ {
		text += "- &" + string(previous+1) + " {<<: [" + strings.Repeat("*"+string(previous)+", ", 9) + "]}\n"
	}
	_, err := load("-c", writeFile(t, text))
	expectError(t, err, "expands to more than")
}

func FuzzAFileLoadsOrIsNamedInTheError(f *testing.F) {
	examples, _ := filepath.Glob("examples/*")
	for _, path := range examples {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(string(data))
	}
	f.Fuzz(func(t *testing.T, text string) {
		path := writeFile(t, text)
		if config, err := load("-c", path); err != nil {
			expectError(t, err, path)
		} else if len(config.Pools) == 0 {
			t.Error("no pools")
		}
	})
}
