package replicate_test

import (
	"fmt"
	"maps"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/backend"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

// switchOver takes a pair through a planned change of roles, and returns what a
// controller and the clients see of it.
func switchOver(t *testing.T, p pair) (seen []string) {
	ask := func(c *testkit.Conn, lines ...string) {
		for index, reply := range storetest.SendAll(c, lines...) {
			seen = append(seen, lines[index]+": "+string(reply.Raw))
		}
	}
	client := func(lines ...string) *testkit.Conn {
		c := testkit.Dial(t, p.primary)
		storetest.MustDo(t, c, "PING")
		c.SendRaw(storetest.Encode(lines...))
		return c
	}
	ask(p.toPrimary, "CONFIG SET repl-ping-replica-period 3600", "SET a 1", "WAIT 1 0")
	blocked := []*testkit.Conn{client("BLPOP queue 0"), client("XREAD BLOCK 0 STREAMS log $"), client("WAIT 2 0")}
	storetest.AwaitInfo(t, p.toPrimary, "blocked_clients", 3)

	ask(p.toPrimary, "CLIENT PAUSE 600000 WRITE", "GET a")
	held, fenced := client("INCR a", "GET a"), client()
	id := strconv.FormatInt(fenced.Do("CLIENT", "ID").Int, 10)
	fenced.Send("SET", "fenced", "v")
	storetest.AwaitInfo(t, p.toPrimary, "blocked_clients", 5)
	p.toPrimary.Expect(":1\r\n", "CLIENT", "KILL", "ID", id)
	fenced.ExpectClosed()
	storetest.AwaitCatchUp(t, p.toPrimary, p.toReplica)

	ask(p.toReplica, "SET a 2", "MULTI", "REPLICAOF NO ONE", "CLIENT KILL TYPE normal", "EXEC", "REPLICAOF NO ONE", "RPUSH queue x")
	storetest.Follow(t, p.toPrimary, p.replica)
	for _, c := range blocked {
		seen = append(seen, string(c.Receive().Raw))
		c.ExpectClosed()
	}
	ask(p.toPrimary, "CLIENT UNPAUSE")
	seen = append(seen, string(held.Receive().Raw), string(held.Receive().Raw))
	ask(p.toReplica, "INCR a", "WAIT 1 0", "EXISTS fenced")
	ask(p.toPrimary, "GET a", "LLEN queue", "EXISTS fenced")
	storetest.ExpectSyncs(t, p.toReplica, 0, 1)

	for _, c := range []*testkit.Conn{p.toPrimary, p.toReplica} {
		fields := resp.InfoFields(c.Do("INFO", "replication").String())
		seen = append(seen, fields["role"], c.Do("ROLE").Elements[0].String(), fmt.Sprint(slices.Sorted(maps.Keys(fields))))
	}
	return seen
}

func TestASwitchoverGoesAsWithRedis(t *testing.T) {
	t.Parallel()
	redis := func() string { return testkit.StartRedis(t, "--repl-diskless-sync", "no").Addr }
	want, got := switchOver(t, newPair(t, redis(), redis())), switchOver(t, newPair(t, storetest.Start(t), storetest.Start(t)))
	for index := range want {
		if got[index] != want[index] {
			t.Errorf(" got %q\nwant %q", got[index], want[index])
		}
	}
}

// startSentinel returns a connection to a Sentinel that alone watches a primary called main.
func startSentinel(t *testing.T, primary string) *testkit.Conn {
	dir, port := t.TempDir(), testkit.FreePort(t)
	path := filepath.Join(dir, "sentinel.conf")
	storetest.PutFile(t, path, fmt.Sprintf("bind 127.0.0.1\nport %d\ndir %q\nsentinel monitor main %s 1\n", port, dir, storetest.PrimaryAt(primary)))
	testkit.Start(t, exec.Command(testkit.Program(t, "redis-server"), path, "--sentinel")).AwaitListening(t, testkit.Loopback(port))
	c := testkit.Dial(t, testkit.Loopback(port))
	storetest.MustDo(t, c, "SENTINEL DEBUG INFO-PERIOD 100 PING-PERIOD 100 PUBLISH-PERIOD 100 TILT-TRIGGER 600000")
	return c
}

func TestSentinelPromotesTheBestReplicaAndTakesThePrimaryBack(t *testing.T) {
	t.Parallel()
	ofPrimary := []string{"dir", t.TempDir(), "appendonly", "yes", "port", strconv.Itoa(testkit.FreePort(t))}
	primary, c := storetest.Open(t, ofPrimary...)
	file, config := filepath.Join(t.TempDir(), "redis.conf"), backend.DefaultConfig()
	storetest.PutFile(t, file, "replica-priority 10\nreplicaof "+storetest.PrimaryAt(primary.Addr)+"\n")
	if _, err := config.Load(file); err != nil {
		t.Fatal(err)
	}
	best := storetest.StartFrom(t, config)
	other := storetest.Start(t, "replicaof", storetest.PrimaryAt(primary.Addr))
	storetest.MustDo(t, c, "SET a 1")
	c.Expect(":2\r\n", "WAIT", "2", "0")

	sentinel := startSentinel(t, primary.Addr)
	testkit.Eventually(t, "Sentinel to know both replicas", func() bool {
		return strings.Count(string(sentinel.Do("SENTINEL", "REPLICAS", "main").Raw), "master-link-status\r\n$2\r\nok") == 2
	})
	primary.MustStop(t)
	storetest.MustDo(t, sentinel, "SENTINEL SET main down-after-milliseconds 1000")
	testkit.Eventually(t, "Sentinel to name the best replica", func() bool {
		address := storetest.Texts(sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main"))
		return net.JoinHostPort(address[0], address[1]) == best
	})
	storetest.MustDo(t, sentinel, "SENTINEL SET main down-after-milliseconds 600000")

	storetest.Open(t, ofPrimary...)
	c = testkit.Dial(t, best)
	c.Expect(":2\r\n", "INCR", "a")
	c.Expect(":2\r\n", "WAIT", "2", "0")
	for _, address := range []string{other, primary.Addr} {
		// Sentinel closes a server's clients as it changes its role, which is over by now.
		testkit.Dial(t, address).Expect("$1\r\n2\r\n", "GET", "a")
	}
	if rewritten := storetest.ReadFile(t, file); strings.Contains(rewritten, storetest.PrimaryAt(primary.Addr)) {
		t.Errorf("the promoted store's file holds %q", rewritten)
	}
}

// failOver detaches two replicas by pointing them at port 0, promotes one, and has the
// other and the old primary follow it. It returns what a controller sees of that.
func failOver(t *testing.T, start func() string) (seen []string) {
	p, sibling := newPair(t, start(), start()), testkit.Dial(t, start())
	ask := func(c *testkit.Conn, lines ...string) {
		for index, reply := range storetest.SendAll(c, lines...) {
			seen = append(seen, lines[index]+": "+string(reply.Raw))
		}
	}
	storetest.Follow(t, sibling, p.primary)
	ask(p.toPrimary, "CONFIG SET repl-ping-replica-period 3600", "SET a 1")
	storetest.AwaitCatchUp(t, p.toPrimary, p.toReplica)
	storetest.AwaitCatchUp(t, p.toPrimary, sibling)
	id, offset := storetest.InfoField(p.toPrimary, "master_replid"), storetest.InfoNumber(t, p.toPrimary, "master_repl_offset")
	look := func(c *testkit.Conn) {
		fields := resp.InfoFields(c.Do("INFO", "replication").String())
		for _, name := range []string{
			"role", "master_port", "master_link_status", "master_link_down_since_seconds", "slave_priority", "slave_read_only",
			"master_replid", "master_replid2", "slave_repl_offset", "master_repl_offset", "second_repl_offset",
		} {
			value := fields[name]
			switch number, err := strconv.Atoi(value); {
			case value == id:
				value = "the old ID"
			case len(value) == len(id) && strings.Trim(value, "0") != "":
				value = "a new ID"
			case err == nil && number >= 0 && strings.HasSuffix(name, "_seconds"):
				value = "a time"
			case err == nil && number >= 0 && strings.HasSuffix(name, "_offset"):
				value = fmt.Sprintf("%+d", number-offset)
			}
			seen = append(seen, name+": "+value)
		}
	}
	for _, c := range []*testkit.Conn{p.toReplica, sibling} {
		ask(c, "REPLICAOF 127.0.0.1 0", "REPLICAOF 127.0.0.1 0", "GET a", "SET a 2", "REPLICAOF localhost 0")
		look(c)
	}

	bystander := testkit.Dial(t, p.replica)
	storetest.MustDo(t, bystander, "PING")
	ask(p.toReplica, "CLIENT PAUSE 600000 WRITE", "MULTI", "REPLICAOF NO ONE", "CLIENT KILL TYPE normal", "EXEC", "CLIENT UNPAUSE")
	bystander.ExpectClosed()
	look(p.toReplica)
	order := "REPLICAOF " + storetest.PrimaryAt(p.replica)
	for _, c := range []*testkit.Conn{sibling, p.toPrimary} {
		storetest.MustDo(t, c, "CLIENT PAUSE 600000 WRITE", "MULTI", order, "CLIENT KILL TYPE normal")
		ask(c, "EXEC")
		storetest.AwaitText(t, c, "master_link_status", "up")
		ask(c, "CLIENT UNPAUSE")
	}
	ask(p.toReplica, "INCR a", "WAIT 2 0")
	ask(sibling, "GET a")
	storetest.ExpectSyncs(t, p.toReplica, 0, 2)

	ask(p.toReplica, "REPLICAOF 127.0.0.1 0")
	return append(seen, "never up: "+storetest.InfoField(p.toReplica, "master_link_down_since_seconds"))
}

func TestAFailoverThatDetachesReplicasFirstGoesAsWithRedis(t *testing.T) {
	t.Parallel()
	want := failOver(t, func() string { return testkit.StartRedis(t, "--repl-diskless-sync", "no").Addr })
	for index, got := range failOver(t, func() string { return storetest.Start(t) }) {
		if got != want[index] {
			t.Errorf(" got %q\nwant %q", got, want[index])
		}
	}
}
