package rediscluster_test

import (
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func hostlessRedirectsAreFollowed(_ *testing.T, f clustered) {
	defer f.cluster.SetAll("cluster-preferred-endpoint-type", "ip")
	from, to, c := f.nodes[0], f.nodes[1], f.Dial()
	key := f.TagAt(from, "hostless")
	c.Expect(OK, "SET", key, "v")
	migration := f.cluster.BeginMigration(key, from, to)
	defer migration.Finish()
	migration.Move(key)
	for endpoint, host := range map[string]string{"unknown-endpoint": " :", "hostname": " ?:"} {
		f.cluster.SetAll("cluster-preferred-endpoint-type", endpoint)
		from.Conn.ExpectError([]string{"GET", key}, "ASK", host)
		c.Expect(Bulk("v"), "GET", key)
	}
}

func TestAReplicaDoesNotCallAMigratedKeyMissing(t *testing.T) {
	t.Parallel()
	cluster := testkit.StartCluster(t, 2)
	from, to := cluster.Nodes[0], cluster.Nodes[1]
	cluster.AddReplica(from)
	f := overCluster(t, from.Addr, WithConfig(func(p *conf.Pool) { p.ReadFrom, p.MaxReplicaLag = conf.ReadPreferReplica, testkit.Patience }))
	tag, writer, reference := f.TagAt(from, "k"), f.Dial(), testkit.Dial(t, StockRedis(t))
	tagged := func(line string) []string { return Words(strings.ReplaceAll(line, "@", tag)) }
	for _, write := range []string{"SET @text v", "SET @other w", "HSET @hash f v", "SADD @set m", "ZADD @sorted 1 m", "SET @stays v"} {
		writer.Do(tagged(write)...)
		reference.Do(tagged(write)...)
	}
	migration := cluster.BeginMigration(tag, from, to)
	for _, key := range tagged("@text @other @hash @set @sorted") {
		migration.Move(key)
	}
	from.Conn.Expect(Integer(1), "WAIT", "1", "0")

	replicaReads := func() (count uint64) {
		for _, shard := range f.Stats().Shards {
			count += shard.ReplicaReads
		}
		return count
	}
	for _, protocol := range []string{"2", "3"} {
		c, before := f.Dial(), replicaReads()
		c.Do("HELLO", protocol)
		reference.Do("HELLO", protocol)
		testkit.Eventually(t, "the replica answers reads", func() bool {
			c.Expect(Bulk("v"), "GET", tag+"stays")
			return replicaReads() > before
		})
		reads := []string{
			"GET @text", "GET @absent", "EXISTS @text", "TYPE @text", "TTL @text", "GETRANGE @text 0 -1", "MGET @text @other", "EXISTS @text @other",
			"HGETALL @hash", "HMGET @hash f g", "SMEMBERS @set", "SMISMEMBER @set m", "ZSCORE @sorted m", "OBJECT ENCODING @text", "GET @stays",
		}
		for _, read := range reads {
			c.Expect(string(reference.Do(tagged(read)...).Raw), tagged(read)...)
		}
		for _, read := range reads {
			c.Send(tagged(read)...)
		}
		for _, read := range reads {
			c.ExpectReplies(string(reference.Do(tagged(read)...).Raw))
		}
	}

	// The replica has only one of these, and the primaries have one each until the slot has moved.
	c := f.Dial()
	c.Send(tagged("MGET @stays @text")...)
	c.Send(tagged("EXISTS @stays @text")...)
	testkit.Eventually(t, "the proxy has the read", func() bool { return f.Stats().Commands["mget"].Requests == 5 })
	migration.Finish()
	c.ExpectReplies(Array("v", "v"), Integer(2))
}
