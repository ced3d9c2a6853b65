package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	. "keyway/internal/testkit/proxytest"
)

// referenceFlags make timeouts short, and the order of text the same everywhere.
var referenceFlags = []string{"--hz", "500", "--locale-collate", "C"}

func runInBothProtocols(t *testing.T, options difftest.Options) {
	t.Helper()
	for _, options.Protocol = range []resp.Protocol{resp.RESP2, resp.RESP3} {
		options.Seed++
		difftest.Run(t, options)
	}
}

func TestRandomPipelinesMatchOneRedis(t *testing.T) {
	t.Parallel()
	for name, keyPrefix := range map[string]string{"keys under one tag": "{tag}", "keys on any shard": ""} {
		t.Run(name, func(t *testing.T) {
			OverBothKinds(t, func(t *testing.T, kind ShardKind) {
				runInBothProtocols(t, difftest.Options{
					Reference: testkit.StartRedis(t, "--hz", "500").Addr, Subject: Start(t, kind).Address(),
					Steps: 3000, Pipeline: 32, KeyPrefix: keyPrefix,
				})
			})
		})
	}
}

// overEveryServer gives a test a pool of each kind of shard, and options that compare it with one server of that kind.
// They favour transactions and commands of several keys. The store is compared with Redis 7.2.
func overEveryServer(t *testing.T, test func(*testing.T, *Fixture, difftest.Options)) {
	t.Helper()
	for name, start := range map[string]func(testing.TB, ...string) *testkit.Redis{
		"own": testkit.StartRedis, "stock": testkit.StartRedis, "redis8": testkit.StartRedis8, "valkey": testkit.StartValkey,
	} {
		t.Run(name, func(t *testing.T) {
			kind := func(t testing.TB) string { return start(t, referenceFlags...).Addr }
			options := difftest.Options{Reference: kind(t), SeveralKeys: true, Newer: name == "redis8" || name == "valkey"}
			if name == "own" {
				kind = OwnStore
			}
			// What the proxy answers by itself is worded as by 7.2, such as the error for a nested MULTI.
			options.Families = slices.DeleteFunc(difftest.Families(), func(family string) bool {
				return options.Newer && slices.Contains(Words("connection pubsub script transaction"), family)
			})
			f := Start(t, kind)
			options.Subject = f.Address()
			test(t, f, options)
		})
	}
}

func TestRandomTransactionsAcrossShardsMatchOneRedis(t *testing.T) {
	t.Parallel()
	overEveryServer(t, func(t *testing.T, _ *Fixture, options difftest.Options) {
		options.Steps, options.Pipeline = 1100, 16
		runInBothProtocols(t, options)
	})
}

// notifications hears all that some servers announce.
type notifications struct {
	subscriber *testkit.Conn
	servers    []*testkit.Conn
}

func listen(t *testing.T, address string, servers ...string) notifications {
	t.Helper()
	n := notifications{subscriber: testkit.Dial(t, address)}
	n.subscriber.Do("PSUBSCRIBE", "__key*")
	for _, server := range servers {
		c := testkit.Dial(t, server)
		n.servers = append(n.servers, c)
		if c.Do("CONFIG", "SET", "notify-keyspace-events", "KEAnoc").Err() != nil { // Only Redis 8 has the last two.
			c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "KEAn")
		}
	}
	return n
}

// take returns the messages so far, in their order for each key's shard.
func (n notifications) take(f *Fixture) []string {
	const end = "__key_end"
	for _, c := range n.servers {
		c.Expect(Integer(1), "PUBLISH", end, "")
	}
	byShard := make([][]string, len(f.Shards))
	for open := len(n.servers); open > 0; {
		message := Texts(n.subscriber.Receive())
		channel, key := message[2], message[3]
		if channel == end {
			open--
			continue
		}
		if strings.HasPrefix(channel, "__keyspace@") {
			_, key, _ = strings.Cut(channel, "__:")
		}
		shard := f.Server.Placement(PoolName).Shard([]byte(key))
		byShard[shard] = append(byShard[shard], channel+" "+message[3])
	}
	return slices.Concat(byShard...)
}

func TestNotificationsAcrossShardsMatchOneRedis(t *testing.T) {
	t.Parallel()
	overEveryServer(t, func(t *testing.T, f *Fixture, options difftest.Options) {
		reference, subject, heard := listen(t, options.Reference, options.Reference), listen(t, options.Subject, f.Shards...), 0
		options.Compare = func() string {
			want, got := reference.take(f), subject.take(f)
			if heard += len(want); !slices.Equal(want, got) {
				return fmt.Sprintf("reference announced %q\nsubject announced   %q", want, got)
			}
			return ""
		}
		// The test's own subscriber would be counted.
		options.Omit = func(name string, _ []string) bool { return strings.Contains(name, "pub") }
		options.Steps, options.Seed = 1100, 10
		if difftest.Run(t, options); heard == 0 {
			t.Error("nothing was announced")
		}
	})
}
