package introspect_test

import (
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestConfigSetAnswersAsRedisDoes(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			CONFIG SET notify-keyspace-events Egx
			CONFIG GET notify-keyspace-events
			CONFIG SET notify-keyspace-events ?
			CONFIG SET MAXMEMORY-POLICY allkeys-LFU maxmemory-samples 7 lazyfree-lazy-user-del yes
			CONFIG GET maxmemory-policy
			CONFIG GET lazyfree-lazy-user-del
			CONFIG SET maxmemory-samples 9 maxmemory-policy sometimes
			CONFIG SET maxmemory-samples 9 no-such-setting 1
			CONFIG SET maxmemory-samples 9 Maxmemory-Samples 9
			CONFIG SET maxmemory-samples 9 slowlog-max-len many
			CONFIG SET maxmemory-samples 9 slowlog-log-slower-than -2
			CONFIG SET maxmemory-samples 9 lfu-log-factor
			CONFIG GET maxmemory-samples
			CONFIG SET slowlog-max-len 5 latency-monitor-threshold soon
			CONFIG GET slowlog-max-len
			CONFIG SET * 1
			CONFIG SET set-max-ziplist-entries 1
			CONFIG SET hash-max-ziplist-entries 1 zset-max-listpack-value 1kb
			CONFIG GET zset-max-listpack-value
			HSET a 1 1 2 2
			HSET b 1 1 2 2
			OBJECT ENCODING a
			OBJECT ENCODING b
			MULTI
			CONFIG SET slowlog-max-len 6 set-max-intset-entries 3
			EXEC
			CONFIG GET slowlog-max-len
			CONFIG GET set-max-intset-entries`, WithShards(2))
	})
}

func expectSetting(shard *testkit.Conn, name, want string) {
	shard.Expect(Array(name, want), "CONFIG", "GET", name)
}

func TestConfigSetChangesNoShardIfOneRefuses(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2))
	f.DialShard(1).Expect(OK, "ACL", "SETUSER", "default", "-config|set")
	c := f.Dial()
	c.ExpectError(Words("CONFIG SET maxmemory-samples 9 slowlog-max-len 5"), "NOPERM")
	expectSetting(f.DialShard(0), "maxmemory-samples", "5")
	expectSetting(c, "slowlog-max-len", "128")
}

func TestConfigSetRefusesWhatThePoolDependsOn(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1))
	c := f.Dial()
	for _, pair := range []string{"appendfsync no", "maxmemory 1", "requirepass x", "repl-diskless-sync-delay 9", "dir /", "timeout 1"} {
		c.ExpectError(Words("CONFIG SET maxmemory-samples 9 "+pair), "refused by Keyway", Words(pair)[0])
	}
	c.ExpectError([]string{"CONFIG", "SET", "notify-keyspace-events", strings.Repeat("E", 257)}, "at most 256 bytes")
	expectSetting(f.DialShard(0), "maxmemory-samples", "5")
}

func TestConfigSetCannotEvictKeysThatThePoolMayNotDelete(t *testing.T) {
	t.Parallel()
	for refusal, edit := range map[string]func(*conf.Pool){
		"shares its servers": func(pool *conf.Pool) { pool.Neighbours = []int{1} },
		"read-only":          func(pool *conf.Pool) { pool.Security.ReadOnly = true },
	} {
		c := Start(t, OwnStore, WithShards(1), WithConfig(edit)).Dial()
		c.ExpectError(Words("CONFIG SET maxmemory-policy allkeys-lru"), refusal)
		c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "Ex")
	}
}

func TestAShardThatWasAwayOrHasRestartedIsSetBeforeItsFirstCommand(t *testing.T) {
	t.Parallel()
	var servers []*testkit.Redis
	f := Start(t, func(t testing.TB) string {
		servers = append(servers, testkit.StartRedis(t))
		return servers[len(servers)-1].Addr
	}, WithShards(2))
	c, key := f.Dial(), f.KeyOn(1, "hash")
	servers[1].Kill()
	c.Expect(OK, "CONFIG", "SET", "hash-max-listpack-entries", "0")
	for range 2 {
		servers[1].Restart(t)
		testkit.Eventually(t, "the shard takes a write", func() bool { return c.Do("HSET", key, "f", "v").Err() == nil })
		c.Expect(Bulk("hashtable"), "OBJECT", "ENCODING", key)
	}

	// The same process is not set twice, so its operator has the last word.
	direct := f.DialShard(1)
	direct.Expect(OK, "CONFIG", "SET", "hash-max-listpack-entries", "7")
	c.Expect(OK, "WATCH", key) // It takes a new link.
	expectSetting(direct, "hash-max-listpack-entries", "7")
}
