package streamcmd_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

const ok = "+OK\r\n"

// scene is a play for several clients of one server, whose replies it records.
type scene struct {
	t          *testing.T
	address    string
	actor      *testkit.Conn
	waiters    []*testkit.Conn
	transcript strings.Builder
}

// playOnBoth requires the same transcript from Redis and from the store. A line
// is a command, "wait COMMAND" for a new client that blocks in it, or "hear N"
// for the reply to the Nth of those.
func playOnBoth(t *testing.T, redis, store string, lines ...string) {
	t.Helper()
	var transcripts []string
	for _, address := range []string{redis, store} {
		s := scene{t: t, address: address, actor: testkit.Dial(t, address)}
		s.actor.Do("FLUSHALL")
		for _, line := range lines {
			s.play(line)
		}
		for _, waiter := range s.waiters {
			waiter.Close()
		}
		storetest.AwaitInfo(t, s.actor, "blocked_clients", 0)
		transcripts = append(transcripts, s.transcript.String())
	}
	if transcripts[0] != transcripts[1] {
		t.Errorf("Redis:\n%s\nthe store:\n%s", transcripts[0], transcripts[1])
	}
}

func (s *scene) play(line string) {
	blocked := func() int { return storetest.InfoNumber(s.t, s.actor, "blocked_clients") }
	switch words := strings.Fields(line); words[0] {
	case "wait":
		waiter, before := testkit.Dial(s.t, s.address), blocked()
		waiter.Send(words[1:]...)
		storetest.AwaitInfo(s.t, s.actor, "blocked_clients", before+1)
		s.waiters = append(s.waiters, waiter)
	case "hear":
		index, _ := strconv.Atoi(words[1])
		fmt.Fprintf(&s.transcript, "%s: %q, and %d still wait\n", line, s.waiters[index].Receive().Raw, blocked())
	default:
		fmt.Fprintf(&s.transcript, "%s: %q\n", line, s.actor.Do(words...).Raw)
	}
}

func TestBlockedStreamReadersWakeAsInRedis(t *testing.T) {
	t.Parallel()
	const (
		group  = "XGROUP CREATE s g $ MKSTREAM"
		reader = "wait XREAD BLOCK 0 STREAMS s $"
		ann    = "wait XREADGROUP GROUP g ann BLOCK 0 COUNT 1 STREAMS s >"
		bob    = "wait XREADGROUP GROUP g bob BLOCK 0 STREAMS s >"
	)
	redis, store := testkit.StartRedis(t).Addr, storetest.Start(t)
	for name, lines := range map[string][]string{
		"every plain reader gets the entry":    {"XADD s 1 a 1", reader, reader, "XADD s 2 a 2", "hear 0", "hear 1"},
		"a reader of a later ID waits on":      {"wait XREAD BLOCK 0 STREAMS s 5", reader, "XADD s 2 a 2", "hear 1", "XADD s 6 a 6", "hear 0"},
		"only the stream with news is told":    {"wait XREAD BLOCK 0 STREAMS r s $ $", "XADD s 1 a 1", "hear 0"},
		"a transaction is seen whole":          {reader, "MULTI", "XADD s 1 a 1", "XADD s 2 a 2", "XDEL s 1", "EXEC", "hear 0"},
		"a plain reader outlasts its key":      {"XADD s 1 a 1", reader, "DEL s", "SET s x", "DEL s", "XADD s 1 a 1", "XADD s 2 a 2", "hear 0"},
		"a renamed stream wakes a reader":      {reader, "XADD r 1 a 1", "RENAME r s", "hear 0"},
		"consumers are served in turn":         {group, ann, bob, "XADD s 1 a 1", "hear 0", "XADD s 2 a 2", "hear 1", "XPENDING s g"},
		"consumers share a batch":              {group, ann, bob, "MULTI", "XADD s 1 a 1", "XADD s 2 a 2", "XADD s 3 a 3", "EXEC", "hear 0", "hear 1"},
		"a deleted consumer comes back":        {group, ann, "XGROUP DELCONSUMER s g ann", "XADD s 1 a 1", "hear 0", "XINFO GROUPS s"},
		"destroying the group ends the wait":   {group, ann, reader, "XGROUP DESTROY s g", "hear 0"},
		"deleting the key ends the wait":       {group, ann, reader, "DEL s", "hear 0"},
		"expiry ends the wait":                 {group, ann, "PEXPIRE s 1", "hear 0"},
		"another type ends the wait":           {group, ann, "SET s x", "hear 0"},
		"flushing ends the wait":               {group, ann, "FLUSHALL", "hear 0"},
		"swapping databases ends the wait":     {group, ann, "SWAPDB 0 1", "hear 0"},
		"rewinding the group does not wake it": {"XADD s 1 a 1", group, ann, "XGROUP SETID s g 0", "XPENDING s g", "XADD s 2 a 2", "hear 0"},
		"a script may not ask to block":        {"EVAL return(redis.call('XREAD','BLOCK',0,'STREAMS','s','$')) 0"},
		"nothing blocks in a transaction":      {group, "MULTI", "XREAD BLOCK 0 STREAMS s $", "XREADGROUP GROUP g ann BLOCK 0 STREAMS s >", "EXEC"},
	} {
		t.Run(name, func(t *testing.T) { playOnBoth(t, redis, store, lines...) })
	}
}

func TestApproximateTrimmingStopsWhereRedisDoes(t *testing.T) {
	t.Parallel()
	redis, store := testkit.Dial(t, testkit.StartRedis(t).Addr), testkit.Dial(t, storetest.Start(t))
	for _, c := range []*testkit.Conn{redis, store} {
		storetest.Pipeline(t, c, 30_000, func(number string) []string {
			return []string{"XADD", "s", number + "-1", "field" + number[:1], strings.Repeat(number, int(number[len(number)-1]-'0')*2)}
		})
	}
	for _, line := range []string{"MAXLEN ~ 29000", "MINID ~ 2345", "MAXLEN ~ 10", "MAXLEN ~ 10 LIMIT 150", "MAXLEN 5000", "MAXLEN ~ 10 LIMIT 0"} {
		trim := strings.Fields("XTRIM s " + line)
		store.Expect(string(redis.Do(trim...).Raw), trim...)
	}
}

func TestAStreamGivesBackAllTheMemoryItCounted(t *testing.T) {
	t.Parallel()
	const entries = 5000
	c := testkit.Dial(t, storetest.Start(t))
	usage := func() int64 { return c.Do("MEMORY", "USAGE", "s").Int }
	c.Do("XGROUP", "CREATE", "s", "kept", "$", "MKSTREAM")
	empty := usage()
	storetest.Pipeline(t, c, entries, func(number string) []string {
		return []string{"XADD", "s", number + "-1", "field", "twenty bytes of text"}
	})
	filled := usage()
	c.Do("XGROUP", "CREATE", "s", "g", "0")
	c.Do("XREADGROUP", "GROUP", "g", "ann", "STREAMS", "s", ">")
	c.Do("XREADGROUP", "GROUP", "kept", "ann", "STREAMS", "s", ">")
	c.Do("XAUTOCLAIM", "s", "kept", "bob", "0", "-")
	if perEntry, perDelivery := (filled-empty)/entries, (usage()-filled)/entries/2; perEntry < 20 || perEntry > 40 || perDelivery < 32 {
		t.Errorf("an entry counts as %d bytes and a delivery as %d", perEntry, perDelivery)
	}
	for _, line := range []string{"XACK s kept 7-1", "XDEL s 9-1", "XGROUP DESTROY s g", "XGROUP DELCONSUMER s kept ann", "XGROUP DELCONSUMER s kept bob", "XTRIM s MAXLEN 0"} {
		c.Do(strings.Fields(line)...)
	}
	if left := usage(); left != empty {
		t.Errorf("the emptied stream counts as %d bytes, not %d", left, empty)
	}
}

func TestAStreamStaysOrderedWhenItsLastIDIsSetBackBehindDeletedEntries(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	for _, line := range []string{"XADD s 5 a 1", "XADD s 9 a 1", "XDEL s 9", "XTRIM s MINID 7", "XSETID s 9 MAXDELETEDID 1", "XSETID s 1", "XADD s 2 a 1"} {
		if err := c.Do(strings.Fields(line)...).Err(); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
	}
	c.Expect(ok, "RESTORE", "copy", "0", c.Do("DUMP", "s").String())
	c.Expect("*1\r\n*2\r\n$3\r\n2-0\r\n*2\r\n$1\r\na\r\n$1\r\n1\r\n", "XREVRANGE", "copy", "3", "-")
}
