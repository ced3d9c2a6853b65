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
			options := difftest.Options{Reference: kind(t), Steps: 1100, Pipeline: 16, SeveralKeys: true, Newer: name == "redis8" || name == "valkey"}
			switch name {
			case "own":
				kind = OwnStore
			case "valkey": // 9.1 itself stalls on a large argument that is pipelined behind a blocked command.
				options.Pipeline = 1
			}
			// What the proxy answers by itself is worded as by 7.2, such as the error for a nested MULTI.
			options.Families = slices.DeleteFunc(difftest.Families(), func(family string) bool {
				return options.Newer && slices.Contains(Words("connection pubsub script transaction"), family)
			})
			options.Omit = func(name string, args []string) bool { // Only 7.2 takes a cursor such as -1.
				return options.Newer && name == "scan" && len(args) > 1 && args[1] != "0"
			}
			f := Start(t, kind)
			options.Subject = f.Address()
			test(t, f, options)
		})
	}
}

func TestRandomTransactionsAcrossShardsMatchOneRedis(t *testing.T) {
	t.Parallel()
	overEveryServer(t, func(t *testing.T, _ *Fixture, options difftest.Options) {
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
		n.servers = append(n.servers, testkit.Dial(t, server))
	}
	return n
}

func (n notifications) choose(classes string) {
	for _, c := range n.servers {
		if c.Do("CONFIG", "SET", "notify-keyspace-events", classes+"oc").Err() != nil { // Only Redis 8 has those two.
			c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", classes)
		}
	}
}

// take returns the messages so far, in their order for each key's shard. Misses have no
// order: a command across shards reads before its transaction's earlier commands are applied.
func (n notifications) take(f *Fixture) []string {
	const end = "__key_end"
	for _, c := range n.servers {
		c.Expect(Integer(1), "PUBLISH", end, "")
	}
	byShard, misses := make([][]string, len(f.Shards)), []string(nil)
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
		if shard, event := f.Server.Placement(PoolName).Shard([]byte(key)), channel+" "+message[3]; strings.Contains(event, "keymiss") {
			misses = append(misses, event)
		} else {
			byShard[shard] = append(byShard[shard], event)
		}
	}
	slices.Sort(misses)
	return append(slices.Concat(byShard...), misses...)
}

// missesMore reports whether the proxy may look at keys that Redis would not: while it waits, or past a read's key of the wrong type.
func missesMore(name string, args []string) bool {
	return slices.Contains(args, "BLOCK") || slices.Contains(Words(`blpop brpop blmpop blmove brpoplpush bzpopmin bzpopmax bzmpop
		sinter sintercard sunion sdiff zinter zintercard zunion zdiff pfcount lcs xread`), name)
}

func TestNotificationsAcrossShardsMatchOneRedis(t *testing.T) {
	t.Parallel()
	overEveryServer(t, func(t *testing.T, f *Fixture, options difftest.Options) {
		reference, subject, heard := listen(t, options.Reference, options.Reference), listen(t, options.Subject, f.Shards...), 0
		options.Compare = func() string {
			want, got := reference.take(f), subject.take(f)
			if heard += len(want); !slices.Equal(want, got) {
				for len(want) > 0 && len(got) > 0 && want[0] == got[0] {
					want, got = want[1:], got[1:]
				}
				return fmt.Sprintf("reference then announced %q\nsubject then announced   %q", want, got)
			}
			return ""
		}
		options.Steps, options.Pipeline, options.Seed = 500, 1, 10 // In a pipeline, commands on different keys may overtake each other.
		omitted := options.Omit
		for _, classes := range []string{"KEAn", "KEAnm"} {
			reference.choose(classes)
			subject.choose(classes)
			options.Omit = func(name string, args []string) bool { // The test's own subscriber would be counted.
				return omitted(name, args) || strings.Contains(name, "pub") || strings.Contains(classes, "m") && missesMore(name, args)
			}
			options.Seed, heard = options.Seed+1, 0
			if difftest.Run(t, options); heard == 0 {
				t.Error("nothing was announced")
			}
		}
	})
}
