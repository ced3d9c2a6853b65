package rediscluster_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

// pushers append rising numbers to lists, in pipelines that never run empty. Each
// has two lists under one tag, and mixes plain commands, scripts and transactions.
type pushers struct {
	f       *Fixture
	answers atomic.Int64
	stopped atomic.Bool
	done    sync.WaitGroup

	mutex sync.Mutex
	// acknowledged and doubtful have the numbers by list.
	acknowledged, doubtful map[string][]string
	errors                 []string
}

func startPushers(f *Fixture, tags ...string) *pushers {
	p := &pushers{f: f, acknowledged: map[string][]string{}, doubtful: map[string][]string{}}
	for _, tag := range tags {
		c := f.Dial()
		p.done.Go(func() { p.push(c, tag) })
	}
	f.T.Cleanup(p.stop)
	p.awaitProgress()
	return p
}

func (p *pushers) push(c *testkit.Conn, tag string) {
	const depth, script = 16, "return redis.call('RPUSH', KEYS[1], ARGV[1])"
	command := func(n int) (list, number, request string, replies int) {
		list, number = tag+strconv.Itoa(n%2), strconv.Itoa(n)
		switch n % 13 {
		case 3:
			return list, number, Array("EVAL", script, "1", list, number), 1
		case 7:
			return list, number, Array("MULTI") + Array("RPUSH", list, number) + Array("EXEC"), 3
		case 11:
			return list, number, Array("EVAL", script, "2", list, tag+strconv.Itoa(1-n%2), number), 1
		}
		return list, number, Array("RPUSH", list, number), 1
	}
	for sent, received := 0, 0; received < sent || !p.stopped.Load(); received++ {
		for ; sent < received+depth && !p.stopped.Load(); sent++ {
			_, _, request, _ := command(sent)
			_, _ = c.Write([]byte(request)) // Reading fails too.
		}
		if received == sent {
			return
		}
		list, number, _, replies := command(received)
		reply, err := c.TryReceive()
		for ; replies > 1 && err == nil; replies-- {
			reply, err = c.TryReceive()
		}
		if err != nil {
			p.f.T.Error(err)
			return
		}
		p.mutex.Lock()
		if reply.Err() == nil {
			p.acknowledged[list] = append(p.acknowledged[list], number)
		} else if p.errors = append(p.errors, reply.String()); !strings.HasSuffix(reply.String(), "was not applied") {
			p.doubtful[list] = append(p.doubtful[list], number)
		}
		p.mutex.Unlock()
		p.answers.Add(1)
	}
}

func (p *pushers) awaitProgress() {
	p.f.T.Helper()
	goal := p.answers.Load() + 200
	testkit.Eventually(p.f.T, "writes go on", func() bool { return p.answers.Load() >= goal })
}

func (p *pushers) stop() {
	p.stopped.Store(true)
	p.done.Wait()
}

// check finds in each list just what was acknowledged, in order, apart from what is in doubt.
func (p *pushers) check() (errors []string) {
	p.f.T.Helper()
	p.stop()
	c := p.f.Dial()
	for list, want := range p.acknowledged {
		var got []string
		previous := int64(-1)
		for _, element := range c.Do("LRANGE", list, "0", "-1").Elements {
			number, _ := strconv.ParseInt(element.String(), 10, 64)
			if number <= previous {
				p.f.T.Fatalf("%s has %d after %d", list, number, previous)
			}
			if previous = number; !slices.Contains(p.doubtful[list], element.String()) {
				got = append(got, element.String())
			}
		}
		if !slices.Equal(got, want) {
			p.f.T.Errorf("%s has %d numbers, and %d were acknowledged", list, len(got), len(want))
		}
	}
	return p.errors
}

func TestAReshardingUnderLoadShowsNoErrorAndKeepsTheOrder(t *testing.T) {
	t.Parallel()
	cluster := testkit.StartCluster(t, 2)
	f := overCluster(t, cluster.Nodes[0].Addr)
	var tags []string
	for i := range 6 {
		tags = append(tags, f.TagAt(cluster.Nodes[0], fmt.Sprint("list", i, ":")))
	}
	added := cluster.AddPrimary()
	load := startPushers(f, tags...)
	reshard := func(from, to *testkit.ClusterNode) {
		for _, tag := range tags {
			migration := cluster.BeginMigration(tag, from, to)
			migration.Move(tag + "0")
			load.awaitProgress()
			migration.Finish()
		}
		cluster.AwaitAgreement()
	}
	reshard(cluster.Nodes[0], added)
	f.AwaitOwner(tags[5], added)

	// A node that has lost its last slot becomes a replica, and so leaves the pool.
	added.Conn.Expect(OK, "CONFIG", "SET", "cluster-allow-replica-migration", "yes")
	reshard(added, cluster.Nodes[1])
	testkit.Eventually(t, "the pool has two shards again", func() bool { return len(f.Server.Shards(PoolName)) == 2 })
	load.awaitProgress()
	if errors := load.check(); len(errors) > 0 || f.Redirected() == 0 {
		t.Errorf("%d redirects, and the errors %.5q", f.Redirected(), errors)
	}
}

func TestAClustersOwnFailoverIsFollowed(t *testing.T) {
	t.Parallel()
	cluster := testkit.StartCluster(t, 3)
	first := cluster.Nodes[0]
	second := cluster.AddReplica(first)
	f := overCluster(t, first.Addr)
	name, tag, elsewhere := f.Server.Shards(PoolName)[0].Name, f.TagAt(first, "list"), f.TagAt(cluster.Nodes[1], "list")
	c, subscriber, waiter := f.Dial(), f.Dial(), f.Dial()
	subscriber.Do("SUBSCRIBE", "+switch-master")
	subscriber.Do("SUBSCRIBE", "news")
	waiter.Send("BLPOP", tag+"queue", "0")
	expectSwitch := func(from, to *testkit.ClusterNode) {
		t.Helper()
		subscriber.ExpectReplies(Array("message", "+switch-master", strings.ReplaceAll(name+" "+from.Addr+" "+to.Addr, ":", " ")))
	}

	reading := overCluster(t, first.Addr, WithConfig(func(p *conf.Pool) { p.ReadFrom, p.MaxReplicaLag = conf.ReadPreferReplica, testkit.Patience }))
	reader := reading.Dial()
	reader.Expect(OK, "SET", tag, "v")
	testkit.Eventually(t, "the replica answers reads", func() bool {
		reader.Expect(Bulk("v"), "GET", tag)
		return reading.Stats().Shards[0].ReplicaReads > 0
	})
	if count := reading.Redirected(); count > 0 {
		t.Errorf("the replica refused %d reads", count)
	}
	reading.Stop()
	offset := func() string { return InfoField(first.Conn, "replication", "master_repl_offset") }
	before := offset()
	c.Expect(Integer(0), "WAIT", "1", "1") // The other primaries have no replica.
	if offset() == before {
		t.Error("WAIT had nothing to wait for")
	}

	load := startPushers(f, tag+"a", tag+"b", elsewhere)
	second.Conn.Expect(OK, "CLUSTER", "FAILOVER")
	expectSwitch(first, second)
	load.awaitProgress()
	if errors := load.check(); len(errors) > 0 {
		t.Errorf("a planned failover showed the errors %.5q", errors)
	}
	cluster.AwaitAgreement()

	// With write_ack, not even the death of the primary loses an acknowledged write.
	testkit.Eventually(t, "the old primary has attached", func() bool { return InfoField(first.Conn, "replication", "master_link_status") == "up" })
	load = startPushers(overCluster(t, second.Addr, WithConfig(func(p *conf.Pool) { p.WriteAck.Mode = conf.AckReplica })), tag+"c", tag+"d")
	second.Kill()
	cluster.SetAll("cluster-node-timeout", "500")
	expectSwitch(second, first)
	cluster.SetAll("cluster-node-timeout", "60000")
	c.Expect(Integer(1), "RPUSH", tag+"queue", "x")
	waiter.ExpectReplies(Array(tag+"queue", "x"))
	testkit.Eventually(t, "the new primary has the subscription", func() bool { return first.Conn.Do("PUBSUB", "NUMSUB", "news").Elements[1].Int > 0 })
	c.Expect(Integer(1), "PUBLISH", "news", "still here")
	subscriber.ExpectReplies(Array("message", "news", "still here"))
	second.Restart(t) // It returns as the replica that confirms the next writes.
	load.awaitProgress()
	load.check()
}
