package proxy_test

import (
	"net"
	"strings"
	"sync"
	"testing"

	"keyway/conf"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// scriptedShard answers each request with what answer writes.
func scriptedShard(answer func(conn net.Conn, request []string)) ShardKind {
	return func(t testing.TB) string {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		var running sync.WaitGroup
		t.Cleanup(func() {
			listener.Close()
			running.Wait()
		})
		running.Go(func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				running.Go(func() {
					defer conn.Close()
					requests := resp.NewClient(conn)
					for request, err := requests.Receive(); err == nil; request, err = requests.Receive() {
						answer(conn, Texts(request))
					}
				})
			}
		})
		return listener.Addr().String()
	}
}

func TestARequestAndItsReplyMayBeSplitAtEveryByte(t *testing.T) {
	t.Parallel()
	const reply = "*4\r\n:7\r\n%1\r\n+k\r\n*0\r\n$4\r\na\r\nb\r\n|1\r\n+ttl\r\n,1.5\r\n_\r\n"
	cuts := make(chan int, 1)
	var roundTrip func()
	f := Start(t, scriptedShard(func(conn net.Conn, request []string) {
		cut := <-cuts
		if strings.Join(request, " ") == "GET a\r\nb" {
			_, _ = conn.Write([]byte(reply[:cut]))
			roundTrip()
			_, _ = conn.Write([]byte(reply[cut:]))
		}
	}), WithShards(1), WithLoops(1))
	// A visit to the loop makes sure that it has had the first part on its own.
	roundTrip = func() { f.Stats(); f.Stats() }
	c, request := f.Dial(), Array("GET", "a\r\nb")
	for i := range max(len(reply), len(request)) {
		cuts <- i % len(reply)
		c.SendRaw(request[:i%len(request)])
		roundTrip()
		c.SendRaw(request[i%len(request):])
		c.ExpectReplies(reply)
	}
}

func TestValuesAroundEveryBufferSizePassUnchanged(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c, a, b := f.Dial(), f.KeyOn(0, "a"), f.KeyOn(1, "b")
	for _, size := range []int{0, 2 << 10, 4 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 1 << 20, 8 << 20} {
		for _, delta := range []int{-40, -12, -1, 0, 1} {
			value := strings.Repeat("0123456789\r\n$", size/13+1)[:max(size+delta, 0)]
			c.SendRaw(Array("SET", a, value) + Array("GET", a) + Array("MSET", b, value, a, "x") + Array("MGET", a, b))
			c.ExpectReplies(OK, Bulk(value), OK, Array("x", value))
		}
	}
}

func TestRepliesOfAnyDepthAndTypePassUnchanged(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			EVAL "return {7,{8,{}},{ok='OK'},false}" 1 k
			EVAL "redis.setresp(3); return {{double=1.5},{map={a=1}},{set={b=true}},true,{err='E x'}}" 1 k
			LMPOP 1 none LEFT
			LPOP none 2
			GET none
			MGET none other
			HSET h a 1
			HGETALL h
			ZADD z 1.5 m
			ZRANGE z 0 -1 WITHSCORES`)
	})
}

func TestBlankLinesGetNoReplyAndInlineCommandsWork(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore).Dial()
	c.SendRaw("\r\n\n*0\r\n*-1\r\nSET k \"a b\\x00\"\n  \r\nGET k\r\n\r\n" + Array("ECHO", "\x00\xff\r\n"))
	c.ExpectReplies(OK, Bulk("a b\x00"), Bulk("\x00\xff\r\n"))
}

func TestAFaultyCommandGetsRedissErrorAndTheConnectionLives(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.Dial()
	c.SendRaw("SET a 1\r\nMSET b 1 c\r\nGET a\r\nGET b\r\nNOSUCH x\r\nPING\r\n")
	c.ExpectReplies(OK, "-ERR wrong number of arguments for 'mset' command\r\n", Bulk("1"), "$-1\r\n",
		"-ERR unknown command 'NOSUCH', with args beginning with: 'x' \r\n", "+PONG\r\n")

	SameAsRedis(t, StockRedis, `
		GET
		GET a b
		nosuch
		"" x
		"NO\r\nSUCH" "a\x00b" `+strings.Repeat("long", 50)+` c
		CONFIG
		CONFIG NOSUCH
		CONFIG GET
		OBJECT ENCODING
		EVAL "return 1" 2 a
		EVAL "return 1" -1
		ZUNION 0 a
		ZUNION x a
		XREAD STREAMS a b 0
		BLPOP a x
		BLPOP a b -1
		BLMPOP 0 5 a LEFT
		PING a b`)
}

func TestAMalformedRequestClosesOnlyItsOwnConnection(t *testing.T) {
	t.Parallel()
	f, oracle := Start(t, OwnStore), StockRedis(t)
	bystander := f.Dial()
	for _, malformed := range []string{
		"*x\r\n", "*1\r\n:1\r\n", "*1\r\n$-1\r\n", "*1\r\n$536870913\r\n", "*2147483648\r\n", "GET \"open\r\n",
		strings.Repeat("a", 64<<10+1), "*" + strings.Repeat("1", 64<<10+1), "*1\r\n$" + strings.Repeat("1", 64<<10+1),
	} {
		want := testkit.Dial(t, oracle)
		want.SendRaw(malformed)
		c := f.Dial()
		c.SendRaw("SET k v\r\n" + malformed)
		c.ExpectReplies(OK, string(want.Receive().Raw))
		c.ExpectClosed()
		bystander.Expect(Bulk("v"), "GET", "k")
	}
}

func TestAShardThatSendsNonsenseFailsOnlyItsRequests(t *testing.T) {
	t.Parallel()
	f := Start(t, scriptedShard(func(conn net.Conn, request []string) {
		_, _ = conn.Write([]byte(map[string]string{
			"garbage": "HTTP/1.1 400\r\n", "good": OK, "short": "*0\r\n",
		}[strings.TrimRight(request[1], "0123456789")]))
	}), WithShards(2))
	c := f.Dial()
	c.ExpectError(Words("GET garbage"), "is unavailable", "Protocol error")
	c.Expect(OK, "GET", "good")
	c.ExpectError([]string{"MGET", f.KeyOn(0, "short"), f.KeyOn(1, "short")}, "unexpected reply")
}

func TestClientsAndShardsMayUseIPv6AndUnixSockets(t *testing.T) {
	t.Parallel()
	inner := Start(t, OwnStore, WithConfig(func(pool *conf.Pool) {
		pool.Listen = conf.Address{Network: conf.Unix, Addr: testkit.SocketDir(t) + "/proxy.sock"}
	}))
	inner.Dial().Expect(OK, "SET", "k", "v")

	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback")
	}
	probe.Close()
	outer := Prepare(t, OwnStore, WithShards(1))
	outer.Config.Listen, outer.Config.Shards[0].Primary = TCP("[::1]:0"), inner.Config.Listen
	outer.Serve()
	outer.Dial().Expect(Bulk("v"), "GET", "k")
}
