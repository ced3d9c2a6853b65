package proxy_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestAHoldKeepsMovingKeysBackUntilTheirOwnerHasChanged(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	earlier, held, other := f.Dial(), f.Dial(), f.Dial()
	moving, staying := f.KeyOn(0, "moving"), f.KeyOn(1, "staying")
	f.Relays[0].DelayReplies()
	earlier.Send("INCR", moving)
	f.AwaitRequests("incr", 1)

	hold, next := f.Move(moving, "s2")
	if _, err := f.Server.Hold(PoolName, nil); err == nil {
		t.Error("a second hold was granted")
	}
	held.SendRaw(Array("INCR", moving) + Array("MGET", staying, moving))
	other.Expect(OK, "SET", staying, "served")
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := hold.Drain(impatient); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("drained with a command unanswered: %v", err)
	}
	f.Relays[0].Resume()
	earlier.ExpectReplies(Integer(1))

	f.DialShard(2).Expect(OK, "SET", moving, "1") // the mover's work
	f.FinishMove(hold, next)
	held.ExpectReplies(Integer(2), Array("served", "2"))
	f.DialShard(0).Expect(Bulk("1"), "GET", moving)
}

func TestABlockedClientFollowsItsKeyAndOthersDoNotDelayTheDrain(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis)
	follower, bystander, moving, staying := f.Dial(), f.Dial(), f.KeyOn(0, "moving"), f.KeyOn(1, "staying")
	follower.Send("BLPOP", moving, "50")
	bystander.Send("BLPOP", staying, "0")
	f.AwaitWaiters(2)

	f.FinishMove(f.Move(moving, "s2"))
	c := f.Dial()
	c.Do("RPUSH", moving, "a")
	c.Do("RPUSH", staying, "b")
	follower.ExpectReplies(Array(moving, "a"))
	bystander.ExpectReplies(Array(staying, "b"))
}

func TestAMoveVoidsAWatchAndCarriesAQueuedTransaction(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	watcher, queuer, key := f.Dial(), f.Dial(), f.KeyOn(0, "k")
	watcher.SendRaw(Array("WATCH", key) + "MULTI\r\n" + Array("SET", key, "watcher"))
	watcher.ExpectReplies(OK, OK, Queued)
	queuer.SendRaw("MULTI\r\n" + Array("SET", key, "queuer"))
	queuer.ExpectReplies(OK, Queued)

	hold, next := f.Move(key, "s1")
	queuer.Send("EXEC")
	f.FinishMove(hold, next)
	queuer.ExpectReplies("*1\r\n" + OK)
	watcher.Expect("*-1\r\n", "EXEC")
	f.DialShard(1).Expect(Bulk("queuer"), "GET", key)
}

func TestAnAddedShardGetsScriptsFunctionsAndSubscriptions(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2))
		c, subscriber := f.Dial(), f.Dial()
		subscriber.Do("SUBSCRIBE", "news")
		digest := c.Do("SCRIPT", "LOAD", "return redis.call('INCR', KEYS[1])").String()
		c.Expect(Bulk("lib"), "FUNCTION", "LOAD", Library("return redis.call('INCR', keys[1])"))

		f.AddShard()
		f.FinishMove(f.Move("k", "s2"))
		c.SendRaw(Array("EVALSHA", digest, "1", "k") + Array("FCALL", "f", "1", "k") + Array("GET", "k"))
		c.ExpectReplies(Integer(1), Integer(2), Bulk("2"))
		f.PublishOnShard(2, "news", "hello")
		subscriber.ExpectReplies(Array("message", "news", "hello"))
	})
}

func TestAWaitAcrossShardsFollowsItsKey(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	waiter, moving := f.Dial(), f.KeyOn(0, "moving")
	waiter.Send("BLPOP", f.KeyOn(1, "staying"), moving, "0")
	f.AwaitWaiters(1)
	f.FinishMove(f.Move(moving, "s2"))
	f.AwaitWaiters(1)
	f.Dial().Do("RPUSH", moving, "a")
	waiter.ExpectReplies(Array(moving, "a"))
}

func TestAWaiterThatLeavesDuringAHoldTakesNothing(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	before, during, producer, key := f.Dial(), f.Dial(), f.Dial(), f.KeyOn(0, "queue")
	before.Send("BLPOP", key, "0")
	f.AwaitWaiters(1)
	hold, next := f.Move(key, "s1")
	during.Send("BLPOP", key, "0")
	f.AwaitRequests("blpop", 2)
	before.Close()
	during.Close()
	testkit.Eventually(t, "the waiters are gone", func() bool { return f.Stats().Clients == 1 })
	f.DialShard(1).Do("RPUSH", key, "a")
	f.FinishMove(hold, next)
	producer.Expect(Integer(2), "RPUSH", key, "b")
}

func TestAnInterruptedWaitWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays, WithShards(1))
	waiter, direct := f.Dial(), f.DialShard(0)
	waiter.Send("BLMOVE", "from", "to", "LEFT", "LEFT", "0")
	f.AwaitBlocked(0)
	f.Relays[0].DelayReplies()
	direct.Do("RPUSH", "from", "a", "b")
	hold, next := f.Move("from", "s0")
	f.Relays[0].Reset()
	f.Relays[0].Resume()
	f.FinishMove(hold, next)
	ExpectError(t, waiter.Receive(), "may have been applied")
	direct.Expect(Array("a"), "LRANGE", "to", "0", "-1")
}

func TestAMoveEmptiesClientsCachesAndBroadcastsCoverTheNewShard(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2))
	reader, listener := f.DialRESP3(), f.DialRESP3()
	reader.Expect(OK, "CLIENT", "TRACKING", "ON")
	listener.Expect(OK, "CLIENT", "TRACKING", "ON", "BCAST")
	f.AddShard()
	f.FinishMove(f.Move("k", "s2"))
	reader.ExpectReplies(InvalidateAll)
	listener.ExpectReplies(InvalidateAll, InvalidateAll)
	f.Dial().Do("SET", "k", "v")
	listener.ExpectReplies(Invalidation("k"))
}

func TestATaskThatOutlastsAMoveDoesNotGoOnWithTheOldOwner(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithRelays)
	c, key := f.Dial(), f.KeyOn(0, "k")
	c.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('put', function(keys) return redis.call('SET', keys[1], 1) end)")
	f.Relays[0].DelayReplies()
	c.Send("FCALL", "put", "1", key) // It first asks whether the shard has the function.
	f.AwaitRequests("fcall", 1)

	hold, next := f.Move(key, "s1")
	if hold.Settled() {
		t.Error("the hold is settled while a task is under way")
	}
	if err := hold.Switch(next, f.Config.Shards); err != nil {
		t.Fatal(err)
	}
	hold.Release()
	f.Relays[0].Resume()
	ExpectError(t, c.Receive(), "moved", "not applied")
	f.DialShard(0).Expect(Integer(0), "EXISTS", key)
}
