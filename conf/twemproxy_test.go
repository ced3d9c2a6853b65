package conf_test

import (
	"os/exec"
	"testing"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	"keyway/router"
)

const minimalTwemproxy = "Pools.v1:\n  listen: 127.0.0.1:22121\n  redis: true\n  servers:\n   - 127.0.0.1:7101:2\n"

func TestATwemproxyFileHasTwemproxysDefaults(t *testing.T) {
	path := writeFile(t, minimalTwemproxy)
	config := mustLoad(t, "-c", path)
	expectEqual(t, config.Pools, []conf.Pool{{
		Name: "Pools.v1", Listen: tcp("127.0.0.1:22121"), Backlog: 512, ShardConnections: 1, Twemproxy: true, HotKeys: hotkey.Settings{Mode: hotkey.Detect},
		Shards: []conf.Shard{{Name: "127.0.0.1:7101", Primary: tcp("127.0.0.1:7101")}},
		Routing: router.Spec{
			Strategy: router.Ketama, Hash: router.FNV1a64, Twemproxy: true, Shards: []router.Shard{{Name: "127.0.0.1:7101", Weight: 2}},
		},
	}})
	expectEqual(t, []any{config.Twemproxy, config.Admin}, []any{true, ""})
	expectEqual(t, mustLoad(t, "-c", path, "--admin", "127.0.0.1:7380").Admin, "127.0.0.1:7380")

	t.Setenv("KEYWAY_LISTEN", ":1")
	direct, err := conf.LoadTwemproxy(path)
	if err != nil {
		t.Fatal(err)
	}
	expectEqual(t, direct, config)

	ejecting := mustLoad(t, "-c", writeFile(t, minimalTwemproxy+"  auto_eject_hosts: true\n"))
	expectEqual(t, ejecting.Pools[0].Eject, &conf.Eject{FailureLimit: 2, RetryAfter: 30 * time.Second})
}

func TestEveryTwemproxyKeyIsRead(t *testing.T) {
	config := mustLoad(t, "-c", writeFile(t, `pools:
  listen: /tmp/nutcracker.sock 0666
  redis: true
  hash: crc32a
  hash_tag: "$$"
  distribution: modula
  timeout: 0400
  backlog: 9
  client_connections: 8
  redis_auth: null
  redis_db: 7
  preconnect: true
  tcpkeepalive: true
  auto_eject_hosts: true
  server_connections: 6
  server_retry_timeout: 5
  server_failure_limit: 4
  servers:
   - ::1:7101:3 six
   - cache.example:11211:1
`))
	expectWarnings(t, config, ":14: pools.auto_eject_hosts", ":15: pools.server_connections", ":9: pools.client_connections")
	expectEqual(t, config.Pools, []conf.Pool{{
		Name: "pools", Listen: conf.Address{Network: conf.Unix, Addr: "/tmp/nutcracker.sock", Mode: 0o666}, Timeout: 400 * time.Millisecond,
		Backlog: 9, MaxClients: 8, Password: "null", ShardPassword: "null", Database: 7, Preconnect: true, TCPKeepAlive: true,
		ShardConnections: 6, Twemproxy: true, HotKeys: hotkey.Settings{Mode: hotkey.Detect}, Eject: &conf.Eject{FailureLimit: 4, RetryAfter: 5 * time.Millisecond},
		Shards: []conf.Shard{{Name: "six", Primary: tcp("[::1]:7101")}, {Name: "cache.example", Primary: tcp("cache.example:11211")}},
		Routing: router.Spec{
			Strategy: router.Modula, Hash: router.CRC32a, HashTag: "$$", Twemproxy: true,
			Shards: []router.Shard{{Name: "six", Weight: 3}, {Name: "cache.example", Weight: 1}},
		},
	}})
}

func TestKeywayAndNutcrackerAcceptTheSameFiles(t *testing.T) {
	nutcracker := testkit.Program(t, "nutcracker")
	paths := []string{"examples/twemproxy.yml", writeFile(t, ""), writeFile(t, "p:\n  listen: 127.0.0.1:1\n  redis: true\n")}
	for _, setting := range []string{
		"timeout: 0", "timeout: -1", "timeout: 1s", `timeout: "400"`, "backlog: 0", "server_connections: 0", "client_connections: 0",
		"preconnect: yes", "preconnect: True", `hash_tag: ""`, `hash_tag: "{"`, "hash_tag: é", "hash_tag: {}", `redis_auth: ""`, "redis_auth:",
		"redis_auth: ~", "redis_db: 99", "server_failure_limit: 0", "server_retry_timeout: 0", "unknown: 1", "hash: MD5", "redis: true",
		"distribution: random", "distribution: slot",
		" - 127.0.0.1:1:0", " - 127.0.0.1:1", " - 127.0.0.1:0:1", " - 127.0.0.1:65536:1", " - ::1:1:1", " - 127.0.0.1:01:1", " - :1:1",
		" - 127.0.0.1:1:1 a b", " - 127.0.0.1:1:1  a", " - 127.0.0.1:1:1 a:b", " - /tmp/s:1", " - /tmp/s:1 name", " - /tmp/s",
		" - 127.0.0.1:7101:1", " - 127.0.0.1:7101:1 again",
	} {
		paths = append(paths, writeFile(t, minimalTwemproxy+"  "+setting+"\n"))
	}
	for _, listen := range []string{"127.0.0.1:22121", "127.0.0.1:22122", "::1:22122", ":22122", "22122", "/tmp/l", "/tmp/l 0600"} {
		paths = append(paths, writeFile(t, minimalTwemproxy+"q:\n  listen: "+listen+"\n  redis: true\n  servers:\n   - 127.0.0.1:1:1\n"))
	}
	for i, path := range paths {
		_, ours := conf.LoadTwemproxy(path)
		if output, theirs := exec.Command(nutcracker, "-t", "-c", path).CombinedOutput(); (ours == nil) != (theirs == nil) {
			t.Errorf("file %d: Keyway says %v, and %s", i, ours, output)
		}
	}
}
