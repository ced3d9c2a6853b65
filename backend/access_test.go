package backend_test

import (
	"io"
	"net"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestProtectedModeServesOnlyLocalClientsUntilThereIsAPassword(t *testing.T) {
	t.Parallel()
	host, port, socket := testkit.OwnOuterHost(t), strconv.Itoa(testkit.FreePort(t)), testkit.SocketDir(t)+"/s"
	authority := testkit.NewCertificate(t)
	authority.Client.ServerName = "127.0.0.1"
	secure, settings := tlsSettings(t, authority)
	c := testkit.Dial(t, storetest.Start(t, append(settings, "bind", "127.0.0.1 "+host, "port", port, "unixsocket", socket)...))
	outer := net.JoinHostPort(host, port)
	expectDenied := func(outsider *testkit.Conn) {
		t.Helper()
		reply := outsider.Receive().String()
		if !strings.HasPrefix(reply, "DENIED ") || !strings.Contains(reply, "requirepass") || !strings.Contains(reply, "protected-mode") {
			t.Errorf("got %q", reply)
		}
		outsider.ExpectClosed()
	}
	expectDenied(testkit.Dial(t, outer))
	expectDenied(testkit.DialTLS(t, strings.Replace(secure, "127.0.0.1", host, 1), authority.Client))
	storetest.AwaitInfo(t, c, "rejected_connections", 2)
	storetest.MustDo(t, testkit.Dial(t, socket), "PING")

	storetest.MustDo(t, c, "CONFIG SET requirepass word")
	storetest.MustDo(t, testkit.Dial(t, outer), "AUTH word", "PING")
	c.Expect(ok, "CONFIG", "SET", "requirepass", "")
	expectDenied(testkit.Dial(t, outer))
	storetest.MustDo(t, c, "CONFIG SET protected-mode no")
	storetest.MustDo(t, testkit.Dial(t, outer), "PING")
}

func TestAClientWithoutThePasswordCannotFillTheMemory(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "requirepass", "word")
	for request, want := range map[string]string{
		"*11\r\n":                     "unauthenticated multibulk length",
		"*2\r\n$1\r\na\r\n$16385\r\n": "unauthenticated bulk length",
		strings.Repeat("x", 65<<10):   "too big inline request",
	} {
		c := testkit.Dial(t, address)
		if c.SendRaw(request); !strings.Contains(c.Receive().String(), want) {
			t.Errorf("%.20q was not refused with %q", request, want)
		}
		c.ExpectClosed()
	}

	member, stranger, pings := testkit.Dial(t, address), testkit.Dial(t, address), strings.Repeat("PING\r\n", 10_000)
	testkit.Eventually(t, "a stranger that reads nothing to be closed", func() bool {
		_, err := io.WriteString(stranger.Conn, pings)
		return err != nil
	})
	large := strings.Repeat("x", 2<<20)
	storetest.MustDo(t, member, "AUTH word")
	storetest.AwaitInfo(t, member, "client_output_buffer_limit_disconnections", 1)
	member.Expect(ok, "SET", "k", large)
	member.SendRaw(storetest.Encode("GET k", "RESET"))
	member.ExpectReplies("$2097152\r\n"+large+"\r\n", "+RESET\r\n")
}

func TestNoPasswordShowsInMonitorOrTheSlowLog(t *testing.T) {
	t.Parallel()
	address := storetest.Start(t, "slowlog-log-slower-than", "0")
	c, monitor := testkit.Dial(t, address), testkit.Dial(t, address)
	storetest.MustDo(t, monitor, "MONITOR")
	migrate := "MIGRATE " + storetest.PrimaryAt(address) + " none 0 1 "
	lines := []string{
		"AUTH secret", "auth default secret", "HELLO 2 AUTH default secret SETNAME shown", migrate + "AUTH secret", migrate + "COPY auth2 secret secret",
		"CONFIG SET timeout 77 MasterAuth secret masteruser secret", "CONFIG SET requirepass secret", "CONFIG SET requirepas secret",
		"CONFIG SET requirepass secret secret", "CONFIG SET tls-key-file-pass secret", "ACL SETUSER u >secret",
	}
	storetest.SendAll(c, lines...)
	storetest.SendAll(c, append(append([]string{"MULTI"}, lines[:len(lines)-1]...), "EXEC", "ECHO end")...)
	var watched string
	for !strings.Contains(watched, `"end"`) {
		watched += monitor.Receive().String() + "\n"
	}
	slow := string(c.Do("SLOWLOG", "GET", "-1").Raw)
	if !strings.Contains(watched, `"(redacted)" "SETNAME" "shown"`) || strings.Contains(watched, "secret") {
		t.Errorf("MONITOR showed\n%s", watched)
	}
	if want := storetest.Array("CONFIG", "SET", "timeout", "77", "MasterAuth", "(redacted)", "masteruser", "(redacted)"); !strings.Contains(slow, want) || strings.Contains(slow, "secret") {
		t.Errorf("the slow log holds %q", slow)
	}
}
