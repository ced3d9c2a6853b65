package pause_test

import (
	"math"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

const longMillis = "600000"

func TestPauseAnswersAsRedisDoes(t *testing.T) {
	t.Parallel()
	SameAsRedis(t, OwnStore, `
		CLIENT PAUSE
		CLIENT PAUSE soon
		CLIENT PAUSE -1
		CLIENT PAUSE 9223372036854775807
		CLIENT PAUSE soon reads
		CLIENT PAUSE 1 write all
		CLIENT UNPAUSE now
		CLIENT UNPAUSE
		CLIENT PAUSE 0
		SET k v
		CLIENT PAUSE 600000 WRITE
		GET k
		EVAL_RO "return 1" 0
		MULTI
		GET k
		EXEC
		CLIENT UNPAUSE
		MULTI
		SET k w
		CLIENT PAUSE 600000 write
		EXEC
		GET k`)
}

// sendPaused returns once the proxy has read a command, and has left it in the client's input.
func sendPaused(f *Fixture, c *testkit.Conn, line string) {
	f.T.Helper()
	c.Send(Words(line)...)
	testkit.Eventually(f.T, line+" waits", func() bool {
		clients, _ := f.Server.Clients(PoolName, math.MaxInt)
		for _, each := range clients {
			if each.Address == c.LocalAddr().String() {
				return each.BufferedBytes == len(Array(Words(line)...))
			}
		}
		return false
	})
}

func TestAPauseOfWritesHoldsAllThatRedisWouldReplicate(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	operator, queued := f.Dial(), f.Dial()
	queued.SendRaw("MULTI\r\nINCR n\r\n")
	queued.ExpectReplies(OK, Queued)
	operator.Expect(OK, "CLIENT", "PAUSE", longMillis, "WRITE")
	operator.Expect(OK, "CLIENT", "PAUSE", "0", "WRITE") // It does not shorten the first.
	queued.Send("EXEC")
	testkit.Eventually(t, "a paused client counts as blocked", func() bool {
		return resp.InfoFields(operator.Do("INFO", "clients").String())["blocked_clients"] == "1"
	})
	replies := map[*testkit.Conn]string{queued: "*1\r\n:1\r\n"}
	for line, reply := range map[string]string{
		"SET k v": OK, "MSET a 1 b 2 c 3": OK, "PUBLISH news x": Integer(0), "PFCOUNT h": Integer(0), "EVAL return(1) 0": Integer(1), "BLPOP l 0.01": "*-1\r\n",
	} {
		c := f.Dial()
		sendPaused(f, c, line)
		replies[c] = reply
	}
	operator.Expect(Integer(0), "DBSIZE")
	f.DialShard(0).Expect(Integer(0), "PUBLISH", "shards", "are not paused")

	operator.Expect(OK, "CLIENT", "UNPAUSE")
	for c, reply := range replies {
		c.ExpectReplies(reply)
	}
}

func TestAPauseOfAllEndsByItself(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c, began := f.Dial(), time.Now()
	c.Expect(OK, "CLIENT", "PAUSE", "200")
	if f.Dial().Expect("+PONG\r\n", "PING"); time.Since(began) < 200*time.Millisecond {
		t.Errorf("PING was answered after %v", time.Since(began))
	}
}

func TestPauseIsAnsweredAfterTheWritesUnderWay(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	writer, waiter, operator, key := f.Dial(), f.Dial(), f.Dial(), f.KeyOn(0, "k")
	waiter.Send("BLPOP", f.KeyOn(1, "list"), "0") // It is not waited for.
	f.AwaitWaiters(1)
	writer.Expect(OK, "SET", key, "old")
	f.Relays[0].Stall()
	writer.Send("SET", key, "new")
	f.AwaitRequests("set", 2)
	operator.Send("CLIENT", "PAUSE", longMillis, "WRITE")
	f.AwaitRequests("client|pause", 1)
	sendPaused(f, f.Dial(), "DEL "+key)
	if pauses := f.Stats().Commands["client|pause"]; pauses.Answered() != 0 {
		t.Error("the pause was confirmed before a write had reached its shard")
	}
	f.Relays[0].Resume()
	operator.ExpectReplies(OK)
	f.DialShard(0).Expect(Bulk("new"), "GET", key)
}

func TestAPausedWriteIsDroppedIfItsClientOrTheProxyGoes(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(1))
	operator, leaver, stayer := f.Dial(), f.Dial(), f.Dial()
	operator.Expect(OK, "CLIENT", "PAUSE", longMillis, "WRITE")
	sendPaused(f, leaver, "SET left 1")
	leaver.CloseWrite()
	testkit.Eventually(t, "the proxy has seen the hang-up", func() bool { return f.Stats().ClientEOFs == 1 })
	operator.Expect(OK, "CLIENT", "UNPAUSE")
	leaver.ExpectClosed()

	operator.Expect(OK, "CLIENT", "PAUSE", longMillis, "WRITE")
	sendPaused(f, stayer, "SET stayed 1")
	f.Stop()
	stayer.ExpectClosed()
	f.DialShard(0).Expect(Integer(0), "DBSIZE")
}
