package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"

	"keyway/internal/redis/resp"
	. "keyway/internal/testkit/proxytest"
)

func TestPipelinedPairsOfSetAndDelLeaveNoKey(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		const pairs = 10_000
		f := Start(t, kind)
		c := f.Dial()
		var pipeline strings.Builder
		for i := range pairs {
			key := fmt.Sprint("k", i)
			pipeline.WriteString(Array("SET", key, "v") + Array("DEL", key))
		}
		c.SendRaw(pipeline.String())
		for range pairs {
			c.ExpectReplies(OK, Integer(1))
		}
		for shard := range f.Shards {
			f.DialShard(shard).Expect(Integer(0), "DBSIZE")
		}
	})
}

func TestRepliesKeepRequestOrderBehindASlowShard(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	c, slow, fast := f.Dial(), f.KeyOn(0, "slow"), f.KeyOn(1, "fast")
	c.Expect(Integer(2), "RPUSH", slow, "a", "b")
	f.Relays[0].DelayReplies()
	c.Send("LRANGE", slow, "0", "-1")
	c.Send("ECHO", "x")
	c.Send("INCR", fast)
	direct := f.DialShard(1)
	for string(direct.Do("GET", fast).Raw) != Bulk("1") { // The later command is not held back, only its reply.
		continue
	}
	f.Relays[0].Resume()
	c.ExpectReplies(Array("a", "b"), Bulk("x"), Integer(1))
}

// Each client checks its own keys against a model, over every path a command can take.
func TestConcurrentPipelinesSeeTheirOwnWritesInOrder(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	var clients sync.WaitGroup
	for id := range uint64(8) {
		c := f.Dial()
		clients.Go(func() {
			requests, replies := modelledPipeline(id, 3000)
			sent := SendInBackground(c, requests)
			for i, want := range replies {
				if got, err := c.TryReceive(); err != nil || string(got.Raw) != want {
					t.Errorf("client %d, reply %d: got %q (%v), want %q", id, i, got.Raw, err, want)
					c.Close()
					break
				}
			}
			<-sent
		})
	}
	clients.Wait()
}

func modelledPipeline(seed uint64, length int) (requests string, replies []string) {
	random := rand.New(rand.NewPCG(seed, 1))
	var databases [2]map[string]string
	databases[0], databases[1] = map[string]string{}, map[string]string{}
	values := databases[0]
	var pipeline strings.Builder
	add := func(reply string, words ...string) {
		pipeline.WriteString(Array(words...))
		replies = append(replies, reply)
	}
	key := func() string { return fmt.Sprintf("c%d:%d", seed, random.IntN(12)) }
	get := func(key string) string {
		if value, found := values[key]; found {
			return Bulk(value)
		}
		return "$-1\r\n"
	}
	for step := range length {
		a, b, value := key(), key(), strconv.Itoa(step)
		switch choice := random.IntN(20); {
		case choice < 5:
			values[a] = value
			add(OK, "SET", a, value)
		case choice < 10:
			add(get(a), "GET", a)
		case choice < 12:
			values[a], values[b] = value, value+"b"
			add(OK, "MSET", a, value, b, value+"b")
		case choice < 15:
			add("*3\r\n"+get(a)+get(b)+get(a), "MGET", a, b, a)
		case choice < 16:
			before := len(values)
			delete(values, a)
			delete(values, b)
			add(Integer(before-len(values)), "DEL", a, b)
		case choice < 17:
			add(Bulk(value), "ECHO", value)
		case choice < 18:
			database := random.IntN(2)
			values = databases[database]
			add(OK, "SELECT", strconv.Itoa(database))
		case choice < 19:
			add(OK, "MULTI")
			add(Queued, "GETSET", a, value)
			add("*1\r\n"+get(a), "EXEC")
			values[a] = value
		default:
			add(Integer(1), "RPUSH", a+"list", value)
			add(string(resp.AppendCommand(nil, a+"list", value)), "BLPOP", b+"list", a+"list", "0")
		}
	}
	return pipeline.String(), replies
}
