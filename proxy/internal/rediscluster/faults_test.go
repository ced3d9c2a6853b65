package rediscluster_test

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// fakeNode answers commands on keys as a test says. At first it claims every slot.
type fakeNode struct {
	address string
	nodes   atomic.Pointer[string] // its reply to CLUSTER NODES
	mutex   sync.Mutex
	// askedAt has the time of each CLUSTER NODES, and most is the most under way at once.
	askedAt      []time.Time
	asking, most int
}

func startFakeNode(t *testing.T, answer func(self, line string) string) *fakeNode {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	n := &fakeNode{address: listener.Addr().String()}
	n.lists("a " + n.address + "@1 myself,master - 0 0 1 connected 0-16383")
	var serving sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			serving.Go(func() { n.serve(resp.NewClient(conn), answer) })
		}
	})
	return n
}

func (n *fakeNode) serve(c *resp.Client, answer func(self, line string) string) {
	defer c.Close()
	for request, err := c.Receive(); err == nil; request, err = c.Receive() {
		var words []string
		for _, word := range request.Elements {
			words = append(words, word.String())
		}
		reply := OK
		switch words[0] {
		case "CLUSTER":
			n.count(+1)
			reply = *n.nodes.Load()
		case "CLIENT": // A refresh ends by naming its connection.
			n.count(-1)
		case "PING", "ASKING":
		default:
			reply = answer(n.address, strings.Join(words, " "))
		}
		_, _ = c.Write([]byte(reply)) // Receiving fails too.
	}
}

func (n *fakeNode) lists(lines ...string) {
	reply := Bulk(strings.Join(lines, "\n"))
	n.nodes.Store(&reply)
}

func (n *fakeNode) count(change int) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.asking += change; change > 0 {
		n.askedAt, n.most = append(n.askedAt, time.Now()), max(n.most, n.asking)
	}
}

func TestANodeThatKeepsAnsweringMovedCausesOneRefreshAtATime(t *testing.T) {
	t.Parallel()
	var refused atomic.Int64
	node := startFakeNode(t, func(self, _ string) string {
		refused.Add(1)
		return "-MOVED 1 " + self + "\r\n"
	})
	const clients, timeout = 20, time.Second
	f := overCluster(t, node.address, WithTimeout(timeout))
	var waiting []*testkit.Conn
	for i := range clients {
		waiting = append(waiting, f.Dial())
		waiting[i].Send("INCR", fmt.Sprint("k", i))
	}
	for _, c := range waiting {
		ExpectError(t, c.Receive(), "the cluster refused the command for 1s", "MOVED 1 ", "the command was not applied")
	}
	f.Stop()

	node.mutex.Lock()
	defer node.mutex.Unlock()
	// A slow machine only makes for longer pauses and fewer attempts.
	pause := 20 * time.Millisecond
	for i := 2; i < len(node.askedAt); i, pause = i+1, min(2*pause, 250*time.Millisecond) {
		if gap := node.askedAt[i].Sub(node.askedAt[i-1]); gap < pause {
			t.Errorf("refresh %d came %v after the one before, want at least %v", i, gap, pause)
		}
	}
	if len(node.askedAt) < 2 || node.most != 1 || refused.Load() > clients*90 {
		t.Errorf("%d refreshes, %d at once, for %d attempts", len(node.askedAt), node.most, refused.Load())
	}
}

func TestARefusedCommandFailsOnceALaterOneOnItsKeyHasRun(t *testing.T) {
	t.Parallel()
	var seen sync.Map
	node := startFakeNode(t, func(_, line string) string {
		if _, again := seen.LoadOrStore(line, true); !again && strings.HasSuffix(line, "refused") {
			return "-CLUSTERDOWN The cluster is down\r\n"
		}
		return OK
	})
	c := overCluster(t, node.address).Dial()
	c.SendRaw("SET a refused\r\nSET b refused\r\nSET a later\r\n")
	ExpectError(t, c.Receive(), "ran a later one on the same key", "the command was not applied")
	c.ExpectReplies(OK, OK)
}

func TestAWriteUnderWayAsThePrimaryChangesIsHeardOutAndGoesFirst(t *testing.T) {
	t.Parallel()
	var writes atomic.Int64
	next := startFakeNode(t, func(string, string) string { return Integer(int(writes.Add(1))) })
	arrived, released := make(chan struct{}), make(chan struct{})
	old := startFakeNode(t, func(string, string) string {
		close(arrived)
		select {
		case <-released:
		case <-t.Context().Done():
		}
		return "-MOVED 1 " + next.address + "\r\n"
	})
	f := overCluster(t, old.address, WithLoops(1))
	c := f.Dial()
	c.Send("INCR", "k")
	<-arrived
	for _, node := range []*fakeNode{old, next} {
		node.lists("a "+old.address+"@1 slave b 0 0 2 connected", "b "+next.address+"@1 master - 0 0 2 connected 0-16383")
	}
	testkit.Eventually(t, "the loop has the new primary", func() bool { return f.Stats().Shards[0].Address == next.address })
	c.Send("INCR", "k")
	f.Dial().Expect("+PONG\r\n", "PING") // By now the loop has read the second write.
	close(released)
	c.ExpectReplies(Integer(1), Integer(2))
}

func TestARedirectOutOfTheClusterIsNotDialled(t *testing.T) {
	t.Parallel()
	stranger := testkit.NewRelay(t, StockRedis(t))
	node := startFakeNode(t, func(string, string) string { return "-ASK 1 " + stranger.Addr + "\r\n" })
	overCluster(t, node.address, WithTimeout(time.Second)).Dial().ExpectError(Words("SET k v"), "ASK 1 ", "the command was not applied")
	if stranger.Received() > 0 {
		t.Error("a server that the cluster does not list was sent something")
	}
}
