package proxy_test

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestEveryReplyArrivesAfterTheClientStopsSending(t *testing.T) {
	t.Parallel()
	const count = 5000
	f := Start(t, OwnStore)
	f.Dial().Expect(Integer(1), "RPUSH", "queue", "job")
	c := f.Dial()
	var pipeline strings.Builder
	for i := range count {
		pipeline.WriteString(Array("INCRBY", "k"+strconv.Itoa(i), strconv.Itoa(i)))
	}
	c.SendRaw(pipeline.String() + "DBSIZE\r\nBLPOP queue 0\r\nPING\r\n*2\r\n$3\r\nGET")
	c.CloseWrite()
	for i := range count {
		c.ExpectReplies(Integer(i))
	}
	c.ExpectReplies(Integer(count+1), Array("queue", "job"), "+PONG\r\n")
	c.ExpectClosed()
}

func TestPausedClientsAreStillSeenToHangUp(t *testing.T) {
	t.Parallel()
	for name, hangUp := range map[string]func(*net.TCPConn){
		"by closing":   func(*net.TCPConn) {},
		"by resetting": func(conn *net.TCPConn) { _ = conn.SetLinger(0) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := Start(t, OwnStore, WithRelays, WithTimeout(0))
			f.Relays[0].Stall()
			var clients []*testkit.Conn
			for range 5 {
				c := f.Dial()
				c.SendRaw(strings.Repeat(Array("GET", f.KeyOn(0, "k")), 1500))
				clients = append(clients, c)
			}
			if taken := f.AwaitStandstill("get"); taken == 5*1500 {
				t.Fatal("the clients were not paused")
			}
			for _, c := range clients {
				hangUp(c.Conn.(*net.TCPConn))
				c.Close()
			}
			testkit.Eventually(t, "the clients are gone", func() bool { return f.Stats().Clients == 0 })
			f.Relays[0].Resume()
			f.Dial().Expect("$-1\r\n", "GET", f.KeyOn(0, "k"))
		})
	}
}

func TestQuitFollowsTheEarlierRepliesAndEndsTheRest(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.Dial()
	c.SendRaw("SET a 1\r\nQUIT\r\nSET a 2\r\n")
	c.ExpectReplies(OK, OK)
	c.ExpectClosed()
	f.Dial().Expect(Bulk("1"), "GET", "a")
}

func TestStoppingAnswersWhatWasReceivedAndReleasesWaiters(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	busy, idle, blocked, address := f.Dial(), f.Dial(), f.Dial(), f.Address()
	idle.Expect("+PONG\r\n", "PING")
	blocked.Send("BLPOP", f.KeyOn(1, "queue"), "0")
	f.AwaitWaiters(1)
	f.Relays[0].DelayReplies()
	busy.Send("INCR", f.KeyOn(0, "k"))
	f.AwaitRequests("incr", 1)

	go f.Stop()
	idle.ExpectClosed()
	blocked.ExpectClosed()
	if conn, err := net.Dial("tcp", address); err == nil {
		conn.Close()
		t.Error("a stopping proxy still accepts")
	}
	f.Relays[0].Resume()
	busy.ExpectReplies(Integer(1))
	busy.ExpectClosed()
}

func TestCommandsOfAClientThatWritesAndLeavesAllRun(t *testing.T) {
	t.Parallel()
	for _, listen := range []conf.Address{TCP("127.0.0.1:0"), {Network: conf.Unix, Addr: testkit.SocketDir(t) + "/s"}} {
		f := Start(t, OwnStore, WithConfig(func(pool *conf.Pool) { pool.Listen = listen }))
		c := f.Dial()
		c.SendRaw(strings.Repeat("INCR n\r\n", 1000) + strings.Repeat("PUBLISH c m\r\nWAIT 0 0\r\nINCR n\r\n", 10))
		c.Close()
		reader := f.Dial()
		testkit.Eventually(t, "all have run", func() bool { return reader.Do("GET", "n").String() == "1010" })
		testkit.Eventually(t, "the client is gone", func() bool { return f.Stats().Clients == 1 })
	}
}
