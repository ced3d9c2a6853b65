package proxy_test

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
)

func TestEveryReplyArrivesAfterTheClientStopsSending(t *testing.T) {
	t.Parallel()
	const count = 5000
	f := start(t, ownStore)
	f.dial().Expect(integer(1), "RPUSH", "queue", "job")
	c := f.dial()
	var pipeline strings.Builder
	for i := range count {
		pipeline.WriteString(array("INCRBY", "k"+strconv.Itoa(i), strconv.Itoa(i)))
	}
	c.SendRaw(pipeline.String() + "DBSIZE\r\nBLPOP queue 0\r\nPING\r\n*2\r\n$3\r\nGET")
	c.CloseWrite()
	for i := range count {
		c.ExpectReplies(integer(i))
	}
	c.ExpectReplies(integer(count+1), array("queue", "job"), "+PONG\r\n")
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
			f := start(t, ownStore, withRelays, withTimeout(0))
			f.relays[0].Stall()
			var clients []*testkit.Conn
			for range 5 {
				c := f.dial()
				c.SendRaw(strings.Repeat(array("GET", f.keyOn(0, "k")), 1500))
				clients = append(clients, c)
			}
			if taken := f.awaitStandstill("get"); taken == 5*1500 {
				t.Fatal("the clients were not paused")
			}
			for _, c := range clients {
				hangUp(c.Conn.(*net.TCPConn))
				c.Close()
			}
			testkit.Eventually(t, "the clients are gone", func() bool { return f.stats().Clients == 0 })
			f.relays[0].Resume()
			f.dial().Expect("$-1\r\n", "GET", f.keyOn(0, "k"))
		})
	}
}

func TestQuitFollowsTheEarlierRepliesAndEndsTheRest(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	c := f.dial()
	c.SendRaw("SET a 1\r\nQUIT\r\nSET a 2\r\n")
	c.ExpectReplies(ok, ok)
	c.ExpectClosed()
	f.dial().Expect(bulk("1"), "GET", "a")
}

func TestStoppingAnswersWhatWasReceivedAndReleasesWaiters(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays)
	busy, idle, blocked, address := f.dial(), f.dial(), f.dial(), f.address()
	idle.Expect("+PONG\r\n", "PING")
	blocked.Send("BLPOP", f.keyOn(1, "queue"), "0")
	f.awaitBlocked(1)
	f.relays[0].DelayReplies()
	busy.Send("INCR", f.keyOn(0, "k"))
	f.awaitRequests("incr", 1)

	go f.stop()
	idle.ExpectClosed()
	blocked.ExpectClosed()
	if conn, err := net.Dial("tcp", address); err == nil {
		conn.Close()
		t.Error("a stopping proxy still accepts")
	}
	f.relays[0].Resume()
	busy.ExpectReplies(integer(1))
	busy.ExpectClosed()
}

func TestCommandsOfAClientThatWritesAndLeavesAllRun(t *testing.T) {
	t.Parallel()
	for _, listen := range []conf.Address{tcp("127.0.0.1:0"), {Network: conf.Unix, Addr: testkit.SocketDir(t) + "/s"}} {
		f := start(t, ownStore, withConfig(func(pool *conf.Pool) { pool.Listen = listen }))
		c := f.dial()
		c.SendRaw(strings.Repeat("INCR n\r\n", 1000) + strings.Repeat("PUBLISH c m\r\nWAIT 0 0\r\nINCR n\r\n", 10))
		c.Close()
		reader := f.dial()
		testkit.Eventually(t, "all have run", func() bool { return reader.Do("GET", "n").String() == "1010" })
		testkit.Eventually(t, "the client is gone", func() bool { return f.stats().Clients == 1 })
	}
}
