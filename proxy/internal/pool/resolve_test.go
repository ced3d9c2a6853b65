package pool_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// resolveTo has every name mean 127.0.0.N until the test ends. No query leaves the process.
func resolveTo(t *testing.T, n *atomic.Int32) {
	system := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = system })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answerQuery(server, [4]byte{127, 0, 0, byte(n.Load())})
		return client, nil
	}}
}

func answerQuery(conn net.Conn, address [4]byte) {
	defer conn.Close()
	var size uint16
	var message dnsmessage.Message
	_ = binary.Read(conn, binary.BigEndian, &size) // Then there is nothing to unpack.
	if query, _ := io.ReadAll(io.LimitReader(conn, int64(size))); message.Unpack(query) != nil {
		return
	}
	message.Response, message.Authoritative = true, true
	if asked := message.Questions[0]; asked.Type == dnsmessage.TypeA {
		message.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: asked.Name, Class: asked.Class, TTL: 3600}, Body: &dnsmessage.AResource{A: address}}}
	}
	reply, _ := message.Pack()
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}

func TestAShardsNewAddressIsUsedAtTheNextReconnect(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a second loopback address ready")
	}
	var host atomic.Int32
	host.Store(1)
	resolveTo(t, &host)
	before := testkit.StartRedis(t)
	_, port, _ := net.SplitHostPort(before.Addr)
	after := testkit.StartRedis(t)
	direct := testkit.Dial(t, after.Addr)
	direct.Expect(OK, "SET", "k", "after")
	direct.Expect(OK, "CONFIG", "SET", "bind", "127.0.0.2")
	direct.Expect(OK, "CONFIG", "SET", "port", port)

	f := Start(t, func(testing.TB) string { return "shard.test.:" + port }, WithShards(1))
	c := f.Dial()
	c.Expect(OK, "SET", "k", "before")
	host.Store(2)
	c.Expect(Bulk("before"), "GET", "k")
	before.Kill()
	testkit.Eventually(t, "the proxy has noticed the closed link", func() bool { return f.Stats().Shards[0].LinkEOFs+f.Stats().Shards[0].LinkErrors > 0 })
	c.Expect(Bulk("after"), "GET", "k")
}
