package test

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// overAllServers is [overBothServers] with Redis 8 and Valkey too.
func overAllServers(t *testing.T, test func(t *testing.T, start serverKind)) {
	overBothServers(t, test)
	for name, start := range map[string]func(testing.TB, ...string) *testkit.Redis{"redis 8": testkit.StartRedis8, "valkey": testkit.StartValkey} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, func(t *testing.T, flags ...string) *testkit.Redis {
				return start(t, append([]string{"--repl-diskless-sync-delay", "0"}, flags...)...)
			})
		})
	}
}

// watchDemotion keeps connections to a primary that ask for its role, until they find a
// replica. None may see both roles. The result waits for that end.
func watchDemotion(t *testing.T, address string) (await func()) {
	var watchers sync.WaitGroup
	ctx := patiently(t)
	for range 2 {
		watchers.Go(func() {
			for ctx.Err() == nil {
				if first, last := rolesOnOneConnection(ctx, address); last == "slave" {
					expectEqual(t, first, last)
					return
				}
			}
			t.Errorf("%s has stayed a primary", address)
		})
	}
	t.Cleanup(watchers.Wait)
	return watchers.Wait
}

func rolesOnOneConnection(ctx context.Context, address string) (first, last string) {
	client, err := resp.Dial(ctx, "tcp", address)
	if err != nil {
		return "", ""
	}
	defer client.Close()
	for last != "slave" {
		reply, err := client.Do("ROLE")
		if err != nil {
			break
		}
		if last = reply.Elements[0].String(); first == "" {
			first = last
		}
	}
	return first, last
}

func TestFullServersChangeRolesAndNoConnectionOutlastsADemotion(t *testing.T) {
	overAllServers(t, func(t *testing.T, start serverKind) {
		first, second := start(t), start(t)
		k := startFleet(t, 1, patientPool+", shards: ["+replicated(first.Addr, second.Addr)+"]").proxies[0]
		k.awaitReplicas()
		setOnAll(k.dial(), 1, "v")
		for _, server := range []*testkit.Redis{first, second} {
			testkit.Dial(t, server.Addr).Expect(ok, "CONFIG", "SET", "maxmemory", "1")
		}
		k.dial().ExpectError([]string{"SET", "more", "v"}, "OOM")

		subscriber := testkit.Dial(t, first.Addr)
		subscriber.Do("SUBSCRIBE", "news")
		awaitDemotion := watchDemotion(t, first.Addr)
		expectIn(t, k.operate("switchover", "a"), "the primary is "+second.Addr)
		awaitDemotion()
		subscriber.ExpectClosed()
		k.awaitReplicas()

		second.Signal(syscall.SIGSTOP)
		k.awaitPrimary(first.Addr)
		awaitDemotion = watchDemotion(t, second.Addr)
		second.Signal(syscall.SIGCONT)
		awaitDemotion()
		k.awaitReplicas()
		k.dial().Expect(bulk("v"), "GET", "k")
	})
}

// loginShard is a proxy on one shard of three servers, whose login a test changes.
type loginShard struct {
	*keyway
	servers []*testkit.Redis
}

func startLoginShard(t *testing.T, start serverKind) *loginShard {
	s := &loginShard{keyway: newKeyway(t)}
	for range 3 {
		s.servers = append(s.servers, start(t, "--requirepass", "old"))
	}
	return s
}

func (s *loginShard) configure(login string) (flags []string) {
	return s.poolFlags(fmt.Sprintf("%s, shards: [%s], %s", patientPool, replicated(s.servers[0].Addr, s.servers[1].Addr, s.servers[2].Addr), login))
}

// order gives a command to one server, as the default user.
func (s *loginShard) order(server int, password string, command ...string) resp.Value {
	c := testkit.Dial(s.t, s.servers[server].Addr)
	defer c.Close()
	if password != "" {
		c.Expect(ok, "AUTH", password)
	}
	reply := c.Do(command...)
	must(s.t, reply.Err())
	return reply
}

func (s *loginShard) orderAll(password string, command ...string) {
	for server := range s.servers {
		s.order(server, password, command...)
	}
}

// expectRelinking cuts the replicas' links, and waits until both have a later write.
func (s *loginShard) expectRelinking(password string) {
	s.orderAll(password, "CLIENT", "KILL", "TYPE", "replica")
	setOnAll(s.dial(), 2, password)
	s.awaitReplicas()
}

func TestReplicasLinkAgainAfterTheShardPasswordChanges(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		s := startLoginShard(t, start)
		s.start(s.configure("shard_password: old")...)
		s.awaitReplicas()

		s.orderAll("old", "CONFIG", "SET", "requirepass", "reloaded")
		s.configure("shard_password: reloaded")
		s.operate("reload")
		s.expectRelinking("reloaded")

		s.Kill()
		s.orderAll("reloaded", "CONFIG", "SET", "requirepass", "restarted")
		s.start(s.configure("shard_password: restarted")...)
		s.operate("switchover", "a")
		setOnAll(s.dial(), 2, "v")

		s.orderAll("restarted", "CONFIG", "SET", "requirepass", "")
		s.configure("")
		s.operate("reload")
		s.expectRelinking("")
	})
}

func TestReplicasFollowANewShardUserUnlessTheirOwnLoginWorks(t *testing.T) {
	t.Parallel()
	s := startLoginShard(t, startQuickRedis)
	for _, user := range []string{"first", "second"} {
		s.orderAll("old", "ACL", "SETUSER", user, "on", ">same", "~*", "&*", "+@all")
	}
	s.orderAll("old", "ACL", "SETUSER", "copier", "on", ">theirs", "+psync", "+replconf", "+ping")
	s.order(2, "old", "CONFIG", "SET", "masteruser", "copier", "masterauth", "theirs")
	s.start(s.configure("shard_user: first, shard_password: same")...)
	s.awaitReplicas()

	s.configure("shard_user: second, shard_password: same")
	s.operate("reload")
	s.orderAll("old", "ACL", "SETUSER", "first", "-psync", "-sync")
	s.expectRelinking("old")
	s.orderAll("old", "ACL", "DELUSER", "second")
	s.configure("shard_password: old")
	s.operate("reload")
	s.expectRelinking("old")

	s.operate("switchover", "a", "--to", s.servers[1].Addr)
	setOnAll(s.dial(), 2, "v")
	user, _ := s.order(2, "old", "CONFIG", "GET", "masteruser").Field("masteruser")
	expectEqual(t, user.String(), "copier")
}

func TestAListedServerWithOtherDataIsCountedAndLeftAsItIs(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, theirs, occupied := start(t), start(t, "--requirepass", "theirs"), start(t, "--masterauth", "theirs")
		source, direct := testkit.Dial(t, theirs.Addr), testkit.Dial(t, occupied.Addr)
		source.Expect(ok, "AUTH", "theirs")
		direct.Expect(ok, "REPLICAOF", "127.0.0.1", portOf(theirs.Addr))
		source.Expect(ok, "MSET", "x", "1", "y", "2", "z", "3")
		testkit.Eventually(t, "it has its copy", func() bool { return keysOn(t, occupied.Addr) == 3 })
		k := startKeyway(t, patientPool+", shards: ["+replicated(primary.Addr, occupied.Addr)+"]")
		k.dial().Expect(ok, "MSET", "a", "1", "b", "2")

		expectIn(t, k.operate("status"), "data of its own (3 keys, and the primary "+primary.Addr+" has 2)", "may be the only copy", "BGSAVE")
		k.operate("replica", "remove", "a", occupied.Addr)
		source.Expect(ok, "SET", "later", "4")
		testkit.Eventually(t, "it still follows its own primary", func() bool { return keysOn(t, occupied.Addr) == 4 })
	})
}

func TestAForcedPromotionNamesTheKeysThatItWouldErase(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, behind, ahead := start(t), start(t), start(t)
		k := startReplicated(t, patientPool, primary, behind, ahead)
		setOnAll(k.dial(), 2, "v")
		k.operate("failover", "freeze")
		testkit.Dial(t, behind.Addr).Expect(ok, "REPLICAOF", "127.0.0.1", "0")
		k.dial().Expect(ok, "SET", "later", "v")
		testkit.Eventually(t, "one replica has the write", func() bool { return keysOn(t, ahead.Addr) == 2 })
		primary.Kill()
		k.refuse([]string{"failover", "promote", "a", "--to", behind.Addr},
			ahead.Addr+" may have writes that it lacks (2 keys against 1)", primary.Addr+" does not answer", "saved to a file")
	})
}
