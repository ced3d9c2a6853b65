//go:build linux

package test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func (t *trial) writeStream(name string, content ...stream) (path string) {
	path = filepath.Join(t.dir, name)
	file, err := os.Create(path)
	for text := range chain(content...) {
		if err == nil {
			_, err = file.WriteString(text)
		}
	}
	if err = errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

// hugeFile is 16 GB of zeros that take no room.
func (t *trial) hugeFile(name string) (path string) {
	path = t.write(name, "")
	if err := os.Truncate(path, 16<<30); err != nil {
		t.Fatal(err)
	}
	return path
}

func (t *trial) checkConfig(wantCode int, fragment, path string) {
	t.Helper()
	t.finish(wantCode, fragment, program, "--test-conf", "--config", path)
}

func accepts(config ...stream) func(*trial) {
	return func(t *trial) { t.checkConfig(0, "", t.writeStream("keyway.yaml", config...)) }
}

func refuses(fragment string, config ...stream) func(*trial) {
	return func(t *trial) { t.checkConfig(1, fragment, t.writeStream("keyway.yaml", config...)) }
}

// numbered fills each %d of a format with the item's number.
func numbered(count int, format string) stream {
	return generate(count, func(i int) string { return strings.ReplaceAll(format, "%d", fmt.Sprint(i)) })
}

// listed is the limit on a list, whose items follow a start.
func listed(name string, most int, start, item string) limit {
	return limit{name, nil, 0, accepts(once(start), numbered(most, item)), refuses(fmt.Sprint(most), once(start), numbered(min(100*most, 3*most+2000), item))}
}

// bounded is the limit on one setting's value.
func bounded(name, format, highest, excessive, refusal string) limit {
	return limit{name, nil, 0, accepts(once(fmt.Sprintf(format, highest))), refuses(refusal, once(fmt.Sprintf(format, excessive)))}
}

func heavy(peakMB int, l limit) limit {
	l.peakMB = peakMB
	return l
}

func TestTheLimitsOfFiles(t *testing.T) {
	const (
		pool   = "pools:\n- name: main\n"
		shard  = "  - {name: s%d, primary: /s%d}\n"
		shards = pool + "  shards:\n  - {name: a, primary: /a}\n"
	)
	partitions := func(count int) stream {
		return chain(once(fmt.Sprintf("%s  strategy: jump\n  partitions: %d\n  shards:\n", pool, count)), numbered(4096, shard))
	}
	tryLimits(t, []limit{
		{"a config file", nil, 0,
			accepts(once(pool), repeat(8*mb/64-1, "#"+strings.Repeat(" ", 62)+"\n")),
			func(t *trial) { t.checkConfig(1, "at most 8 MB", t.hugeFile("keyway.yaml")) }},
		{"a config file of nothing but values", nil, 1536, nil, refuses("expands to more than", once("pools: ["), repeat(4*mb-10, "a,"), once("]"))},
		{"nesting in YAML", nil, 0, nil, refuses("max depth", once("pools: "), repeat(4*mb, "["))},
		{"aliases of settings", nil, 0, nil, refuses("expands to more than", once("pools:\n- &a0 {}\n"), generate(15, func(i int) string {
			return fmt.Sprintf("- &a%d {<<: [%s]}\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
		}))},
		heavy(128, listed("pools", 1024, "pools:\n", "- {name: p%d, listen: /p%d, strategy: jump, embedded: 1}\n")),
		heavy(128, listed("shards", 4096, pool+"  strategy: ketama\n  shards:\n", shard)),
		{"partitions", nil, 0, accepts(partitions(1 << 20)), refuses("1048576", partitions(1<<30))},
		listed("routes", 1024, shards+"  routes:\n", "  - {prefix: 'r%d:', shard: a}\n"),
		heavy(128, listed("users", 4096, pool+"  users:\n", "  - {name: u%d, password: p, rules: +@read ~u%d:*}\n")),
		listed("rate limits", 64, pool+"  limits:\n", "  - {name: l%d, rate: 1}\n"),
		listed("cache prefixes", 64, pool+"  cache_prefixes:\n", "  - p%d\n"),
		listed("guards", 256, pool+"  protect:\n", "  - {prefix: 'p%d:', ttl_jitter: 10%}\n"),
		listed("replicas", 32, pool+"  shards:\n  - name: a\n    primary: 127.0.0.1:1\n    replicas:\n", "    - 127.0.0.1:2%d\n"),
		listed("sentinels", 32, pool+"  shards: [{name: a}]\n  sentinels:\n", "  - 127.0.0.1:2%d\n"),
		listed("acknowledged prefixes", 256, pool+"  write_ack: replica\n  shards: [{name: a, primary: '127.0.0.1:1', replicas: ['127.0.0.1:2']}]\n  write_ack_prefixes:\n", "  - p%d\n"),
		bounded("loops", pool+"loops: %s", "1024", "1000000", "to 1024"),
		bounded("embedded shards", pool+"  embedded: %s", "256", "1000000", "to 256"),
		bounded("a name", "pools: [{name: %s}]", strings.Repeat("n", 64), strings.Repeat("n", mb), "1 to 64 bytes"),
		bounded("a rate limit's name", pool+"  limits: [{name: %s, rate: 1}]", strings.Repeat("n", 64), strings.Repeat("n", mb), "1 to 64"),
		bounded("a burst", pool+"  limits: [{name: l, rate: 1, burst: %s}]", "1m", "1000h", "1m"),
		bounded("max_replica_lag", shards+"  max_replica_lag: %s", "1m", "1000h", "1m"),
		bounded("modula's weights", "main: {listen: /main, redis: true, distribution: modula, servers: ['/a:1', '/b:%s']}", "1048575", "2000000000", "at most 1048576"),
		{"files that a config names", nil, 0, nil, func(t *trial) {
			huge := t.hugeFile("huge")
			for _, setting := range []string{"password_file: %q", "shard_tls: {ca_file: %q}", "tls: {cert_file: %[1]q, key_file: %[1]q}"} {
				refuses("at most", once(pool+"  "+fmt.Sprintf(setting, huge)))(t)
			}
		}},
		{"the store's files of settings", nil, 0, nil, func(t *trial) {
			for _, path := range []string{t.hugeFile("redis.conf"), t.hugeFile("store.yaml"), t.write("includes.conf", "include redis.conf")} {
				t.finish(1, "at most 8 MB", storeProgram, path, "--port", t.port())
			}
			t.finish(1, "nested more than 8 deep", storeProgram, t.write("cycle.conf", "include cycle.conf"), "--port", t.port())
		}},
		{"a backup's manifest", onProxy(), 256, nil, func(t *trial) {
			t.hugeFile("SHA256SUMS")
			t.finish(1, "at most", program, "restore", t.dir, "--admin", t.adminAddr)
			t.write("SHA256SUMS", "")
			t.hugeFile("manifest.json")
			t.finish(1, "at most", program, "restore", t.dir, "--admin", t.adminAddr)
		}},
		{"a command in a warm file", onProxy(), hugeMB,
			warms(0, "1 commands answered", withValue(500*mb, "SET", "k")),
			warms(1, "line 1: a command or a comment may have at most 1 GB", withRepeats(1500, strings.Repeat("v", mb), "MGET"))},
		{"a line in a warm file", onProxy(), 0,
			warms(0, "1 commands answered", once("SET k "), repeat(64*kb-6, "v")),
			func(t *trial) {
				t.finish(1, "too big inline request; nothing was sent", program, "warm", t.hugeFile("data"), "--address", t.address)
			}},
		{"a long warm file", onProxy(), smallMB + 1, warms(0, "3000000 commands answered", numbered(3_000_000, "SET k%d "+strings.Repeat("v", 100)+"\n")), nil},
	})
}

func warms(wantCode int, fragment string, content ...stream) func(*trial) {
	return func(t *trial) {
		t.finish(wantCode, fragment, program, "warm", t.writeStream("data", content...), "--address", t.address)
	}
}
