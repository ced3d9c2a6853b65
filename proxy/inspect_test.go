package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/proxy"
)

func TestTrafficLeavesOutTheLatencyOfBlockingCommands(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withLoops(2))
	f.dial().Expect(ok, "SET", "k", "v")
	f.dial().ExpectError(words("INCR k"), "not an integer")
	f.dial().Expect("*-1\r\n", "BLPOP", "queue", "0.001")

	total, found := f.server.Traffic(f.config.Name)
	if !found || total.Requests != 3 || total.Errors != 1 || total.Answered() != 2 {
		t.Errorf("got %+v, %v; want 3 requests, 1 error and 2 latencies", total, found)
	}
	if _, found := f.server.Traffic("no such pool"); found {
		t.Error("a pool that does not exist has traffic")
	}
}

func TestTheSlowLogIsListedLatestFirstAndWithoutPasswords(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	c := f.dial()
	c.Expect(ok, "CLIENT", "SETNAME", "web")
	c.Expect(ok, "CONFIG", "SET", "slowlog-log-slower-than", "0")
	for _, line := range []string{
		"AUTH hunter2", "AUTH default hunter2", "HELLO 2 AUTH default hunter2", "CONFIG SET requirepass hunter2",
		"ACL SETUSER u >hunter2", "MIGRATE h 1 k 0 1 AUTH hunter2", "GET first", "GET \xff",
	} {
		c.Do(words(line)...)
	}

	if all := fmt.Sprint(f.server.SlowLog(f.config.Name, 100)); strings.Contains(all, "hunter2") || !strings.Contains(all, "(redacted)") {
		t.Errorf("want passwords redacted in %s", all)
	}
	latest := f.server.SlowLog(f.config.Name, 2)
	if len(latest) != 2 || !slices.Equal(latest[0].Words, []string{"GET", "\xff"}) || !slices.Equal(latest[1].Words, words("GET first")) ||
		latest[0].ClientName != "web" || latest[0].ClientAddress != c.LocalAddr().String() {
		t.Errorf("got %+v", latest)
	}
}

func TestClientsAreListedByBufferedBytesAndThenByAge(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withLoops(2))
	var last *testkit.Conn
	for i := range 20 {
		last = f.dial()
		last.Expect(ok, "CLIENT", "SETNAME", fmt.Sprint("c", i))
	}
	const unfinished = "*2\r\n$3\r\nGET\r\n$100\r\nkey"
	last.SendRaw(unfinished)

	var clients []proxy.ClientInfo
	var total int
	testkit.Eventually(t, "the unfinished request is buffered", func() bool {
		clients, total = f.server.Clients(f.config.Name, 4)
		return clients[0].BufferedBytes == len(unfinished)
	})
	var names []string
	for _, client := range clients {
		names = append(names, client.Name)
	}
	if total != 20 || !slices.Equal(names, words("c19 c0 c1 c2")) || clients[0].Address != last.LocalAddr().String() {
		t.Errorf("got %+v of %d", clients, total)
	}
	if none, total := f.server.Clients(f.config.Name, 0); len(none) != 0 || total != 20 {
		t.Errorf("with a limit of 0, got %+v of %d", none, total)
	}
}
