package transaction_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestTransactionsAnswerAsRedis(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			EXEC
			DISCARD
			MULTI
			EXEC
			MULTI
			MULTI
			WATCH {t}a
			SET {t}a 1
			INCR {t}a
			LPOP {t}a
			MGET {t}a {t}b
			BLPOP {t}list 0
			PING
			CLIENT SETNAME inside
			UNWATCH
			WAIT 1 0
			EXEC
			CLIENT GETNAME
			MULTI
			INCR {t}a
			NOSUCH
			INCR {t}a
			EXEC
			MULTI
			INCR {t}a
			GET
			EXEC
			MULTI
			SAVE
			EXEC extra
			EXEC
			MULTI
			INCR {t}a
			DISCARD
			MULTI
			SELECT 2
			SET {t}a two
			SELECT 99
			EXEC
			GET {t}a
			SELECT 0
			GET {t}a
			WATCH {t}a {t}b
			SET {t}b changed
			MULTI
			INCR {t}a
			EXEC
			WATCH {t}a
			SELECT 2
			MULTI
			GET {t}a
			EXEC
			WATCH {t}a
			SET {t}a again
			UNWATCH
			MULTI
			GET {t}a
			EXEC
			MULTI
			RESET
			GET {t}a`)
	})
}

func TestWithoutCrossShardWritesExecRefusesWholeAndSaysWhy(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithoutCrossShardWrites)
	c, a, b := f.Dial(), f.KeyOn(0, "a"), f.KeyOn(1, "b")
	for script, fragments := range map[string][]string{
		"MULTI; SET a 1; SET b 1; INCR a":  {a, b, "hash tag"},
		"MULTI; MSET a 1 b 1":              {a, b, "hash tag"},
		"MULTI; SET a 1; RENAME a b":       {a, b, "hash tag"},
		"WATCH b; MULTI; SET a 1":          {a, b, "hash tag"},
		"WATCH a; WATCH b; MULTI; SET a 1": {a, b, "hash tag"},
		"MULTI; SET a 1; FLUSHDB":          {"spans every shard"},
		"MULTI; RPUSH a 1; SORT a BY w*":   {"spans every shard"},
	} {
		for line := range strings.SplitSeq(strings.NewReplacer("a", a, "b", b).Replace(script), ";") {
			if reply := string(c.Do(Words(line)...).Raw); reply != OK && reply != Queued {
				t.Fatalf("%s: %s gave %q", script, line, reply)
			}
		}
		c.ExpectError(Words("EXEC"), append(fragments, "CROSSSLOT", "cross_shard_writes is false")...)
		c.Expect(Integer(0), "DBSIZE")
	}
}

func TestAPoolOfOneShardTakesAnyTransaction(t *testing.T) {
	t.Parallel()
	SameAsRedis(t, OwnStore, "MULTI\nMSET a 1 b 2\nDBSIZE\nFLUSHDB\nDBSIZE\nEXEC", WithShards(1))
	SameAsRedis(t, OwnStore, "MULTI\nSET a 1\nSCAN 0\nDEL a\nEXEC", WithShards(1))
}

func TestAShardsRefusalAtQueueingIsNamed(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(1))
	f.DialShard(0).Expect(OK, "CONFIG", "SET", "maxmemory", "1")
	c := f.Dial()
	c.SendRaw("MULTI\r\nSET k v\r\nEXEC\r\nGET k\r\n")
	c.ExpectReplies(OK, Queued)
	ExpectError(t, c.Receive(), "EXECABORT", "OOM")
	c.ExpectReplies("$-1\r\n")
}

func TestSelectInATransactionDoesNotMoveOtherClients(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(1))
	a, b := f.Dial(), f.Dial()
	b.Expect(OK, "SET", "k", "zero")
	a.SendRaw("MULTI\r\nSELECT 1\r\nSET k one\r\nEXEC\r\n")
	a.ExpectReplies(OK, Queued, Queued, "*2\r\n"+OK+OK)
	b.Expect(Bulk("zero"), "GET", "k")
}

func TestAWatchFailsWhenItsLinkWasLost(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays, WithShards(1))
	c := f.DialRESP3()
	c.Expect(OK, "WATCH", "k")
	f.Relays[0].Cut()
	testkit.Eventually(t, "the link is down", func() bool { return f.Stats().Shards[0].Links == 0 })
	c.SendRaw("WATCH {k}2\r\nMULTI\r\nSET k v\r\nEXEC\r\nGET k\r\n")
	c.ExpectReplies(OK, OK, Queued, "_\r\n", "_\r\n")
}

func TestAWatchDoesNotOutliveItsClient(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(1))
	first, second := f.Dial(), f.Dial()
	first.Expect(OK, "WATCH", "{k}1")
	first.Close()
	testkit.Eventually(t, "the client is gone", func() bool { return f.Stats().Clients == 1 })
	second.SendRaw("WATCH {k}2\r\nSET {k}1 changed\r\nMULTI\r\nINCR {k}2\r\nEXEC\r\n")
	second.ExpectReplies(OK, OK, OK, Queued, "*1\r\n:1\r\n")
}

func TestOptimisticIncrementsAreNeverLost(t *testing.T) {
	t.Parallel()
	const clients, increments = 6, 50
	f := Start(t, OwnStore)
	var running sync.WaitGroup
	for range clients {
		c := f.Dial()
		running.Go(func() {
			for done := 0; done < increments; {
				_, _ = c.TryDo("WATCH", "n") // EXEC shows any failure.
				read, _ := c.TryDo("GET", "n")
				n, _ := strconv.Atoi(read.String())
				_, _ = c.TryDo("MULTI")
				_, _ = c.TryDo("SET", "n", strconv.Itoa(n+1))
				if outcome, err := c.TryDo("EXEC"); err != nil {
					t.Error(err)
					return
				} else if !outcome.Null {
					done++
				}
			}
		})
	}
	running.Wait()
	f.Dial().Expect(Bulk(strconv.Itoa(clients*increments)), "GET", "n")
}
