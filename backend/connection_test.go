package backend_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestAStoreCanListenOnAUnixSocketAlone(t *testing.T) {
	t.Parallel()
	path := filepath.Join(testkit.SocketDir(t), "store.sock")
	address := storetest.Start(t, "port", "0", "unixsocket", path, "unixsocketperm", "600")
	testkit.Dial(t, address).Expect("+PONG\r\n", "PING")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v; want mode 600", info, err)
	}
}

func TestEveryReplyArrivesAfterTheClientStopsSending(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	c.SendRaw("SET a 1\r\n\r\nNOSUCH\r\nMSET b 1 c\r\nGET a\r\n")
	c.CloseWrite()
	c.ExpectReplies(ok, "-ERR unknown command 'NOSUCH', with args beginning with: \r\n",
		"-ERR wrong number of arguments for 'mset' command\r\n", "$1\r\n1\r\n")
	c.ExpectClosed()
}

func TestAMalformedRequestClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t)
	bad, good := testkit.Dial(t, address), testkit.Dial(t, address)
	bad.SendRaw("PING\r\n*1\r\n$x\r\n")
	bad.ExpectReplies("+PONG\r\n", "-ERR Protocol error: invalid bulk length\r\n")
	bad.ExpectClosed()
	good.Expect("+PONG\r\n", "PING")
}

func TestAnHTTPRequestRunsNoCommand(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t)
	browser := testkit.Dial(t, address)
	browser.SendRaw("POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET a 1\r\n")
	browser.ExpectClosed()
	testkit.Dial(t, address).Expect(null, "GET", "a")
}

func TestNothingRunsBeforeThePasswordIsGiven(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "requirepass", "secret")
	c := testkit.Dial(t, address)
	c.ExpectError([]string{"GET", "a"}, "NOAUTH")
	c.ExpectError([]string{"HELLO", "3"}, "NOAUTH")
	c.ExpectError([]string{"AUTH", "wrong"}, "WRONGPASS")
	c.ExpectError([]string{"AUTH", "nobody", "secret"}, "WRONGPASS")
	c.SendRaw("AUTH secret\r\nPING\r\nRESET\r\n")
	c.ExpectReplies(ok, "+PONG\r\n", "+RESET\r\n")
	c.ExpectError([]string{"PING"}, "NOAUTH")
	c.Do("HELLO", "3", "AUTH", "default", "secret")
	c.Expect("_\r\n", "GET", "a")
}

func TestAValueLargerThanAnyBufferComesBackWhole(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	value := strings.Repeat("0123456789", 1<<20)
	c.Expect(ok, "SET", "big", value)
	if got := c.Do("GET", "big").String(); got != value {
		t.Errorf("got %d bytes that differ from the %d stored", len(got), len(value))
	}
}

func TestClientsBeyondMaxclientsAreRefusedAndCounted(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "maxclients", "1")
	first := testkit.Dial(t, address)
	first.Expect("+PONG\r\n", "PING")
	second := testkit.Dial(t, address)
	second.ExpectReplies("-ERR max number of clients reached\r\n")
	second.ExpectClosed()
	storetest.AwaitInfo(t, first, "rejected_connections", 1)
}

func TestIdleClientsAreClosedButNotSubscribers(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "timeout", "1")
	subscriber := testkit.Dial(t, address)
	subscriber.Do("SUBSCRIBE", "news")
	testkit.Dial(t, address).ExpectClosed()
	testkit.Dial(t, address).Expect(":1\r\n", "PUBLISH", "news", "still here")
}

func TestASubscriberThatDoesNotReadIsClosedAtItsOutputLimit(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "client-output-buffer-limit", "pubsub 1mb 0 0")
	subscriber, publisher := testkit.Dial(t, address), testkit.Dial(t, address)
	subscriber.Do("SUBSCRIBE", "news")
	message := strings.Repeat("x", 256<<10)
	testkit.Eventually(t, "the subscriber to be dropped", func() bool { return publisher.Do("PUBLISH", "news", message).Int == 0 })
	storetest.AwaitInfo(t, publisher, "client_output_buffer_limit_disconnections", 1)
}

func TestATransactionThatOutgrowsTheQueryLimitClosesItsClient(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "client-query-buffer-limit", "1mb")
	c, value := testkit.Dial(t, address), strings.Repeat("x", 600<<10)
	c.Expect(ok, "MULTI")
	c.Expect("+QUEUED\r\n", "SET", "a", value[:400<<10])
	c.Expect("+QUEUED\r\n", "SET", "a", value[:400<<10])
	_ = c.Client.Send("SET", "a", value) // The close may come first.
	storetest.AwaitInfo(t, testkit.Dial(t, address), "client_query_buffer_limit_disconnections", 1)
}

func TestClientKillClosesTheChosenConnection(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t)
	victim, killer := testkit.Dial(t, address), testkit.Dial(t, address)
	victim.Expect(ok, "CLIENT", "SETNAME", "victim")
	id := victim.Do("CLIENT", "ID").String()
	if line := killer.Do("CLIENT", "LIST", "ID", id).String(); !strings.Contains(line, "addr="+victim.LocalAddr().String()) || !strings.Contains(line, " name=victim ") {
		t.Errorf("CLIENT LIST says %q", line)
	}
	killer.Expect(":1\r\n", "CLIENT", "KILL", "ID", id)
	victim.ExpectClosed()
}

func TestClientReplySilencesReplies(t *testing.T) {
	t.Parallel()
	c := testkit.Dial(t, storetest.Start(t))
	c.SendRaw("CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\nCLIENT REPLY OFF\r\nINCR n\r\nNOSUCH\r\nCLIENT REPLY ON\r\nINCR n\r\n")
	c.ExpectReplies(":2\r\n", ok, ":4\r\n")
}

func TestAWritePauseHoldsWritesInOrderAndLetsReadsThrough(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t)
	writer, admin := testkit.Dial(t, address), testkit.Dial(t, address)
	admin.Expect(ok, "CLIENT", "PAUSE", "600000", "WRITE")
	writer.SendRaw("SET a 1\r\nGET a\r\n")
	storetest.AwaitInfo(t, admin, "blocked_clients", 1)
	admin.Expect(null, "GET", "a")
	admin.Expect(ok, "CLIENT", "UNPAUSE")
	writer.ExpectReplies(ok, "$1\r\n1\r\n")

	admin.Expect(ok, "CLIENT", "PAUSE", "10")
	writer.Expect("+PONG\r\n", "PING")
}
