package test

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"keyway/internal/testkit"
)

// These tests have the default timeout and down_after, unless they say otherwise.

const (
	// longestCommand is what the defaults sit out.
	longestCommand = 10 * time.Second
	endlessScript  = "while true do end"
	endlessLibrary = "#!lua name=endless\nredis.register_function{function_name='endless', callback=function() while true do end end, flags={'no-writes'}}"
)

func callsOf(t *testing.T, server *testkit.Redis, command string) string {
	c := testkit.Dial(t, server.Addr)
	defer c.Close()
	_, calls, _ := strings.Cut(c.Do("INFO", "commandstats").String(), "cmdstat_"+command+":calls=")
	calls, _, _ = strings.Cut(calls, ",")
	return calls
}

func awaitBusy(t *testing.T, server *testkit.Redis) {
	c := testkit.Dial(t, server.Addr)
	testkit.Eventually(t, "the script runs", func() bool { return strings.HasPrefix(c.Do("PING").String(), "BUSY") })
}

func (k *keyway) expectNoEvent() {
	k.t.Helper()
	if events := k.pool().Events; len(events) > 0 {
		k.t.Errorf("the events are %+v", events)
	}
}

// fillBacklog connects to a server that accepts nothing, until a connection no longer completes.
func fillBacklog(t *testing.T, address string) {
	for {
		conn, err := net.DialTimeout("tcp", address, 200*time.Millisecond)
		if err != nil {
			return
		}
		t.Cleanup(func() { conn.Close() })
	}
}

// A server that is stopped is as silent as one in a long command, and takes no CPU time.
func TestTenSecondsOfSilenceOnlyDelayTheClients(t *testing.T) {
	t.Parallel()
	type pool struct {
		*keyway
		primary *testkit.Redis
		slow    *testkit.Conn
		clients []*testkit.Conn
	}
	var pools []*pool
	for _, start := range []serverKind{startStore, startQuickRedis} {
		lone, primary := start(t, "--tcp-backlog", "16"), start(t, "--tcp-backlog", "16")
		pools = append(pools, &pool{keyway: startReplicated(t, "breaker: {}", primary, start(t)), primary: primary},
			&pool{keyway: startKeyway(t, fmt.Sprintf("breaker: {}, shards: [{name: a, primary: %q}]", lone.Addr)), primary: lone})
	}
	socket := testkit.SocketDir(t) + "/redis"
	local := startQuickRedis(t, "--unixsocket", socket, "--tcp-backlog", "1")
	pools = append(pools, &pool{keyway: startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", socket)), primary: local})

	for _, p := range pools {
		p.slow, p.clients = p.dial(), []*testkit.Conn{p.dial()}
		p.clients[0].Expect(ok, "SET", "k", "v")
	}
	wake := time.After(longestCommand)
	for _, p := range pools {
		p.primary.Signal(syscall.SIGSTOP)
		p.slow.Send("KEYS", "k")
		p.clients[0].Send("SET", "large", strings.Repeat("x", 512<<10)) // It is more than the server's kernel takes.
	}
	for _, p := range pools {
		for i := range 24 { // Each needs a new link, and those fill the backlog.
			p.clients = append(p.clients, p.dial())
			p.clients[i+1].Send("WATCH", "k")
		}
		fillBacklog(t, p.primary.Addr)
	}
	for _, p := range pools {
		if status, body := p.get("/readyz"); status != http.StatusOK {
			t.Errorf("the proxy is not ready: %s", body)
		}
	}
	expectIn(t, pools[0].operate("status"), "busy: ")
	<-wake
	for _, p := range pools {
		p.primary.Signal(syscall.SIGCONT)
	}
	for _, p := range pools {
		for _, c := range p.clients {
			c.ExpectReplies(ok)
		}
		p.slow.ExpectReplies("*1\r\n" + bulk("k"))
		expectEqual(t, callsOf(t, p.primary, "keys"), "1")
		p.expectNoEvent()
	}
}

// Redis ends a WAIT whose time is up before it reads the confirmation that has come meanwhile.
func TestASlowCommandDoesNotFailAWriteThatWaitsForItsReplica(t *testing.T) {
	t.Parallel()
	primary, replica := startQuickRedis(t, "--enable-debug-command", "yes"), startQuickRedis(t)
	c := startReplicated(t, "write_ack: replica", primary, replica).dial()
	setOnAll(c, 1, "v")
	replica.Signal(syscall.SIGSTOP)
	c.Send("SET", "k", "w")
	testkit.Eventually(t, "the write waits", func() bool { return infoOf(t, primary)["blocked_clients"] == "1" })
	testkit.Dial(t, primary.Addr).Send("DEBUG", "SLEEP", "3")
	replica.Signal(syscall.SIGCONT)
	c.ExpectReplies(ok)
}

// Only a primary that answers can be told to do without a replica.
func TestASlowCommandDoesNotFailAWriteWhoseReplicaIsLate(t *testing.T) {
	t.Parallel()
	const spin = "local function now() local t = redis.call('TIME') return t[1] + t[2] / 1e6 end local stop = now() + 2.5 while now() < stop do end"
	for _, slow := range [][]string{{"DEBUG", "SLEEP", "3"}, {"EVAL", spin, "0"}} { // The second has the server answer BUSY.
		t.Run(slow[0], func(t *testing.T) {
			t.Parallel()
			primary, replica := startQuickRedis(t, "--enable-debug-command", "yes", "--busy-reply-threshold", "10"), startQuickRedis(t)
			c, direct := startReplicated(t, "read_from: primary", primary, replica).dial(), testkit.Dial(t, primary.Addr)
			c.Expect(ok, "SET", "k", "v")
			replica.Signal(syscall.SIGSTOP)
			c.Send("SET", "late", "v")
			testkit.Eventually(t, "the primary has the write", func() bool { return direct.Do("EXISTS", "late").Int == 1 })
			direct.Send(slow...)
			c.ExpectReplies(ok)
		})
	}
}

func TestTenSecondsOfSilenceOnlyDelayAJob(t *testing.T) {
	t.Parallel()
	var jobs sync.WaitGroup
	var primaries []*testkit.Redis
	var commands []*exec.Cmd
	for _, job := range [][]string{{"backup", "saved"}, {"shard", "add", "b", startStore(t).Addr}, {"replica", "add", "a", startStore(t).Addr}, {"check"}} {
		primary := startStore(t)
		k := startReplicated(t, "read_from: primary", primary, startStore(t))
		setOnAll(k.dial(), 1, "v")
		primaries, commands = append(primaries, primary), append(commands, k.operator(job...))
	}
	for i, primary := range primaries {
		// Each has a timer of its own. The time that stopping the others takes would make its silence long enough for a failover.
		primary.Signal(syscall.SIGSTOP)
		jobs.Go(func() {
			<-time.After(longestCommand)
			primary.Signal(syscall.SIGCONT)
		})
		jobs.Go(func() {
			if output, err := commands[i].CombinedOutput(); err != nil {
				t.Errorf("%v: %v\n%s", commands[i].Args[1:], err, output)
			}
		})
	}
	jobs.Wait()
}

// A reply that comes too late must not be taken for that of the next question.
func TestCheckReportsAServerThatIsSilentForTooLongAsSuch(t *testing.T) {
	t.Parallel()
	server := startStore(t)
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", server.Addr))
	k.dial().Expect(ok, "SET", "k", "v")
	server.Signal(syscall.SIGSTOP)
	defer time.AfterFunc(2*longestCommand, func() { server.Signal(syscall.SIGCONT) }).Stop()
	k.refuse([]string{"check"}, "i/o timeout")
}

func TestAFrozenPrimaryIsReplacedAndOnlyItsQuickReadsAreRepeated(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	k := startReplicated(t, "read_from: primary", primary, replica)
	slow, quick := k.dial(), k.dial()
	for _, c := range []*testkit.Conn{slow, quick} {
		setOnAll(c, 1, "v")
		c.Expect(bulk("v"), "GET", "k")
	}
	primary.Signal(syscall.SIGSTOP)
	quick.Send("GET", "k")
	slow.ExpectError([]string{"KEYS", "*"}, "its primary has been replaced")
	quick.ExpectReplies(bulk("v")) // It would have timed out after 15 s.
	expectEqual(t, callsOf(t, replica, "keys"), "")
}

// The requests would fail if the failover took as long as that of a frozen primary.
func TestAPrimaryThatIsCutOffIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	primary, replica := startStore(t), startStore(t)
	network := testkit.NewRelay(t, primary.Addr)
	k := startKeyway(t, "timeout: 8s, shards: ["+replicated(network.Addr, replica.Addr)+"]")
	k.awaitReplicas()
	c := k.dial()
	setOnAll(c, 1, "v")
	c.Expect(bulk("v"), "GET", "k")
	network.Partition()
	c.Expect("*1\r\n"+bulk("k"), "KEYS", "*") // It never arrived, so it can be repeated.
	expectEqual(t, k.locate().Address, replica.Addr)
}

func TestClientsDoNotWaitLongForAHostThatIsGone(t *testing.T) {
	t.Parallel()
	network := testkit.NewRelay(t, startStore(t).Addr)
	k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", network.Addr))
	c := k.dial()
	c.Expect(ok, "SET", "k", "v")
	network.Partition()
	c.ExpectError([]string{"SET", "k", "sent"}, "timed out after 2s", "may have been applied")
	c.ExpectError([]string{"SET", "k", "unsent"}, "timed out after 2s", "was not applied")
	k.refuse([]string{"status"}, "down: ")

	network.Heal()
	testkit.Eventually(t, "the shard is back", func() bool { return c.Do("GET", "k").Err() == nil })
	network.DelayReplies() // The host is lost only after it has taken the request.
	before := network.Received()
	c.Send("GET", "k")
	testkit.Eventually(t, "the request has arrived", func() bool { return network.Received() > before })
	network.Partition()
	expectIn(t, c.Receive().String(), "timed out after 2s")
}

func TestAServerThatAnswersBusyIsAliveAndItsScriptCanBeKilled(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, replica := start(t, "--busy-reply-threshold", "10"), start(t)
		k := startReplicated(t, "database: 1, down_after: 500ms", primary, replica)
		slow := k.dial()
		slow.Expect(bulk("endless"), "FUNCTION", "LOAD", endlessLibrary)
		slow.Send("FCALL_RO", "endless", "0")
		awaitBusy(t, primary)
		if reply := k.dial().Do("WATCH", "k").String(); !strings.HasPrefix(reply, "BUSY Redis is busy") {
			t.Errorf("a command that needs a new link got %q", reply)
		}
		expectIn(t, k.operate("status"), "busy: ")
		time.Sleep(time.Second) // Twice down_after.
		k.dial().Expect(ok, "FUNCTION", "KILL")
		expectIn(t, slow.Receive().String(), "killed by user")
		k.expectNoEvent()
	})
}

func TestAnEndlessScriptStaysOnAFormerPrimaryAndIsKilledThere(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, replica := start(t, "--busy-reply-threshold", "1500"), start(t)
		k := startReplicated(t, "down_after: 500ms", primary, replica)
		c := k.dial()
		c.Expect("$-1\r\n", "GET", "k")
		c.ExpectError([]string{"EVAL_RO", endlessScript, "0"}, "its primary has been replaced")
		c.Expect(ok, "SET", "k", "v")
		c.Expect(ok, "SCRIPT", "KILL")
		k.awaitReplicas()
		c.ExpectError([]string{"SCRIPT", "KILL"}, "NOTBUSY")
	})
}
