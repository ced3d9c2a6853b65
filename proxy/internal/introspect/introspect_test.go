package introspect_test

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestInfoLooksLikeOneRedisAndSumsThePool(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithRelays)
		c := f.Dial()
		for i := range 40 {
			c.Expect(OK, "SET", strconv.Itoa(i), "v", "EX", "1000")
		}
		c.Do("MGET", "1", "2", "none")
		for shard := range f.Shards {
			f.DialShard(shard).Expect(OK, "CONFIG", "SET", "maxmemory", "100mb")
		}
		f.DialShard(2).Expect(OK, "CONFIG", "SET", "maxmemory-policy", "allkeys-lru")

		info := resp.InfoFields(c.Do("INFO").String())
		for field, want := range map[string]string{
			"redis_version": "7.2.0", "redis_mode": "standalone", "role": "master", "loading": "0", "cluster_enabled": "0",
			"maxmemory_policy": "allkeys-lru", "maxmemory": "419430400", "keyspace_hits": "2", "keyspace_misses": "1",
			"connected_clients": "1", "run_id": InfoField(f.Dial(), "server", "run_id"),
		} {
			if info[field] != want || want == "" {
				t.Errorf("%s is %q, want %q", field, info[field], want)
			}
		}
		if !strings.HasPrefix(info["db0"], "keys=40,expires=40,") || !strings.HasPrefix(InfoField(c, "commandstats", "cmdstat_set"), "calls=40,") {
			t.Errorf("wrong counts in %v", info)
		}
		c.Expect(Array("maxmemory", "419430400"), "CONFIG", "GET", "maxmemory")

		f.Relays[0].Down()
		if answering := InfoField(c, "default", "keyway_shards_answering"); answering != "3" {
			t.Errorf("%s shards answer, want 3", answering)
		}
	})
}

func TestConfigGetHidesTheShardsSecrets(t *testing.T) {
	t.Parallel()
	protected := func(t testing.TB) string {
		return testkit.StartRedis(t, "--requirepass", "hunter2", "--masterauth", "hunter2").Addr
	}
	f := Start(t, protected, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.ShardPassword = "hunter2" }))
	settings := f.Dial().Do("CONFIG", "GET", "*")
	if port, _ := settings.Field("port"); strings.Contains(string(settings.Raw), "hunter2") || !strings.HasSuffix(f.Address(), ":"+port.String()) {
		t.Errorf("got %q", settings.Raw)
	}
}

func TestCommandsThatWouldDamageAShardAreRefused(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1))
	c := f.Dial()
	for _, line := range []string{
		"SHUTDOWN NOSAVE", "REPLICAOF NO ONE", "SLAVEOF NO ONE", "DEBUG SLEEP 0", "CONFIG SET maxmemory 1", "CONFIG REWRITE",
		"MIGRATE 127.0.0.1 1 k 0 1", "PSYNC ? -1", "SYNC", "REPLCONF ACK 0", "FAILOVER", "MODULE LOAD x", "SAVE",
		"ACL SETUSER default off", "SCRIPT DEBUG yes", "CLIENT NO-TOUCH ON",
	} {
		c.ExpectError(Words(line), "refused by Keyway")
	}
	if sent := f.Stats().Shards[0].Requests; sent != 0 {
		t.Errorf("%d requests reached the shard", sent)
	}
}

func TestMonitorShowsEveryLoopsCommandsAsText(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	monitor, c := f.Dial(), f.Dial()
	monitor.Expect(OK, "MONITOR")
	c.Do("MSET", "a", "line\r\nbreak\xff", "b", `"`)
	c.Do("AUTH", "default", "secret")
	for _, want := range []string{`"MSET" "a" "line\r\nbreak\xff" "b" "\""`, `"AUTH" "(redacted)" "(redacted)"`} {
		pattern := `^\d+\.\d{6} \[0 ` + c.LocalAddr().String() + `\] ` + regexp.QuoteMeta(want) + `$`
		if line := monitor.Receive().String(); !regexp.MustCompile(pattern).MatchString(line) {
			t.Errorf("got %s, want %s", line, want)
		}
	}
}
