package commit_test

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

const both = "INCR a; INCR b"

func TestALinkThatEndsAtAnyPointLeavesAllOrNothing(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, applied := r.Dial(), 0
		r.expect(c, OK, "MSET a 0 b 0")
		for _, text := range []string{anyRecord, anyMark} {
			for _, fault := range []string{"lost", "unanswered", "late"} {
				for _, shards := range [][]int{{1}, {0, 1}} {
					t.Log(text, fault, shards)
					var traps []*trap
					for _, shard := range shards {
						traps = append(traps, r.taps[shard].stopAt(point{text: text, ran: fault == "unanswered"}))
					}
					r.begin(c, both)
					var late []func()
					for _, x := range traps {
						if x.await(); fault == "late" {
							late = append(late, x.detain())
						} else if x.ran {
							x.detain()() // The shard runs what it has been sent.
						} else {
							x.cut()
						}
					}
					if text == anyRecord {
						ExpectError(t, c.Receive(), "EXECABORT", "not applied", r.keys["a"], r.keys["b"])
					} else {
						ExpectError(t, c.Receive(), "may have been applied")
						applied++
					}
					r.expectValues(c, "a b", fmt.Sprint(applied, applied))
					for _, deliver := range late {
						deliver()
					}
					r.expectValues(c, "a b", fmt.Sprint(applied, applied))
				}
			}
		}
		r.awaitNoRecords()
	})
}

func TestAShardThatStallsInEitherRoundTimesOut(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{anyRecord: "1 1", anyMark: "2 2"} {
		r := startRig(t, OwnStore)
		c := r.Dial()
		r.commit(c, both)
		x := r.taps[1].stopAt(point{text: text})
		r.begin(c, both)
		if x.await(); text == anyMark {
			testkit.Eventually(t, "the other part is applied", func() bool { return r.direct[0].Do(r.words("GET a")...).String() == "2" })
		}
		r.Config.Timeout = ShortTimeout
		r.reload()
		ExpectError(t, c.Receive(), "timed out")
		r.BePatient()
		r.expectValues(c, "a b", want)
		x.detain()()
		r.expectValues(c, "a b", want)
	}
}

func TestAWriteThatWasGivenUpDoesNotLandInsideATransaction(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c := r.Dial()
		r.expect(c, OK, "SET a first")
		lost := r.taps[0].stopAt(point{text: "second"})
		r.send(c, "SET a second")
		deliver := lost.detain()
		ExpectError(t, c.Receive(), "may have been applied")

		r.expect(c, OK, "WATCH a b")
		x := r.taps[0].stopAt(point{text: anyRecord})
		r.begin(c, "GET a; SET a third; SET b third")
		x.await()
		deliver()
		x.resume()
		c.ExpectReplies("*3\r\n" + Bulk("first") + OK + OK)
	})
}

func TestALoneWriteThatWasGivenUpDoesNotOutliveItsClaim(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	r.expect(c, OK, "WATCH a")
	lost := r.taps[1].stopAt(point{text: "stale"})
	r.begin(c, "SET b stale")
	deliver := lost.detain()
	ExpectError(t, c.Receive(), "may have been applied")
	r.expect(c, OK, "SET a changed")
	deliver()
	r.expectValues(c, "b", "-")
}

func TestAShardThatIsDownDelaysOnlyWhatNeedsIt(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind, WithLoops(1))
		c := r.Dial()
		// It is larger than all that a loop takes in before its clients must wait.
		r.loseShardAt(1, point{text: anyMark}, func() { r.begin(c, both+"; SET a2 "+strings.Repeat("x", 9<<20)) })
		ExpectError(t, c.Receive(), "may have been applied")
		r.awaitUnfinished("s1")
		r.expectValues(c, "a", "1")
		r.commit(c, "INCR a; INCR c")
		c.ExpectError(r.words("MGET a b"), "s1 is unavailable")
		ExpectError(t, r.exec(c, "INCR a; INCR b2"), "EXECABORT", "s1 is unavailable")

		c.SendRaw(Array(r.words("MSET a2 1 c2 1")...) + Array(r.words("MSET a2 2 b2 2")...) + Array(r.words("MSET c2 3 a 3")...))
		c.ExpectReplies(OK)
		ExpectError(t, c.Receive(), "s1 is unavailable", "not applied")
		c.ExpectReplies(OK)

		r.Relays[1].Up()
		r.expectValues(c, "a b c a2 b2 c2", "3 1 1 1 - 3")
		r.awaitUnfinished()
		r.awaitNoRecords()
	})
}

func TestKeysAreNotClaimedWhileAShardThatIsDownStaysSilent(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore, WithLoops(1))
	c, other := r.Dial(), r.Dial()
	r.Relays[1].Down()
	c.ExpectError(r.words("GET b"), "unavailable")
	r.Relays[1].Stall()
	r.Relays[1].Up()
	c.SendRaw(Array(r.words("MSET a 1 b 1")...) + Array(r.words("MSET a 2 c 2")...))
	r.AwaitRequests("mset", 2)
	r.expect(other, OK, "MSET a 0 c 0")
	r.expect(other, Bulk("0"), "GET a")
	r.Relays[1].Resume()
	c.ExpectReplies(OK, OK)
	r.expectValues(c, "a b c", "2 1 2")
}

func TestAnIntentOnAShardThatWentAwayIsDeletedOnceItIsBack(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c, x := r.Dial(), r.taps[1].stopAt(point{text: anyRecord, ran: true})
	r.begin(c, both)
	r.awaitRecord(1, anyRecord)
	r.Relays[1].Down()
	x.cut()
	ExpectError(t, c.Receive(), "EXECABORT")
	testkit.Eventually(t, "the other intent has gone", func() bool { return r.records(0) == "" })
	r.Relays[1].Up()
	r.awaitNoRecords()
}

const inSteps = "SET a 1; RENAME a b; INCR b; RENAME b c"

func TestATransactionInStepsWaitsVisiblyForAShard(t *testing.T) {
	t.Parallel()
	r := startRig(t, OwnStore)
	c := r.Dial()
	for _, at := range []point{{text: "ENCODING"}, {text: anyRecord, skip: 2}, {text: anyMark, skip: 1}, {text: "DUMP\r\n"}} {
		t.Log(at)
		r.loseShardAt(1, at, func() { r.begin(c, inSteps) })
		ExpectError(t, c.Receive(), "may have been applied")
		r.awaitUnfinished("s1")
		r.Relays[1].Up()
		r.expectValues(c, "a b c", "- - 2")
		r.awaitUnfinished()
		r.expect(c, Integer(1), "DEL c")
	}
	r.awaitNoRecords()
}

// startWithReplica makes the third server the second's replica, in sync.
func startWithReplica(t *testing.T, kind ShardKind, options ...Option) (r *rig, promote func()) {
	r = prepareRig(t, kind, options...)
	host, port, _ := net.SplitHostPort(r.Shards[1])
	r.direct[1].Do("CONFIG", "SET", "repl-diskless-sync-delay", "0") // Only Redis has one.
	r.direct[2].Expect(OK, "REPLICAOF", host, port)
	testkit.Eventually(t, "the replica has attached", func() bool { return InfoField(r.direct[2], "replication", "master_link_status") == "up" })
	replica := r.Config.Shards[2].Primary
	r.Config.Shards, r.Config.Routing.Shards = r.Config.Shards[:2], r.Config.Routing.Shards[:2]
	r.Config.Shards[1].Replicas, r.Config.Shards[1].InSync = []conf.Address{replica}, []conf.Address{replica}
	r.serve()
	return r, func() {
		r.direct[2].Expect(OK, "REPLICAOF", "NO", "ONE")
		if err := r.Server.SetShards(PoolName, []conf.Shard{r.Config.Shards[0], {Name: "s1", Primary: replica}}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAFailoverInEitherRoundLeavesAllOrNothing(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		for at, want := range map[point]string{{text: anyRecord, ran: true}: "- -", {text: anyMark}: "1 1", {text: anyMark, ran: true}: "1 1"} {
			r, promote := startWithReplica(t, kind)
			c, x := r.Dial(), r.taps[1].stopAt(at)
			r.begin(c, both)
			if x.await(); at.ran {
				r.awaitRecord(2, at.text)
			}
			promote()
			ExpectError(t, c.Receive(), "primary has been replaced")
			x.cut()
			r.expectValues(c, "a b", want)
			r.commit(c, both)
		}
	})
}

// The value that RENAME has read is on no replica, so the next primary has another.
func TestWhatWasReadBeforeAFailoverIsReadAgain(t *testing.T) {
	t.Parallel()
	r, promote := startWithReplica(t, OwnStore)
	c := r.Dial()
	r.expect(c, OK, "SET b safe")
	r.direct[2].Expect(OK, "REPLICAOF", "NO", "ONE")
	r.expect(r.direct[1], OK, "SET b unconfirmed")
	x := r.taps[0].stopAt(point{text: "ABSTTL"})
	r.send(c, "RENAME b a")
	x.await()
	testkit.Eventually(t, "the source has been read", func() bool {
		return strings.Contains(r.direct[1].Do("INFO", "commandstats").String(), "cmdstat_dump") && r.Stats().Shards[1].Waiting == 0
	})
	promote()
	x.resume()
	c.ExpectReplies(OK)
	r.expectValues(c, "a b", "safe -")
}
