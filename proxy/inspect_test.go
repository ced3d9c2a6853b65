package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

func TestTrafficLeavesOutTheLatencyOfBlockingCommands(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(2))
	f.Dial().Expect(OK, "SET", "k", "v")
	f.Dial().ExpectError(Words("INCR k"), "not an integer")
	f.Dial().Expect("*-1\r\n", "BLPOP", "queue", "0.001")

	total, found := f.Server.Traffic(f.Config.Name)
	if !found || total.Requests != 3 || total.Errors != 1 || total.Answered() != 2 {
		t.Errorf("got %+v, %v; want 3 requests, 1 error and 2 latencies", total, found)
	}
	if _, found := f.Server.Traffic("no such pool"); found {
		t.Error("a pool that does not exist has traffic")
	}
}

func TestTheSlowLogIsListedLatestFirstAndWithoutPasswords(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.Dial()
	c.Expect(OK, "CLIENT", "SETNAME", "web")
	c.Expect(OK, "CONFIG", "SET", "slowlog-log-slower-than", "0")
	for _, line := range []string{
		"AUTH hunter2", "AUTH default hunter2", "HELLO 2 AUTH default hunter2", "CONFIG SET requirepass hunter2",
		"ACL SETUSER u >hunter2", "MIGRATE h 1 k 0 1 AUTH hunter2", "GET first", "GET \xff",
	} {
		c.Do(Words(line)...)
	}

	if all := fmt.Sprint(f.Server.SlowLog(f.Config.Name, 100)); strings.Contains(all, "hunter2") || !strings.Contains(all, "(redacted)") {
		t.Errorf("want passwords redacted in %s", all)
	}
	latest := f.Server.SlowLog(f.Config.Name, 2)
	if len(latest) != 2 || !slices.Equal(latest[0].Words, []string{"GET", "\xff"}) || !slices.Equal(latest[1].Words, Words("GET first")) ||
		latest[0].ClientName != "web" || latest[0].ClientAddress != c.LocalAddr().String() {
		t.Errorf("got %+v", latest)
	}
}

func TestClientsAreListedByBufferedBytesAndThenByAge(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithLoops(2))
	var last *testkit.Conn
	for i := range 20 {
		last = f.Dial()
		last.Expect(OK, "CLIENT", "SETNAME", fmt.Sprint("c", i))
	}
	const unfinished = "*2\r\n$3\r\nGET\r\n$100\r\nkey"
	last.SendRaw(unfinished)

	var clients []proxy.ClientInfo
	var total int
	testkit.Eventually(t, "the unfinished request is buffered", func() bool {
		clients, total = f.Server.Clients(f.Config.Name, 4)
		return clients[0].BufferedBytes == len(unfinished)
	})
	var names []string
	for _, client := range clients {
		names = append(names, client.Name)
	}
	if total != 20 || !slices.Equal(names, Words("c19 c0 c1 c2")) || clients[0].Address != last.LocalAddr().String() {
		t.Errorf("got %+v of %d", clients, total)
	}
	if none, total := f.Server.Clients(f.Config.Name, 0); len(none) != 0 || total != 20 {
		t.Errorf("with a limit of 0, got %+v of %d", none, total)
	}
}
