package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

const clientMemoryBytes = 4 << 20

func awaitEviction(f *Fixture) {
	f.T.Helper()
	testkit.Eventually(f.T, "the client is evicted", func() bool { return f.Stats().Evictions == 1 })
}

func awaitNothingHeld(f *Fixture) {
	f.T.Helper()
	testkit.Eventually(f.T, "nothing is held", func() bool { return f.Server.Stats().ClientBytes == 0 })
}

func TestWhateverAClientHasTheProxyHoldIsCounted(t *testing.T) {
	t.Parallel()
	value := strings.Repeat("v", 256<<10)
	get := func(count int, key string) []string { return slices.Repeat([]string{key}, count) }
	var channels []string
	for i := range 10_000 {
		channels = append(channels, fmt.Sprint(i))
	}
	// The shard of "stalled" does not answer, and those of "a" and "b" have the value.
	for name, requests := range map[string]func(a, b, stalled string) string{
		"unread replies":      func(a, _, _ string) string { return strings.Repeat(Array("GET", a), 200) },
		"parked replies":      func(a, _, stalled string) string { return Array("GET", stalled) + strings.Repeat(Array("GET", a), 20) },
		"an unfinished value": func(_, _, _ string) string { return "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$5000000\r\n" + value },
		"a transaction":       func(a, _, _ string) string { return Array("MULTI") + strings.Repeat(Array("SET", a, value), 20) },
		"subscriptions":       func(_, _, _ string) string { return Array(append([]string{"SUBSCRIBE"}, channels...)...) },
		"a blocked command": func(a, _, _ string) string {
			return Array(slices.Concat([]string{"BLPOP"}, get(8, a+value), get(30_000, "{"+value[:30]+"}"), []string{"0"})...)
		},
		"one reply": func(a, _, _ string) string { return Array(append([]string{"MGET"}, get(40, a)...)...) },
		"a transaction's reply": func(a, _, _ string) string {
			return Array("MULTI") + strings.Repeat(Array("GET", a), 40) + Array("EXEC")
		},
		"parts of fan-outs": func(a, b, stalled string) string {
			return strings.Repeat(Array("MGET", a, b, stalled), 10)
		},
		"names": func(_, _, _ string) string {
			name := strings.Repeat(value, 6)
			return Array("CLIENT", "SETNAME", name) + Array("CLIENT", "SETINFO", "lib-name", name) + Array("CLIENT", "SETINFO", "lib-ver", name)
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := Start(t, OwnStore, WithShards(3), WithRelays, WithLoops(1), WithClientMemory(clientMemoryBytes))
			bystander, greedy, a, b := f.Dial(), f.Dial(), f.KeyOn(0, "a"), f.KeyOn(1, "b")
			bystander.Expect(OK, "MSET", a, value, b, value)
			if name == "parked replies" || name == "parts of fan-outs" {
				f.Relays[2].Stall()
			}
			sent := SendInBackground(greedy, requests(a, b, f.KeyOn(2, "stalled")))
			awaitEviction(f)
			<-sent
			bystander.Expect(Bulk(value), "GET", a)
			f.Relays[2].Resume()
			awaitNothingHeld(f)
			if stats := f.Stats(); stats.ForwardErrors > 0 || stats.Evictions != 1 {
				t.Errorf("%d requests failed and %d clients were evicted", stats.ForwardErrors, stats.Evictions)
			}
		})
	}
}

func TestAReplyTooLargeIsSkippedEvenIfItsClientHasLeft(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), WithRelays, WithLoops(1), WithClientMemory(clientMemoryBytes))
	bystander, greedy := f.Dial(), f.Dial()
	f.DialShard(0).Do("SETRANGE", "k", fmt.Sprint(2*clientMemoryBytes), "v")
	id := greedy.Do("CLIENT", "ID").String()
	f.Relays[0].DelayReplies()
	greedy.Send("GET", "k")
	f.AwaitRequests("get", 1)
	bystander.Expect(Integer(1), "CLIENT", "KILL", "ID", id)
	bystander.Send("INCR", "n")
	f.Relays[0].Resume()
	bystander.ExpectReplies(Integer(1))
	awaitEviction(f)
	awaitNothingHeld(f)
}

func TestRepliesThatWaitForAReplicaAreCounted(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1), WithClientMemory(clientMemoryBytes), WithConfig(func(p *conf.Pool) { p.WriteAck.Mode = conf.AckReplica }))
	// The replies of one round are all held before the shard is asked about its replicas.
	f.DialShard(0).Do("SETRANGE", "k", "60000", "v")
	f.Dial().SendRaw(Array("SET", "other", "v") + strings.Repeat(Array("GET", "k"), 200))
	awaitEviction(f)
}

func TestAValueThatFitsGoesThroughAtTheCostOfAnotherLoopsGreedierClient(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithClientMemory(clientMemoryBytes))
	c, greedy, value := f.Dial(), f.Dial(), strings.Repeat("v", clientMemoryBytes*3/4)
	c.SendRaw(Array("SET", "k", value) + Array("GET", "k"))
	c.ExpectReplies(OK, Bulk(value))
	c.SendRaw(Array("MULTI") + Array("SET", "k", value) + Array("EXEC"))
	c.ExpectReplies(OK, Queued, "*1\r\n"+OK)
	awaitNothingHeld(f)

	greedy.Expect(OK, "MULTI")
	greedy.Expect(Queued, "SET", "k", value)
	c.Expect(OK, "SET", "k", value[:len(value)/2])
	greedy.ExpectClosed()
	awaitEviction(f)
}

func TestTooManyArgumentsAreRefusedAtTheHeader(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore, WithShards(1), WithClientMemory(1<<30)).Dial()
	c.SendRaw("*4194305\r\n")
	ExpectError(t, c.Receive(), "at most 4194304 arguments")
	c.ExpectClosed()
}
