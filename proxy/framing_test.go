package proxy_test

import (
	"net"
	"strings"
	"sync"
	"testing"

	"keyway/conf"
	"keyway/internal/resp"
	"keyway/internal/testkit"
)

// scriptedShard answers each request with what answer writes.
func scriptedShard(answer func(conn net.Conn, request []string)) shardKind {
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
						answer(conn, texts(request))
					}
				})
			}
		})
		return listener.Addr().String()
	}
}

func texts(reply resp.Value) (elements []string) {
	for _, element := range reply.Elements {
		elements = append(elements, element.String())
	}
	return elements
}

func TestARequestAndItsReplyMayBeSplitAtEveryByte(t *testing.T) {
	t.Parallel()
	const reply = "*4\r\n:7\r\n%1\r\n+k\r\n*0\r\n$4\r\na\r\nb\r\n|1\r\n+ttl\r\n,1.5\r\n_\r\n"
	cuts := make(chan int, 1)
	var roundTrip func()
	f := start(t, scriptedShard(func(conn net.Conn, request []string) {
		cut := <-cuts
		if strings.Join(request, " ") == "GET a\r\nb" {
			_, _ = conn.Write([]byte(reply[:cut]))
			roundTrip()
			_, _ = conn.Write([]byte(reply[cut:]))
		}
	}), withShards(1), withLoops(1))
	// A visit to the loop makes sure that it has had the first part on its own.
	roundTrip = func() { f.stats(); f.stats() }
	c, request := f.dial(), array("GET", "a\r\nb")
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
	f := start(t, ownStore)
	c, a, b := f.dial(), f.keyOn(0, "a"), f.keyOn(1, "b")
	for _, size := range []int{0, 2 << 10, 4 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 1 << 20, 8 << 20} {
		for _, delta := range []int{-40, -12, -1, 0, 1} {
			value := strings.Repeat("0123456789\r\n$", size/13+1)[:max(size+delta, 0)]
			c.SendRaw(array("SET", a, value) + array("GET", a) + array("MSET", b, value, a, "x") + array("MGET", a, b))
			c.ExpectReplies(ok, bulk(value), ok, array("x", value))
		}
	}
}

func TestRepliesOfAnyDepthAndTypePassUnchanged(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		sameAsRedis(t, kind, `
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
	c := start(t, ownStore).dial()
	c.SendRaw("\r\n\n*0\r\n*-1\r\nSET k \"a b\\x00\"\n  \r\nGET k\r\n\r\n" + array("ECHO", "\x00\xff\r\n"))
	c.ExpectReplies(ok, bulk("a b\x00"), bulk("\x00\xff\r\n"))
}

func TestAFaultyCommandGetsRedissErrorAndTheConnectionLives(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	c := f.dial()
	c.SendRaw("SET a 1\r\nMSET b 1 c\r\nGET a\r\nGET b\r\nNOSUCH x\r\nPING\r\n")
	c.ExpectReplies(ok, "-ERR wrong number of arguments for 'mset' command\r\n", bulk("1"), "$-1\r\n",
		"-ERR unknown command 'NOSUCH', with args beginning with: 'x' \r\n", "+PONG\r\n")

	sameAsRedis(t, stockRedis, `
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
	f, oracle := start(t, ownStore), stockRedis(t)
	bystander := f.dial()
	for _, malformed := range []string{
		"*x\r\n", "*1\r\n:1\r\n", "*1\r\n$-1\r\n", "*1\r\n$536870913\r\n", "*2147483648\r\n", "GET \"open\r\n",
		strings.Repeat("a", 64<<10+1), "*" + strings.Repeat("1", 64<<10+1), "*1\r\n$" + strings.Repeat("1", 64<<10+1),
	} {
		want := testkit.Dial(t, oracle)
		want.SendRaw(malformed)
		c := f.dial()
		c.SendRaw("SET k v\r\n" + malformed)
		c.ExpectReplies(ok, string(want.Receive().Raw))
		c.ExpectClosed()
		bystander.Expect(bulk("v"), "GET", "k")
	}
}

func TestAShardThatSendsNonsenseFailsOnlyItsRequests(t *testing.T) {
	t.Parallel()
	f := start(t, scriptedShard(func(conn net.Conn, request []string) {
		_, _ = conn.Write([]byte(map[string]string{
			"garbage": "HTTP/1.1 400\r\n", "good": ok, "short": "*0\r\n",
		}[strings.TrimRight(request[1], "0123456789")]))
	}), withShards(2))
	c := f.dial()
	c.ExpectError(words("GET garbage"), "is unavailable", "Protocol error")
	c.Expect(ok, "GET", "good")
	c.ExpectError([]string{"MGET", f.keyOn(0, "short"), f.keyOn(1, "short")}, "unexpected reply")
}

func TestClientsAndShardsMayUseIPv6AndUnixSockets(t *testing.T) {
	t.Parallel()
	inner := start(t, ownStore, withConfig(func(pool *conf.Pool) {
		pool.Listen = conf.Address{Network: conf.Unix, Addr: testkit.SocketDir(t) + "/proxy.sock"}
	}))
	inner.dial().Expect(ok, "SET", "k", "v")

	probe, err := net.Listen("tcp", "[::1]:0")
	if err != nil {
		t.Skip("this machine has no IPv6 loopback")
	}
	probe.Close()
	outer := prepare(t, ownStore, withShards(1))
	outer.config.Listen, outer.config.Shards[0].Primary = tcp("[::1]:0"), inner.config.Listen
	outer.serve()
	outer.dial().Expect(bulk("v"), "GET", "k")
}
