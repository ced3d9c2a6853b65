package proxy_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"keyway/internal/testkit"
	"keyway/proxy"
	"keyway/router"
)

// move is the placement that sends one key to a shard, and the hold on that key.
func (f *fixture) move(key, shard string) (*proxy.Hold, *router.Placement) {
	f.t.Helper()
	hold, err := f.server.Hold(poolName, func(other []byte) bool { return string(other) == key })
	if err != nil {
		f.t.Fatal(err)
	}
	f.config.Routing.Routes = append(f.config.Routing.Routes, router.Route{Prefix: key, Shard: shard})
	return hold, f.pool().Placement
}

func (f *fixture) finishMove(hold *proxy.Hold, next *router.Placement) {
	f.t.Helper()
	if err := errors.Join(hold.Drain(f.t.Context()), hold.Switch(next, f.config.Shards)); err != nil {
		f.t.Fatal(err)
	}
	hold.Release()
}

func TestAHoldKeepsMovingKeysBackUntilTheirOwnerHasChanged(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays)
	earlier, held, other := f.dial(), f.dial(), f.dial()
	moving, staying := f.keyOn(0, "moving"), f.keyOn(1, "staying")
	f.relays[0].DelayReplies()
	earlier.Send("INCR", moving)
	f.awaitRequests("incr", 1)

	hold, next := f.move(moving, "s2")
	if _, err := f.server.Hold(poolName, nil); err == nil {
		t.Error("a second hold was granted")
	}
	held.SendRaw(array("INCR", moving) + array("MGET", staying, moving))
	other.Expect(ok, "SET", staying, "served")
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := hold.Drain(impatient); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("drained with a command unanswered: %v", err)
	}
	f.relays[0].Resume()
	earlier.ExpectReplies(integer(1))

	f.dialShard(2).Expect(ok, "SET", moving, "1") // the mover's work
	f.finishMove(hold, next)
	held.ExpectReplies(integer(2), array("served", "2"))
	f.dialShard(0).Expect(bulk("1"), "GET", moving)
}

func TestABlockedClientFollowsItsKeyAndOthersDoNotDelayTheDrain(t *testing.T) {
	t.Parallel()
	f := start(t, stockRedis)
	follower, bystander, moving, staying := f.dial(), f.dial(), f.keyOn(0, "moving"), f.keyOn(1, "staying")
	follower.Send("BLPOP", moving, "50")
	bystander.Send("BLPOP", staying, "0")
	f.awaitBlocked(0)
	f.awaitBlocked(1)

	f.finishMove(f.move(moving, "s2"))
	f.awaitBlocked(2)
	c := f.dial()
	c.Do("RPUSH", moving, "a")
	c.Do("RPUSH", staying, "b")
	follower.ExpectReplies(array(moving, "a"))
	bystander.ExpectReplies(array(staying, "b"))
}

func TestAMoveVoidsAWatchAndCarriesAQueuedTransaction(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	watcher, queuer, key := f.dial(), f.dial(), f.keyOn(0, "k")
	watcher.SendRaw(array("WATCH", key) + "MULTI\r\n" + array("SET", key, "watcher"))
	watcher.ExpectReplies(ok, ok, queued)
	queuer.SendRaw("MULTI\r\n" + array("SET", key, "queuer"))
	queuer.ExpectReplies(ok, queued)

	hold, next := f.move(key, "s1")
	queuer.Send("EXEC")
	f.finishMove(hold, next)
	queuer.ExpectReplies("*1\r\n" + ok)
	watcher.Expect("*-1\r\n", "EXEC")
	f.dialShard(1).Expect(bulk("queuer"), "GET", key)
}

func TestAnAddedShardGetsScriptsFunctionsAndSubscriptions(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withShards(2))
		c, subscriber := f.dial(), f.dial()
		subscriber.Do("SUBSCRIBE", "news")
		digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
		c.Expect(bulk("lib"), "FUNCTION", "LOAD", library("return redis.call('INCR', keys[1])"))

		f.addShard()
		f.finishMove(f.move("k", "s2"))
		c.SendRaw(array("EVALSHA", digest, "1", "k") + array("FCALL", "f", "1", "k") + array("GET", "k"))
		c.ExpectReplies(integer(1), integer(2), bulk("2"))
		f.publishOnShard(2, "news", "hello")
		subscriber.ExpectReplies(array("message", "news", "hello"))
	})
}

func TestAWaitAcrossShardsFollowsItsKey(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	waiter, moving := f.dial(), f.keyOn(0, "moving")
	waiter.Send("BLPOP", f.keyOn(1, "staying"), moving, "0")
	f.awaitWaitingAcross(1)
	f.finishMove(f.move(moving, "s2"))
	f.awaitWaitingAcross(1)
	f.dial().Do("RPUSH", moving, "a")
	waiter.ExpectReplies(array(moving, "a"))
}

func TestAWaiterThatLeavesDuringAHoldTakesNothing(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore)
	before, during, producer, key := f.dial(), f.dial(), f.dial(), f.keyOn(0, "queue")
	before.Send("BLPOP", key, "0")
	f.awaitBlocked(0)
	hold, next := f.move(key, "s1")
	during.Send("BLPOP", key, "0")
	f.awaitRequests("blpop", 2)
	before.Close()
	during.Close()
	testkit.Eventually(t, "the waiters are gone", func() bool { return f.stats().Clients == 1 })
	f.dialShard(1).Do("RPUSH", key, "a")
	f.finishMove(hold, next)
	producer.Expect(integer(2), "RPUSH", key, "b")
}

func TestAnInterruptedWaitWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withRelays, withShards(1))
	waiter, direct := f.dial(), f.dialShard(0)
	waiter.Send("BLMOVE", "from", "to", "LEFT", "LEFT", "0")
	f.awaitBlocked(0)
	f.relays[0].DelayReplies()
	direct.Do("RPUSH", "from", "a", "b")
	hold, next := f.move("from", "s0")
	f.relays[0].Reset()
	f.relays[0].Resume()
	f.finishMove(hold, next)
	expectError(t, waiter.Receive(), "may have been applied")
	direct.Expect(array("a"), "LRANGE", "to", "0", "-1")
}

func TestAMoveEmptiesClientsCachesAndBroadcastsCoverTheNewShard(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(2))
	reader, listener := f.dialRESP3(), f.dialRESP3()
	reader.Expect(ok, "CLIENT", "TRACKING", "ON")
	listener.Expect(ok, "CLIENT", "TRACKING", "ON", "BCAST")
	f.addShard()
	f.finishMove(f.move("k", "s2"))
	reader.ExpectReplies(invalidateAll)
	listener.ExpectReplies(invalidateAll, invalidateAll)
	f.dial().Do("SET", "k", "v")
	listener.ExpectReplies(invalidation("k"))
}
