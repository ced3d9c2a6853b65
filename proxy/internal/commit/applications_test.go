package commit_test

import (
	"crypto/sha1"
	"fmt"
	"strconv"
	"strings"
	"testing"

	. "keyway/internal/testkit/proxytest"
)

// These are what applications send, beyond the frameworks that package test runs.

func digestOf(script string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(script))) }

// ioredis sends a script's text the first time and its digest from then on, even within one MULTI.
func TestATransactionCallsAScriptThatItHasJustBrought(t *testing.T) {
	const first, second = "return redis.call('incr', KEYS[1])", "return redis.call('decr', KEYS[1])"
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, fmt.Sprintf(`
			MULTI
			MSET a 0 b 0 c 0 d 0
			EVAL %[1]q 1 d
			EVALSHA %[2]s 1 a
			EVALSHA %[2]s 1 b
			EVALSHA %[2]s 1 c
			EXEC
			MULTI
			SCRIPT LOAD %[3]q
			EVALSHA %[4]s 1 a
			EVALSHA %[4]s 1 b
			EVALSHA %[4]s 1 c
			EXEC
			MGET a b c d`, first, digestOf(first), second, digestOf(second)))
	})
}

func TestRecoveryKnowsAScriptThatTheTransactionBrought(t *testing.T) {
	const script = "redis.call('incr',KEYS[1])"
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		other, again := r.another(), "; EVALSHA "+digestOf(script)+" 1 b"
		dead := r.die(r.Dial(), "EVAL "+script+" 1 a"+again+again, point{text: anyMark}, 1)
		r.direct[1].Expect(OK, "SCRIPT", "FLUSH")
		other.recoverWhole(dead)
		r.expectValues(other.Dial(), "a b", "1 2")
	})
}

// BullMQ adds jobs in bulk by one call of a long script for each.
func TestABulkOfCallsDoesNotRepeatItsScript(t *testing.T) {
	const calls, scriptBytes = 2000, 100 << 10
	t.Parallel()
	r := startRig(t, StockRedis)
	c := r.Dial()
	digest := c.Do("SCRIPT", "LOAD", "redis.call('incr', KEYS[1]) --"+strings.Repeat("x", scriptBytes)).String()
	bulk := strings.Repeat("; EVALSHA "+digest+" 1 b", calls)
	r.commit(c, "SET a 1"+bulk)
	r.expectValues(c, "a b", fmt.Sprint("1 ", calls))
	received, err := strconv.Atoi(InfoField(r.direct[1], "stats", "total_net_input_bytes"))
	if err != nil || received > calls*scriptBytes/100 {
		t.Errorf("the shard has received %d bytes (%v)", received, err)
	}

	// The record of a transaction in steps does repeat it, and that counts toward the limit.
	ExpectError(t, r.exec(c, "SET a 2; RENAME a c"+bulk), "EXECABORT", "more than 128 MB")
	r.expectValues(c, "a b c", fmt.Sprint("1 ", calls, " -"))
}

func TestASubscriberFindsWhatWasWrittenWithItsMessage(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, subscriber := r.Dial(), r.Dial()
		subscriber.Do("SUBSCRIBE", "news")
		hear := func(text string) { subscriber.ExpectReplies(Array("message", "news", text)) }
		r.begin(c, "PUBLISH news first; SET a 1; SET b 1").ExpectReplies("*3\r\n" + Integer(1) + OK + OK)
		hear("first")

		x := r.halfway(c, "EVAL redis.call('publish','news','second') 0; INCR a; INCR b")
		hear("second")
		reader := r.send(r.Dial(), "GET b")
		r.awaitWaits(1)
		x.resume()
		reader.ExpectReplies(Bulk("2"))
		c.ExpectReplies("*3\r\n$-1\r\n" + Integer(2) + Integer(2))

		// The message is the only thing that the first shard would have to do but read.
		r.fill(1)
		ExpectError(t, r.exec(c, "GET a; PUBLISH news refused; SET b 3; SET c 3"), "EXECABORT", "OOM")
		r.expect(r.direct[0], Integer(1), "PUBLISH news last")
		hear("last")
	})
}

func TestATransactionWakesABlockingMoveBetweenShards(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind)
		c, worker := r.Dial(), r.Dial()
		for _, move := range []string{"BLMOVE a b LEFT RIGHT 0", "BRPOPLPUSH a b 0"} {
			r.send(worker, move)
			r.AwaitWaiters(1)
			r.commit(c, "HSET c state queued; RPUSH a job")
			worker.ExpectReplies(Bulk("job"))
			r.begin(worker, "LLEN a; LREM b 0 job; DEL c").ExpectReplies("*3\r\n" + Integer(0) + Integer(1) + Integer(1))
		}
	})
}

// phpredis stays in MULTI after an error at queueing, so that its later commands do nothing.
func TestAScriptWhoseKeysAreApartIsRefusedOnlyAtExec(t *testing.T) {
	overBothKinds(t, func(t *testing.T, kind ShardKind) {
		r := startRig(t, kind, WithoutCrossShardWrites)
		c := r.Dial()
		ExpectError(t, r.exec(c, "SET c 1; EVAL redis.call('set',KEYS[2],1) 2 a b"), "CROSSSLOT", "discarded")
		r.expectValues(c, "a b c", "- - -")
	})
}
