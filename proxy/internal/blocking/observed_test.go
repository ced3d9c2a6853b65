package blocking_test

import (
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestAClientCountsAsBlockedOnlyOnceItsWaitIsInPlace(t *testing.T) {
	t.Parallel()
	for _, shards := range []int{1, 2} { // A lone shard has the wait itself.
		f := Start(t, StockRedis, WithShards(shards), WithRelays)
		list, stream := f.KeyOn(0, "list"), f.KeyOn(0, "stream")
		popper, reader, operator, direct := f.Dial(), f.Dial(), f.Dial(), f.DialShard(0)
		f.Relays[0].Stall()
		popper.Send("BLPOP", list, "0")
		reader.Send("XREAD", "BLOCK", "0", "STREAMS", stream, "$")
		f.AwaitRequests("blpop", 1)
		f.AwaitRequests("xread", 1)
		blocked := func() int { return strings.Count(operator.Do("CLIENT", "LIST").String(), "flags=b") }
		if count := blocked(); count != 0 {
			t.Errorf("%d clients count as blocked before the shard has heard of them", count)
		}
		f.Relays[0].Resume()
		testkit.Eventually(t, "both are blocked", func() bool { return blocked() == 2 })
		direct.Do("XADD", stream, "1-1", "f", "v")
		operator.SendRaw("RPUSH " + list + " first second\r\nBLPOP " + list + " 0\r\n")
		popper.ExpectReplies(Array(list, "first"))
		if entries := reader.Receive(); entries.At(0).At(1).At(0).At(0).String() != "1-1" {
			t.Errorf("XREAD gave %q", entries.Raw)
		}
	}
}

func TestABlockingCommandEntersTheSlowLogOnceWhenItEnds(t *testing.T) {
	t.Parallel()
	for name, address := range map[string]string{"Redis": StockRedis(t), "the store": OwnStore(t), "the proxy": Start(t, OwnStore).Address()} {
		operator, waiter := testkit.Dial(t, address), testkit.Dial(t, address)
		id := waiter.Do("CLIENT", "ID").String()
		operator.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "0")
		for _, c := range []struct{ wait, end string }{
			{"BLPOP list 0", "RPUSH list element"},
			{"BLPOP list 0", "CLIENT UNBLOCK " + id},
			{"BZPOPMIN sorted 0", "CLIENT UNBLOCK " + id + " ERROR"},
			{"XREAD BLOCK 0 STREAMS stream 0-0", "XADD stream 1-1 f v"},
		} {
			expectEntries := func(want int) {
				t.Helper()
				count := 0
				for _, entry := range operator.Do("SLOWLOG", "GET", "-1").Elements {
					if slices.Equal(Texts(entry.At(3)), Words(c.wait)) {
						count++
					}
				}
				if count != want {
					t.Errorf("%s has %d entries for %s, which %s ends; want %d", name, count, c.wait, c.end, want)
				}
			}
			operator.Expect(OK, "SLOWLOG", "RESET")
			waiter.Send(Words(c.wait)...)
			testkit.Eventually(t, "it is blocked", func() bool { return InfoField(operator, "clients", "blocked_clients") == "1" })
			expectEntries(0)
			operator.Do(Words(c.end)...)
			waiter.Receive()
			expectEntries(1)
		}
	}
}
