package commit_test

import (
	"context"
	"crypto/rand"
	"slices"
	"testing"
	"time"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
)

// rename gives the proxy a new name, and halts what it has begun under the last.
func (r *rig) rename() (name string) {
	name = rand.Text()
	r.membership().Close(name)
	return name
}

// die halts the proxy once a transaction has come to a point on some shards, and returns the name that it had.
func (r *rig) die(c *testkit.Conn, commands string, at point, shards ...int) proxy.Dead {
	r.T.Helper()
	name := r.rename()
	r.membership().Open(nil)
	var traps []*trap
	for _, shard := range shards {
		traps = append(traps, r.taps[shard].stopAt(at))
	}
	r.begin(c, commands)
	for _, x := range traps {
		x.await()
	}
	testkit.Eventually(r.T, "the other shards have answered", func() bool {
		for shard, stats := range r.Stats().Shards {
			if stats.Waiting > 0 && !slices.Contains(shards, shard) {
				return false
			}
		}
		return true
	})
	r.rename()
	ExpectError(r.T, c.Receive(), "out of touch")
	for _, x := range traps {
		if x.ran {
			x.detain()()
		} else {
			x.cut()
		}
	}
	return proxy.Dead{Proxies: []string{name}}
}

func (r *rig) recover(dead proxy.Dead) proxy.Recovery {
	r.T.Helper()
	ctx, cancel := context.WithTimeout(r.T.Context(), testkit.Patience)
	defer cancel()
	result, err := r.membership().Recover(ctx, dead)
	if err != nil {
		r.T.Fatal(err)
	}
	r.membership().Open(nil)
	return result
}

func (r *rig) recoverWhole(dead proxy.Dead) {
	r.T.Helper()
	if result := r.recover(dead); len(result.Unfinished)+len(result.Unsettled)+len(result.Faults) > 0 {
		r.T.Fatalf("the recovery has left %+v", result)
	}
}

func TestRecoveryAfterAStopAtEachStep(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, other := r.Dial(), r.another()
		reader := other.Dial()
		for skip := range 6 {
			for _, ran := range []bool{false, true} {
				for _, shards := range [][]int{{1}, {0, 1, 2}} {
					t.Log("record", skip, "ran", ran, "on", shards)
					r.expect(reader, OK, "MSET a 0 b 0 c 0 a2 0 b2 0")
					dead := r.die(c, "INCR a2; "+inSteps+"; INCR b2", point{anyRecord, skip, ran}, shards...)
					other.recoverWhole(dead)
					want := "- - 2 1 1"
					if skip == 0 || skip == 1 && !ran && len(shards) == 3 {
						want = "0 0 0 0 0"
					}
					r.expectValues(reader, "a b c a2 b2", want)
					r.recoverWhole(dead)
					r.expectValues(c, "a b c a2 b2", want)
				}
			}
		}
		r.awaitNoRecords()
	})
}

func TestRecoveryKnowsDatabasesScriptsAndFunctions(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, other := r.DialRESP3(), r.another()
		digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
		c.Do("FUNCTION", "LOAD", Library("return redis.call('INCR', keys[1])"))
		r.expect(c, OK, "SELECT 1")
		dead := r.die(c, "INCR a; EVALSHA "+digest+" 1 b; SELECT 2; FCALL f 1 b; RENAME b c; EVALSHA "+digest+" 1 c; SELECT 3; INCR a", point{text: anyMark}, 1)
		r.direct[1].Expect(OK, "SCRIPT", "FLUSH")
		r.direct[1].Expect(OK, "FUNCTION", "DELETE", "lib")
		other.recoverWhole(dead)
		reader := other.Dial()
		for database, want := range map[string]string{"0": "- - -", "1": "1 1 -", "2": "- - 2", "3": "1 - -"} {
			reader.Expect(OK, "SELECT", database)
			r.expectValues(reader, "a b c", want)
		}
	})
}

func TestRecoveryOnAFullShardOfAPoolWithADatabase(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind, WithConfig(func(pool *conf.Pool) { pool.Database = 5 }))
		c := r.Dial()
		r.expect(c, OK, "MSET a 1 b 1 c 1")
		r.fill(1)
		r.recoverWhole(r.die(c, "DEL a; DEL b", point{text: anyMark}, 1))
		r.expectValues(c, "a b c", "- - 1")
		r.expectSizes(0, 0, 1)
	})
}

func TestKeysStayInDoubtWhileTheShardThatKnowsIsAway(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	dead := r.die(c, "INCR a; SET b 1; RENAME b c; INCR c2", point{text: anyMark}, 0, 2)
	r.Relays[1].Down()
	if result := r.recover(dead); len(result.Unfinished) != 1 || !slices.Equal(result.Unsettled, []string{"s1"}) {
		t.Fatalf("got %+v", result)
	}
	r.expectValues(c, "a2", "-")
	r.Relays[1].Up()
	c.ExpectError(r.words("GET b"), "since a proxy stopped")
	part, rest := r.send(r.Dial(), "GET a"), r.send(r.Dial(), "GET c2")
	r.awaitWaits(2)
	r.recoverWhole(dead)
	part.ExpectReplies(Bulk("1"))
	rest.ExpectReplies(Bulk("1"))
	r.expectValues(c, "a b c", "1 - 1")
}

func TestATransactionThatHasWaitedKeepsOffAShardThatIsUnsettled(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	dead := r.die(c, "SET a old; SET b old; SET c old", point{text: anyMark}, 0, 1)
	dead.Unfenced = []string{"s2"}
	r.recover(dead)
	r.send(c, "MSET a new b new")
	r.AwaitRequests("mset", 1)
	dead.Unfenced = []string{"s1"}
	r.recover(dead)
	ExpectError(t, c.Receive(), "since a proxy stopped", "not applied")
	dead.Unfenced = nil
	r.recoverWhole(dead)
	r.expectValues(c, "a b c", "old old old")
}

func TestRecoveryReturnsIfAShardGoesAwayMeanwhile(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	for _, at := range []point{{text: "ENCODING"}, {text: anyRecord}, {text: anyMark}} {
		t.Log(at)
		dead, lost := r.die(c, inSteps, point{text: anyMark}, 0), make(chan struct{})
		x := r.taps[1].stopAt(at)
		go func() {
			defer close(lost)
			<-x.sprung
			r.Relays[1].Down()
			x.cut()
		}()
		if result := r.recover(dead); len(result.Unfinished) != 1 {
			t.Fatalf("got %+v", result)
		}
		<-lost
		r.expectValues(c, "a2", "-")
		r.Relays[1].Up()
		r.recoverWhole(dead)
		r.expectValues(c, "a b c", "- - 2")
		r.expect(c, Integer(1), "DEL c")
	}
}

func TestAPartThatOneProxyHasGivenUpRecoveringIsNotAppliedTwice(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, other := r.Dial(), r.another()
		dead := r.die(c, both, point{text: anyMark}, 1)
		x, detained := r.taps[1].stopAt(point{text: anyMark}), make(chan func())
		go func() { <-x.sprung; detained <- x.detain() }()
		if result := other.recover(dead); len(result.Unfinished) != 1 {
			t.Fatalf("got %+v", result)
		}
		r.recoverWhole(dead)
		(<-detained)()
		r.expectValues(c, "a b", "1 1")
	})
}

func TestAStopLeavesRecordsOnlyOfWhatIsUnfinished(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	other, c := r.another(), r.Dial()
	r.commit(c, both)
	r.Stop()
	if left := r.records(0) + r.records(1); left != "" {
		t.Fatalf("a clean stop has left %q", left)
	}

	dead := proxy.Dead{Proxies: []string{other.rename()}}
	other.membership().Open(nil)
	c = other.Dial()
	r.loseShardAt(1, point{text: anyMark}, func() { r.begin(c, both) })
	ExpectError(t, c.Receive(), "may have been applied")
	other.Stop()
	r.Relays[1].Up()
	r.serve()
	if result := r.recover(proxy.Dead{}); !slices.Equal(result.Strangers, dead.Proxies) {
		t.Fatalf("got %+v", result)
	}
	r.recoverWhole(dead)
	r.expectValues(r.Dial(), "a b", "2 2")
}

func TestAShardThatTheDeadCanStillReachIsUnsettled(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c, dead := r.Dial(), proxy.Dead{Proxies: []string{"frozen"}, Unfenced: []string{"s1"}}
	if result := r.recover(dead); !slices.Equal(result.Unsettled, dead.Unfenced) || len(result.Faults) > 0 {
		t.Fatalf("got %+v", result)
	}
	ExpectError(t, r.exec(c, both), "since a proxy stopped")
	r.commit(c, "INCR a; INCR c")
	dead.Unfenced = nil
	r.recoverWhole(dead)
	r.commit(c, both)
	r.expectValues(c, "a b c", "2 1 1")
}

// Without a fault, the attempt would be repeated only once the unfenced shard is back.
func TestARecoveryThatWaitsForAFencedShardSaysSo(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	dead := r.die(r.Dial(), "SET a 1; RENAME a b", point{text: anyMark}, 0)
	dead.Unfenced = []string{"s2"}
	x := r.taps[1].stopAt(point{text: anyRecord})
	go func() { <-x.sprung; x.cut() }()
	if result := r.recover(dead); len(result.Unfinished) != 1 || len(result.Faults) == 0 {
		t.Fatalf("got %+v", result)
	}
}

// The proxy is as if frozen between the rounds. Meanwhile the others drop its transaction, and one shard loses the fence.
func TestAPartIsNotAppliedOverAnotherConnectionThanItsIntent(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c, frozen := r.Dial(), r.taps[1].stopAt(point{text: anyRecord, ran: true})
	r.begin(c, both)
	for shard := range 2 {
		r.awaitRecord(shard, anyRecord)
	}
	testkit.Eventually(t, "the first shard has answered", func() bool { return r.Stats().Shards[0].Waiting == 0 })
	for shard := range 2 {
		r.direct[shard].Expect(OK, "FUNCTION", "FLUSH")
	}
	r.Relays[0].Down()
	testkit.Eventually(t, "the link has ended", func() bool { return r.Stats().Shards[0].LinkEOFs+r.Stats().Shards[0].LinkErrors > 0 })
	r.Relays[0].Up()
	fenced := r.taps[1].stopAt(point{text: anyRecord})
	frozen.resume()
	fenced.cut()
	reply := c.Receive()
	r.expectValues(c, "a b", "- -")
	ExpectError(t, reply, "EXECABORT", "not applied")
}

func TestWhatNamesNoKeyAndMayClaimWaitsForTheProxyToJoin(t *testing.T) {
	t.Parallel()
	const library = "#!lua name=lib\nredis.register_function('both', function(_, args) return redis.call('MSET', args[1], 1, args[2], 1) end)"
	const script = "return redis.call('MSET', ARGV[1] .. '', 1, ARGV[2] .. '', 1)"
	r := startRig(t, OwnStore)
	a, b := r.keys["a"], r.keys["b"]
	r.Dial().Expect("$3\r\nlib\r\n", "FUNCTION", "LOAD", library)
	for _, words := range [][]string{
		{"EVAL", script, "0", a, b},
		{"FCALL", "both", "0", a, b},
		{"FUNCTION", "LOAD", "REPLACE", library},
		{"FUNCTION", "DELETE", "lib"},
	} {
		r.rename()
		c, opened := r.Dial(), make(chan struct{})
		c.Send(words...)
		time.AfterFunc(100*time.Millisecond, func() { close(opened); r.membership().Open(nil) })
		reply := c.Receive()
		select {
		case <-opened:
		default:
			t.Errorf("%.40q has not waited", words)
		}
		if <-opened; reply.Err() != nil {
			t.Errorf("%.40q: %v", words, reply.Err())
		}
	}
}
