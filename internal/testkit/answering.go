package testkit

import (
	"io"
	"net"
	"testing"

	"keyway/internal/redis/resp"
)

// Answering starts a server that gives every request the same encoded reply, and returns its address.
func Answering(t testing.TB, reply string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go answerAll(conn, reply)
		}
	}()
	return listener.Addr().String()
}

func answerAll(conn net.Conn, reply string) {
	defer conn.Close()
	requests := resp.NewClient(conn) // A request has the form of a reply.
	for _, err := requests.Receive(); err == nil; _, err = requests.Receive() {
		_, _ = io.WriteString(conn, reply) // The next read fails too.
	}
}
