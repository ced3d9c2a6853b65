package commit_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
	"keyway/router"
)

// halfway returns once a transaction's part has been applied on the first shard, and is on its way to the second.
func (r *rig) halfway(c *testkit.Conn, commands string) *trap {
	r.T.Helper()
	first, second := r.taps[0].stopAt(point{text: anyMark}), r.taps[1].stopAt(point{text: anyMark})
	r.begin(c, commands)
	first.await()
	first.resume()
	r.awaitRecord(0, anyMark)
	second.await()
	return second
}

func TestAPipelineKeepsItsOrderForEachKey(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithLoops(3))
	var clients sync.WaitGroup
	for client := range 4 {
		c, own := r.Dial(), r.KeyOn(client%2, fmt.Sprint("own", client))
		var requests, want string
		for i := range 150 {
			requests, want = requests+Array(r.words(fmt.Sprint("MSET ", own, " ", i, " c ", i))...), want+OK
			switch i % 5 {
			case 0:
				requests, want = requests+Array("INCR", own), want+Integer(i+1)
			case 2:
				requests, want = requests+Array("GET", own)+Array("SET", own, "plain"), want+Bulk(fmt.Sprint(i))+OK
			}
		}
		clients.Go(func() {
			c.SendRaw(requests)
			for got := ""; got != want; {
				if got += string(c.Receive().Raw); !strings.HasPrefix(want, got) {
					t.Errorf("the replies end with %q", got[max(len(got)-50, 0):])
					return
				}
			}
		})
	}
	clients.Wait()
}

func TestAClientThatHangsUpOrStopsReadingHoldsNoClaim(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c, gone, waiter, deaf := r.Dial(), r.Dial(), r.Dial(), r.Dial()
	r.expect(gone, OK, "WATCH c")
	x := r.halfway(gone, both)
	r.send(waiter, "GET a")
	r.awaitWaits(1)
	gone.Close()
	waiter.Close()
	x.resume()
	r.commit(c, both)

	r.expect(c, Integer(1<<20), "SETRANGE c 1048575 x")
	r.pipeline(deaf, strings.Split(strings.Repeat("|GET c; INCR a2; INCR b2", 24)[1:], "|")...)
	r.AwaitRequests("exec", 3)
	r.commit(c, both+"; INCR a2; DEL c")
	r.expectValues(c, "a b", "3 3")
}

func TestAJobIsNeverPoppedWithoutItsRecord(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, worker := r.Dial(), r.send(r.Dial(), "BLPOP a 0")
		r.AwaitWaiters(1)
		x := r.halfway(c, "RPUSH a job; SET b record")
		r.awaitWaits(1)
		r.expect(r.direct[0], Integer(1), "LLEN a")
		x.resume()
		worker.ExpectReplies(Array(r.keys["a"], "job"))
		r.expect(r.direct[1], Bulk("record"), "GET b")
	})
}

func TestFunctionFlushWaitsForATransaction(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithLoops(2))
	c, other := r.Dial(), r.Dial()
	x := r.halfway(c, both)
	r.send(other, "FUNCTION FLUSH")
	r.awaitWaits(1)
	x.cut()
	other.ExpectReplies(OK)
	r.expectValues(other, "a b", "1 1")
}

func TestATrackingClientHearsOfWhatItsTransactionHasRead(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, other := r.DialRESP3(), r.Dial()
		r.expect(c, OK, "CLIENT TRACKING ON NOLOOP")
		r.commit(c, "GET a; INCR a2; INCR b2; GET c")
		for _, key := range []string{"a", "c"} {
			r.expect(other, OK, "MSET b 1 "+key+" 1")
			c.ExpectReplies(Invalidation(r.keys[key]))
		}
		x := r.halfway(c, both)
		x.cut()
		r.expectValues(other, "a b", "2 2")
	})
}

// expectNeverHalf has clients read two keys while another keeps them equal.
func (r *rig) expectNeverHalf() {
	var readers sync.WaitGroup
	ctx, stop := context.WithCancel(r.T.Context())
	defer readers.Wait()
	defer stop()
	for range 3 {
		c := r.Dial()
		readers.Go(func() {
			for ctx.Err() == nil {
				if got := Texts(c.Do(r.words("MGET a b")...)); len(got) != 2 || got[0] != got[1] {
					r.T.Errorf("the keys are %q", got)
					return
				}
			}
		})
	}
	c := r.Dial()
	for i := range 15 {
		r.expect(c, OK, fmt.Sprint("MSET a ", i, " b ", i))
		r.expect(c, Bulk(fmt.Sprint(i)), "GET b")
		if r.Config.HotKeys.Mode != hotkey.Off && i%5 == 0 {
			r.AwaitRelief(c, Bulk(fmt.Sprint(i)), r.words("GET a")...)
		}
	}
}

func TestCopiesOfHotKeysNeverShowHalf(t *testing.T) {
	t.Parallel()
	OverBothModes(t, func(t *testing.T, mode hotkey.Mode) {
		r := startRig(t, OwnStore, WithHotKeys(OnlyPinned(mode)))
		r.expect(r.Dial(), OK, "MSET a x b x")
		r.Pin(r.keys["a"])
		r.expectNeverHalf()
	})
}

func TestReplicasNeverShowHalf(t *testing.T) {
	t.Parallel()
	r, _ := startWithReplica(t, OwnStore, WithConfig(func(pool *conf.Pool) {
		pool.ReadFrom, pool.MaxReplicaLag, pool.HotKeys.Mode = conf.ReadPreferReplica, time.Minute, hotkey.Off
	}))
	c := r.Dial()
	testkit.Eventually(t, "the replica is read", func() bool { c.Do(r.words("GET b")...); return r.Stats().Shards[1].ReplicaReads > 0 })
	r.direct[2].Expect(OK, "REPLICAOF", "NO", "ONE") // It falls behind for good.
	shards := r.Server.Shards(PoolName)
	shards[1].InSync = nil
	if err := r.Server.SetShards(PoolName, shards); err != nil {
		t.Fatal(err)
	}
	r.expect(r.Dial(), OK, "MSET a 1 b 1")
	r.expectValues(c, "a b", "1 1")
	r.begin(c, "GET a; GET b").ExpectReplies(Array("1", "1"))
}

func expectUndrained(t *testing.T, hold *proxy.Hold) {
	t.Helper()
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := hold.Drain(ended); !errors.Is(err, context.Canceled) {
		t.Fatalf("Drain gave %v", err)
	}
}

func TestAMoveWaitsForTransactionsAndCarriesThoseThatWait(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c, watcher, held, whole := r.Dial(), r.Dial(), r.Dial(), r.Dial()
	r.expect(watcher, OK, "WATCH b2 a2")
	r.loseShardAt(1, point{text: anyMark}, func() { r.begin(c, both) })
	ExpectError(t, c.Receive(), "may have been applied")
	hold, next := r.Move(r.keys["b2"], "s2")
	expectUndrained(t, hold)
	r.begin(held, "INCR b2; INCR a")
	r.begin(whole, "KEYS nothing; INCR c")
	r.commit(c, "INCR a2; INCR c2")
	r.Relays[1].Up()
	r.FinishMove(hold, next)
	held.ExpectReplies("*2\r\n:1\r\n:2\r\n")
	whole.ExpectReplies("*2\r\n*0\r\n:1\r\n")
	r.expect(r.direct[2], Bulk("1"), "GET b2")
	r.begin(watcher, both).ExpectReplies("*-1\r\n")
	r.expectValues(c, "a b", "2 1")
}

func TestAMoveWaitsForADeadProxysTransaction(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	dead := r.die(r.Dial(), both, point{text: anyMark}, 1)
	r.recover(proxy.Dead{Proxies: dead.Proxies, Unfenced: []string{"s1"}})
	hold, next := r.Move(r.keys["b"], "s2")
	expectUndrained(t, hold)
	r.recoverWhole(dead)
	r.FinishMove(hold, next)
	r.expect(r.direct[1], Bulk("1"), "GET b")
}

func TestAClaimHoldsForClientsOfAPoolThatRoutesThere(t *testing.T) {
	t.Parallel()
	front := Prepare(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Name = "front" }))
	front.Config.Routing.Routes = []router.Route{{Prefix: "a:", Pool: PoolName}, {Prefix: "b:", Pool: PoolName}}
	r := prepareRig(t, OwnStore)
	r.serve(front.Pool())
	c, routed := r.Dial(), testkit.Dial(t, r.Server.Addr("front").String())
	r.commit(routed, both)
	ExpectError(t, r.exec(routed, "INCR a; INCR c"), "EXECABORT", "different pools")
	x := r.halfway(c, both)
	r.send(routed, "MGET a b")
	r.awaitWaits(1)
	x.resume()
	routed.ExpectReplies(Array("2", "2"))
}

func TestAReloadLetsATransactionFinish(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	x := r.halfway(c, both)
	r.Config.CrossShardWrites = false
	r.reload()
	reader := r.send(r.Dial(), "MGET a b")
	r.awaitWaits(1)
	x.resume()
	c.ExpectReplies("*2\r\n:1\r\n:1\r\n")
	reader.ExpectReplies(Array("1", "1"))
}

func TestARemovedPoolLeavesNoRecord(t *testing.T) {
	t.Parallel()
	kept := Prepare(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Name = "kept" }))
	r := prepareRig(t, OwnStore)
	r.serve(kept.Pool())
	r.commit(r.Dial(), both)
	if err := r.Server.Reload([]proxy.Pool{kept.Pool()}); err != nil {
		t.Fatal(err)
	}
	r.awaitNoRecords()
}

func TestAClientThatIsEvictedInMidCommitHoldsNoClaim(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithClientMemory(8<<20))
	r.expect(r.direct[2], Integer(16<<20), "SETRANGE c 16777215 x")
	c, greedy := r.Dial(), r.Dial()
	reply := r.taps[2].stopAt(point{text: r.keys["c"]})
	r.send(greedy, "GET c")
	reply.await()
	x := r.taps[1].stopAt(point{text: anyMark})
	r.pipeline(greedy, both)
	x.await()
	reply.resume()
	testkit.Eventually(t, "the client is evicted", func() bool { return r.Stats().Evictions == 1 })
	x.resume()
	r.commit(c, both)
	r.expectValues(c, "a b", "2 2")
}

func TestAWaiterForALeasedKeySeesNoStepOfATransaction(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithConfig(func(pool *conf.Pool) {
		// The wait must outlast any stall of the machine. The waiter reads again after an eighth of it.
		pool.Protections = []hotkey.Protection{{Prefix: "a", MissLease: 40 * time.Second}}
	}))
	c, waiter := r.Dial(), r.Dial()
	if !c.Do(r.words("GET a")...).Null {
		t.Fatal("the first to miss is not told")
	}
	r.send(waiter, "GET a")
	testkit.Eventually(t, "the second waits", func() bool { return r.Stats().HotKeys.LeaseWaits > 0 })
	x := r.halfway(c, "SET a passing; RENAME a b; SET a lasting")
	r.awaitWaits(1)
	x.resume()
	waiter.ExpectReplies(Bulk("lasting"))
}

// A proxy that has missed a cut-over switches without having drained.
func TestATransactionThatOutlastsAMoveDoesNotGoToTheOldOwner(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	x := r.taps[1].stopAt(point{text: anyMark})
	first := r.begin(r.Dial(), "INCR b;INCR c")
	x.await()
	late := r.begin(r.Dial(), "INCR a;INCR b")
	r.AwaitRequests("exec", 2)

	hold, next := r.Move(r.keys["a"], "s2")
	if hold.Settled() {
		t.Error("the hold is settled while transactions are under way")
	}
	if err := hold.Switch(next, r.Config.Shards); err != nil {
		t.Fatal(err)
	}
	hold.Release()
	x.resume()
	first.ExpectReplies("*2\r\n:1\r\n:1\r\n")
	ExpectError(t, late.Receive(), "moved", "not applied")
	r.direct[0].Expect(Integer(0), "EXISTS", r.keys["a"])
}
